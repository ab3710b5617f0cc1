#include <switchyard/io/generate_options.hpp>
#include <switchyard/io/model_folder.hpp>

#include "io/io_support.hpp"
#include "support/small_decoder.hpp"

namespace io_test {

/// A copy of a checkpoint that transformers has written.
struct PublishedModel : TemporaryFolder {
  explicit PublishedModel(const std::string& family) {
    std::filesystem::copy(reference_files / "cases/saved_layers" / family / "model", path());
  }
  void patch_config(const json& patch) const { patch_json(path() / "config.json", patch); }
};

TEST_CASE(
    "a copy of a decoder-only model has its family, and its tensors under their names, also after int8") {
  const std::string family = GENERATE(from_range(decoder_families()));
  const PublishedModel published(family);
  const auto model = load_model(published.path());
  const TemporaryFolder copy;
  save_model(copy.path(), model.options(), model.weights(), read_generation_settings(published.path()));
  const JsonObject config = JsonObject::read(copy.path() / "config.json");
  CHECK(config.at("model_type") == family);
  CHECK_FALSE(config.has("rope_parameters"));
  CHECK(config.has("router_aux_loss_coef"));
  const SafetensorsFile theirs(published.path() / "model.safetensors");
  const SafetensorsFile ours(copy.path() / "model.safetensors");
  CHECK(ours.tensors().size() == theirs.tensors().size());
  for (const auto& [name, tensor] : theirs.tensors()) CHECK(ours.at(name).equals(tensor));
  CHECK(read_model_notes(published.path()).empty());

  const auto narrow = load_model(published.path(), {DType::int8});
  save_model(copy.path(), narrow.options(), narrow.weights());
  CHECK(JsonObject::read(copy.path() / "config.json").at("model_type") == "switchyard_decoder");
  CHECK(all_values(load_model(copy.path()).weights()) == all_values(narrow.weights()));
  CHECK(to_json(read_model_options(copy.path())) == to_json(model.options()));
}

TEST_CASE("a new model of a family is saved as that family, unless an option goes beyond it") {
  const std::string family = GENERATE(from_range(decoder_families()));
  ModelOptions options = in_family(family, tiny_switch());
  options.block.dropout = 0.1;
  const SavedModel plain(options);
  CHECK(plain.config().at("model_type") == family);
  CHECK(plain.options().block.dropout == 0.1);
  CHECK(plain.loads_the_same());
  SECTION("a routing option") { options.block.routing.selection_bias = true; }
  SECTION("another activation") { options.block.activation = Activation::relu; }
  SECTION("position biases") { options.block.attention.rotary_base.reset(); }
  SECTION("all at once") { options = test::small_decoder(); }
  const SavedModel saved(options);
  CHECK_FALSE(transformers_can_open(options));
  CHECK(to_json(saved.options()) == to_json(options));
  CHECK(detail::further_options(saved.options())["window"] == detail::further_options(options)["window"]);
  CHECK(saved.loads_the_same());
}

TEST_CASE("experts that transformers 5 has stacked are the same experts") {
  const PublishedModel published("mixtral");
  const auto model = load_model(published.path());
  const detail::TensorNames stacked = detail::decoder_names(
      {.stacked_inputs = "experts.gate_up_proj", .stacked_outputs = "experts.down_proj"});
  SafetensorsWriter writer;
  for_each_parameter(model.weights(), [&](const Parameter& parameter, const Tensor& tensor) {
    const detail::Place place = stacked.place_of(parameter, tensor.shape());
    writer.add(place.name, tensor.view(), place.shape);
  });
  writer.write(published.path() / "model.safetensors");
  CHECK(SafetensorsFile(published.path() / "model.safetensors")
            .at("model.layers.1.mlp.experts.gate_up_proj")
            .shape == List<Index>{4, 40, 24});
  CHECK(all_values(load_model(published.path()).weights()) == all_values(model.weights()));
}

TEST_CASE("a setting of a decoder-only model that we would compute otherwise is refused by name") {
  const json own = {{"format_version", 3}, {"routing", {{"top_k", 2}}}};
  const List<std::tuple<std::string, json, std::string>> cases{
      {"olmoe", {{"clip_qkv", 8}}, "clip_qkv"},
      {"olmoe", {{"is_causal", false}}, "is_causal"},
      {"olmoe", {{"num_experts_per_tok", 3}, {"switchyard", own}}, "switchyard.routing.top_k"},
      {"olmoe", {{"norm_topk_prob", true}, {"switchyard", own}}, "switchyard.routing.renormalize"},
      {"olmoe", {{"hidden_act", "gelu"}}, "hidden_act"},
      {"olmoe", {{"rope_parameters", {{"rope_type", "yarn"}}}}, "yarn"},
      {"olmoe", {{"rope_scaling", {{"type", "linear"}}}}, "rope_scaling"},
      {"olmoe", {{"rope_parameters", {{"partial_rotary_factor", 0.5}}}}, "partial_rotary_factor"},
      {"olmoe", {{"attention_bias", true}}, "attention_bias"},
      {"olmoe", {{"num_experts", 6}}, "[the number of experts, hidden_size]"},
      {"olmoe", {{"num_experts", 2'000'000'000}}, "experts must be at most"},
      {"olmoe", {{"num_hidden_layers", 1}}, "num_hidden_layers is 1"},
      {"olmoe", {{"num_key_value_heads", 3}}, "key-value heads"},
      {"olmoe", {{"tie_word_embeddings", true}}, "tie_word_embeddings"},
      {"olmoe", {{"quantization_config", {{"quant_method", "gptq"}}}}, "gptq"},
      {"olmoe", {{"model_type", "jamba"}}, "qwen3_moe"},
      {"granitemoe", {{"intermediate_size", 10}}, "input_linear.weight: has shape [6, 40, 24]"},
      {"granitemoe", {{"sliding_window", 2}}, "sliding_window"},
      {"mixtral", {{"per_layer_config", {{"0", {{"rms_norm_eps", 5}}}}}}, "per_layer_config"},
      {"qwen2_moe", {{"use_sliding_window", true}}, "use_sliding_window"},
      {"qwen3_moe", {{"mlp_only_layers", json::array()}}, "model.layers.0.mlp.gate.weight is missing"},
      {"deepseek_v3", json::object(), "load_layer"}};
  for (const auto& [family, patch, cause] : cases) {
    const PublishedModel published(family);
    published.patch_config(patch);
    CHECK_THROWS_WITH(load_model(published.path()), names(cause));
  }
}

TEST_CASE(
    "a rope_scaling with any entry replaces rope_parameters, and Qwen's window is off without its switch") {
  const PublishedModel published("qwen2_moe");
  const auto base_with = [&](const json& scaling) {
    published.patch_config({{"rope_scaling", nullptr}});
    published.patch_config({{"rope_theta", 5},
                            {"rope_parameters", {{"rope_theta", 3}}},
                            {"rope_scaling", scaling},
                            {"sliding_window", 2}});
    const auto attention = read_model_options(published.path()).block.attention;
    CHECK_FALSE(attention.window);
    return attention.rotary_base;
  };
  CHECK(base_with({{"rope_theta", 2}}) == 2);
  CHECK(base_with({{"rope_type", "default"}}) == 5);
  CHECK(base_with(json::object()) == 3);
}

TEST_CASE("a decoder-only model's max_length counts its prompt") {
  const PublishedModel published("granitemoe");
  published.write("generation_config.json",
                  R"({"max_length": 300, "min_length": 7, "bad_words_ids": [[5], [1]]})");
  const GenerateOptions options = read_generate_options(published.path());
  CHECK(std::tuple(options.most_after(5), options.fewest_after(5)) == std::tuple(295, 2));
  CHECK(options.banned_sequences == List<List<Token>>{{1}});  // 5 is its EOS
  CHECK(choose_generation(published.path(), {{"max_new_tokens", 400}}).options.most_after(5) == 400);
}

}  // namespace io_test
