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
/// The longest stretch of k in one tile: four rows of W then take 12 KiB of L1.
inline constexpr Index inner_depth = 768;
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

/// Fetches the rows of W that come next, a little at each step and from each of the four streams in turn.
struct Lookahead {
  std::uintptr_t address = 0;  // not a pointer, since it runs past the end of W
  std::uintptr_t step = 0;
  std::uintptr_t stream_stride = 0;

  SWITCHYARD_INLINE void advance(std::uintptr_t turn) {
    // NOLINTNEXTLINE(performance-no-int-to-ptr)
    __builtin_prefetch(reinterpret_cast<const void*>(address + turn % inner_cols * stream_stride), 0, 2);
    address += step;
  }
};

/// What the tiles of four columns of C share.
struct TileColumn {
  const std::byte* w[inner_cols];
  Index depth;  ///< A whole number of vectors.
  Quad scales;
  float* widened;  ///< [4, depth]
  Lookahead ahead;
};

/// c [Rows, 4] += scales · a [Rows, depth] · wᵀ. `a` holds one vector of each row in turn. A full tile of
/// narrow weights also leaves them in `widened`, so that the tiles below it need not widen them again.
template <class Target, class Stored, int Rows>
SWITCHYARD_INLINE inline void inner_tile(const float* a, TileColumn& column, float* c) {
  using V = Vec<Target, float>;
  V sums[Rows][inner_cols];
  SWITCHYARD_UNROLL for (int i = 0; i < Rows; ++i) {
    SWITCHYARD_UNROLL for (int j = 0; j < inner_cols; ++j) sums[i][j] = V{};
  }
  const std::byte* const w[inner_cols] = {column.w[0], column.w[1], column.w[2], column.w[3]};
  const Index depth = column.depth;
  float* const widened = column.widened;
  Lookahead ahead = column.ahead;
  for (Index k = 0; k < depth; k += V::lanes, a += Rows * V::lanes) {
    if (ahead.step != 0) ahead.advance(static_cast<std::uintptr_t>(k) / V::lanes);
    V x[Rows];
    SWITCHYARD_UNROLL for (int i = 0; i < Rows; ++i) {
      x[i] = load<V>(a + i * V::lanes);
      Target::keep_in_register(x[i].v);
    }
    SWITCHYARD_UNROLL for (int j = 0; j < inner_cols; ++j) {
      V weights = V::template load<Stored>(w[j] + k * Index{sizeof(Stored)});
      if constexpr (Rows > 1) Target::keep_in_register(weights.v);
      if constexpr (Rows == inner_rows && !std::same_as<Stored, float>)
        weights.store(widened + j * inner_depth + k);
      SWITCHYARD_UNROLL for (int i = 0; i < Rows; ++i) sums[i][j].add_product(x[i], weights);
    }
  }
  column.ahead.address = ahead.address;
  SWITCHYARD_UNROLL for (int i = 0; i < Rows; ++i) {
    Quad total;
    sum_each(sums[i], total);
    *reinterpret_cast<Quad*>(c + i * strip_cols) += column.scales * total;
  }
}

/// The tiles of `rows`. The four rows of W stay in L1 while A streams past.
template <class Stored>
void inner_tiles(InstructionSet isa, const float* a, Range rows, TileColumn& column, float* c) {
  vectorized(isa, [=, &column]<class Target>(Target) SWITCHYARD_INLINE {
    for (Index i = rows.begin; i < rows.end; i += inner_rows) {
      with_count<inner_rows>(rows.end - i, [&](auto tile_rows) SWITCHYARD_INLINE {
        inner_tile<Target, Stored, tile_rows>(a + i * column.depth, column, c + i * strip_cols);
      });
    }
  });
}

/// One block of A, packed, against all rows of W.
///
/// A tile takes one row from each quarter of W. Memory is then read as four long streams, which is half as
/// fast again as taking four neighbouring rows.
class InnerBlock {
 public:
  static constexpr Index most_rows = 96;
  static constexpr Index most_values = most_rows * inner_depth;  // of A, in L2

  /// `depth` is the stretch of k that one tile sums.
  InnerBlock(InstructionSet isa, const TensorView& a, const TensorView& w, Index depth, float* workspace)
      : isa_(isa),
        lanes_(lanes_of<float>(isa)),
        rows_(a.rows),
        depth_(depth),
        w_(w),
        // An odd length puts the streams into different cache sets, for most widths.
        quarter_(ceil_div(w.rows, inner_cols) | (w.rows >= 128 ? 1 : 0)),
        widened_(workspace),
        sums_(widened_ + inner_cols * inner_depth),
        packed_(sums_ + most_rows * strip_cols) {
    static_assert(inner_cols * inner_depth + most_rows * strip_cols + most_values <= product_workspace);
    for (Index k = 0; k < a.cols; k += depth) {
      const Range deep = run_from(k, depth, a.cols);
      for (Index i = 0; i < rows_; i += inner_rows) {
        const Range tile = run_from(i, inner_rows, rows_);
        float* to = packed_ + k * rows_ + i * round_up(deep.size(), lanes_);
        copy_to_panels(isa, a.block(tile, deep), Panels<float>{to, lanes_, lanes_, tile.size() * lanes_});
      }
    }
  }

  void multiply(MatrixView<float> c, Write write) const {
    // The steps of all tiles together fetch one row of each stream. A lone tile reads as fast as memory
    // delivers, and does best when left to the processor's own prefetching.
    const Index step =
        rows_ <= inner_rows ? 0 : ceil_div(lanes_ * size_of(w_.dtype), ceil_div(rows_, inner_rows));
    const Lookahead ahead{0, static_cast<std::uintptr_t>(step),
                          static_cast<std::uintptr_t>(quarter_ * w_.row_bytes())};
    for (Index first = 0; first < quarter_; first += strip_cols / inner_cols) {
      const Range strip = run_from(first, strip_cols / inner_cols, quarter_);
      std::fill_n(sums_, rows_ * strip_cols, 0.0F);
      if (write == Write::add) exchange<false>(c, strip);
      for (Index j = strip.begin; j < strip.end; ++j) {
        prefetch_results(c, strip, j - first);
        add_four_columns(j, sums_ + (j - first) * inner_cols, ahead);
      }
      exchange<true>(c, strip);
    }
  }

 private:
  /// Copies between C, where each quarter's columns lie together, and the sums, where each tile's do.
  template <bool ToC>
  void exchange(MatrixView<float> c, Range strip) const {
    using V = Vec<Portable<sizeof(Quad), 16>, float>;
    const Index whole =
        std::clamp<Index>(c.cols - 3 * quarter_ - strip.begin, 0, strip.size()) / inner_cols * inner_cols;
    for (Index i = 0; i < rows_; ++i) {
      const auto in_c = [row = c.row(i) + strip.begin, quarter = quarter_](Index j, Index q) {
        return row + q * quarter + j;
      };
      float* sums = sums_ + i * strip_cols;
      for (Index j = 0; j < whole; j += inner_cols) {
        V square[inner_cols];
        SWITCHYARD_UNROLL for (int q = 0; q < inner_cols; ++q) square[q] =
            load<V>(ToC ? sums + (j + q) * inner_cols : in_c(j, q));
        transpose<inner_cols / 2>(square);
        SWITCHYARD_UNROLL for (int q = 0; q < inner_cols; ++q) square[q].store(
            ToC ? in_c(j, q) : sums + (j + q) * inner_cols);
      }
      for (Index j = whole; j < strip.size(); ++j) {
        for (Index q = 0; q < inner_cols && q * quarter_ + strip.begin + j < c.cols; ++q) {
          float& sum = sums[j * inner_cols + q];
          (ToC ? *in_c(j, q) : sum) = ToC ? sum : *in_c(j, q);
        }
      }
    }
  }

  /// A few rows at each step of a strip, so that the next strip finds its part of C in the cache.
  void prefetch_results(MatrixView<float> c, Range strip, Index step) const {
    for (Index i = step; i < rows_; i += strip.size()) {
      for (Index q = 0; q < inner_cols; ++q)
        __builtin_prefetch(&c(i, std::min(c.cols, q * quarter_ + strip.end + strip.size()) - 1), 1, 2);
    }
  }

  /// Row `j` of each quarter. Where the last quarters have run out, a row is repeated and its sums are not
  /// used.
  void add_four_columns(Index j, float* sums, const Lookahead& ahead) const {
    TileColumn column{{}, 0, {}, widened_, ahead};
    Index rows[inner_cols];
    for (Index q = 0; q < inner_cols; ++q) {
      rows[q] = j + q * quarter_ < w_.rows ? j + q * quarter_ : j;
      column.scales[q] = w_.scale(rows[q]);
    }
    const Index size = size_of(w_.dtype);
    column.ahead.address =
        reinterpret_cast<std::uintptr_t>(w_.data) + static_cast<std::uintptr_t>((j + 1) * w_.stride * size);
    for (Index k = 0; k < w_.cols; k += depth_) {
      const Range deep = run_from(k, depth_, w_.cols);
      const float* a = packed_ + k * rows_;
      column.depth = (deep.size() + lanes_ - 1) & -lanes_;
      for (Index q = 0; q < inner_cols; ++q) column.w[q] = w_.data + (rows[q] * w_.stride + k) * size;

      Index done = 0;
      const bool is_ragged = column.depth != deep.size();
      if (is_ragged || w_.dtype == DType::float64) {
        for (Index q = 0; q < inner_cols; ++q) {
          copy_to_panels(isa_, {column.w[q], w_.dtype, 1, deep.size()},
                         Panels<float>::row_major(widened_ + q * inner_depth, inner_depth));
        }
      } else if (w_.dtype != DType::float32) {
        done = std::min<Index>(rows_, inner_rows);
        const auto tiles = w_.dtype == DType::bfloat16 ? inner_tiles<bfloat16>
                           : w_.dtype == DType::int8   ? inner_tiles<std::int8_t>
                                                       : inner_tiles<float16>;
        tiles(isa_, a, {0, done}, column, sums);
      }
      for (Index q = 0; q < inner_cols && (is_ragged || w_.dtype != DType::float32); ++q) {
        column.w[q] = reinterpret_cast<const std::byte*>(widened_ + q * inner_depth);
      }
      if (done < rows_) inner_tiles<float>(isa_, a, {done, rows_}, column, sums);
    }
  }

  InstructionSet isa_;
  Index lanes_;
  Index rows_;
  Index depth_;
  TensorView w_;
  Index quarter_;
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
  const Index depth = round_up(ceil_div(k, ceil_div(k, detail::inner_depth)), 16);
  const Index block_rows = round_up(ceil_div(c.rows, ceil_div(c.rows, Block::most_rows)), detail::inner_rows);
  // With few rows, all of k fits at once, and W is then read straight through.
  const Index span = std::max<Index>(1, Block::most_values / block_rows / depth) * depth;
  for (Index k0 = 0; k0 < k; k0 += span) {
    const Range deep = run_from(k0, span, k);
    for (Index i0 = 0; i0 < c.rows; i0 += block_rows) {
      const Range down = run_from(i0, block_rows, c.rows);
      Block(isa, a.block(down, deep), w.block({0, w.rows}, deep), depth, workspace)
          .multiply(c.slice(down), k0 == 0 ? write : Write::add);
    }
  }
}

}  // namespace switchyard::kernels
