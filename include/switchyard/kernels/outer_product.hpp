// C = A·B as a sum of outer products: values of A are broadcast against packed rows of B.
//
// Each element of C is one chain of multiply-adds in the order of k, however the work is cut up.
#pragma once

#include <algorithm>

#include <switchyard/core/tensor.hpp>
#include <switchyard/kernels/operand.hpp>
#include <switchyard/kernels/panels.hpp>
#include <switchyard/kernels/vec.hpp>

namespace switchyard::kernels {

namespace detail {

/// 6 rows by 2 vectors of sums, 2 of B and 1 of A fill 15 of 16 registers. With 32 there is room for 6 by 4.
inline constexpr int tile_rows = 6;
template <class Target>
inline constexpr int tile_vectors = Target::registers / 8;

/// Walks a block of memory that will be needed next, a few cache lines between one tile and the next.
struct Prefetcher {
  const std::byte* row = nullptr;
  Index rows_left = 0;
  Index row_bytes = 0;
  Index stride = 0;
  Index lines_per_tile = 0;
  Index offset = 0;

  Prefetcher() = default;
  Prefetcher(const TensorView& block, Index tiles)
      : row(block.data),
        rows_left(block.rows),
        row_bytes(block.cols * size_of(block.dtype)),
        stride(block.row_bytes()),
        lines_per_tile(ceil_div(block.rows * ceil_div(row_bytes, 64), tiles)) {}

  SWITCHYARD_INLINE void advance() {
    for (Index line = 0; line < lines_per_tile && rows_left > 0; ++line) {
      __builtin_prefetch(row + offset, 0, 2);
      offset += 64;
      if (offset >= row_bytes) {
        offset = 0;
        if (--rows_left > 0) row += stride;
      }
    }
  }
};

/// c [Rows, one panel] (+)= a [Rows, depth] · panel
template <class V, int Rows, int Vectors, class Real>
SWITCHYARD_INLINE inline void outer_tile(const MatrixView<const Real>& a, const Real* panel, Real* c,
                                         Index c_stride, Write write) {
  V sums[Rows][Vectors];
  SWITCHYARD_UNROLL for (int i = 0; i < Rows; ++i) {
    SWITCHYARD_UNROLL for (int j = 0; j < Vectors; ++j) {
      sums[i][j] = write == Write::add ? load<V>(c + i * c_stride + j * V::lanes) : V{};
    }
  }
  _Pragma("GCC unroll 2") for (Index k = 0; k < a.cols; ++k) {
    V b[Vectors];
    SWITCHYARD_UNROLL for (int j = 0; j < Vectors; ++j) b[j] = load<V>(panel + (k * Vectors + j) * V::lanes);
    SWITCHYARD_UNROLL for (int i = 0; i < Rows; ++i) {
      const V value = V::all(a.data[i * a.stride + k]);
      SWITCHYARD_UNROLL for (int j = 0; j < Vectors; ++j) sums[i][j].add_product(value, b[j]);
    }
  }
  SWITCHYARD_UNROLL for (int i = 0; i < Rows; ++i) {
    SWITCHYARD_UNROLL for (int j = 0; j < Vectors; ++j) sums[i][j].store(c + i * c_stride + j * V::lanes);
  }
}

template <class Real>
__attribute__((noinline)) void copy_edge(const MatrixView<Real>& from, const MatrixView<Real>& to) {
  copy<Real>(from, to);
}

/// One row of tiles. Its rows of A stay in L1 while the panels stream past from L2.
template <class Real>
void outer_tile_row(InstructionSet isa, MatrixView<const Real> a, const Real* panels, MatrixView<Real> c,
                    Write write, Prefetcher& next) {
  next = vectorized(isa, [=]<class Target>(Target) SWITCHYARD_INLINE {
    using V = Vec<Target, Real>;
    constexpr Index width = tile_vectors<Target> * V::lanes;
    Prefetcher ahead = next;
    for (Index j = 0; j < c.cols; j += width) {
      ahead.advance();
      Real spare[tile_rows * width];  // stands in for a tile that hangs over the edge of C
      const MatrixView<Real> edge = c.block({0, c.rows}, {j, std::min(c.cols, j + width)});
      const bool overhangs = edge.cols < width;
      const MatrixView<Real> tile = overhangs ? MatrixView<Real>{spare, c.rows, edge.cols, width} : edge;
      if (overhangs && write == Write::add) {
        std::fill_n(spare, tile_rows * width, Real{0});
        copy_edge(edge, tile);
      }
      with_count<tile_rows>(c.rows, [&](auto rows) SWITCHYARD_INLINE {
        outer_tile<V, rows, tile_vectors<Target>>(a, panels + j * a.cols, tile.data, tile.stride, write);
      });
      if (overhangs) copy_edge(tile, edge);
    }
    return ahead;
  });
}

template <class Real>
void pack(InstructionSet isa, const Operand& from, const Panels<Real>& to, Real* strip) {
  if (from.is_transposed) {
    transpose_to_panels(isa, from.stored, to, strip);
  } else {
    copy_to_panels(isa, from.stored, to);
  }
}

}  // namespace detail

/// c [m, n] (+)= a [m, k] · b [k, n], on one thread.
template <class Real>
void outer_product(InstructionSet isa, const Operand& a, const Operand& b, MatrixView<Real> c, Write write,
                   Real* workspace) {
  constexpr Index packed_values = 32 * 1024;  // of B: a quarter of a 512 KiB L2, and the next block another
  constexpr Index most_depth = 256;
  constexpr Index most_cols = 1024;
  constexpr Index staged_rows = 288;
  constexpr Index a_stride =
      most_depth + 16;  // not a power of two, which would put all rows in one cache set
  static_assert(packed_values + staged_rows * a_stride + transposed_strip * most_cols <= product_workspace);
  Real* packed_b = workspace;
  Real* staged_a = packed_b + packed_values;
  Real* strip = staged_a + staged_rows * a_stride;

  const Index k = a.cols();
  if (k == 0 && write == Write::replace) fill(c, 0);
  if (k == 0 || c.rows == 0 || c.cols == 0) return;

  // With few rows the time goes into reading B from memory, and shallow, wide blocks read it in long runs.
  const Index depth = std::min(k, c.rows <= 32 && !b.is_transposed ? 32 : most_depth);
  const Index cols = std::min(most_cols, packed_values / depth / 64 * 64);
  const Index width = vectorized(isa, []<class Target>(Target) SWITCHYARD_INLINE {
    return Index{detail::tile_vectors<Target>} * Vec<Target, Real>::lanes;
  });
  const bool a_is_ready = !a.is_transposed && a.stored.dtype == dtype_of<Real>();

  for (Index i0 = 0; i0 < c.rows; i0 += staged_rows) {
    const Range down = run_from(i0, staged_rows, c.rows);
    const Index tiles_down = ceil_div(down.size(), detail::tile_rows);
    for (Index k0 = 0; k0 < k; k0 += depth) {
      const Range deep = run_from(k0, depth, k);
      const Operand a_block = a.block(down, deep);
      MatrixView<const Real> rows{staged_a, down.size(), deep.size(), a_stride};
      if (a_is_ready) {
        rows.data = reinterpret_cast<const Real*>(a_block.stored.data);
        rows.stride = a_block.stored.stride;
      } else {
        detail::pack(isa, a_block, Panels<Real>::row_major(staged_a, a_stride), strip);
      }
      for (Index j0 = 0; j0 < c.cols; j0 += cols) {
        const Range across = run_from(j0, cols, c.cols);
        const Index panel_values = deep.size() * width;
        if (across.size() % width != 0) {
          std::fill_n(packed_b + across.size() / width * panel_values, panel_values, Real{0});
        }
        detail::pack(isa, b.block(deep, across), Panels<Real>{packed_b, width, width, panel_values}, strip);

        detail::Prefetcher next;
        const Index tiles = tiles_down * ceil_div(across.size(), width);
        if (across.end < c.cols) {
          next = {b.block(deep, run_from(across.end, cols, c.cols)).stored, tiles};
        } else if (deep.end < k) {
          next = {b.block(run_from(deep.end, depth, k), run_from(0, cols, c.cols)).stored, tiles};
        }
        // Rows are dealt out evenly: a last tile of one or two rows would wait on its own sums.
        for (Index t = 0; t < tiles_down; ++t) {
          const Range tile = even_part(down.size(), tiles_down, t);
          detail::outer_tile_row(isa, rows.slice(tile), packed_b,
                                 c.block({i0 + tile.begin, i0 + tile.end}, across),
                                 k0 == 0 ? write : Write::add, next);
        }
      }
    }
  }
}

}  // namespace switchyard::kernels
