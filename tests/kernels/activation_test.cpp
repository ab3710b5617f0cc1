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
  kernels::ramp_row<float>(isa, kernels::gelu, a.data(), nullptr, {}, h.data(), a.size());
  kernels::ramp_backward_row<float>(isa, kernels::gelu, a.data(), nullptr, {}, d.data(), nullptr, a.size());
  CHECK(difference(h, values) < 2e-6);
  CHECK(difference(d, slopes) < 4e-6);
}

TEST_CASE("ReLU cuts off negative values and does not hide a NaN") {
  List<float> h{not_a_number, -2, 0, 3};
  kernels::relu_row(each_instruction_set(), h.data(), {}, h.size());
  CHECK(std::isnan(h[0]));
  CHECK(values_of(std::span(h).subspan(1)) == Values{0, 0, 3});
}

}  // namespace
}  // namespace switchyard::test
