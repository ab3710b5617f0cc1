#include <switchyard/kernels/rows/one_query.hpp>

#include "support/catch.hpp"
#include "support/instruction_sets.hpp"
#include "support/values.hpp"

namespace switchyard::test {
namespace {

TEST_CASE("one query's scores and mixture match their formulas") {
  const InstructionSet isa = each_instruction_set();
  const Index positions = GENERATE(1, 8, 37);
  const Index width = GENERATE(3, 16, 70);
  constexpr Index shared_heads = 2;
  constexpr Index sharing = 3;
  constexpr Index heads = shared_heads * sharing;
  const Matrix<float> query = random_matrix<float>(heads, width, 1);
  const Matrix<float> keys = random_matrix<float>(positions, shared_heads * width, 2);
  Matrix<double> expected_scores(heads, positions);
  Matrix<double> expected_mixture(heads, width);
  for (Index h = 0; h < heads; ++h) {
    for (Index j = 0; j < positions; ++j) {
      const float* key = &keys(j, h / sharing * width);
      for (Index k = 0; k < width; ++k) expected_scores(h, j) += double{query(h, k)} * key[k];
      for (Index k = 0; k < width; ++k) expected_mixture(h, k) += expected_scores(h, j) * key[k];
    }
  }

  const kernels::HeadRows<float> rows{keys.view(), width, sharing};
  Matrix<float> scores(heads, round_up(positions, 16));
  kernels::score_one_query(isa, query.row(0), rows, scores.view());
  CHECK(difference(scores.view().block({0, heads}, {0, positions}), expected_scores) < 1e-5);
  for (Index h = 0; h < heads; ++h) std::fill(scores.row(h) + positions, scores.row(h) + scores.cols(), 0);
  Matrix<float> mixture(heads, width);
  kernels::mix_one_query(isa, scores.view(), rows, mixture.row(0));
  CHECK(difference(mixture, expected_mixture) < 1e-4);
}

}  // namespace
}  // namespace switchyard::test
