// Copies an operand into the order in which a tile reads it, widening it on the way.
#pragma once

#include <algorithm>

#include <switchyard/core/tensor.hpp>
#include <switchyard/kernels/simd/vec.hpp>

namespace switchyard::kernels {

/// A matrix cut into panels of `width` columns. Each row is padded with zeros to a whole vector.
template <class Real>
struct Panels {
  Real* data;
  Index width;  ///< A whole number of vectors.
  Index row_stride;
  Index panel_stride;

  /// An ordinary row-major matrix is one wide panel.
  static Panels row_major(Real* data, Index stride) { return {data, stride, stride, 0}; }

  /// For the columns from `first` to the end of its panel.
  [[nodiscard]] Panels from_column(Index first) const {
    return {data + first / width * panel_stride + first % width, width, row_stride, panel_stride};
  }

  /// Stores `values_at(j, count)` for each vector of row i.
  template <class V>
  SWITCHYARD_INLINE void fill_row(Index i, Index cols, const auto& values_at) const {
    Real* panel = data + i * row_stride;
    Index column = 0;
    for_each_vector<V>(cols, [&](Index j, Index count) SWITCHYARD_INLINE {
      values_at(j, count).store(panel + column);
      column += V::lanes;
      if (column == width) {
        column = 0;
        panel += panel_stride;
      }
    });
  }
};

/// to(i, j) = from(i, j)
template <class Real>
void copy_to_panels(InstructionSet isa, const TensorView& from, const Panels<Real>& to) {
  with_type(from.dtype, [&]<class Stored>(std::type_identity<Stored>) {
    vectorized(isa, [from, to]<class Target>(Target) SWITCHYARD_INLINE {
      using V = Vec<Target, Real>;
      for (Index i = 0; i < from.rows; ++i) {
        const std::byte* row = from.data + i * from.stride * Index{sizeof(Stored)};
        const V scale = V::all(from.scale(i));
        to.template fill_row<V>(i, from.cols, [&](Index j, Index count) SWITCHYARD_INLINE {
          const V values = V::template load<Stored>(row + j * Index{sizeof(Stored)}, count);
          return std::is_integral_v<Stored> ? values * scale : values;
        });
      }
    });
  });
}

namespace detail {

template <int Block, class V>
SWITCHYARD_INLINE inline void transpose(V (&square)[V::lanes]) {
  SWITCHYARD_UNROLL for (int i = 0; i < V::lanes; ++i) {
    if ((i & Block) == 0) V::template swap_blocks<Block>(square[i], square[i | Block]);
  }
  if constexpr (Block > 1) transpose<Block / 2>(square);
}

}  // namespace detail

/// Rows of `from` that transpose_to_panels() takes at a time: a whole number of vectors on every target.
inline constexpr Index transposed_strip = 16;

/// to(j, i) = from(i, j). `strip` has room for 16 rows of `from`, each rounded up to 16 values.
template <class Real>
void transpose_to_panels(InstructionSet isa, const TensorView& from, const Panels<Real>& to, Real* strip) {
  for (Index first = 0; first < from.rows; first += transposed_strip) {
    TensorView rows = from.slice(run_from(first, transposed_strip, from.rows));
    if (rows.dtype != dtype_of<Real>() || rows.rows < transposed_strip || rows.cols % transposed_strip != 0) {
      const Index stride = round_up(from.cols, transposed_strip);
      copy_to_panels(isa, rows, Panels<Real>::row_major(strip, stride));
      std::fill(strip + rows.rows * stride, strip + transposed_strip * stride, Real{0});
      rows = TensorView::of(MatrixView<Real>{strip, rows.rows, rows.cols, stride});
    }
    vectorized(isa, [rows, to, first]<class Target>(Target) SWITCHYARD_INLINE {
      using V = Vec<Target, Real>;
      for (Index i = 0; i < rows.rows; i += V::lanes) {
        Real* out = to.from_column(first + i).data;
        for (Index j = 0; j < rows.cols; j += V::lanes) {
          V square[V::lanes];
          SWITCHYARD_UNROLL for (int r = 0; r < V::lanes; ++r) {
            square[r] = V::template load<Real>(rows.data + ((i + r) * rows.stride + j) * Index{sizeof(Real)});
          }
          detail::transpose<V::lanes / 2>(square);
          SWITCHYARD_UNROLL for (int r = 0; r < V::lanes; ++r) {
            if (j + r < rows.cols) square[r].store(out + (j + r) * to.row_stride);
          }
        }
      }
    });
  }
}

SWITCHYARD_COMPILED(copy_to_panels<float>);
SWITCHYARD_COMPILED(transpose_to_panels<float>);

}  // namespace switchyard::kernels
