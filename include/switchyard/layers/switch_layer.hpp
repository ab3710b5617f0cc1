// SwitchLayer: the Switch layer with its weights, for xtensor data, Eigen data or the caller's own buffers.
#pragma once

#include <utility>

#include <switchyard/core/interop.hpp>
#include <switchyard/core/module.hpp>
#include <switchyard/kernels/packed.hpp>
#include <switchyard/layers/switch.hpp>

namespace switchyard {

namespace detail {

template <class Scalar, class Input, class Output>
concept OtherBuffers = !std::same_as<const Input, const Scalar> || !std::same_as<Output, Scalar>;

template <class Scalar, class Input, class Output>
void refuse_buffers() {
  static_assert(!std::is_const_v<Output>, "the result is written to this buffer: give one that is not const");
  static_assert(std::same_as<const Input, const Scalar> && std::same_as<const Output, const Scalar>,
                "buffers hold the layer's own type: for a SwitchLayer<float>, write std::vector<float>");
}

}  // namespace detail

template <class Data>
struct SwitchOutput {
  Data y;
  RoutingStatistics routing;
};

template <class Scalar>
class SwitchLayer : public Module<Scalar, SwitchOptions, SwitchWeights> {
 public:
  using Module<Scalar, SwitchOptions, SwitchWeights>::Module;
  using Pass = SwitchPass<Scalar>;

  /// Inference on xtensor [batch, length, d_model], or on xtensor or Eigen [tokens, d_model]. `y` is of the
  /// same kind.
  template <class Data>
  [[nodiscard]] auto operator()(const Data& x, const CallOptions& call = {}) const {
    const detail::TokenRows<Scalar> rows(x, name);
    rows.require_width(this->options().d_model, name);
    auto y = detail::result_like<Data>(rows);
    Pass pass;
    (*this)(rows.view(), rows.layout(call.mask, call.length, name), detail::rows_of(y), pass,
            *detail::CallContext(call.context, work_of(rows)));
    return SwitchOutput<decltype(y)>{std::move(y), std::move(pass.routing)};
  }

  /// Inference on the caller's buffers. `pass` gets the routing, and nothing for backward().
  void operator()(In<Scalar> x, const TokenLayout& layout, Out<Scalar> y, Pass& pass,
                  Context& context) const {
    this->require_share_of(context);
    pass.filled_by = ModuleId::none;
    switch_forward(this->weights(), this->options(), x, layout, evaluation, y, pass, context, Keep::results);
  }

  /// As `layer(x)` in any mode, keeping what backward() needs.
  template <class Data>
  [[nodiscard]] auto forward(const Data& x, const Mode& mode, const CallOptions& call = {}) const {
    const detail::TokenRows<Scalar> rows(x, name);
    rows.require_width(this->options().d_model, name);
    auto y = detail::result_like<Data>(rows);
    WithOutput<Pass, decltype(y)> pass{{}, std::move(y)};
    forward(rows.view(), rows.layout(call.mask, call.length, name), mode, detail::rows_of(pass.y), pass,
            *detail::CallContext(call.context, work_of(rows)));
    return pass;
  }

  /// Adds to `gradients`, the router's weighted losses included, and returns dx.
  template <class Data>
  auto backward(const Pass& pass, const Data& dy, SwitchWeights& gradients,
                OptionalContext context = {}) const {
    const detail::TokenRows<Scalar> rows(dy, name);
    rows.require_layout(pass.layout, name, "dy's [batch, length]");
    auto dx = detail::result_like<Data>(rows);
    backward(pass, rows.view(), gradients, detail::rows_of(dx),
             *detail::CallContext(context, 2 * work_of(rows)));
    return dx;
  }

  /// On the caller's buffers. With a pass and a context that have seen these shapes, it allocates nothing.
  void forward(In<Scalar> x, const TokenLayout& layout, const Mode& mode, Out<Scalar> y, Pass& pass,
               Context& context) const {
    this->require_share_of(context);
    pass.filled_by = ModuleId::none;  // until the pass is whole
    switch_forward(this->weights(), this->options(), x, layout, mode, y, pass, context);
    pass.filled_by = this->id();
  }

  /// `loss_weight` scales the router's losses, as when several micro-batches make one step.
  void backward(const Pass& pass, In<Scalar> dy, SwitchWeights& gradients, Out<Scalar> dx, Context& context,
                double loss_weight = 1) const {
    this->require_own(pass.filled_by, gradients, name);
    switch_backward(this->weights(), this->options(), pass, dy, gradients, dx, context, loss_weight);
  }

  /// The three calls on buffers, for a buffer of another type. They only say what to write.
  template <class X, class Y>
    requires detail::OtherBuffers<Scalar, X, Y>
  void operator()(MatrixView<X>, const TokenLayout&, MatrixView<Y>, Pass&, Context&) const {
    detail::refuse_buffers<Scalar, X, Y>();
  }
  template <class X, class Y>
    requires detail::OtherBuffers<Scalar, X, Y>
  void forward(MatrixView<X>, const TokenLayout&, const Mode&, MatrixView<Y>, Pass&, Context&) const {
    detail::refuse_buffers<Scalar, X, Y>();
  }
  template <class X, class Y>
    requires detail::OtherBuffers<Scalar, X, Y>
  void backward(const Pass&, MatrixView<X>, SwitchWeights&, MatrixView<Y>, Context&, double = 1) const {
    detail::refuse_buffers<Scalar, X, Y>();
  }

 private:
  static constexpr std::string_view name = "SwitchLayer";

  [[nodiscard]] double work_of(const detail::TokenRows<Scalar>& rows) const {
    const SwitchOptions& options = this->options();
    return feed_forward_cost(rows.view().rows * options.routing.top_k, options.experts, options.d_model,
                             options.d_ff) +
           feed_forward_cost(rows.view().rows, 1, options.d_model, options.shared_d_ff);
  }
};

SWITCHYARD_COMPILED(detail::new_weights<float, SwitchWeights, SwitchOptions>);
SWITCHYARD_COMPILED(detail::new_weights<bfloat16, SwitchWeights, SwitchOptions>);
SWITCHYARD_COMPILED(packed<SwitchWeights>);

}  // namespace switchyard
