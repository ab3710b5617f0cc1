#include <cmath>
#include <limits>
#include <tuple>

#include <switchyard/kernels/convert.hpp>

#include "io/io_support.hpp"

namespace io_test {

TEST_CASE("convert rounds to nearest, and keeps every bit of a double") {
  Context context;
  const Tensor precise = tensor_of<double>(1, 3, {0.1, 1 + 0x1p-40, 1e300});
  CHECK(values_of(convert(precise, DType::float64, context)) == values_of(precise));

  const Tensor single = tensor_of(1, 3, {1 + 0x1p-8F, 1 + 0x3p-8F, -0.1F});
  CHECK(values_of(convert(single, DType::float64, context)) == values_of(single));
  CHECK(values_of(convert(single, DType::bfloat16, context)) ==
        std::vector<double>{1, 1 + 0x1p-6, -0.10009765625});
  CHECK(convert(single, DType::float16, context)(0, 2) == -0.0999755859375);
}

TEST_CASE("convert gives a writable copy that is not taken for zeros") {
  Context context;
  const std::vector<float> values{1, 2};
  Tensor copy = convert(Tensor::borrow(as_matrix(values, 1, 2)), DType::float32, context);
  CHECK_FALSE(copy.is_known_zero());
  copy.edit<float>()(0, 0) = 5;
  CHECK(values[0] == 1);
  CHECK_THROWS_WITH(convert(Tensor::declared(1, 2), DType::float32, context), names("has no values"));
}

TEST_CASE("quantize scales each row by its largest magnitude") {
  Context context;
  const Tensor narrow =
      quantize(tensor_of(3, 3, {254, -3.2F, 0.9F, 0, 0, 0, -0.127F, 0.0504F, 0.0506F}), context);
  const auto stored = narrow.values<std::int8_t>();
  CHECK(std::vector<int>(stored.data, stored.data + 9) ==
        std::vector<int>{127, -2, 0, 0, 0, 0, -127, 50, 51});
  CHECK(narrow.view().scale(0) == 2);
  CHECK(convert(narrow, DType::float32, context)(0, 1) == -4);
  CHECK(narrow(1, 1) == 0);
}

TEST_CASE("quantize refuses weights that are not finite, by name") {
  Context context;
  ModelWeights weights = EncoderDecoder<float>(tiny_t5()).weights();
  weights.embedding.edit<float>()(2, 1) =
      GENERATE(std::numeric_limits<float>::infinity(), std::numeric_limits<float>::quiet_NaN());
  CHECK_THROWS_WITH(converted(weights, DType::int8, context),
                    names("shared.weight") && names("finite") && names("[2, 1]"));
}

TEST_CASE("no finite value becomes infinite, and the error names a type that holds it") {
  Context context;
  const auto narrowed = [&](double value, DType from, DType to) {
    return convert(convert(tensor_of<double>(2, 2, {1, 2, 3, value}), from, context), to, context)(1, 1);
  };
  CHECK(narrowed(65519, DType::float32, DType::float16) == 65504);
  CHECK(narrowed(-3.39e38, DType::float32, DType::bfloat16) == -0x1.FEp127);
  const List<std::tuple<double, DType, DType, std::string>> cases{
      {65520, DType::float32, DType::float16, "use bfloat16"},
      {-65536, DType::bfloat16, DType::float16, "use bfloat16"},
      {1e5, DType::int8, DType::float16, "use bfloat16"},
      {1e5, DType::float64, DType::float16, "use bfloat16"},
      {3.4e38, DType::float32, DType::bfloat16, "use float32"},
      {1e39, DType::float64, DType::bfloat16, "use float64"},
      {-1e39, DType::float64, DType::float32, "use float64"}};
  for (const auto& [value, from, to, advice] : cases) {
    CHECK_THROWS_WITH(narrowed(value, from, to), names("[1, 1] would be infinite") && names(advice));
  }
}

TEST_CASE("a weight that is too large is refused by the name that it has in its file") {
  const SavedModel saved(tiny_t5());
  const std::string name = "decoder.block.1.layer.2.DenseReluDense.wo.weight";
  saved.set_tensor(name, tensor_of(6, 10, std::vector<float>(60, 1e5F)));
  Context context({.threads = 3});
  CHECK_THROWS_WITH(load_model(saved.path(), {DType::float16, &context}),
                    names(name) && names("use bfloat16"));
  CHECK_THROWS_WITH(converted(load_model(saved.path()).weights(), DType::float16, context),
                    names("model.safetensors: " + name));
  CHECK(load_model(saved.path(), {DType::bfloat16}).weights().decoder.blocks[1].dense.wo(0, 0) == 99840);
}

TEST_CASE("weights that are stored as NaN or infinity are refused on request, in every type") {
  const SavedModel saved(tiny_t5());
  Context context;
  const DType stored = GENERATE(DType::float16, DType::bfloat16, DType::float32, DType::float64);
  Tensor table = saved.model.weights().embedding;
  saved.set_tensor("shared.weight", convert(table, stored, context));
  CHECK_NOTHROW(load_model(saved.path(), {.require_finite = true}));
  table.edit<float>()(10, 5) =
      GENERATE(-std::numeric_limits<float>::infinity(), std::numeric_limits<float>::quiet_NaN());
  saved.set_tensor("shared.weight", convert(table, stored, context));
  CHECK_THROWS_WITH(load_model(saved.path(), {.require_finite = true}),
                    names("shared.weight") && names("must be finite") && names("[10, 5]"));
}

TEST_CASE("converted narrows only the large matrices") {
  Context context;
  const DType dtype = GENERATE(DType::bfloat16, DType::int8, DType::float64);
  const ModelWeights weights = converted(EncoderDecoder<float>(tiny_switch()).weights(), dtype, context);
  const DType wide = dtype == DType::float64 ? dtype : DType::float32;
  const BlockWeights& block = weights.encoder.blocks[1];
  CHECK(weights.embedding.dtype() == dtype);
  CHECK(block.sparse.experts[2].wo.dtype() == dtype);
  CHECK(block.sparse.router.weight.dtype() == wide);
  CHECK(block.self_norm.dtype() == wide);
}

}  // namespace io_test
