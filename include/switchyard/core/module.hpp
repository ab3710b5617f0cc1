// What the layer, the block and the model have in common: options, and weights that fit them.
#pragma once

#include <string_view>
#include <utility>

#include <switchyard/core/initialize.hpp>
#include <switchyard/core/parameters.hpp>

namespace switchyard {

/// Const while it runs, so one module serves many threads, and nothing piles up between calls.
template <ActivationScalar ScalarType, class OptionsType, class WeightsType>
class Module {
 public:
  using Scalar = ScalarType;
  using Options = OptionsType;
  using Weights = WeightsType;

  /// New weights, drawn as in the paper.
  explicit Module(Options options, const Initialization& how = {}) : options_(std::move(options)) {
    Context context;
    weights_ = initialized<Scalar>(Weights::declare(options_), how, context);
  }

  /// Existing weights: owned, mapped or borrowed, in any stored type.
  Module(Options options, Weights weights) : options_(std::move(options)), weights_(std::move(weights)) {
    require_weights(weights_, Weights::declare(options_), "weights");
  }

  [[nodiscard]] const Options& options() const { return options_; }
  [[nodiscard]] const Weights& weights() const { return weights_; }
  [[nodiscard]] Weights& weights() { return weights_; }

  /// Changes routing, dropout or anything else that the weights' shapes do not depend on.
  void set_options(Options options) {
    require_weights(weights_, Weights::declare(options), "set_options");
    options_ = std::move(options);
  }

  /// Zeros with the structure of the weights, in float (double in a double module).
  /// Parameters that `trained` refuses are frozen: they get no memory and no gradient.
  [[nodiscard]] Weights zero_gradients(FunctionRef<bool(const Parameter&)> trained = {}) const {
    return with_zeros(Weights::declare(options_), dtype_of<RealOf<Scalar>>(), trained);
  }

 private:
  Options options_;
  Weights weights_;
};

}  // namespace switchyard
