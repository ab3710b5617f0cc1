// Sums and scalings of rows. Any mix of stored types; the arithmetic is in Real.
#pragma once

#include <algorithm>

#include <switchyard/core/context.hpp>
#include <switchyard/core/tensor.hpp>
#include <switchyard/kernels/matmul/panels.hpp>
#include <switchyard/kernels/operand.hpp>
#include <switchyard/kernels/simd/vec.hpp>

namespace switchyard::kernels {

/// y (+)= scale · x
template <class X, class Y>
void scale_row(InstructionSet isa, const X* x, RealOf<Y> scale, Y* y, Index size,
               Write write = Write::replace) {
  vectorized(isa, [=]<class Target>(Target) SWITCHYARD_INLINE {
    using V = Vec<Target, RealOf<Y>>;
    for_each_vector<V>(size, [&](Index i, Index count) SWITCHYARD_INLINE {
      V sum = write == Write::add ? load<V>(y + i, count) : V{};
      sum.add_product(load<V>(x + i, count), V::all(scale));
      sum.store(y + i, count);
    });
  });
}

/// y(i, j) (+)= scales[j] · x(i, j). `scales` are floats of any alignment, or null for ones.
template <class Y>
void scale_columns(InstructionSet isa, MatrixView<const float> x, const std::byte* scales, MatrixView<Y> y,
                   Write write) {
  vectorized(isa, [=]<class Target>(Target) SWITCHYARD_INLINE {
    using V = Vec<Target, float>;
    for (Index i = 0; i < x.rows; ++i) {
      prefetch_row(y, i + 3);
      for_each_vector<V>(x.cols, [&, from = x.row(i), to = y.row(i)](Index j, Index count) SWITCHYARD_INLINE {
        V sum = write == Write::add ? load<V>(to + j, count) : V{};
        sum.add_product(load<V>(from + j, count),
                        scales == nullptr
                            ? V::all(1)
                            : V::template load<float>(scales + j * Index{sizeof(float)}, count));
        sum.store(to + j, count);
      });
    }
  });
}

/// x = scale · x. It is its own backward pass.
template <class T>
void scale_rows(double scale, MatrixView<T> x, Context& context) {
  if (scale == 1) return;
  context.for_each_row(x.rows, x.cols, [&](Index i) {
    scale_row(context.isa(), x.row(i), static_cast<RealOf<T>>(scale), x.row(i), x.cols);
  });
}

/// y += x
template <class X, class Y>
void add_row(InstructionSet isa, const X* x, Y* y, Index size) {
  scale_row(isa, x, 1, y, size, Write::add);
}

/// y += each row of x, in their order.
template <class X, class Y>
void add_rows(InstructionSet isa, MatrixView<const X> x, Y* y) {
  vectorized(isa, [=]<class Target>(Target) SWITCHYARD_INLINE {
    using V = Vec<Target, Y>;
    constexpr Index run = 16;  // of rows that stay in the cache
    for (Index first = 0; first < x.rows; first += run) {
      for_each_vector<V>(x.cols, [&](Index j, Index count) SWITCHYARD_INLINE {
        V sum = load<V>(y + j, count);
        for (Index i = first; i < std::min(first + run, x.rows); ++i) sum = sum + load<V>(&x(i, j), count);
        sum.store(y + j, count);
      });
    }
  });
}

template <class X, class Y>
RealOf<X> dot_rows(InstructionSet isa, const X* x, const Y* y, Index size) {
  return vectorized(isa, [=]<class Target>(Target) SWITCHYARD_INLINE {
    using V = Vec<Target, RealOf<X>>;
    return sum_over_vectors<V>(size, [&](Index i, Index count, V& sum) SWITCHYARD_INLINE {
      sum.add_product(load<V>(x + i, count), load<V>(y + i, count));
    });
  });
}

/// y = row `row` of a tensor of any stored type, packed or not.
template <class Y>
void read_row(InstructionSet isa, const Tensor& from, Index row, Y* y) {
  constexpr Index run = 256;
  alignas(64) RealOf<Y> widened[run];  // panels are padded to whole vectors, and `y` may not be
  for (Index first = 0; first < from.cols(); first += run) {
    const Range part = run_from(first, run, from.cols());
    float unpacked[run];
    TensorView stored = TensorView::of(MatrixView<float>{unpacked, 1, part.size()});
    if (from.packed() != nullptr) {
      from.packed()->read(row, part, unpacked);
    } else {
      stored = from.view().block({row, row + 1}, part);
    }
    copy_to_panels(isa, stored, Panels<RealOf<Y>>::row_major(widened, run));
    if constexpr (std::same_as<Y, RealOf<Y>>) {
      std::copy_n(widened, part.size(), y + first);
    } else {
      scale_row(isa, widened, 1, y + first, part.size());
    }
  }
}

/// The values of a [1, size] tensor, for as long as `scratch` lasts. Null if the tensor does not exist.
template <class Real>
const Real* read_vector(InstructionSet isa, const Tensor& from, Index size, Scratch& scratch,
                        std::string_view operation, std::string_view name) {
  if (!from.exists()) return nullptr;
  require_shape(from.shape(), {1, size}, operation, name);
  auto* values = scratch.array<Real>(size);
  read_row(isa, from, 0, values);
  return values;
}

SWITCHYARD_COMPILED(dot_rows<float, float>);
SWITCHYARD_COMPILED(scale_row<float, float>);
SWITCHYARD_COMPILED(scale_row<float, bfloat16>);
SWITCHYARD_COMPILED(scale_columns<float>);
SWITCHYARD_COMPILED(scale_columns<bfloat16>);

}  // namespace switchyard::kernels
