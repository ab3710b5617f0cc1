// What the layer, the block and the model have in common: options, and weights that fit them.
#pragma once

#include <atomic>
#include <cstdint>
#include <string_view>
#include <utility>

#include <switchyard/core/initialize.hpp>
#include <switchyard/core/parameters.hpp>

namespace switchyard {

namespace detail {

/// It moves with its module. A copy of a module may go on to other weights, and so gets a new one.
struct UniqueId {
  UniqueId() = default;
  UniqueId(const UniqueId& /*other*/) {}
  UniqueId(UniqueId&&) = default;
  UniqueId& operator=(const UniqueId& other) { return *this = UniqueId(other); }
  UniqueId& operator=(UniqueId&&) = default;
  ~UniqueId() = default;

  static inline std::atomic<std::uint64_t> made = 0;
  ModuleId value{++made};
};

template <class Scalar, class Weights, class Options>
Weights new_weights(const Options& options, const Initialization& how, Context* given) {
  Weights declared = Weights::declare(options);
  constexpr double cost_of_a_draw = 200;  // in multiply-adds
  const CallContext context(given, cost_of_a_draw * as_double(count_parameters(declared)));
  return initialized<Scalar>(std::move(declared), how, *context);
}

}  // namespace detail

/// Const while it runs, so one module serves many threads, and nothing piles up between calls.
template <class ScalarType, class OptionsType, class WeightsType>
class Module {
  static_assert(ActivationScalar<ScalarType>,
                "Write <float>, <sy::bfloat16> or <double>: that is the tokens' type. For int8 weights, "
                "write sy::packed(weights, sy::DType::int8, context)");

 public:
  using Scalar = ScalarType;
  using Options = OptionsType;
  using Weights = WeightsType;

  /// New weights, drawn as in the paper.
  explicit Module(Options options, const Initialization& how = {})
      : options_(std::move(options)),
        weights_(detail::new_weights<Scalar, Weights>(options_, how, nullptr)) {}

  /// The same, on the threads of `context`.
  Module(Options options, const Initialization& how, Context& context)
      : options_(std::move(options)),
        weights_(detail::new_weights<Scalar, Weights>(options_, how, &context)) {}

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
    id_ = {};  // so that backward refuses a pass from before
  }

  /// Zeros with the structure of the weights, in float (double in a double module).
  /// Parameters that `trained` refuses are frozen: they get no memory and no gradient.
  [[nodiscard]] Weights zero_gradients(FunctionRef<bool(const Parameter&)> trained = {}) const {
    return with_zeros(declared(options_), dtype_of<RealOf<Scalar>>(), trained);
  }

  /// Under model parallelism each process adds up its share, so any other weights would give a wrong sum.
  void require_share_of(Context& context) const {
    const Part own = partition_.model;
    const Part wanted = Partition::of(context).model;
    require(own == wanted, "model parallelism", "the context calls for part ", wanted.index, " of ",
            wanted.count, ", and the weights are part ", own.index, " of ", own.count,
            ": make the module from share_of() them");
  }

 protected:
  /// For a pass to record, and for require_own() to compare.
  [[nodiscard]] ModuleId id() const { return id_.value; }

  /// Refuses a pass that another module has filled, and gradients of another structure. It cannot tell
  /// whether the weights have changed since.
  template <class Gradients>
  void require_own(ModuleId filled_by, const Gradients& gradients, std::string_view operation) const {
    require_unpacked(weights_, "backward");
    require(filled_by == id(), operation,
            "backward needs a pass that forward has filled, with these weights and options");
    const Index expected = count_parameters(weights_);
    const Index got = count_parameters(gradients);
    require(static_cast<const void*>(&gradients) != &weights_, operation,
            "expected gradients, got the weights themselves");
    require(got == expected, operation, "expected gradients for ", expected, " parameters, got ", got,
            ": make them with zero_gradients()");
  }

 private:
  [[nodiscard]] Weights declared(const Options& options) const {
    return share_of(Weights::declare(options), partition_);
  }

  Options options_;
  Weights weights_;
  Partition partition_;
  detail::UniqueId id_;
};

}  // namespace switchyard
