// Tokens in the form in which a tile multiplies them with packed weights.
#pragma once

#include <algorithm>
#include <bit>
#include <cstdint>
#include <limits>

#include <switchyard/core/matrix.hpp>
#include <switchyard/kernels/packed/arithmetic.hpp>
#include <switchyard/kernels/rows/quantize.hpp>

namespace switchyard::kernels {

/// One token's values for one block of weights, with zeros up to the end of a word, or of a pair of groups.
template <class Arithmetic>
struct alignas(line_bytes) PreparedRow {
  static constexpr Index per_word = values_in_word<typename Arithmetic::Stored>;
  static constexpr Index size = values_in_block<typename Arithmetic::Stored>;
  static constexpr Index runs = size / Arithmetic::run;

  Arithmetic::Value values[size];
  // These turn each run's integer sums back into floats. They also spread the rows over the cache's sets.
  float scales[runs];
  /// −offset · Σ values, modulo 2³². A sum that starts here ends without the offset.
  std::uint32_t starts[runs];
};

namespace detail {

/// Rounds each run so that its largest magnitude becomes the type's largest value. A NaN or an infinity
/// reaches the sums through the scale. As many runs as a vector has lanes share the work on their scales.
template <class Target, class Arithmetic, class X>
SWITCHYARD_INLINE inline void round_runs(const X* from, Index size, PreparedRow<Arithmetic>& row) {
  using V = Vec<Target, float>;
  using Bits = V::Words;
  using Value = Arithmetic::Value;
  constexpr Index run = Arithmetic::run;
  constexpr auto limit = static_cast<float>(std::numeric_limits<Value>::max());
  constexpr float below_limit = limit * (1 - 0x1p-21F);  // so that no rounding mode goes past it
  constexpr float shift = 0x1.8p23F;  // adding it leaves the nearest integer in the lowest bits
  const Index padded = round_up(size, HasGroups<Arithmetic> ? Nibbles::pair : run > 32 ? line_words : run);
  // The runs that reach past the end are read from a copy that zeros complete.
  const Index whole = size / run * run;
  X rest[std::max(run, Nibbles::pair)];
  for (Index j = whole; j < padded; j += V::lanes)
    load<V>(from + std::min(j, size), size - j).store(rest + j - whole);

  for (Index first = 0; first * run < size; first += V::lanes) {
    const Index count = std::min<Index>(V::lanes, ceil_div(padded, run) - first);
    const auto for_each_in_run = [&](Index r, const auto& body) SWITCHYARD_INLINE {
      const Index start = (first + r) * run;
      const X* values = start < whole ? from + start : rest + (start - whole);
      const Index length = run > 32 ? std::min(run, padded - start) : run;
      for (Index j = 0; j < length; j += 2 * V::lanes) {
        body(start + j, load<V>(values + j));
        if (V::lanes < line_words || j + V::lanes < length)
          body(start + j + V::lanes, load<V>(values + j + V::lanes));
      }
    };
    V each[V::lanes];
    SWITCHYARD_UNROLL for (Index r = 0; r < V::lanes; ++r) {
      each[r] = V::all(0x1p-100F);  // keeps the scale and its inverse normal
      if (r < count)
        for_each_in_run(r,
                        [&](Index, const V& x) SWITCHYARD_INLINE { each[r] = larger_magnitude(each[r], x); });
    }
    V::reduce_each(each, [](const V& a, const V& b) SWITCHYARD_INLINE { return larger_magnitude(a, b); });
    float steps[V::lanes];
    (V::all(below_limit) / each[0]).store(steps);
    (each[0] / V::all(limit)).store(row.scales + first, count);

    SWITCHYARD_UNROLL for (Index r = 0; r < V::lanes; ++r) {
      Bits sums{};
      if (r < count)
        for_each_in_run(r, [&, step = V::all(steps[r])](Index j, const V& x) SWITCHYARD_INLINE {
          V shifted = V::all(shift);
          shifted.add_product(x, step);
          if constexpr (std::same_as<Arithmetic, Int16Pairs>) shifted = shifted.interleaved();
          const auto rounded = reinterpret_cast<Bits>(shifted.v) - std::bit_cast<std::uint32_t>(shift);
          sums += rounded;
          Target::store_low_bits(row.values + j, rounded);
        });
      each[r].v = reinterpret_cast<V::Reals>(sums);
    }
    V::reduce_each(each, [](const V& a, const V& b) SWITCHYARD_INLINE {
      return V{reinterpret_cast<V::Reals>(reinterpret_cast<Bits>(a.v) + reinterpret_cast<Bits>(b.v))};
    });
    const Bits starts = reinterpret_cast<Bits>(each[0].v) * (0U - Arithmetic::offset) &
                        (std::same_as<Arithmetic, NibblePairs> ? 0xFFFFU : ~0U);
    V::store_lanes(row.starts + first, starts, count);
  }
}

}  // namespace detail

/// `x` has at most PreparedRow::size columns, of float or bfloat16.
template <class Arithmetic, class X>
void prepare_rows(InstructionSet isa, MatrixView<const X> x, PreparedRow<Arithmetic>* rows) {
  vectorized(isa, [x, rows]<class Target>(Target) SWITCHYARD_INLINE {
    using V = Vec<Target, float>;
    using Value = Arithmetic::Value;
    if constexpr (Arithmetic::template runs_on<Target>) {
      for (Index i = 0; i < x.rows; ++i) {
        const X* const from = x.row(i);
        prefetch_row(x, i + 2);
        Value* const to = rows[i].values;
        if constexpr (IntegerArithmetic<Arithmetic>) {
          detail::round_runs<Target>(from, x.cols, rows[i]);
        } else if constexpr (std::same_as<Value, bfloat16>) {
          for_each_vector<Vec<Target, std::uint16_t>>(x.cols, [&](Index j, Index count) SWITCHYARD_INLINE {
            V::store_lanes(to + j, load_pairs<V, X>(reinterpret_cast<const std::byte*>(from + j), count).v,
                           V::lanes);
          });
        } else {
          for_each_vector<V>(x.cols, [&](Index j, Index count)
                                         SWITCHYARD_INLINE { load<V>(from + j, count).store(to + j); });
        }
      }
    }
  });
}

}  // namespace switchyard::kernels
