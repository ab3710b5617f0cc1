#include <cmath>

#include <switchyard/kernels/rows/softmax.hpp>

#include "support/catch.hpp"
#include "support/instruction_sets.hpp"
#include "support/values.hpp"

namespace switchyard::test {
namespace {

float vector_exp(InstructionSet isa, float x) {
  return kernels::vectorized(isa, [=]<class Target>(Target) SWITCHYARD_INLINE {
    return exp(kernels::Vec<Target, float>::all(x)).largest();
  });
}

TEST_CASE("exp is within two units in the last place, and never subnormal") {
  const InstructionSet isa = each_instruction_set();
  double worst = 0;
  for (int i = -87'000; i <= 88'000; ++i) {
    const float x = static_cast<float>(i) / 1000;
    const double exact = std::exp(double{x});
    worst = std::max(worst, std::abs(vector_exp(isa, x) - exact) / std::ldexp(1.0, std::ilogb(exact) - 23));
  }
  CHECK(worst <= 2);
  CHECK(vector_exp(isa, 0) == 1);
  CHECK(vector_exp(isa, -87.5F) == 0);
  CHECK(vector_exp(isa, kernels::hidden_score<float>) == 0);
}

TEST_CASE("softmax and logsumexp match their formulas, far from zero too") {
  const InstructionSet isa = each_instruction_set();
  const float offset = GENERATE(0.0F, 1000.0F, -1000.0F);
  for (Index size = 1; size <= 35; ++size) {
    CAPTURE(name_of(isa), offset, size);
    Matrix<float> h = random_matrix<float>(1, size, 1, 4);
    Values expected;
    double sum = 0;
    for (Index i = 0; i < size; ++i) {
      h(0, i) += offset;
      sum += expected.emplace_back(std::exp(double{h(0, i)} - offset));
    }
    for (double& p : expected) p /= sum;
    const float logsumexp = kernels::softmax_row(isa, h.row(0), h.row(0), size);
    CHECK(logsumexp == Approx(offset + std::log(sum)).epsilon(3e-7).margin(3e-7));
    CHECK(difference(h, expected) < 3e-7);
  }
}

TEST_CASE("attention's softmax adds a bias, and leaves zeros after the visible scores") {
  const InstructionSet isa = each_instruction_set();
  constexpr Index room = 48;
  for (Index visible = 0; visible <= room; ++visible) {
    Matrix<float> scores = random_matrix<float>(1, room, 1, 4);
    const Matrix<float> bias = random_matrix<float>(1, visible, 2);
    Matrix<float> expected(1, room);
    for (Index i = 0; i < visible; ++i) expected(0, i) = scores(0, i) + bias(0, i);
    if (visible > 0) kernels::softmax_row(isa, expected.row(0), expected.row(0), visible);
    std::fill(scores.row(0) + visible, scores.row(1), not_a_number);
    kernels::softmax_of_visible(isa, scores.row(0), bias.row(0), visible, room);
    CHECK(values_of(scores) == values_of(expected));
  }
}

TEST_CASE("a hidden score gets a probability of exactly zero") {
  List<float> h{kernels::hidden_score<float>, -5, kernels::hidden_score<float>, -5};
  kernels::softmax_row(each_instruction_set(), h.data(), h.data(), h.size());
  CHECK(values_of(h) == Values{0, 0.5, 0, 0.5});
}

}  // namespace
}  // namespace switchyard::test
