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

  /// Existing weights: owned, mapped or borrowed, in any stored type. With a partition, they are that share.
  Module(Options options, Weights weights, const Partition& partition = {})
      : options_(std::move(options)), weights_(std::move(weights)), partition_(partition) {
    require_weights(weights_, declared(options_), "weights");
  }

  [[nodiscard]] const Options& options() const { return options_; }
  [[nodiscard]] const Weights& weights() const { return weights_; }
  [[nodiscard]] Weights& weights() { return weights_; }

  /// Changes routing, dropout or anything else that the weights' shapes do not depend on.
  void set_options(Options options) {
    require_weights(weights_, declared(options), "set_options");
    options_ = std::move(options);
  }

  /// Zeros with the structure of the weights, in float (double in a double module).
  /// Parameters that `trained` refuses are frozen: they get no memory and no gradient.
  [[nodiscard]] Weights zero_gradients(FunctionRef<bool(const Parameter&)> trained = {}) const {
    return with_zeros(declared(options_), dtype_of<RealOf<Scalar>>(), trained);
  }

 private:
  [[nodiscard]] Weights declared(const Options& options) const {
    return share_of(Weights::declare(options), partition_);
  }

  Options options_;
  Weights weights_;
  Partition partition_;
};

}  // namespace switchyard
