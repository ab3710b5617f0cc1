#include <switchyard/io/layer_file.hpp>
#include <switchyard/models/prepare.hpp>

#include "io/io_support.hpp"

namespace io_test {
namespace {

ModelOptions tiny_granite() { return in_family("granitemoe", tiny_switch()); }

struct SavedPacked : SavedModel {
  SavedPacked(const ModelOptions& options, DType dtype) : SavedModel(options) {
    model.weights() = packed(std::move(model.weights()), dtype, context);
    save_model(path(), options, model.weights());
  }

  [[nodiscard]] std::vector<double> values(const ModelWeights& weights) {
    return all_values(converted(weights, DType::float32, context));
  }

  /// Patches the file's description of its packed tensors.
  void describe(const json& patch) const {
    const std::string bytes = contents_of(path() / "model.safetensors");
    const auto length = detail::ByteReader(bytes, "", "").read<std::uint64_t>();
    json header = json::parse(bytes.substr(8, length));
    json& text = header["__metadata__"][detail::packings_key];
    json entries = json::parse(text.get<std::string>());
    entries.merge_patch(patch);
    text = entries.dump();
    write_file(path() / "model.safetensors", safetensors_bytes(header.dump(), bytes.substr(8 + length)));
  }

  Context context;
};

TEST_CASE("packed weights are saved as they are, and mapped on cache lines") {
  ModelOptions unscaled = tiny_t5();
  unscaled.scale_head = false;
  const ModelOptions options = GENERATE_COPY(tiny_switch(), unscaled, tiny_granite());
  const DType dtype = GENERATE(DType::float32, DType::bfloat16, DType::int8, DType::int4);
  SavedPacked saved(options, dtype);
  CHECK_FALSE(saved.config().contains("architectures"));
  const EncoderDecoder<float> read = load_model(saved.path(), {.require_finite = true});
  CHECK(saved.values(read.weights()) == saved.values(saved.model.weights()));
  for_each_parameter(read.weights(), [&](const Parameter& parameter, const Tensor& tensor) {
    CHECK((tensor.dtype() == stored_type(parameter, dtype) && tensor.origin() != nullptr));
    REQUIRE((tensor.packed() != nullptr) == parameter.is_narrowable());
    if (parameter.is_narrowable())
      CHECK(reinterpret_cast<std::uintptr_t>(tensor.packed()->bytes().data()) % 64 == 0);
  });
}

TEST_CASE("loading can pack in int4, unpack, and take one packed layer") {
  const SavedModel plain(tiny_granite());
  SavedPacked saved(tiny_granite(), DType::int4);
  const std::vector<double> expected = saved.values(saved.model.weights());
  CHECK(saved.values(load_model(plain.path(), {.dtype = DType::int4}).weights()) == expected);
  CHECK(all_values(load_model(saved.path(), {.dtype = DType::float32}).weights()) == expected);
  CHECK(std::ranges::equal(
      load_layer(saved.path(), 1).weights().experts[2].wi_linear.packed()->bytes(),
      saved.model.weights().decoder.blocks[1].sparse.experts[2].wi_linear.packed()->bytes()));
}

TEST_CASE("a wrong description of a packed tensor is refused") {
  const SavedPacked saved(tiny_granite(), DType::int4);
  const std::string name = "model.layers.0.mlp.experts.1.up_proj.weight";
  const auto [patch, message] = GENERATE_COPY(table<json, std::string>({
      {{{name, {{"dtype", "int3"}}}}, "float32, bfloat16, int8 or int4"},
      {{{name, {{"dtype", "float32"}}}}, "take U8"},
      {{{name, {{"shape", {65, 6}}}}}, "take U8"},
      {{{name, {{"shape", {10, 7}}}}}, "config.json gives"},
      {{{name, {{"shape", {10, Index{1} << 56}}}}}, "which fits in"},
      {{{name, {{"shape", json::array()}}}}, "which fits in"},
      {{{name, nullptr}}, "config.json gives"},
      {{{"other", {{"dtype", "int8"}}}}, "there is no tensor other"},
  }));
  saved.describe(patch);
  CHECK_THROWS_WITH(load_model(saved.path()), names(message));
}

}  // namespace
}  // namespace io_test
