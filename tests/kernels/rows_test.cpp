#include <bit>

#include <switchyard/kernels/rows/quantize.hpp>
#include <switchyard/kernels/rows/sums.hpp>

#include "support/catch.hpp"
#include "support/instruction_sets.hpp"
#include "support/values.hpp"

namespace switchyard::test {
namespace {

TEST_CASE("the best instruction set is the widest that the processor has") {
  for (const auto set : {InstructionSet::baseline, InstructionSet::avx2, InstructionSet::avx512}) {
    CHECK(is_supported(set) == (set <= best_instruction_set()));
    if (!is_supported(set)) WARN(name_of(set) << " kernels are compiled but not run on this processor");
  }
}

#ifdef __x86_64__
TEST_CASE("we find each instruction set that the compiler finds") {
  CHECK((is_supported(InstructionSet::avx2) || !__builtin_cpu_supports("avx2")));
  CHECK((is_supported(InstructionSet::avx512) || !__builtin_cpu_supports("avx512vl")));
  CHECK((dot_products_of(InstructionSet::avx512).int8 || !__builtin_cpu_supports("avx512vnni")));
  CHECK((dot_products_of(InstructionSet::avx512).bfloat16 || !__builtin_cpu_supports("avx512bf16")));
}
#endif

TEST_CASE("an exact half of a step is rounded away from zero, whatever the scale") {
  const InstructionSet isa = each_instruction_set();
  for (int whole = 1; whole < 200; ++whole) {
    const auto scale = static_cast<float>(whole);
    const std::array values{0.5F * scale, -0.5F * scale, 1.5F * scale, std::nextafter(1.5F * scale, 0.0F)};
    std::array<std::int8_t, 4> rounded{};
    kernels::round_to_int8(isa, values.data(), scale, rounded.data(), 4);
    CHECK(rounded == std::array<std::int8_t, 4>{1, -1, 2, 1});
  }
}

TEMPLATE_TEST_CASE("row sums and scalings stop at the end of the row", "", float, bfloat16, double) {
  const InstructionSet isa = each_instruction_set();
  for (Index size = 0; size <= 35; ++size) {
    CAPTURE(name_of(isa), size);
    // Small whole numbers are exact in every type.
    List<TestType> x(36, TestType(not_a_number));
    List<TestType> y(36, TestType(-1));
    List<double> expected(36, -1);
    double squares = 0;
    for (Index i = 0; i < size; ++i) {
      x[i] = TestType(static_cast<float>(i));
      expected[i] = static_cast<double>(3 * i);
      squares += static_cast<double>(i * i);
    }
    kernels::scale_row(isa, x.data(), 2, y.data(), size);
    kernels::add_row(isa, x.data(), y.data(), size);
    CHECK(difference(y, expected) == 0);
    CHECK(kernels::dot_rows(isa, x.data(), x.data(), size) == squares);
  }
}

TEST_CASE("storing as bfloat16 rounds to nearest, ties to even, and keeps a NaN") {
  const InstructionSet isa = each_instruction_set();
  List<float> x;
  for (std::uint32_t high = 0; high <= 0xFFFF; ++high) {
    for (const std::uint32_t low : {0U, 1U, 0x7FFFU, 0x8000U, 0x8001U, 0xFFFFU})
      x.push_back(std::bit_cast<float>(high << 16 | low));
  }
  List<bfloat16> y(x.size());
  kernels::scale_row(isa, x.data(), 1, y.data(), x.size());
  Index wrong = 0;
  for (Index i = 0; i < x.size(); ++i) {
    const auto got = static_cast<float>(y[i]);
    if (std::isnan(x[i]) ? !std::isnan(got) : got != static_cast<float>(bfloat16(x[i]))) ++wrong;
  }
  CHECK(wrong == 0);
}

TEST_CASE("a row of any stored type reads as its values") {
  const InstructionSet isa = each_instruction_set();
  const auto check = [&](const TensorView& table) {
    List<float> row(table.cols);
    kernels::read_row(isa, Tensor::shared(table, nullptr), 1, row.data());
    CHECK(difference(row, table.slice({1, 2})) == 0);
  };
  check(tensor_of(random_matrix<bfloat16>(2, 21, 1)).view());
  check(tensor_of(random_matrix<float16>(2, 21, 1)).view());
  check(tensor_of(random_matrix<float>(2, 531, 1)).view());
  const Matrix<std::int8_t> bytes = random_matrix<std::int8_t>(2, 21, 1, 127);
  const List<float> scales{3, 0.25};
  TensorView scaled = TensorView::of(bytes.view());
  scaled.row_scales = reinterpret_cast<const std::byte*>(scales.data());
  check(scaled);
  CHECK(scaled(1, 0) == 0.25 * bytes(1, 0));
}

}  // namespace
}  // namespace switchyard::test
