#include <switchyard/kernels/rows/one_query.hpp>

#include "support/catch.hpp"
#include "support/instruction_sets.hpp"
#include "support/values.hpp"

namespace switchyard::test {
namespace {

TEMPLATE_TEST_CASE("one query's scores and mixture match their formulas", "", float, bfloat16) {
  const InstructionSet isa = each_instruction_set();
  const Index positions = GENERATE(1, 8, 37);
  const Index width = GENERATE(3, 32, 71);
  constexpr Index heads = 3;
  const Matrix<float> query = random_matrix<float>(heads, width, 1);
  const Matrix<TestType> keys = random_matrix<TestType>(positions, width, 2);
  Matrix<double> expected_scores(heads, positions);
  Matrix<double> expected_mixture(heads, width);
  for (Index h = 0; h < heads; ++h) {
    for (Index j = 0; j < positions; ++j) {
      const auto key = [&](Index k) { return static_cast<double>(keys(j, k)); };
      for (Index k = 0; k < width; ++k) expected_scores(h, j) += query(h, k) * key(k);
      for (Index k = 0; k < width; ++k) expected_mixture(h, k) += expected_scores(h, j) * key(k);
    }
  }

  const kernels::HeadRows<TestType> rows{keys.view()};
  Matrix<float> split(heads, rows.split_size());
  rows.split(isa, query.view(), split.view());
  Matrix<float> scores(heads, round_up(positions, 16));
  kernels::score_one_query(isa, split.view(), rows, scores.view());
  CHECK(difference(scores.view().block({0, heads}, {0, positions}), expected_scores) < 1e-5);

  for (Index h = 0; h < heads; ++h) std::fill(scores.row(h) + positions, scores.row(h) + scores.cols(), 0);
  fill(split.view(), 0);
  kernels::mix_one_query(isa, scores.view(), rows, split.view());
  Matrix<float> mixture(heads, width);
  rows.join(isa, split.view(), mixture.view());
  CHECK(difference(mixture, expected_mixture) < 1e-4);
}

}  // namespace
}  // namespace switchyard::test
