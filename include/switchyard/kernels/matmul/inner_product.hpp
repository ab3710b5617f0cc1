// C = A·Wᵀ as inner products of long rows. W is read where it lies and in its stored type, so it needs no
// packing, and even a single row of A runs at the speed of memory.
//
// The order of each sum depends on k alone. So a row's result does not depend on the rows beside it.
#pragma once

#include <algorithm>
#include <cstdint>

#include <switchyard/core/tensor.hpp>
#include <switchyard/kernels/matmul/lanes.hpp>
#include <switchyard/kernels/matmul/prefetcher.hpp>
#include <switchyard/kernels/operand.hpp>
#include <switchyard/kernels/simd/vec.hpp>

namespace switchyard::kernels {
namespace detail {

/// 3 rows of A by 4 of W: 12 sums, 3 vectors of A and 1 of W fill 16 registers. With 32 there is room for 8
/// rows of W, which halves what each multiply-add needs of A from L2.
inline constexpr int inner_rows = 3;
template <class Target>
inline constexpr int inner_cols = Target::registers / 4;
inline constexpr int most_inner_cols = 8;
/// The longest stretch of k in one tile: each row of W then takes 3 KiB of L1.
inline constexpr Index inner_depth = 768;
/// Tiles whose sums wait in a buffer, so that they are written out in whole cache lines.
inline constexpr Index strip_tiles = 16;
inline constexpr Index strip_cols = strip_tiles * most_inner_cols;

inline constexpr int quad = 4;
using Quad = Native<float, quad>;

/// The sums of four vectors.
template <class V>
SWITCHYARD_INLINE inline void sum_each(V* vectors, Quad& sums) {
  V::template swap_blocks<1>(vectors[0], vectors[1]);
  V::template swap_blocks<1>(vectors[2], vectors[3]);
  V low = vectors[0] + vectors[1];
  V high = vectors[2] + vectors[3];
  V::template swap_blocks<2>(low, high);
  const V partial = low + high;
  Quad quads[V::lanes / quad];
  std::memcpy(quads, &partial.v, sizeof quads);
  sums = quads[0];
  SWITCHYARD_UNROLL for (int i = 1; i < V::lanes / quad; ++i) sums += quads[i];
}

/// What the tiles of one column share.
struct TileColumn {
  const std::byte* w[most_inner_cols];
  Index depth;  ///< A whole number of vectors.
  Quad scales[most_inner_cols / quad];
  float* widened;    ///< [inner_cols, depth]
  Prefetcher ahead;  ///< Of the next column.
  Index period;      ///< The stretch of k between two of its steps.
};

/// c [Rows, inner_cols] += scales · a [Rows, depth] · wᵀ, for each of `tiles` tiles. `a` holds one vector of
/// each row in turn, and streams past while the rows of W stay in L1. A full tile of narrow weights also
/// leaves them in `widened`, so that the tiles below it need not widen them again.
template <class Stored, class Lanes, int Rows>
void equal_inner_tiles(InstructionSet isa, const float* packed, Index tiles, TileColumn& column,
                       float* results) {
  vectorized(isa, [=, &column]<class Target>(Target) SWITCHYARD_INLINE {
    if constexpr ((Target::widens_quickly || std::same_as<Stored, float>) &&
                  Lanes::template runs_on<Target>) {
      using V = Vec<Target, float>;
      constexpr int cols = inner_cols<Target>;
      const Index depth = column.depth;
      float* const widened = column.widened;
      const float* a = packed;
      for (float* c = results; c < results + tiles * Rows * strip_cols; c += Rows * strip_cols) {
        V sums[Rows][cols];
        const std::byte* w[cols];
        SWITCHYARD_UNROLL for (int j = 0; j < cols; ++j) {
          w[j] = column.w[j];
          SWITCHYARD_UNROLL for (int i = 0; i < Rows; ++i) sums[i][j] = V{};
        }
        for (Index k = 0; k < depth;) {
          column.ahead.advance();
          const Index end = std::min(depth, k + column.period);
          for (; k < end; k += V::lanes, a += Rows * V::lanes) {
            V x[Rows];
            SWITCHYARD_UNROLL for (int i = 0; i < Rows; ++i) x[i] = load<V>(a + i * V::lanes);
            SWITCHYARD_UNROLL for (int j = 0; j < cols; ++j) {
              const V weights = V::template load<Stored>(w[j] + k * Index{sizeof(Stored)});
              if constexpr (Rows == inner_rows && !std::same_as<Stored, float>)
                weights.store(widened + j * inner_depth + k);
              SWITCHYARD_UNROLL for (int i = 0; i < Rows; ++i) Lanes::add_product(sums[i][j], x[i], weights);
            }
          }
        }
        SWITCHYARD_UNROLL for (int i = 0; i < Rows; ++i) {
          SWITCHYARD_UNROLL for (int j = 0; j < cols; j += quad) {
            Quad total;
            sum_each(sums[i] + j, total);
            *reinterpret_cast<Quad*>(c + i * strip_cols + j) += column.scales[j / quad] * total;
          }
        }
      }
    }
  });
}

/// The tiles of `rows`: the full ones, and then a shorter one.
template <class Stored, class Lanes = Numbers>
void inner_tiles(InstructionSet isa, const float* a, Range rows, TileColumn& column, float* c) {
  const auto run = [&](Index first, Index tiles, auto height) {
    equal_inner_tiles<Stored, Lanes, height>(isa, a + first * column.depth, tiles, column,
                                             c + first * strip_cols);
  };
  const Index rest = rows.size() % inner_rows;
  if (rest < rows.size())
    run(rows.begin, rows.size() / inner_rows, std::integral_constant<int, inner_rows>{});
  if (rest > 0) with_count<inner_rows - 1>(rest, [&](auto height) { run(rows.end - rest, 1, height); });
}

/// inner_tiles() for weights that are floats, or are moved as floats.
using WideTiles = void (*)(InstructionSet, const float*, Range, TileColumn&, float*);

/// One block of A, packed, against all rows of W.
///
/// W is cut into as many parts as a tile has columns, and a tile takes one row from each. Memory is then read
/// as long streams, which is half as fast again as taking neighbouring rows.
class InnerBlock {
 public:
  static constexpr Index most_rows = 96;
  static constexpr Index most_values = most_rows * inner_depth;  // of A, in L2

  /// `depth` is the stretch of k that one tile sums.
  InnerBlock(InstructionSet isa, const TensorView& a, const TensorView& w, Index depth, WideTiles wide_tiles,
             float* workspace)
      : isa_(isa),
        wide_tiles_(wide_tiles),
        lanes_(lanes_of<float>(isa)),
        streams_(vectorized(isa, []<class Target>(Target) SWITCHYARD_INLINE { return inner_cols<Target>; })),
        widens_in_tiles_(
            size_of(w.dtype) == 2 &&
            vectorized(isa, []<class Target>(Target) SWITCHYARD_INLINE { return Target::widens_quickly; })),
        rows_(a.rows),
        depth_(depth),
        w_(w),
        // An odd length puts the streams into different cache sets, for most widths.
        part_(ceil_div(w.rows, streams_) | (w.rows >= 32 * streams_ ? 1 : 0)),
        widened_(workspace),
        sums_(widened_ + most_inner_cols * inner_depth),
        packed_(sums_ + most_rows * strip_cols) {
    static_assert(most_inner_cols * inner_depth + most_rows * strip_cols + most_values <= product_workspace);
    for (Index k = 0; k < a.cols; k += depth) {
      const Range deep = run_from(k, depth, a.cols);
      for (Index i = 0; i < rows_; i += inner_rows) {
        const Range tile = run_from(i, inner_rows, rows_);
        for (Index row = tile.end; row < std::min(rows_, tile.end + inner_rows); ++row)
          prefetch_bytes(a.row(row) + k * size_of(a.dtype), deep.size() * size_of(a.dtype));
        float* to = packed_ + k * rows_ + i * round_up(deep.size(), lanes_);
        copy_to_panels(isa, a.block(tile, deep), Panels<float>{to, lanes_, lanes_, tile.size() * lanes_});
      }
    }
  }

  void multiply(MatrixView<float> c, Write write) const {
    Prefetcher ahead;
    const Index period = start_prefetching(ahead);
    for (Index first = 0; first < part_; first += strip_tiles) {
      const Range strip = run_from(first, strip_tiles, part_);
      for (Index i = 0; i < rows_; ++i) std::fill_n(sums_ + i * strip_cols, strip.size() * streams_, 0.0F);
      for (Index q = 0; q < streams_ && write == Write::add; q += quad) exchange<false>(c, strip, q);
      for (Index j = strip.begin; j < strip.end; ++j) {
        prefetch_results(c, strip, j - first);
        add_column(j, sums_ + (j - first) * streams_, ahead.moved_by(j * w_.row_bytes()), period);
      }
      for (Index q = 0; q < streams_; q += quad) exchange<true>(c, strip, q);
    }
  }

 private:
  /// The tiles of a column together fetch the next row of each stream, about one line of each in a step. This
  /// sets `ahead` for the first column, and returns the period. A lone tile reads as fast as memory delivers,
  /// and does best when left to the processor's own prefetching.
  Index start_prefetching(Prefetcher& ahead) const {
    if (rows_ <= inner_rows) return inner_depth;
    const Index tiles = ceil_div(rows_, inner_rows);
    const Index period =
        std::max(lanes_, depth_ / ceil_div(depth_ * size_of(w_.dtype), 64 * tiles) / lanes_ * lanes_);
    const Index steps = ceil_div(w_.cols, depth_) * tiles * ceil_div(depth_, period);
    ahead = Prefetcher::across_rows({w_.data, w_.dtype, streams_, w_.cols, part_ * w_.stride}, steps)
                .moved_by(w_.row_bytes());
    return period;
  }

  /// Copies four parts between C, where each part's columns lie together, and the sums, where each tile's do.
  template <bool ToC>
  void exchange(MatrixView<float> c, Range strip, Index first_part) const {
    using V = Vec<Portable<sizeof(Quad), 16>, float>;
    const Index part = part_;
    const Index streams = streams_;
    const Index start = first_part * part + strip.begin;
    const Index whole = std::clamp<Index>(c.cols - start - 3 * part, 0, strip.size()) / quad * quad;
    for (Index i = 0; i < rows_; ++i) {
      const auto in_c = [&, row = c.row(i)](Index j, Index q) { return row + start + q * part + j; };
      const auto in_sums = [&, row = sums_ + i * strip_cols](Index j) {
        return row + j * streams + first_part;
      };
      for (Index j = 0; j < whole; j += quad) {
        V square[quad];
        SWITCHYARD_UNROLL for (int q = 0; q < quad; ++q) square[q] =
            load<V>(ToC ? in_sums(j + q) : in_c(j, q));
        transpose<quad / 2>(square);
        SWITCHYARD_UNROLL for (int q = 0; q < quad; ++q) square[q].store(ToC ? in_c(j, q) : in_sums(j + q));
      }
      for (Index j = whole; j < strip.size(); ++j) {
        for (Index q = 0; q < quad && start + q * part + j < c.cols; ++q) {
          float& sum = in_sums(j)[q];
          (ToC ? *in_c(j, q) : sum) = ToC ? sum : *in_c(j, q);
        }
      }
    }
  }

  /// A few rows at each step of a strip, so that the next strip finds its part of C in the cache.
  void prefetch_results(MatrixView<float> c, Range strip, Index step) const {
    for (Index i = step; i < rows_; i += strip.size()) {
      for (Index q = 0; q < streams_; ++q)
        __builtin_prefetch(&c(i, std::min(c.cols, q * part_ + strip.end + strip.size()) - 1), 1, 2);
    }
  }

  /// Row `j` of each part. Where the last parts have run out, a row is repeated and its sums are not used.
  void add_column(Index j, float* sums, const Prefetcher& ahead, Index period) const {
    TileColumn column{{}, 0, {}, widened_, ahead, period};
    Index rows[most_inner_cols];
    for (Index q = 0; q < streams_; ++q) {
      rows[q] = j + q * part_ < w_.rows ? j + q * part_ : j;
      column.scales[q / quad][q % quad] = w_.scale(rows[q]);
    }
    const Index size = size_of(w_.dtype);
    for (Index k = 0; k < w_.cols; k += depth_) {
      const Range deep = run_from(k, depth_, w_.cols);
      const float* a = packed_ + k * rows_;
      column.depth = (deep.size() + lanes_ - 1) & -lanes_;
      for (Index q = 0; q < streams_; ++q) column.w[q] = w_.data + (rows[q] * w_.stride + k) * size;

      Index done = 0;
      const bool is_ragged = column.depth != deep.size();
      const bool is_float = w_.dtype == DType::float32;
      if (is_ragged || (!is_float && !widens_in_tiles_)) {
        for (Index q = 0; q < streams_; ++q) {
          copy_to_panels(isa_, {column.w[q], w_.dtype, 1, deep.size()},
                         Panels<float>::row_major(widened_ + q * inner_depth, inner_depth));
        }
      } else if (!is_float) {
        done = std::min<Index>(rows_, inner_rows);
        const auto tiles = w_.dtype == DType::bfloat16 ? inner_tiles<bfloat16> : inner_tiles<float16>;
        tiles(isa_, a, {0, done}, column, sums);
      }
      for (Index q = 0; q < streams_ && (is_ragged || !is_float); ++q) {
        column.w[q] = reinterpret_cast<const std::byte*>(widened_ + q * inner_depth);
      }
      if (done < rows_) wide_tiles_(isa_, a, {done, rows_}, column, sums);
    }
  }

  InstructionSet isa_;
  WideTiles wide_tiles_;
  Index lanes_;
  Index streams_;
  bool widens_in_tiles_;
  Index rows_;
  Index depth_;
  TensorView w_;
  Index part_;
  float* widened_;
  float* sums_;
  float* packed_;
};

}  // namespace detail

/// c [m, n] (+)= a [m, k] · w [n, k]ᵀ, on one thread. k is at least 1, and counts lanes.
template <class Lanes = Numbers>
void inner_product(InstructionSet isa, const TensorView& a, const TensorView& w, MatrixView<float> c,
                   Write write, float* workspace) {  // NOLINT(readability-non-const-parameter): it is written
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
      Block(isa, a.block(down, deep), w.block({0, w.rows}, deep), depth, detail::inner_tiles<float, Lanes>,
            workspace)
          .multiply(c.slice(down), k0 == 0 ? write : Write::add);
    }
  }
}

SWITCHYARD_COMPILED(inner_product<Numbers>);
SWITCHYARD_COMPILED(inner_product<Bfloat16Words>);

}  // namespace switchyard::kernels
