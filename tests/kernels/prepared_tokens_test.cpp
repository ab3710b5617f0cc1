#include <switchyard/kernels/grouped_products.hpp>
#include <switchyard/kernels/matmul/pair_kernel.hpp>

#include "kernels/packed_products.hpp"

namespace switchyard::test {
namespace {

TEST_CASE("tokens that were prepared together give the products that they give alone") {
  Context context(each_arithmetic());
  const Index depth = GENERATE(1024, 1100);  // the second ends in a partial block in any type
  const Tensor plain = convert(tensor_of(random_matrix<float>(70, depth, 1)), DType::bfloat16, context);
  const Matrix<float> x = random_matrix<float>(9, depth, 2);
  const std::array<Index, 5> chosen{7, 0, 7, 8, 3};
  List<Tensor> weights{quantize(plain, context)};
  for (const DType dtype : {DType::float32, DType::bfloat16, DType::int8, DType::int4})
    weights.push_back(packed_copy(plain, dtype, context));
  if (context.dot_products().bfloat16) weights.push_back(kernels::rounding_tokens(plain));

  for (const Tensor& weight : weights) {
    CAPTURE(depth, name_of(weight.dtype()));
    Scratch scratch = context.scratch();
    const kernels::PreparedTokens tokens(TensorView::of(x.view()), weight, context, scratch);
    REQUIRE(tokens.suit(weight));
    CHECK_FALSE(tokens.suit(plain));
    tokens.prepare(context);
    using Multiplier = kernels::Multiplier<float>;
    const Multiplier multiply(context, scratch, Multiplier::workspace_for(weight, chosen.size()));
    Matrix<float> y(chosen.size(), weight.rows());
    multiply.pick(tokens, chosen, 0);
    multiply.forward_prepared(weight, {0, y.cols()}, y, kernels::Write::replace, 0, [](Range) {});
    for (Index i = 0; const Index token : chosen) {
      const Matrix<float> alone = times(weight, x.view().slice({token, token + 1}), context);
      CHECK(difference(y.view().slice({i, i + 1}), alone) == 0);
      ++i;
    }
  }
}

TEST_CASE("narrow tokens are not prepared together, which would take many times their memory") {
  Context context(each_arithmetic());
  const Tensor weight = packed_copy(tensor_of(random_matrix<float>(8, 16, 1)), each_packed_type(), context);
  const Matrix<float> x(3, 16);
  Scratch scratch = context.scratch();
  CHECK_FALSE(kernels::PreparedTokens(TensorView::of(x.view()), weight, context, scratch).suit(weight));
}

}  // namespace
}  // namespace switchyard::test
