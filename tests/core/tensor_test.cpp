#include <vector>

#include <switchyard/core/tensor.hpp>

#include "support/catch.hpp"
#include "support/values.hpp"

namespace switchyard::test {
namespace {

TEST_CASE("a copy has its own values if the tensor owns them, and else views the same memory") {
  Tensor owner = Tensor::zeros(1, 2);
  const Tensor snapshot = owner;
  owner.edit<float>()(0, 1) = 5;
  CHECK(values_of(snapshot) == Values{0, 0});

  std::vector<float> buffer{1, 2};
  const List<Tensor> views(2, Tensor::borrow(as_matrix(buffer, 1, 2)));
  buffer[1] = 5;
  CHECK(values_of(views[1]) == Values{1, 5});
}

TEST_CASE("clear() zeroes what was written through a view that the caller kept") {
  Tensor gradient = Tensor::zeros(1, 2);
  CHECK(gradient.is_known_zero());
  const MatrixView<float> kept = gradient.edit<float>();
  for (int step = 0; step < 2; ++step) {
    kept(0, 0) = 1;
    CHECK_FALSE(gradient.is_known_zero());
    gradient.clear();
    CHECK(magnitude(gradient) == 0);
  }
}

TEST_CASE("a matrix keeps its storage when it shrinks") {
  Matrix<float> matrix(4, 4);
  const float* storage = matrix.row(0);
  CHECK(matrix.reuse_as(2, 3).data == storage);
  CHECK(matrix.reuse_as(4, 4).data == storage);
}

TEST_CASE("misuse of a tensor is named") {
  const std::vector<float> constant(6);
  const Index huge = Index{1} << 40;
  CHECK_THROWS_WITH(as_matrix(constant, 2, 2), names("shape [2, 2] needs 4 values, got 6"));
  CHECK_THROWS_WITH(Tensor::borrow(as_matrix(constant, 2, 3)).edit<float>(), names("read-only"));
  CHECK_THROWS_WITH(Tensor::borrow(as_matrix(constant, 2, 3).block({0, 2}, {0, 2})), names("contiguous"));
  CHECK_THROWS_WITH(Tensor::zeros(1, 1).values<double>(), names("expected float64 values, got float32"));
  CHECK_THROWS_WITH(Tensor::declared(2, 3).view(), names("[2, 3] has no values"));
  CHECK_THROWS_WITH(Tensor::zeros(huge, huge), names("too large"));
  CHECK_THROWS_WITH(Matrix<float>(-1, 3), names("negative"));
}

}  // namespace
}  // namespace switchyard::test
