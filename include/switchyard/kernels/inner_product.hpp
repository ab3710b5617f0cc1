// C = A·Wᵀ as inner products of long rows. W is read where it lies and in its stored type, so it needs no
// packing, and even a single row of A runs at the speed of memory.
//
// The order of each sum depends on k alone. So a row's result does not depend on the rows beside it.
#pragma once

#include <algorithm>
#include <cstdint>

#include <switchyard/core/tensor.hpp>
#include <switchyard/kernels/operand.hpp>
#include <switchyard/kernels/panels.hpp>
#include <switchyard/kernels/vec.hpp>

namespace switchyard::kernels {
namespace detail {

/// 3 rows of A by 4 of W: 12 sums, 3 vectors of A and 1 of W fill 16 registers.
inline constexpr int inner_rows = 3;
inline constexpr int inner_cols = 4;
/// Columns of C that are summed in a buffer before they are written out, in whole cache lines.
inline constexpr Index strip_cols = 64;

using Quad = Native<float, inner_cols>;

/// The sums of four vectors.
template <class V>
SWITCHYARD_INLINE inline void sum_each(V (&vectors)[inner_cols], Quad& sums) {
  V::template swap_blocks<1>(vectors[0], vectors[1]);
  V::template swap_blocks<1>(vectors[2], vectors[3]);
  V low = vectors[0] + vectors[1];
  V high = vectors[2] + vectors[3];
  V::template swap_blocks<2>(low, high);
  const V partial = low + high;
  Quad quads[V::lanes / inner_cols];
  std::memcpy(quads, &partial.v, sizeof quads);
  sums = quads[0];
  SWITCHYARD_UNROLL for (int i = 1; i < V::lanes / inner_cols; ++i) sums += quads[i];
}

/// The next four rows of W, fetched a little at each step while the current four are in use. Their bytes
/// are `runs` stretches of memory, and each stretch is left to `tiles_per_run` tiles.
struct Lookahead {
  std::uintptr_t address = 0;  // not a pointer, since it runs past the end of W
  std::uintptr_t step = 0;
  std::uintptr_t next_run = 0;
  std::uintptr_t run_stride = 0;
  Index tiles_per_run = 1;
  Index tiles_left = 0;

  SWITCHYARD_INLINE void start_tile() {
    if (tiles_left-- > 0) return;
    address = next_run;
    next_run += run_stride;
    tiles_left = tiles_per_run - 1;
  }
  SWITCHYARD_INLINE void advance() {
    __builtin_prefetch(reinterpret_cast<const void*>(address), 0, 2);  // NOLINT(performance-no-int-to-ptr)
    address += step;
  }
};

/// c [Rows, 4] += scales · a [Rows, depth] · wᵀ. `a` holds one vector of each row in turn.
template <class Target, class Stored, int Rows>
SWITCHYARD_INLINE inline void inner_tile(const float* a, const std::byte* const (&w)[inner_cols], Index depth,
                                         const Quad& scales, float* c, Lookahead& ahead) {
  using V = Vec<Target, float>;
  V sums[Rows][inner_cols];
  SWITCHYARD_UNROLL for (int i = 0; i < Rows; ++i) {
    SWITCHYARD_UNROLL for (int j = 0; j < inner_cols; ++j) sums[i][j] = V{};
  }
  ahead.start_tile();
  for (Index k = 0; k < depth; k += V::lanes, a += Rows * V::lanes) {
    ahead.advance();
    V x[Rows];
    SWITCHYARD_UNROLL for (int i = 0; i < Rows; ++i) {
      x[i] = load<V>(a + i * V::lanes);
      Target::keep_in_register(x[i].v);
    }
    SWITCHYARD_UNROLL for (int j = 0; j < inner_cols; ++j) {
      V weights = V::template load<Stored>(w[j] + k * Index{sizeof(Stored)});
      if constexpr (Rows > 1) Target::keep_in_register(weights.v);
      SWITCHYARD_UNROLL for (int i = 0; i < Rows; ++i) sums[i][j].add_product(x[i], weights);
    }
  }
  SWITCHYARD_UNROLL for (int i = 0; i < Rows; ++i) {
    Quad total;
    sum_each(sums[i], total);
    *reinterpret_cast<Quad*>(c + i * strip_cols) += scales * total;
  }
}

/// c [rows, 4] += a [rows, depth] · wᵀ, for up to four rows of W, which stay in L1 while A streams past.
inline void inner_tile_column(InstructionSet isa, const float* a, Index rows, const TensorView& w,
                              const Quad& row_scales, float* c, Lookahead& lookahead) {
  with_type(w.dtype, [&]<class Stored>(std::type_identity<Stored>) {
    if constexpr (!std::same_as<Stored, double>) {
      vectorized(isa, [&]<class Target>(Target) SWITCHYARD_INLINE {
        const Index depth = w.cols;
        const Index count = rows;
        const std::byte* w_rows[inner_cols];
        SWITCHYARD_UNROLL for (Index j = 0; j < inner_cols; ++j) {
          w_rows[j] = w.data + std::min(j, w.rows - 1) * w.stride * Index{sizeof(Stored)};
        }
        Lookahead ahead = lookahead;
        for (Index i = 0; i < count; i += inner_rows) {
          with_count<inner_rows>(count - i, [&](auto tile_rows) SWITCHYARD_INLINE {
            inner_tile<Target, Stored, tile_rows>(a + i * depth, w_rows, depth, row_scales,
                                                  c + i * strip_cols, ahead);
          });
        }
        lookahead = ahead;
      });
    }
  });
}

/// One block of A, packed, against all rows of W.
class InnerBlock {
 public:
  static constexpr Index most_rows = 96;
  static constexpr Index most_depth = 768;                      // four rows of W take 12 KiB of L1
  static constexpr Index most_values = most_rows * most_depth;  // of A, in L2

  /// `depth` is the stretch of k that one tile sums.
  InnerBlock(InstructionSet isa, const TensorView& a, Index depth, float* workspace)
      : isa_(isa),
        lanes_(lanes_of<float>(isa)),
        rows_(a.rows),
        depth_(depth),
        widened_(workspace),
        sums_(widened_ + inner_cols * most_depth),
        packed_(sums_ + most_rows * strip_cols) {
    static_assert(inner_cols * most_depth + most_rows * strip_cols + most_values <= product_workspace);
    for (Index k = 0; k < a.cols; k += depth) {
      const Range deep = run_from(k, depth, a.cols);
      for (Index i = 0; i < rows_; i += inner_rows) {
        const Range tile = run_from(i, inner_rows, rows_);
        float* to = packed_ + k * rows_ + i * round_up(deep.size(), lanes_);
        copy_to_panels(isa, a.block(tile, deep), Panels<float>{to, lanes_, lanes_, tile.size() * lanes_});
      }
    }
  }

  void multiply(const TensorView& w, MatrixView<float> c, Write write) const {
    const Lookahead ahead = plan_lookahead(w);
    for (Index j0 = 0; j0 < c.cols; j0 += strip_cols) {
      const MatrixView<float> strip = c.block({0, rows_}, run_from(j0, strip_cols, c.cols));
      const MatrixView<float> sums{sums_, rows_, strip.cols, strip_cols};
      std::fill_n(sums_, rows_ * strip_cols, 0.0F);
      if (write == Write::add) copy<float>(strip, sums);
      for (Index j = 0; j < strip.cols; j += inner_cols) {
        add_four_columns(w.slice(run_from(j0 + j, inner_cols, w.rows)), sums_ + j, ahead);
      }
      copy<float>(sums, strip);
    }
  }

 private:
  [[nodiscard]] Lookahead plan_lookahead(const TensorView& w) const {
    const Index tiles = ceil_div(rows_, inner_rows) * ceil_div(w.cols, depth_);
    const Index runs = w.cols == w.stride || tiles < inner_cols ? 1 : inner_cols;
    const Index run_bytes = inner_cols / runs * w.cols * size_of(w.dtype);
    const Index steps = tiles / runs * w.cols / ceil_div(w.cols, depth_) / lanes_;
    return {.step = static_cast<std::uintptr_t>(
                std::min<Index>(64, ceil_div(run_bytes, std::max<Index>(steps, 1)))),
            .run_stride = static_cast<std::uintptr_t>(w.row_bytes()),
            .tiles_per_run = tiles / runs};
  }

  void add_four_columns(TensorView w, float* sums, Lookahead ahead) const {
    Quad scales = {};
    for (Index j = 0; j < w.rows; ++j) scales[j] = w.scale(j);
    w.row_scales = nullptr;
    ahead.next_run = reinterpret_cast<std::uintptr_t>(w.data) + inner_cols * ahead.run_stride;
    // Narrow weights are widened in registers for a few rows of A, and once into L1 for many.
    const bool widen_first =
        w.dtype == DType::float64 || (w.dtype != DType::float32 && rows_ > 4 * inner_rows);
    for (Index k = 0; k < w.cols; k += depth_) {
      TensorView block = w.block({0, w.rows}, run_from(k, depth_, w.cols));
      if (widen_first || (block.cols & (lanes_ - 1)) != 0) {
        const Index padded = round_up(block.cols, lanes_);
        copy_to_panels(isa_, block, Panels<float>::row_major(widened_, padded));
        block = TensorView::of(MatrixView<float>{widened_, w.rows, padded});
      }
      inner_tile_column(isa_, packed_ + k * rows_, rows_, block, scales, sums, ahead);
    }
  }

  InstructionSet isa_;
  Index lanes_;
  Index rows_;
  Index depth_;
  float* widened_;
  float* sums_;
  float* packed_;
};

}  // namespace detail

/// c [m, n] (+)= a [m, k] · w [n, k]ᵀ, on one thread. k is at least 1.
inline void inner_product(InstructionSet isa, const TensorView& a, const TensorView& w, MatrixView<float> c,
                          Write write, float* workspace) {
  using Block = detail::InnerBlock;
  if (c.rows == 0) return;
  const Index k = a.cols;
  const Index depth = round_up(ceil_div(k, ceil_div(k, Block::most_depth)), 16);
  const Index block_rows = round_up(ceil_div(c.rows, ceil_div(c.rows, Block::most_rows)), detail::inner_rows);
  // With few rows, all of k fits at once, and W is then read straight through.
  const Index span = std::max<Index>(1, Block::most_values / block_rows / depth) * depth;
  for (Index k0 = 0; k0 < k; k0 += span) {
    const Range deep = run_from(k0, span, k);
    for (Index i0 = 0; i0 < c.rows; i0 += block_rows) {
      const Range down = run_from(i0, block_rows, c.rows);
      Block(isa, a.block(down, deep), depth, workspace)
          .multiply(w.block({0, w.rows}, deep), c.slice(down), k0 == 0 ? write : Write::add);
    }
  }
}

}  // namespace switchyard::kernels
