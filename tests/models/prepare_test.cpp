#include <switchyard/models/prepare.hpp>
#include <switchyard/models/presets.hpp>

#include "support/catch.hpp"
#include "support/small_decoder.hpp"

namespace switchyard::test {
namespace {

TEST_CASE("weights are packed if they are converted anyway, or the work repays it") {
  Context context;
  const EncoderDecoder<float> plain(small_decoder());
  const EncoderDecoder<float> narrow = prepared(plain, {DType::int4}, context);
  const auto form = [&](const EncoderDecoder<float>& model, const WeightForm& wanted) {
    const ModelWeights weights = prepared(model, wanted, context).weights();
    return concat(type_of(weights) ? name_of(type_of(weights).value_or(DType{})) : "mixed",
                  is_packed(weights) ? " packed" : "");
  };
  const Workload brief{.tokens = 1, .calls = 1};
  CHECK(form(plain, {}) == "float32");
  CHECK(form(plain, {.pack = true, .work = brief}) == "float32 packed");
  CHECK(form(plain, {.dtype = DType::float32}) == "float32 packed");
  CHECK(form(plain, {.dtype = DType::float32, .work = brief}) == "float32");
  CHECK(form(plain, {.dtype = DType::int8, .work = brief}) == "int8 packed");
  CHECK(form(plain, {DType::int8, false}) == "int8");
  CHECK(form(plain, {DType::float16}) == "float16");
  const EncoderDecoder<float> bytes = prepared(plain, {DType::int8, false}, context);
  CHECK(form(bytes, {}) == "int8 packed");
  CHECK(form(bytes, {.work = brief}) == "int8");
  CHECK(form(narrow, {.work = brief}) == "int4 packed");
  CHECK(form(narrow, {.pack = false}) == "mixed");
  CHECK(form(narrow, {DType::bfloat16}) == "bfloat16 packed");
  CHECK_THROWS_WITH(form(plain, {DType::int4, false}), names("exist only packed"));
  CHECK_THROWS_WITH(form(plain, {DType::float16, true}), names("got float16"));
}

TEST_CASE("bfloat16 weights that stay in place multiply in that type only if it is asked for") {
  Context context;
  const EncoderDecoder<float> plain(small_decoder());
  const EncoderDecoder<float> stored(plain.options(), converted(plain.weights(), DType::bfloat16, context));
  CHECK(prepared(stored, {}, context).weights().head().kernel() == nullptr);
  const EncoderDecoder<float> asked = prepared(stored, {DType::bfloat16, false}, context);
  CHECK((asked.weights().head().kernel() != nullptr && !is_packed(asked.weights())));
}

TEST_CASE("a model that would crowd the memory stays mapped") {
  const ModelSummary model = summarize(preset("switch-base-128"));
  CHECK(repays_packing(model, DType::bfloat16, {}, 32e9));
  CHECK_FALSE(repays_packing(model, DType::bfloat16, {}, 16e9));
}

TEST_CASE("the summary gives the size of packed int4 weights") {
  Context context;
  const ModelOptions options =
      decoder_only_options(64, {.d_model = 64, .d_ff = 128, .heads = 2, .d_kv = 32, .experts = 3}, 2);
  Index bytes = 0;
  const ModelWeights weights = packed(EncoderDecoder<float>(options).weights(), DType::int4, context);
  for (const Tensor* tensor : tensors_of(weights)) bytes += tensor->bytes();
  CHECK(bytes == summarize(options).bytes_as(DType::int4));
}

}  // namespace
}  // namespace switchyard::test
