#include <switchyard/io/layer_file.hpp>
#include <switchyard/training/optimizer.hpp>

#include "io/io_support.hpp"
#include "support/values.hpp"

namespace io_test {

TEST_CASE("a Switch checkpoint gives the layer of either side, with that side's filling") {
  ModelOptions options = tiny_switch();
  options.block.routing.top_k = 2;
  options.block.shared_d_ff = 4;
  const SavedModel saved(options);
  const SwitchLayer<float> first = load_layer(saved.path(), 1);
  CHECK(test::difference(first.weights(), saved.model.weights().encoder.blocks[1].sparse) == 0);
  CHECK(first.options().routing.looks_ahead());
  const SwitchLayer<float> last = load_layer(saved.path(), Side::decoder, 3);
  CHECK(test::difference(last.weights(), saved.model.weights().decoder.blocks[3].sparse) == 0);
  CHECK_FALSE(last.options().routing.looks_ahead());
  CHECK_FALSE(last.weights().experts[0].wi.is_writable());
  CHECK(last.weights().noise_seed != first.weights().noise_seed);
  for (const Index block : {0, 3, 11, -1})
    CHECK_THROWS_WITH(load_layer(saved.path(), block), names("has no MoE layer"));
  saved.set_tensor("encoder.block.1.layer.1.mlp.extra.weight", Tensor::zeros(1, 1));
  CHECK_THROWS_WITH(load_layer(saved.path(), 1), names("no place"));
}

TEST_CASE("a layer needs only the shards that hold it") {
  const std::filesystem::path whole = reference_files / "cases/saved_layers/deepseek_v3/model";
  const TemporaryFolder folder;
  std::filesystem::copy(whole / "config.json", folder.path());
  const SafetensorsFile all(whole / "model.safetensors");
  SafetensorsWriter writer;
  json places;
  for (const auto& [name, tensor] : all.tensors()) {
    places[name] = name.starts_with("model.layers.1.mlp.") ? "here" : "not downloaded";
    if (places[name] == "here") writer.add(name, tensor.matrix().view(), tensor.shape);
  }
  writer.write(folder.path() / "here");
  folder.write("model.safetensors.index.json", json{{"weight_map", places}}.dump());
  patch_json(folder.path() / "config.json", {{"rope_parameters", {{"rope_type", "yarn"}}}});
  CHECK(test::difference(load_layer(folder.path(), 1).weights(), load_layer(whole, 1).weights()) == 0);
  CHECK_THROWS_WITH(load_layer(folder.path(), 0), names("not downloaded is missing"));
}

TEST_CASE("a lone layer comes back with its options, ready to train") {
  const auto original =
      load_layer(reference_files / "cases/saved_layers" / GENERATE("deepseek_v3", "qwen2_moe") / "model", 1,
                 {GENERATE(DType::bfloat16, DType::int8)});
  const TemporaryFolder folder;
  const std::filesystem::path file = folder.path() / "layer.safetensors";
  save_layer(file, original);
  SwitchLayer<float> layer = load_layer(file);
  CHECK(detail::layer_json({layer.options()}) == detail::layer_json({original.options()}));
  CHECK(layer.weights().noise_seed == original.weights().noise_seed);
  CHECK(test::difference(layer.weights(), original.weights()) == 0);

  Context context;
  const auto x = test::random_matrix<float>(9, 24, 1);
  SwitchWeights gradients = layer.zero_gradients();
  layer.backward(layer.forward(x, training(1, 0)), x, gradients);
  Optimizer<float>({.rule = AdamW{}, .schedule = {.rate = 0.01}}, gradients)
      .step(layer.weights(), gradients, context);
  CHECK(test::difference(layer.weights(), original.weights()) == Approx(0.01).epsilon(0.01));

  CHECK_THROWS_WITH(load_layer(folder.path()), names("name its block"));
  write_tensors(file, {{"weight", &layer.weights().router.weight}});
  CHECK_THROWS_WITH(load_layer(file), names("no layer's options"));
}

TEST_CASE("a layer's file of version 1 opens, and one from a later release is refused") {
  const SwitchLayer<float> original({.d_model = 4, .d_ff = 6, .experts = 2});
  const TemporaryFolder folder;
  const auto load_as = [&, file = folder.path() / "layer.safetensors"](Index version) {
    json settings = detail::layer_json({original.options()});
    settings.erase("noise_seed");
    settings["format_version"] = version;
    Context context;
    save_weights(file, SwitchWeights::declare(original.options()), original.weights(), context,
                 {{"switchyard_layer", settings.dump()}});
    return load_layer(file);
  };
  CHECK(test::difference(load_as(1).weights(), original.weights()) == 0);
  CHECK(load_as(1).weights().noise_seed == 0);
  CHECK_THROWS_WITH(load_as(layer_format_version + 1), names("format_version"));
}

}  // namespace io_test
