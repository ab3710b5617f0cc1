#include <cmath>
#include <numbers>

#include <switchyard/kernels/rows/activation.hpp>

#include "support/catch.hpp"
#include "support/instruction_sets.hpp"
#include "support/values.hpp"

namespace switchyard::test {
namespace {

double tanh_gelu(double a) {
  return a * (1 + std::tanh(std::sqrt(2 / std::numbers::pi) * (a + 0.044715 * a * a * a))) / 2;
}

TEST_CASE("GELU and its slope match the tanh formula, out to huge inputs") {
  const InstructionSet isa = each_instruction_set();
  List<float> a{-1e6F, -300, 300, 1e6F};
  for (int i = -1200; i <= 1200; ++i) a.push_back(static_cast<float>(i) / 100);
  Values values;
  Values slopes;
  for (const double x : a) {
    values.push_back(tanh_gelu(x));
    slopes.push_back((tanh_gelu(x + 0x1p-16) - tanh_gelu(x - 0x1p-16)) / 0x1p-15);
  }
  List<float> h(a.size());
  List<float> d(a.size(), 1);
  kernels::ramp_row<float>(isa, kernels::gelu, a.data(), nullptr, h.data(), a.size());
  kernels::ramp_backward_row<float>(isa, kernels::gelu, a.data(), nullptr, {}, d.data(), nullptr, a.size());
  CHECK(difference(h, values) < 2e-6);
  CHECK(difference(d, slopes) < 4e-6);
}

TEMPLATE_TEST_CASE("ReLU cuts off negative values and does not hide a NaN", "", float, bfloat16) {
  constexpr float infinity = std::numeric_limits<float>::infinity();
  const List<float> values{not_a_number, -not_a_number, -2.0F, 0.0F, 3.0F, -infinity, -0x1p-130F};
  Matrix<TestType> h(2, 7 * 5 + 1);
  for (Index j = 0; j < h.cols(); ++j) h(0, j) = h(1, j) = TestType(values[j % 7]);
  h(0, 35) = TestType(-1);
  kernels::relu_rows(each_instruction_set(), h.view().block({0, 2}, {0, 35}));
  for (Index j = 0; j < 35; ++j) {
    const auto got = static_cast<float>(h(1, j));
    CHECK((j % 7 < 2 ? std::isnan(got) : got == (j % 7 == 4 ? 3 : 0)));
  }
  CHECK(static_cast<float>(h(0, 35)) == -1);
}

}  // namespace
}  // namespace switchyard::test
