#include <switchyard/io/model_folder.hpp>

#include "io/io_support.hpp"

namespace io_test {

TEST_CASE("every option survives saving and loading") {
  ModelOptions options = tiny_switch();
  options.block.activation = Activation::gated_gelu;
  options.block.router_bias = true;
  options.block.dropout = 0.2;
  options.block.expert_dropout = 0.4;
  options.block.norm_epsilon = 0.01;
  options.block.positions = {12, 17};
  options.block.routing = {
      factor(1.1), slots(5), Group::sequence, 2, true, Priority::probability, 0, true, 0.3, 0.5, 0.7};
  options.encoder.sparse = List<Index>{};
  options.decoder.sparse = List<Index>{0, 3};
  options.tied_head = false;
  options.scale_head = true;
  const SavedModel saved(options);
  CHECK(saved.loads_the_same());

  const ModelOptions read = saved.options();
  const RoutingOptions& routing = read.block.routing;
  CHECK(to_json(read) == to_json(options));
  CHECK(read.decoder.sparse == options.decoder.sparse);
  CHECK(read.head_scale() == options.head_scale());
  CHECK(read.block.expert_dropout == 0.4);
  CHECK(routing.capacity == factor(1.1));
  CHECK(routing.evaluation_capacity == slots(5));
  CHECK(std::tuple(routing.group, routing.top_k, routing.renormalize, routing.priority,
                   routing.fixed_shape) == std::tuple(Group::sequence, 2, true, Priority::probability, true));
  CHECK(std::tuple(routing.jitter, routing.balance_weight, routing.z_weight) == std::tuple(0.3, 0.5, 0.7));
}

TEST_CASE("only a model that transformers would compute alike has one of its model types") {
  ModelOptions options = tiny_switch();
  const auto type = [&] { return to_json(options).at("model_type"); };
  CHECK(type() == "switch_transformers");
  SECTION("gated experts") { options.block.activation = Activation::gated_gelu; }
  SECTION("sigmoids") { options.block.routing.scoring = Scoring::sigmoid; }
  SECTION("a shared expert") { options.block.shared_d_ff = 3; }
  SECTION("shared keys") { options.block.attention.kv_heads = 1; }
  SECTION("top-2") { options.block.routing.top_k = 2; }
  SECTION("an irregular pattern") { options.decoder.sparse = List<Index>{2, 3}; }
  SECTION("a dense encoder") { options.encoder.sparse = List<Index>{}; }
  SECTION("a tied head without scaling") { options.scale_head = false; }
  SECTION("a table for each stack") { options.tied_head = options.shared_embedding = false; }
  CHECK(type() == "switchyard");
  CHECK(SavedModel(options).loads_the_same());
}

TEST_CASE("a dense model is saved as T5") {
  const SavedModel saved(tiny_t5());
  CHECK(saved.config().at("model_type") == "t5");
  const SafetensorsFile file(saved.path() / "model.safetensors");
  CHECK(file.at("encoder.block.1.layer.1.DenseReluDense.wi.weight").shape == List<Index>{10, 6});
  CHECK(file.at("encoder.final_layer_norm.weight").shape == List<Index>{6});
  saved.set_tensor(detail::unused_table_name, Tensor::zeros(32, 2));
  CHECK(saved.loads_the_same());
  CHECK_FALSE(saved.options().block.experts);
}

TEST_CASE("expert_capacity is absolute and per sequence, and our own key wins") {
  ModelOptions options = tiny_switch();
  options.block.routing = {.capacity = factor(1.25), .reroute_rounds = 1};
  const SavedModel saved(options);
  CHECK(saved.config().at("expert_capacity") > 1'000'000);
  saved.patch_config({{"expert_capacity", 7}, {"router_aux_loss_coef", 0.5}, {"router_jitter_noise", 0.2}});
  CHECK(saved.options().block.routing.capacity == factor(1.25));
  CHECK(saved.options().block.routing.reroute_rounds == 1);

  saved.patch_config({{"switchyard", nullptr}});
  const RoutingOptions routing = saved.options().block.routing;
  CHECK(routing.capacity == slots(7));
  CHECK(routing.group == Group::sequence);
  CHECK(routing.jitter == 0.2);
  CHECK(routing.balance_weight == 0.01);
  CHECK(to_json(saved.options()).at("expert_capacity") == 7);
}

TEST_CASE("missing keys have defaults, and tensor names decide the layers") {
  const SavedModel saved;
  saved.write("config.json",
              R"({"model_type": "switch_transformers", "vocab_size": 11, "d_model": 6, "d_ff": 10,
      "d_kv": 4, "num_heads": 2, "num_experts": 3, "num_layers": 9, "num_sparse_decoder_layers": 1,
      "eos_token_id": [1], "decoder_start_token_id": null})");
  const ModelOptions options = saved.options();
  CHECK(options.encoder.blocks == 2);
  CHECK(options.decoder.sparse == List<Index>{1, 3});
  CHECK(options.block.activation == Activation::relu);
  CHECK(options.block.positions.max_distance == 128);
  CHECK(options.tied_head);
  CHECK(saved.loads_the_same());
}

TEST_CASE("without dense_act_fn, feed_forward_proj gives the activation") {
  ModelOptions options = tiny_t5();
  options.block.activation = GENERATE(Activation::gelu, Activation::gated_gelu, Activation::swiglu);
  const SavedModel saved(options);
  saved.patch_config({{"dense_act_fn", nullptr}, {"is_gated_act", nullptr}});
  CHECK(saved.options().block.activation == options.block.activation);
}

TEST_CASE("special ids come from the checkpoint, and stay with a copy") {
  const SavedModel saved(tiny_t5());
  saved.patch_config({{"pad_token_id", 1}, {"eos_token_id", 2}, {"decoder_start_token_id", 5}});
  saved.write("generation_config.json", R"({"eos_token_id": [2, 7]})");
  const auto model = load_model(saved.path());
  const TemporaryFolder copy;
  save_model(copy.path(), model.options(), model.weights());
  const SpecialTokens tokens = read_model_options(copy.path()).tokens;
  CHECK(std::tuple(tokens.pad, tokens.start, tokens.end, tokens.other_ends) ==
        std::tuple(1, 5, 2, List<Token>{7}));
}

TEST_CASE("an mT5 is gated and untied unless it says otherwise, and transformers 5 never scales its head") {
  ModelOptions options = tiny_t5();
  options.block.activation = Activation::gated_gelu;
  options.tied_head = false;
  const SavedModel saved(options);
  saved.patch_config({{"model_type", "mt5"},
                      {"dense_act_fn", nullptr},
                      {"feed_forward_proj", nullptr},
                      {"is_gated_act", nullptr},
                      {"tie_word_embeddings", nullptr}});
  CHECK(to_json(saved.options()) == to_json(options));
  saved.patch_config({{"tie_word_embeddings", true}, {"transformers_version", "5.27.1"}});
  CHECK(saved.loads_the_same());
  CHECK(saved.options().head_scale() == 1);
}

TEST_CASE("the head is tied unless the config says otherwise") {
  const SavedModel saved(tiny_t5());
  const Tensor other = Tensor::zeros(11, 6);
  const std::string name = GENERATE("lm_head.weight", "decoder.lm_head.weight");
  saved.set_tensor(name, other);
  CHECK(saved.options().tied_head);
  CHECK(saved.options().head_scale() == 1 / std::sqrt(6.0));

  SECTION("by tie_word_embeddings") { saved.patch_config({{"tie_word_embeddings", false}}); }
  SECTION("by scale_decoder_outputs and a head that differs") {
    saved.patch_config({{"scale_decoder_outputs", false}});
    saved.set_tensor(name, saved.model.weights().embedding);
    CHECK(saved.options().tied_head);
    saved.set_tensor(name, other);
  }
  CHECK(saved.options().head_scale() == 1);
  CHECK(values_of(load_model(saved.path()).weights().head()) == values_of(other));
}

TEST_CASE("a head that transformers 5 saved beside the embedding is used, and scaled") {
  const SavedModel saved;
  const Tensor other = Tensor::zeros(11, 6);
  saved.set_tensor("lm_head.weight", other);
  saved.patch_config({{"transformers_version", "4.57.6"}});
  CHECK(saved.loads_the_same());
  saved.patch_config({{"transformers_version", "5.1.0"}});
  CHECK(values_of(load_model(saved.path()).weights().head()) == values_of(other));
  CHECK(saved.options().head_scale() == 1 / std::sqrt(6.0));
}

TEST_CASE("a T5 whose tied head is not scaled stays a T5, and stays tied") {
  ModelOptions options = tiny_t5();
  options.scale_head = false;
  const SavedModel saved(options);
  CHECK(saved.config().at("model_type") == "t5");
  CHECK(saved.config().at("tie_word_embeddings") == false);
  CHECK(saved.loads_the_same());
  const auto narrow = load_model(saved.path(), {DType::int8});
  save_model(saved.path(), narrow.options(), narrow.weights());
  CHECK(saved.options().tied_head);
  CHECK(saved.options().head_scale() == 1);
}

TEST_CASE("the weight file that a config names comes before the usual ones") {
  const SavedModel saved;
  std::filesystem::rename(saved.path() / "model.safetensors", saved.path() / "tuned.safetensors");
  saved.write("model.safetensors", lfs_pointer);
  saved.patch_config({{"transformers_weights", "tuned.safetensors"}});
  CHECK(saved.loads_the_same());
  saved.patch_config({{"transformers_weights", "../tuned.safetensors"}});
  CHECK_THROWS_WITH(saved.options(), names("transformers_weights") && names("inside the model's folder"));
}

TEST_CASE("the embedding is found under any of its names, which must agree") {
  const SavedModel saved;
  saved.set_tensor("decoder.embed_tokens.weight", saved.model.weights().embedding);
  saved.set_tensor("shared.weight");
  CHECK(saved.loads_the_same());
  saved.set_tensor("encoder.embed_tokens.weight", Tensor::zeros(11, 6));
  CHECK_THROWS_WITH(saved.options(), names("differs from encoder.embed_tokens.weight"));
}

TEST_CASE("weights stay mapped unless another type is asked for") {
  const SavedModel saved;
  CHECK_FALSE(load_model(saved.path(), {DType::float32}).weights().embedding.is_writable());
  const auto narrow = load_model<bfloat16>(saved.path(), {DType::bfloat16});
  CHECK(narrow.weights().embedding.dtype() == DType::bfloat16);
  CHECK(narrow.weights().encoder.blocks[1].sparse.router.weight.dtype() == DType::float32);
}

TEST_CASE("a model is saved over the folder that it is mapped from, in any type") {
  const SavedModel saved;
  const DType dtype = GENERATE(DType::float32, DType::float16, DType::int8);
  const auto model = load_model(saved.path(), {dtype});
  const std::vector<double> before = all_values(model.weights());
  save_model(saved.path(), model.options(), model.weights());
  const auto again = load_model(saved.path());
  CHECK(all_values(model.weights()) == before);
  CHECK(all_values(again.weights()) == before);
  CHECK(again.weights().embedding.dtype() == dtype);
  CHECK(again.weights().encoder.blocks[1].sparse.router.weight.dtype() == DType::float32);
  CHECK((saved.config().at("model_type") == "switchyard") == (dtype == DType::int8));
  CHECK_THROWS_WITH(save_model(saved.path(), tiny_t5(), model.weights()), names("the options call for"));
}

TEST_CASE("a config that is wrong, or contradicts the tensors, is refused by key") {
  const auto own = [](const json& routing) { return json{{"switchyard", {{"routing", routing}}}}; };
  const List<std::tuple<json, std::string, std::string>> cases{
      {{{"num_experts", 4}}, "expert_3.wo.weight is missing", "num_experts is 4"},
      {{{"num_experts", 2'000'000'000}}, "expert_3.wo.weight is missing", "num_experts"},
      {{{"num_experts", 2}}, "classifier.weight: has shape [3, 6]", "[num_experts, d_model] = [2, 6]"},
      {{{"vocab_size", 12}}, "model.safetensors: shared.weight", "vocab_size"},
      {{{"d_ff", 9}}, "wi.weight", "[d_ff, d_model]"},
      {{{"d_kv", 3}}, "q.weight", "num_heads * d_kv"},
      {{{"relative_attention_num_buckets", 16}}, "relative_attention_bias", "relative_attention_num_buckets"},
      {{{"router_bias", true}}, "classifier.bias is missing", "router_bias"},
      {{{"tie_word_embeddings", false}}, "lm_head.weight is missing", "tie_word_embeddings"},
      {{{"dense_act_fn", "gated-gelu"}}, "wi_0.weight is missing", "dense_act_fn"},
      {{{"dense_act_fn", "gelu"}}, "dense_act_fn must be", "\"gelu\""},
      {{{"model_type", "bart"}}, "model_type", "bart"},
      {{{"model_type", nullptr}}, "model_type", "missing"},
      {{{"eos_token_id", "</s>"}}, "eos_token_id", "a token id"},
      {{{"pad_token_id", {1, 2}}}, "pad_token_id", "one token id"},
      {{{"quantization_config", {{"bits", 4}}}}, "quantization_config", "quantised"},
      {{{"d_model", "6"}}, "d_model", "a whole number"},
      {{{"d_model", 0}}, "d_model", "got 0"},
      {{{"dropout_rate", 1.5}}, "dropout", "1.5"},
      {{{"switchyard", {{"format_version", 6}}}}, "format_version", "at most 5"},
      {own({{"topk", 2}}), "routing", "unknown key topk"},
      {own({{"top_k", 4}}), "top_k", "got 4"},
      {own({{"group", "all"}}), "group", "batch or sequence"},
      {own({{"capacity", {{"factor", -1}}}}), "capacity", "above 0"}};
  const SavedModel saved;
  const std::string good = saved.config().dump();
  for (const auto& [patch, first, second] : cases) {
    saved.write("config.json", good);
    saved.patch_config(patch);
    CHECK_THROWS_WITH(saved.options(), names("config.json") && names(first) && names(second));
  }
}

TEST_CASE("no tensor is skipped or left unset") {
  const SavedModel saved;
  const std::string query = "decoder.block.2.layer.1.EncDecAttention.q.weight";
  SECTION("one too few") {
    saved.set_tensor(query);
    CHECK_THROWS_WITH(load_model(saved.path()), names("model.safetensors: " + query + " is missing"));
  }
  SECTION("one too many") {
    const std::string name = GENERATE("adapter.weight", "encoder.block.7.layer.0.SelfAttention.q.weight",
                                      "encoder.block.1.layer.1.mlp.experts.expert_3.wi.weight");
    saved.set_tensor(name, Tensor::zeros(1, 1));
    CHECK_THROWS_WITH(load_model(saved.path()), names(name) && names("no place"));
  }
  SECTION("an encoder alone") {
    write_tensors(saved.path() / "model.safetensors",
                  {{"encoder.block.0.x", &saved.model.weights().embedding}});
    CHECK_THROWS_WITH(load_model(saved.path()), names("expected a whole encoder-decoder"));
  }
}

TEST_CASE("a folder that lacks a file says which") {
  const SavedModel saved;
  CHECK_THROWS_WITH(load_model(saved.path() / "absent"), names("no such folder"));
  CHECK_THROWS_WITH(load_model(saved.path() / "config.json"), names("got a file"));
  std::filesystem::remove(saved.path() / "model.safetensors");
  CHECK_THROWS_WITH(saved.options(), names("no weights"));
  saved.write("pytorch_model.bin", lfs_pointer);
  CHECK_THROWS_WITH(saved.options(), names("pytorch_model.bin") && names("git lfs pull"));
  saved.write("generation_config.json", R"({"eos_token_id": [1, 7.5]})");
  CHECK_THROWS_WITH(saved.options(), names("generation_config.json: eos_token_id"));
  std::filesystem::remove(saved.path() / "config.json");
  CHECK_THROWS_WITH(saved.options(), names("config.json") && names("No such file"));
}

TEST_CASE("a shard index stays inside its folder, though a shard may be a link") {
  const SavedModel saved;
  const TemporaryFolder blobs;
  const auto blob = blobs.path() / "blob";
  std::filesystem::rename(saved.path() / "model.safetensors", blob);
  std::filesystem::create_symlink(blob, saved.path() / "one");
  const auto with_index = [&](const json& places) {
    saved.write("model.safetensors.index.json", json{{"weight_map", places}}.dump());
    return saved.loads_the_same();
  };
  CHECK(with_index({{"shared.weight", "one"}}));
  for (const auto& outside : {blob, ".." / blobs.path().filename() / "blob"}) {
    CHECK_THROWS_WITH(with_index({{"shared.weight", outside.string()}}), names("inside the model's folder"));
  }
  CHECK_THROWS_WITH(with_index({{"shared.weight", "two"}}), names("index.json: the shard two is missing"));
  CHECK_THROWS_WITH(with_index({{"other", "one"}}), names("other is not in its shard one"));
  const Tensor zeros = Tensor::zeros(11, 6);
  write_tensors(saved.path() / "two", {{"shared.weight", &zeros}});
  CHECK_THROWS_WITH(with_index({{"lm_head.weight", "one"}, {"shared.weight", "two"}}), names("other values"));
}

TEST_CASE("a layer's own capacity applies to it alone, and is saved") {
  ModelOptions options{12, {.d_model = 8, .d_ff = 8, .heads = 2, .d_kv = 4, .experts = 4}, {2}, {2}};
  options.set_capacities({slots(1), factor(4).like(Library::tutel)});
  const TemporaryFolder folder;
  save_model(folder.path(), options, EncoderDecoder<float>(options).weights());
  const auto model = load_model(folder.path());
  CHECK(model.options().decoder.capacities == options.decoder.capacities);

  Batch batch;
  batch.add(List<Token>{2, 3, 4, 5, 6, 7, 8, 9}, List<Token>{2, 3, 4, 5, 6});
  Context context;
  ModelPass<float> pass;
  model.forward(batch, evaluation, pass, context);
  CHECK(pass.encoder.stack.routing[0].statistics.capacity == 1);
  CHECK(pass.decoder.stack.routing[0].statistics.capacity == 8);
  CHECK_THROWS_WITH(options.set_capacities({factor(1)}), names("2 Switch layers"));
}

}  // namespace io_test
