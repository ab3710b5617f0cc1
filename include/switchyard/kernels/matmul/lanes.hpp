// What a lane of a product's vectors holds. Where the processor multiplies pairs of bfloat16, two neighbours
// along k take the place of one float. A product then moves such words as it moves floats, over half the
// depth, and differs only in its instruction.
#pragma once

#include <bit>

#include <switchyard/kernels/matmul/panels.hpp>
#include <switchyard/kernels/operand.hpp>
#include <switchyard/kernels/simd/dot_products.hpp>

namespace switchyard::kernels {

struct Numbers {
  static constexpr Index per_lane = 1;
  template <class Target>
  static constexpr bool runs_on = true;

  template <class V, class Real>
  SWITCHYARD_INLINE static V broadcast(const Real& value) {
    return V::all(value);
  }
  template <class V>
  SWITCHYARD_INLINE static void add_product(V& sum, const V& a, const V& b) {
    sum.add_product(a, b);
  }

  /// `strip` is as for transpose_to_panels().
  template <class Real>
  static void pack(InstructionSet isa, const Operand& from, bool /*k_runs_across*/, const Panels<Real>& to,
                   Real* strip) {
    from.is_transposed ? transpose_to_panels(isa, from.stored, to, strip)
                       : copy_to_panels(isa, from.stored, to);
  }
};

struct Bfloat16Words {
  static constexpr Index per_lane = 2;
  template <class Target>
  static constexpr bool runs_on = has_bfloat16_pairs<Target>;

  /// As bits: to a float operation, a word may look subnormal.
  template <class V>
  SWITCHYARD_INLINE static V broadcast(const float& pair) {
    return {reinterpret_cast<V::Reals>(std::bit_cast<std::uint32_t>(pair) | typename V::Words{})};
  }
  template <class V>
  SWITCHYARD_INLINE static void add_product(V& sum, const V& a, const V& b) {
    add_bfloat16_pairs(sum.v, reinterpret_cast<V::Words>(a.v), reinterpret_cast<V::Words>(b.v));
  }

  /// Whether in_rows() can take these values.
  static bool are_words(const TensorView& values) {
    return values.dtype == DType::bfloat16 && values.cols % 2 == 0 && values.stride % 2 == 0;
  }

  /// Neighbours in a row are words already.
  static TensorView in_rows(const TensorView& values) {
    return {values.data, DType::float32, values.rows, values.cols / 2, values.stride / 2};
  }

  /// `from` is bfloat16, or float that is rounded here. `strip` has room for 32 stored rows, each rounded up
  /// to 16 values. Only a transposed operand needs it.
  static void pack(InstructionSet isa, const Operand& from, bool k_runs_across, const Panels<float>& to,
                   float* strip) {
    const TensorView& stored = from.stored;
    const bool pairs_columns = k_runs_across != from.is_transposed;
    if (pairs_columns && are_words(stored))
      return Numbers::pack(isa, {in_rows(stored), from.is_transposed}, k_runs_across, to, strip);
    const auto pair = stored.dtype == DType::bfloat16
                          ? (pairs_columns ? pair_columns<bfloat16> : pair_rows<bfloat16>)
                          : (pairs_columns ? pair_columns<float> : pair_rows<float>);
    if (!from.is_transposed) return pair(isa, stored, to);
    const Index down = pairs_columns ? 1 : 2;  // stored rows for each row of words
    const Index words = pairs_columns ? ceil_div(stored.cols, 2) : stored.cols;
    const Index stride = round_up(words, transposed_strip);
    for (Index first = 0; first < stored.rows; first += down * transposed_strip) {
      const TensorView rows = stored.slice(run_from(first, down * transposed_strip, stored.rows));
      pair(isa, rows, Panels<float>::row_major(strip, stride));
      transpose_to_panels(isa,
                          TensorView::of(MatrixView<float>{strip, ceil_div(rows.rows, down), words, stride}),
                          to.from_column(first / down), strip + transposed_strip * stride);
    }
  }

 private:
  /// to(i, j) is the word of from(i, 2j) and from(i, 2j + 1). A last odd column is paired with zeros.
  template <class Stored>
  static void pair_columns(InstructionSet isa, const TensorView& from, const Panels<float>& to) {
    vectorized(isa, [from, to]<class Target>(Target) SWITCHYARD_INLINE {
      if constexpr (runs_on<Target>) {
        using V = Vec<Target, float>;
        for (Index i = 0; i < from.rows; ++i) {
          const std::byte* const row = from.data + i * from.stride * Index{sizeof(Stored)};
          to.fill_row<V>(i, ceil_div(from.cols, 2), [&](Index j, Index /*count*/) SWITCHYARD_INLINE {
            return load_pairs<V, Stored>(row + 2 * j * Index{sizeof(Stored)}, from.cols - 2 * j);
          });
        }
      }
    });
  }

  /// to(i, j) is the word of from(2i, j) and from(2i + 1, j). A last odd row is paired with zeros.
  template <class Stored>
  static void pair_rows(InstructionSet isa, const TensorView& from, const Panels<float>& to) {
    vectorized(isa, [from, to]<class Target>(Target) SWITCHYARD_INLINE {
      if constexpr (runs_on<Target>) {
        using V = Vec<Target, float>;
        using Bits = V::Words;
        const Index row_bytes = from.stride * Index{sizeof(Stored)};
        for (Index i = 0; i < from.rows; i += 2) {
          const std::byte* const row = from.data + i * row_bytes;
          for (Index later = i + 8; later < std::min(i + 10, from.rows); ++later)
            prefetch_bytes(from.data + later * row_bytes, from.cols * Index{sizeof(Stored)});
          const Index below = i + 1 < from.rows ? row_bytes : 0;
          const std::uint32_t kept = below > 0 ? ~0U : 0xFFFFU;
          to.fill_row<V>(i / 2, from.cols, [&](Index j, Index count) SWITCHYARD_INLINE {
            const V low = V::template load<Stored>(row + j * Index{sizeof(Stored)}, count);
            const V high = V::template load<Stored>(row + below + j * Index{sizeof(Stored)}, count);
            Bits pairs;
            if constexpr (std::same_as<Stored, bfloat16>) {
              pairs = reinterpret_cast<Bits>(low.v) >> 16 | reinterpret_cast<Bits>(high.v);
            } else {
              using Halves = Vec<Target, std::uint16_t>;
              round_to_pairs(pairs, low, high);
              pairs = reinterpret_cast<Bits>(Halves{reinterpret_cast<Halves::Reals>(pairs)}.zipped().v);
            }
            return V{reinterpret_cast<V::Reals>(pairs & kept)};
          });
        }
      }
    });
  }
};

}  // namespace switchyard::kernels
