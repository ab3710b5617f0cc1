// Tokens in the form in which a tile multiplies them with packed weights.
#pragma once

#include <algorithm>
#include <bit>
#include <cstdint>
#include <limits>

#include <switchyard/kernels/matmul/panels.hpp>
#include <switchyard/kernels/packed/arithmetic.hpp>
#include <switchyard/kernels/rows/quantize.hpp>

namespace switchyard::kernels {

/// What turns the integer sums of one run of a token's values back into floats.
struct RunScale {
  float scale;
  std::uint32_t start;  ///< −offset · Σ values, modulo 2³². A sum that starts here ends without the offset.
};

/// One token's values for one block of weights, with zeros up to the end of a word, or of a pair of groups.
template <class Arithmetic>
struct alignas(line_bytes) PreparedRow {
  static constexpr Index per_word = values_in_word<typename Arithmetic::Stored>;
  static constexpr Index size = values_in_block<typename Arithmetic::Stored>;

  typename Arithmetic::Value values[size];
  RunScale runs[size / Arithmetic::run];  ///< Only integers use them. As padding, they spread rows over the
                                          ///< cache's sets.
};

namespace detail {

/// Rounds one run so that its largest magnitude becomes the type's largest value. A NaN or an infinity
/// reaches the sums through the scale.
template <class Arithmetic, class Target>
SWITCHYARD_INLINE inline RunScale round_run(const float* from, Index size, typename Arithmetic::Value* to) {
  using V = Vec<Target, float>;
  using Value = typename Arithmetic::Value;
  const float largest =
      largest_magnitude<V>(from, size, 0x1p-100F);  // keeps the scale and its inverse normal
  constexpr auto limit = static_cast<float>(std::numeric_limits<Value>::max());
  constexpr float below_limit = limit * (1 - 0x1p-21F);  // so that no rounding mode goes past it
  const V steps = V::all(below_limit / largest);

  constexpr float shift = 0x1.8p23F;  // adding it leaves the nearest integer in the lowest bits
  typename V::Words sums{};
  for (Index i = 0; i < size; i += V::lanes) {
    V shifted = V::all(shift);
    shifted.add_product(load<V>(from + i), steps);
    if constexpr (std::same_as<Arithmetic, Int16Pairs>) shifted = shifted.interleaved();
    const auto rounded = reinterpret_cast<typename V::Words>(shifted.v) - std::bit_cast<std::uint32_t>(shift);
    sums += rounded;
    const auto halves = __builtin_convertvector(rounded, Native<std::uint16_t, V::lanes>);
    const auto narrow = __builtin_convertvector(halves, Native<std::make_unsigned_t<Value>, V::lanes>);
    std::memcpy(to + i, &narrow, sizeof narrow);
  }
  std::uint32_t sum = 0;
  SWITCHYARD_UNROLL for (int lane = 0; lane < V::lanes; ++lane) sum += sums[lane];
  const std::uint32_t start = 0U - Arithmetic::offset * sum;
  return {largest / limit, std::same_as<Arithmetic, NibblePairs> ? start & 0xFFFFU : start};
}

}  // namespace detail

/// `x` has at most PreparedRow::size columns.
template <class Arithmetic>
void prepare_rows(InstructionSet isa, const TensorView& x, PreparedRow<Arithmetic>* rows) {
  constexpr Index most = PreparedRow<Arithmetic>::size;
  if constexpr (std::same_as<typename Arithmetic::Value, float>) {
    copy_to_panels(isa, x, Panels<float>::row_major(rows->values, sizeof *rows / sizeof(float)));
  } else {
    const Index size = round_up(x.cols, HasGroups<Arithmetic> ? Nibbles::pair : line_words);
    const bool is_ready = x.dtype == DType::float32 && x.cols == size;
    alignas(line_bytes) float widened[most];
    std::fill(widened + x.cols, widened + size, 0.0F);
    for (Index i = 0; i < x.rows; ++i) {
      if (!is_ready) copy_to_panels(isa, x.slice({i, i + 1}), Panels<float>::row_major(widened, most));
      const float* from = is_ready ? reinterpret_cast<const float*>(x.row(i)) : widened;
      vectorized(isa, [from, &row = rows[i], size]<class Target>(Target) SWITCHYARD_INLINE {
        using V = Vec<Target, float>;
        constexpr Index run = Arithmetic::run;
        if constexpr (!Arithmetic::template runs_on<Target>) {
          return;
        } else if constexpr (IntegerArithmetic<Arithmetic>) {
          for (Index j = 0; j < size; j += run)
            row.runs[j / run] =
                detail::round_run<Arithmetic, Target>(from + j, std::min(run, size - j), row.values + j);
        } else {
          for (Index j = 0; j < size; j += V::lanes) load<V>(from + j).store(row.values + j);
        }
      });
    }
  }
}

}  // namespace switchyard::kernels
