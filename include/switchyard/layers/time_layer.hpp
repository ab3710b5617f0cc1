// Times a whole Switch layer, routing included, on random tokens.
#pragma once

#include <switchyard/core/basics/timing.hpp>
#include <switchyard/layers/switch_layer.hpp>

namespace switchyard {

/// Standard normal values.
template <ActivationScalar Scalar>
Matrix<Scalar> random_tokens(Index rows, Index cols, RandomStream random, Context& context) {
  Matrix<Scalar> tokens(rows, cols);
  context.for_each_row(rows, cols, [&](Index i) {
    for (Index j = 0; j < cols; ++j)
      tokens(i, j) =
          static_cast<Scalar>(static_cast<RealOf<Scalar>>(detail::standard_normal(random.at(i), j)));
  });
  return tokens;
}

/// The experts' arithmetic in a forward pass, for the tokens that they served. A backward pass does twice
/// that.
inline double expert_flops(const SwitchOptions& options, const RoutingStatistics& routing) {
  const double units = as_double(options.d_ff * routing.served() + options.shared_d_ff * routing.tokens);
  return 2 * (is_gated(options.activation) ? 3 : 2) * as_double(options.d_model) * units;
}

/// Medians, in seconds.
struct LayerTimes {
  double forward = 0;           ///< Inference, on the caller's buffers.
  double forward_backward = 0;  ///< With new gradients each time, as in a training step.
  RoutingStatistics routing{};
};

namespace detail {

inline double median_seconds(Index repeats, FunctionRef<void()> job) {
  job();  // warms the caches and the buffers
  List<double> seconds;
  for (Index i = 0; i < repeats; ++i) {
    const Stopwatch watch;
    job();
    seconds.push_back(watch.seconds());
  }
  return median(seconds);
}

}  // namespace detail

/// Packed weights have no backward pass, and leave its time at 0.
template <ActivationScalar Scalar>
LayerTimes time_layer(const SwitchLayer<Scalar>& layer, Index tokens, Index repeats, Context& context) {
  require_positive(tokens, "time_layer", "the number of tokens");
  require_positive(repeats, "time_layer", "the number of repeats");
  const auto values = static_cast<double>(count_parameters(layer.weights()));
  const SwitchOptions& options = layer.options();
  const double activations =
      static_cast<double>(tokens) *
      static_cast<double>(4 * options.d_model + 2 * options.experts + 2 * options.d_ff);
  detail::require_memory(values * (sizeof(Scalar) + sizeof(RealOf<Scalar>)) + activations * sizeof(Scalar),
                         "the weights, their gradients and the activations");
  const Matrix<Scalar> x = random_tokens<Scalar>(tokens, options.d_model, RandomStream(1), context);
  const TokenLayout layout(1, tokens);
  Matrix<Scalar> y(x.rows(), x.cols());
  SwitchPass<Scalar> pass;
  LayerTimes times{detail::median_seconds(repeats, [&] { layer(x, layout, y, pass, context); })};
  times.routing = pass.routing;
  if (is_packed(layer.weights())) return times;

  Matrix<Scalar> dx(x.rows(), x.cols());
  SwitchWeights gradients = layer.zero_gradients();
  times.forward_backward = detail::median_seconds(repeats, [&] {
    layer.forward(x, layout, evaluation, y, pass, context);
    replace_gradients(gradients, context, [&] { layer.backward(pass, x, gradients, dx, context); });
  });
  return times;
}

}  // namespace switchyard
