#include <switchyard/core/initialize.hpp>

#include "support/catch.hpp"
#include "support/values.hpp"

namespace switchyard::test {
namespace {

/// One tensor in each role.
struct Sampler {
  Tensor matrix = Tensor::declared(300, 400);
  Tensor query = Tensor::declared(300, 400);
  Tensor table = Tensor::declared(300, 400);
  Tensor router = Tensor::declared(2, 3);
  Tensor bias = Tensor::declared(1, 3);
  Tensor norm = Tensor::declared(1, 3);

  static void visit(auto& self, const Path& path, const auto& visitor) {
    visitor(Parameter{path.child("matrix")}, self.matrix);
    visitor(Parameter{.path = path.child("query"), .initial_gain = 0.125}, self.query);
    visitor(Parameter{path.child("table"), Role::embedding}, self.table);
    visitor(Parameter{path.child("router"), Role::router}, self.router);
    visitor(Parameter{path.child("bias"), Role::router_bias}, self.bias);
    visitor(Parameter{path.child("norm"), Role::norm}, self.norm);
  }
};

template <class Scalar = float>
Sampler sampled(const Initialization& how, Index threads = 1, const Sampler& start = {}) {
  Context context({.threads = threads});
  return initialized<Scalar>(start, how, context);
}

TEST_CASE("matrices are normal with variance scale / fan_in, redrawn beyond two deviations") {
  const double scale = GENERATE(0.1, 1.0);
  const Sampler weights = sampled({.scale = scale});
  const double sigma = std::sqrt(scale / 400);
  constexpr double truncated = 0.8796;  // the deviation that is left; clipping would leave 0.959
  CHECK(moments_of(values_of(weights.matrix)).mean == Approx(0).margin(0.01 * sigma));
  CHECK(moments_of(values_of(weights.matrix)).deviation == Approx(truncated * sigma).epsilon(0.01));
  CHECK(moments_of(values_of(weights.query)).deviation == Approx(truncated * sigma / 8).epsilon(0.01));
  CHECK(magnitude(weights.matrix) <= 2.000001 * sigma);
  CHECK(magnitude(weights.matrix) > 1.99 * sigma);
}

TEST_CASE("embeddings start standard normal, norms at 1 and biases at 0") {
  const Sampler weights = sampled({});
  CHECK(moments_of(values_of(weights.table)).deviation == Approx(1).epsilon(0.01));
  CHECK(magnitude(weights.table) > 3.5);
  CHECK(values_of(weights.norm) == Values{1, 1, 1});
  CHECK(values_of(weights.bias) == Values{0, 0, 0});
}

TEST_CASE("initial values depend on the seed and not on the threads") {
  CHECK(difference(sampled({.seed = 1}, 1), sampled({.seed = 1}, 3)) == 0);
  CHECK(difference(sampled({.seed = 1}).matrix, sampled({.seed = 2}).matrix) > 0.01);
}

TEST_CASE("initialisation keeps given values, and a bfloat16 module's router in float") {
  const Sampler weights = sampled<bfloat16>({}, 1, {.query = Tensor::zeros(1, 1)});
  CHECK(values_of(weights.query) == Values{0});
  CHECK(weights.matrix.dtype() == DType::bfloat16);
  CHECK(weights.router.dtype() == DType::float32);
  CHECK_THROWS_WITH(sampled({.scale = 0}), names("scale must be positive"));
}

}  // namespace
}  // namespace switchyard::test
