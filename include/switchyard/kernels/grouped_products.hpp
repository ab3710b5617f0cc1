// The three products that carry the work. Group g owns rows offsets[g] to offsets[g + 1] and a weight
// W_g [out, in]. A dense layer is a group of one.
#pragma once

#include <algorithm>
#include <array>
#include <span>
#include <string_view>

#include <switchyard/core/basics/function_ref.hpp>
#include <switchyard/core/context.hpp>
#include <switchyard/core/gradient.hpp>
#include <switchyard/kernels/matmul/product.hpp>
#include <switchyard/kernels/matmul/schedule.hpp>

namespace switchyard::kernels {

using Offsets = std::span<const Index>;
using WeightOf = FunctionRef<const Tensor&(Index group)>;
using GradientOf = FunctionRef<Tensor&(Index group)>;
/// Called with each finished block of a result, while it is still in the cache.
using Epilogue = FunctionRef<void(Range rows, Range cols)>;

inline Index groups_in(Offsets offsets) { return std::ssize(offsets) - 1; }
inline Range rows_of(Offsets offsets, Index group) {
  return {offsets.data()[group], offsets.data()[group + 1]};
}

namespace detail {

inline void require_rows(Offsets offsets, Index rows, Index other_rows, std::string_view operation) {
  require(rows == other_rows, operation, "expected two matrices of ", rows, " rows, got one of ", other_rows);
  require(
      !offsets.empty() && offsets.front() == 0 && offsets.back() == rows && std::ranges::is_sorted(offsets),
      operation, "offsets must rise from 0 to the number of rows, ", rows);
}

/// Only the tokens are copied for a task, so wide tasks waste least, and a worker's next one may find them
/// ready.
inline ProductSize forward_size(Index rows, Index outputs, Index depth) {
  return {rows, outputs, depth, {most_forward_rows, 4096}, true};
}

/// Calls `compute(weight, rows, cols, worker)` for blocks that cover a result [rows of all groups, cols].
inline void for_each_group_block(std::string_view operation, Offsets offsets, WeightOf weight_of,
                                 Shape weight_shape, ProductSize size,
                                 FunctionRef<void(const Tensor&, Range, Range, Index)> compute,
                                 Context& context) {
  for_each_block(
      groups_in(offsets),
      [&](Index group) {
        require_shape(weight_of(group).shape(), weight_shape, operation, "a weight");
        size.rows = rows_of(offsets, group).size();
        return size;
      },
      [&](Index group, Range down, Range across, Index worker) {
        const Index first = rows_of(offsets, group).begin;
        compute(weight_of(group), {first + down.begin, first + down.end}, across, worker);
      },
      context);
}

}  // namespace detail

/// y (+)= x · W_gᵀ, through a multiplier that has the workspace for these weights.
template <class Y>
void grouped_forward(const Multiplier<Y>& multiply, const TensorView& x, Offsets offsets, WeightOf weight_of,
                     MatrixView<Y> y, Context& context, Write write, Epilogue epilogue) {
  detail::require_rows(offsets, x.rows, y.rows, "grouped_forward");
  const ProductSize size = detail::forward_size(0, y.cols, x.cols);
  const auto compute = [&](const Tensor& weight, Range rows, Range cols, Index worker) {
    multiply.forward(x.slice(rows), weight, cols, y.slice(rows), write, worker, [&](Range part) {
      if (epilogue) epilogue(rows, part);
    });
  };
  detail::for_each_group_block("grouped_forward", offsets, weight_of, {y.cols, x.cols}, size, compute,
                               context);
}

/// y (+)= x · W_gᵀ
template <class X, class Y>
void grouped_forward(MatrixView<X> x, Offsets offsets, WeightOf weight_of, MatrixView<Y> y, Context& context,
                     Write write = Write::replace, Epilogue epilogue = {}) {
  Index kernel_workspace = 0;  // for any number of rows, since a later call may fill more slots
  for (Index group = 0; group < groups_in(offsets); ++group)
    kernel_workspace =
        std::max(kernel_workspace, Multiplier<Y>::workspace_for(weight_of(group), most_forward_rows));
  Scratch scratch = context.scratch();
  grouped_forward(Multiplier<Y>(context, scratch, kernel_workspace), TensorView::of(x), offsets, weight_of, y,
                  context, write, epilogue);
}

/// dx (+)= dy · W_g
template <class Y, class X>
void grouped_input_gradient(MatrixView<Y> dy, Offsets offsets, WeightOf weight_of, MatrixView<X> dx,
                            Context& context, Write write = Write::replace, Epilogue epilogue = {}) {
  detail::require_rows(offsets, dy.rows, dx.rows, "grouped_input_gradient");
  Scratch scratch = context.scratch();
  const Multiplier<X> multiply(context, scratch);
  const auto compute = [&](const Tensor& weight, Range rows, Range cols, Index worker) {
    multiply(as_is(dy.slice(rows)), {weight.view().block({0, dy.cols}, cols)}, dx.block(rows, cols), write,
             worker);
    if (epilogue) epilogue(rows, cols);
  };
  detail::for_each_group_block("grouped_input_gradient", offsets, weight_of, {dy.cols, dx.cols},
                               {.cols = dx.cols, .depth = dy.cols}, compute, context);
}

/// dW_g += dyᵀ · x. A gradient without values is frozen, and is skipped.
template <class Y, class X>
void grouped_weight_gradient(MatrixView<Y> dy, MatrixView<X> x, Offsets offsets, GradientOf gradient_of,
                             Context& context) {
  using Real = RealOf<X>;
  detail::require_rows(offsets, dy.rows, x.rows, "grouped_weight_gradient");
  struct Destination {
    MatrixView<Real> values;
    Write write;
  };
  Scratch scratch = context.scratch();
  const Multiplier<Real, X> multiply(context, scratch);
  constexpr Index cached_values = 4 << 20;  // beyond these, reading the old values would only waste bandwidth
  Index values = 0;
  auto* destinations = scratch.array<Destination>(groups_in(offsets));
  for_each_block(
      groups_in(offsets),
      [&](Index group) {
        Tensor& gradient = gradient_of(group);
        require_shape(gradient.shape(), {dy.cols, x.cols}, "grouped_weight_gradient", "a gradient");
        const Index rows = rows_of(offsets, group).size();
        if (rows == 0 || !gradient.has_values()) return ProductSize{};
        const auto fresh = Gradient(gradient).to_replace<Real>();
        values += gradient.size();
        destinations[group] =
            fresh ? Destination{*fresh, values > cached_values ? Write::stream : Write::replace}
                  : Destination{Gradient(gradient).to_add_to<Real>(), Write::add};
        return ProductSize{dy.cols, x.cols, rows};
      },
      [&](Index group, Range down, Range across, Index worker) {
        const Range rows = rows_of(offsets, group);
        const Destination& to = destinations[group];
        multiply(transposed(dy.block(rows, down)), as_is(x.block(rows, across)),
                 to.values.block(down, across), to.write, worker);
      },
      context);
}

template <class Y>
struct Projection {
  const Tensor& weight;
  MatrixView<Y> y;
};

/// y = x · Wᵀ for each. They are shared out as one product, with their outputs side by side.
template <class Y, class X>
void linear_forward(MatrixView<X> tokens, std::type_identity_t<std::span<const Projection<Y>>> projections,
                    Context& context) {
  const TensorView x = TensorView::of(tokens);
  const auto width_of = [](const Projection<Y>& each) { return round_up(each.y.cols, WeightKernel::strip); };
  Index outputs = 0;
  Index kernel_workspace = 0;
  for (const Projection<Y>& each : projections) {
    require_shape(each.weight.shape(), {each.y.cols, x.cols}, "linear_forward", "a weight");
    require_shape(each.y.shape(), {x.rows, each.y.cols}, "linear_forward", "a result");
    outputs += width_of(each);
    kernel_workspace = std::max(kernel_workspace, Multiplier<Y>::workspace_for(each.weight, x.rows));
  }
  Scratch scratch = context.scratch();
  const Multiplier<Y, std::remove_const_t<X>> multiply(context, scratch, kernel_workspace);
  const auto compute = [&](Index /*product*/, Range rows, Range cols, Index worker) {
    for (const Projection<Y>& each : projections) {
      const Range own{std::max<Index>(cols.begin, 0), std::min(cols.end, each.y.cols)};
      if (own.size() > 0)
        multiply.forward(x.slice(rows), each.weight, own, each.y.slice(rows), Write::replace, worker,
                         [](Range) {});
      cols = {cols.begin - width_of(each), cols.end - width_of(each)};
    }
  };
  for_each_block(1, [&](Index) { return detail::forward_size(x.rows, outputs, x.cols); }, compute, context);
}

/// y = x · Wᵀ
template <class X, class Y>
void linear_forward(const Tensor& weight, MatrixView<X> x, MatrixView<Y> y, Context& context) {
  linear_forward<Y>(x, std::array{Projection<Y>{weight, y}}, context);
}

/// y = x · Wᵀ with no narrow arithmetic, whatever the types of the tokens and the weight.
template <class X, class Real>
void full_precision_forward(const Tensor& weight, MatrixView<X> x, MatrixView<Real> y, Context& context) {
  TensorView values = weight.view();
  values.kernel = nullptr;
  const Tensor plain = Tensor::shared(values, nullptr);
  grouped_forward(x, std::array{Index{0}, x.rows}, [&](Index) -> const Tensor& { return plain; }, y, context);
}

/// dW += dyᵀ · x and dx (+)= dy · W
template <class X, class Y, class D>
void linear_backward(const Tensor& weight, MatrixView<X> x, MatrixView<Y> dy, Tensor& gradient,
                     MatrixView<D> dx, Context& context, Write write = Write::replace) {
  const std::array all{Index{0}, x.rows};
  grouped_weight_gradient(dy, x, all, [&](Index) -> Tensor& { return gradient; }, context);
  grouped_input_gradient(dy, all, [&](Index) -> const Tensor& { return weight; }, dx, context, write);
}

}  // namespace switchyard::kernels
