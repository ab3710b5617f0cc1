// C = A·B as a sum of outer products: values of A are broadcast against packed rows of B.
//
// Each element of C is one chain of multiply-adds in the order of k, however the work is cut up.
#pragma once

#include <algorithm>

#include <switchyard/core/tensor.hpp>
#include <switchyard/kernels/matmul/lanes.hpp>
#include <switchyard/kernels/matmul/prefetcher.hpp>
#include <switchyard/kernels/operand.hpp>
#include <switchyard/kernels/simd/vec.hpp>

namespace switchyard::kernels {

namespace detail {

/// 6 rows by 2 vectors of sums, 2 of B and 1 of A fill 15 of 16 registers. With 32 there is room for 6 by 4.
inline constexpr int tile_rows = 6;
template <class Target>
inline constexpr int tile_vectors = Target::registers / 8;
inline constexpr int most_tile_vectors = 4;
/// An odd width occurs only at the edge of C. The other widths come with 2, 4 and 6 rows.
constexpr bool has_one_height(int vectors) { return vectors % 2 == 1; }

/// c [Rows, n] (+)= a [Rows, depth] · b [depth, n], in tiles of `Vectors` vectors, one for each panel of B.
/// The rows of A stay in L1 while the panels stream past from L2. Where `c` has fewer than `Rows`, its last
/// row is computed again, so that there are few variants to compile.
template <class Lanes, int Rows, int Vectors, class Real>
void equal_tiles(InstructionSet isa, const MatrixView<const Real>& a, const Panels<const Real>& b,
                 const MatrixView<Real>& c, Write write, Prefetcher& next) {
  vectorized(isa, [&, write]<class Target>(Target) SWITCHYARD_INLINE {
    using V = Vec<Target, Real>;
    if constexpr (Vectors <= tile_vectors<Target> && Lanes::template runs_on<Target>) {
      const auto row_of = [last = c.rows - 1](Index i) SWITCHYARD_INLINE {
        return i == Rows - 1 || has_one_height(Vectors) ? std::min(i, last) : i;
      };
      const Real* panel = b.data;
      for (Index first = 0; first < c.cols; first += b.width, panel += b.panel_stride) {
        next.advance();
        Real* const corner = c.data + first;
        V sums[Rows][Vectors] = {};
        if (write == Write::add) {
          SWITCHYARD_UNROLL for (int i = 0; i < Rows; ++i) {
            SWITCHYARD_UNROLL for (int j = 0; j < Vectors; ++j) sums[i][j] =
                V::template load<Real>(corner + row_of(i) * c.stride + j * V::lanes);
          }
        }
        _Pragma("GCC unroll 2") for (Index k = 0; k < a.cols; ++k) {
          V row[Vectors];
          SWITCHYARD_UNROLL for (int j = 0; j < Vectors; ++j) {
            row[j] = V::template load<Real>(panel + k * b.row_stride + j * V::lanes);
          }
          SWITCHYARD_UNROLL for (int i = 0; i < Rows; ++i) {
            const V value = Lanes::template broadcast<V>(a(row_of(i), k));
            SWITCHYARD_UNROLL for (int j = 0; j < Vectors; ++j) Lanes::add_product(sums[i][j], value, row[j]);
          }
        }
        SWITCHYARD_UNROLL for (int i = 0; i < Rows; ++i) {
          Real* const to = corner + row_of(i) * c.stride;
          if (write == Write::stream) {
            SWITCHYARD_UNROLL for (int j = 0; j < Vectors; ++j)
                Target::stream(to + j * V::lanes, sums[i][j].v);
          } else {
            SWITCHYARD_UNROLL for (int j = 0; j < Vectors; ++j) sums[i][j].store(to + j * V::lanes);
          }
        }
      }
    }
  });
}

/// One row of tiles: the whole ones, and then a narrower one. If its last vector hangs over the edge of C,
/// that one works in a spare tile.
template <class Lanes, class Real>
void outer_tile_row(InstructionSet isa, Index lanes, const MatrixView<const Real>& a, Panels<const Real> b,
                    const MatrixView<Real>& c, Write write, Prefetcher& next) {
  const auto run = [&](const MatrixView<Real>& part, Index width, Write how) {
    with_count<tile_rows / 2>(ceil_div(c.rows, 2), [&]<int Pairs>(std::integral_constant<int, Pairs>) {
      with_count<most_tile_vectors>(ceil_div(width, lanes), [&](auto vectors) {
        equal_tiles<Lanes, has_one_height(vectors) ? tile_rows : 2 * Pairs, vectors>(isa, a, b, part, how,
                                                                                     next);
      });
    });
  };
  const Index whole = c.cols & -b.width;
  if (whole > 0) run({c.data, c.rows, whole, c.stride}, b.width, write);
  if (whole == c.cols) return;
  b.data += whole / b.width * b.panel_stride;
  const MatrixView<Real> edge = c.block({0, c.rows}, {whole, c.cols});
  if ((edge.cols & (lanes - 1)) == 0) return run(edge, edge.cols, write);

  alignas(64) Real spare[tile_rows * 64];
  const MatrixView<Real> tile{spare, c.rows, edge.cols, b.width};
  if (write == Write::add) {
    std::fill_n(spare, c.rows * b.width, Real{0});
    copy<Real>(edge, tile);
  }
  run(tile, edge.cols, write == Write::add ? write : Write::replace);
  copy<Real>(tile, edge);
}

}  // namespace detail

/// c [m, n] (+)= a [m, k] · b [k, n], on one thread.
template <class Lanes = Numbers, class Real>
void outer_product(InstructionSet isa, const Operand& a, const Operand& b, MatrixView<Real> c, Write write,
                   Real* workspace) {
  constexpr Index packed_values = 32 * 1024;  // of B: a quarter of a 512 KiB L2, and the next block another
  constexpr Index most_depth = 256;
  constexpr Index most_cols = 1024;
  constexpr Index staged_rows = 288;
  constexpr Index a_stride = most_depth + 16;  // a power of two would put all rows in one cache set
  static_assert(packed_values + staged_rows * a_stride + transposed_strip * most_cols <= product_workspace);
  Real* packed_b = workspace;
  Real* staged_a = packed_b + packed_values;
  Real* strip = staged_a + staged_rows * a_stride;

  const Index k = a.cols();
  if (k == 0 && write != Write::add) fill(c, 0);
  if (k == 0 || c.rows == 0 || c.cols == 0) return;

  // With few rows the time goes into reading B from memory, and shallow, wide blocks read it in long runs.
  // Packing it would cost more than it saves.
  const bool has_few_rows = c.rows <= 32 && !b.is_transposed;
  // More rows of a weight than `most_depth` would not fit into the few sets of L2 that they share.
  const Index depth = std::min(k, has_few_rows ? 32 * Lanes::per_lane : most_depth);
  const Index cols = std::min(most_cols, packed_values / ceil_div(depth, Lanes::per_lane) / 64 * 64);
  const Index lanes = lanes_of<Real>(isa);
  const Index width = vectorized(isa, []<class Target>(Target) SWITCHYARD_INLINE {
    return Index{detail::tile_vectors<Target>} * Vec<Target, Real>::lanes;
  });
  const bool is_aligned = reinterpret_cast<std::uintptr_t>(c.data) % 64 == 0 && c.stride % 16 == 0;
  if (write == Write::stream && (k > depth || !is_aligned)) write = Write::replace;
  const bool a_is_ready = Lanes::per_lane == 1 && !a.is_transposed && a.stored.dtype == dtype_of<Real>();
  const bool b_is_ready = Lanes::per_lane == 1 && has_few_rows && b.stored.dtype == dtype_of<Real>();
  for (Index i0 = 0; i0 < c.rows; i0 += staged_rows) {
    const Range down = run_from(i0, staged_rows, c.rows);
    const Index tiles_down = ceil_div(down.size(), detail::tile_rows);
    for (Index k0 = 0; k0 < k; k0 += depth) {
      const Range deep = run_from(k0, depth, k);
      const Index steps = ceil_div(deep.size(), Lanes::per_lane);
      const Operand a_block = a.block(down, deep);
      MatrixView<const Real> rows{staged_a, down.size(), steps, a_stride};
      if (a_is_ready) {
        rows.data = reinterpret_cast<const Real*>(a_block.stored.data);
        rows.stride = a_block.stored.stride;
      } else {
        Lanes::pack(isa, a_block, true, Panels<Real>::row_major(staged_a, a_stride), strip);
      }
      for (Index j0 = 0; j0 < c.cols; j0 += cols) {
        const Range across = run_from(j0, cols, c.cols);
        const Operand b_block = b.block(deep, across);
        Panels<const Real> panels{packed_b, width, width, steps * width};
        if (b_is_ready && across.size() % lanes == 0) {
          panels = {reinterpret_cast<const Real*>(b_block.stored.data), width, b.stored.stride, width};
        } else {
          Lanes::pack(isa, b_block, false, Panels<Real>{packed_b, width, width, panels.panel_stride}, strip);
        }

        detail::Prefetcher next;
        const Index tiles = tiles_down * ceil_div(across.size(), width);
        if (across.end < c.cols) {
          next =
              detail::Prefetcher::along_rows(b.block(deep, run_from(across.end, cols, c.cols)).stored, tiles);
        } else if (deep.end < k) {
          next = detail::Prefetcher::along_rows(
              b.block(run_from(deep.end, depth, k), run_from(0, cols, c.cols)).stored, tiles);
        }
        // Rows are dealt out evenly, in pairs: a last tile of one or two rows would wait on its own sums.
        for (Index t = 0; t < tiles_down; ++t) {
          const Range pairs = even_part(ceil_div(down.size(), 2), tiles_down, t);
          const Range tile = run_from(2 * pairs.begin, 2 * pairs.size(), down.size());
          detail::outer_tile_row<Lanes>(isa, lanes, rows.slice(tile), panels,
                                        c.block({i0 + tile.begin, i0 + tile.end}, across),
                                        k0 == 0 ? write : Write::add, next);
        }
      }
    }
  }
  if (write == Write::stream) finish_streaming();
}

SWITCHYARD_COMPILED(outer_product<Numbers, float>);
SWITCHYARD_COMPILED(outer_product<Numbers, double>);
SWITCHYARD_COMPILED(outer_product<Bfloat16Words, float>);

}  // namespace switchyard::kernels
