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
    return {reinterpret_cast<typename V::Reals>(std::bit_cast<std::uint32_t>(pair) | typename V::Words{})};
  }
  template <class V>
  SWITCHYARD_INLINE static void add_product(V& sum, const V& a, const V& b) {
    add_bfloat16_pairs(sum.v, reinterpret_cast<typename V::Words>(a.v),
                       reinterpret_cast<typename V::Words>(b.v));
  }

  /// Whether a · b can be taken in words. An operand that has k along its stored rows must hold whole ones.
  static bool suit(const Operand& a, const Operand& b) {
    const auto fits = [](const TensorView& stored, bool k_is_stored_across) {
      return stored.dtype == DType::bfloat16 &&
             (!k_is_stored_across || (stored.cols % 2 == 0 && stored.stride % 2 == 0));
    };
    return fits(a.stored, !a.is_transposed) && fits(b.stored, b.is_transposed);
  }

  /// Neighbours in a row are words already.
  static TensorView in_rows(const TensorView& values) {
    return {values.data, DType::float32, values.rows, values.cols / 2, values.stride / 2};
  }

  /// `strip` has room for 32 stored rows, each rounded up to 16 values.
  static void pack(InstructionSet isa, const Operand& from, bool k_runs_across, const Panels<float>& to,
                   float* strip) {
    if (k_runs_across != from.is_transposed)
      return Numbers::pack(isa, {in_rows(from.stored), from.is_transposed}, k_runs_across, to, strip);
    if (!from.is_transposed) return pair_rows(isa, from.stored, to);
    const Index stride = round_up(from.stored.cols, transposed_strip);
    for (Index first = 0; first < from.stored.rows; first += 2 * transposed_strip) {
      const TensorView rows = from.stored.slice(run_from(first, 2 * transposed_strip, from.stored.rows));
      pair_rows(isa, rows, Panels<float>::row_major(strip, stride));
      transpose_to_panels(
          isa, TensorView::of(MatrixView<float>{strip, ceil_div(rows.rows, 2), rows.cols, stride}),
          Panels<float>::row_major(to.data + first / 2, to.row_stride), strip + transposed_strip * stride);
    }
  }

 private:
  /// to(i, j) is the word of from(2i, j) and from(2i + 1, j). A last odd row is paired with zeros.
  static void pair_rows(InstructionSet isa, const TensorView& from, const Panels<float>& to) {
    vectorized(isa, [from, to]<class Target>(Target) SWITCHYARD_INLINE {
      if constexpr (runs_on<Target>) {
        using V = Vec<Target, float>;
        using Bits = typename V::Words;
        for (Index i = 0; i < from.rows; i += 2) {
          const std::byte* const row = from.row(i);
          const Index below = i + 1 < from.rows ? from.row_bytes() : 0;
          const std::uint32_t kept = below > 0 ? ~0U : 0;
          to.fill_row<V>(i / 2, from.cols, [&](Index j, Index count) SWITCHYARD_INLINE {
            const auto low = reinterpret_cast<Bits>(V::template load<bfloat16>(row + 2 * j, count).v);
            const auto high =
                reinterpret_cast<Bits>(V::template load<bfloat16>(row + below + 2 * j, count).v);
            return V{reinterpret_cast<typename V::Reals>(low >> 16 | (high & kept))};
          });
        }
      }
    });
  }
};

}  // namespace switchyard::kernels
