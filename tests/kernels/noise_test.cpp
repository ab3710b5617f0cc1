#include <algorithm>

#include <switchyard/kernels/rows/noise.hpp>

#include "support/catch.hpp"
#include "support/instruction_sets.hpp"
#include "support/values.hpp"

namespace switchyard::test {
namespace {

Values noise_factors(const kernels::Noise& noise, Index size, InstructionSet isa = best_instruction_set()) {
  List<float> row(size, 1);
  kernels::noisy_row(isa, row.data(), noise, row.data(), size);
  return values_of(row);
}

// With 100,000 draws, each margin below is at least four standard errors.
constexpr Index draws = 100'000;

TEST_CASE("dropout zeroes its share of features and scales up the rest") {
  const Values factors = noise_factors(kernels::dropout(0.75, RandomStream(1)), draws);
  const Index zeros = std::ranges::count(factors, 0);
  CHECK(static_cast<double>(zeros) / draws == Approx(0.75).margin(0.006));
  CHECK(std::ranges::count(factors, 4) == draws - zeros);
}

TEST_CASE("jitter is uniform around 1") {
  const Values factors = noise_factors(kernels::jitter(0.5, RandomStream(1)), draws);
  CHECK(difference(factors, Values(draws, 1)) == Approx(0.5).margin(1e-3));
  CHECK(moments_of(factors).mean == Approx(1).margin(0.004));
  CHECK(moments_of(factors).deviation == Approx(std::sqrt(1.0 / 12)).margin(0.002));
}

TEST_CASE("neighbouring features and neighbouring streams are uncorrelated") {
  const auto correlation = [](const kernels::Noise& a, const kernels::Noise& b) {
    const Values x = noise_factors(a, draws);
    const Values y = noise_factors(b, draws);
    double sum = 0;
    for (std::size_t i = 0; i < x.size(); ++i) sum += (x[i] - 1) * (y[i] - 1);
    return std::abs(sum / draws);
  };
  const RandomStream site(1);
  CHECK(correlation(kernels::dropout(0.5, site), kernels::dropout(0.5, site)) == 1);
  CHECK(correlation(kernels::dropout(0.5, site), kernels::dropout(0.5, site, 1)) < 0.013);
  CHECK(correlation(kernels::dropout(0.5, site.at(0)), kernels::dropout(0.5, site.at(1))) < 0.013);
}

TEST_CASE("a feature's noise depends neither on the instruction set nor on where its row is cut") {
  const InstructionSet isa = each_instruction_set();
  const RandomStream stream(2);
  const Values whole = noise_factors(kernels::dropout(0.3, stream), 1000, InstructionSet::baseline);
  CHECK(difference(noise_factors(kernels::dropout(0.3, stream), 1000, isa), whole) == 0);
  CHECK(difference(noise_factors(kernels::dropout(0.3, stream, 13), 987, isa),
                   std::span(whole).subspan(13)) == 0);
  // Jitter's draws are the same too, but a fused multiply-add may round the factor the other way.
  const kernels::Noise jitter = kernels::jitter(0.01, stream);
  CHECK(difference(noise_factors(jitter, 1000, isa), noise_factors(jitter, 1000, InstructionSet::baseline)) <=
        0x1p-23);
}

}  // namespace
}  // namespace switchyard::test
