// The paper's initialisation: a truncated normal, with a tenth of the usual variance.
#pragma once

#include <array>
#include <cmath>
#include <cstdint>
#include <numbers>

#include <switchyard/core/context.hpp>
#include <switchyard/core/distributed/partition.hpp>
#include <switchyard/core/random.hpp>

namespace switchyard {

struct Initialization {
  std::uint64_t seed = 0;
  double scale = 0.1;  ///< s in σ = sqrt(s / fan_in).

  void validate() const {
    require(is_finite(scale) && scale > 0, "Initialization", "scale must be positive, got ", scale);
  }
};

namespace detail {

/// A standard normal redrawn beyond ±2, sampled through a table of its quantiles (error below 1e-4).
/// That is ten times quicker than redrawing, which counts when there are a billion weights.
class TruncatedNormal {
 public:
  TruncatedNormal() {
    const double mass = std::erf(std::numbers::sqrt2);
    double z = -2;
    for (std::size_t i = 0; i <= intervals; ++i) {
      const double target = mass * (2 * static_cast<double>(i) / intervals - 1);
      for (int newton_step = 0; newton_step < 4; ++newton_step) {
        const double slope = std::numbers::sqrt2 * std::numbers::inv_sqrtpi * std::exp(-z * z / 2);
        z -= (std::erf(z / std::numbers::sqrt2) - target) / slope;
      }
      quantiles_[i] = z;
    }
  }

  double operator()(double uniform) const {
    const double place = uniform * intervals;
    const auto below = static_cast<std::size_t>(place);
    return quantiles_[below] +
           (place - static_cast<double>(below)) * (quantiles_[below + 1] - quantiles_[below]);
  }

 private:
  static constexpr std::size_t intervals = 1024;
  std::array<double, intervals + 1> quantiles_{};
};

/// The i-th standard normal of a stream, by the Box-Muller transform.
inline double standard_normal(RandomStream stream, Index i) {
  return std::sqrt(-2 * std::log(1 - stream.uniform(2 * i))) *
         std::cos(2 * std::numbers::pi * stream.uniform(2 * i + 1));
}

template <class T>
Tensor initial_tensor(const Parameter& parameter, const Piece& piece, const Initialization& how,
                      const TruncatedNormal& truncated, Context& context) {
  const Shape shape = piece.shape();
  Tensor tensor = Tensor::zeros(shape.rows, shape.cols, dtype_of<T>());
  if (parameter.starts_at_zero()) return tensor;
  const MatrixView<T> values = tensor.edit<T>();
  const RandomStream stream = RandomStream(how.seed).at(parameter.path.str());
  const double sigma = parameter.initial_gain * std::sqrt(how.scale / static_cast<double>(piece.whole.cols));

  context.for_each_row(shape.rows, shape.cols, [&](Index i) {
    const RandomStream row = stream.at(piece.rows.begin + i);
    for (Index j = 0; j < shape.cols; ++j) {
      const Index column = piece.cols.begin + j;
      const double value = parameter.role == Role::norm ? 1
                           : parameter.is_table() ? parameter.initial_gain * standard_normal(row, column)
                                                  : sigma * truncated(row.uniform(column));
      values(i, j) = static_cast<T>(static_cast<RealOf<T>>(value));
    }
  });
  return tensor;
}

}  // namespace detail

/// Gives values to each tensor that has none. A value depends only on the seed, the tensor's name and its
/// place in the tensor. Matrices are stored as Scalar; routers, norms and biases keep full precision.
/// Only the share of `partition` is made and returned.
template <ActivationScalar Scalar, class Weights>
Weights initialized(Weights weights, const Initialization& how, Context& context,
                    const Partition& partition = {}) {
  how.validate();
  if constexpr (requires { weights.noise_seed; }) weights.noise_seed = how.seed;
  double bytes = 0;
  for_each_parameter(weights, [&](const Parameter& parameter, const Tensor& tensor) {
    const Index own = piece_of(parameter, tensor.shape(), partition).size();
    if (!tensor.has_values()) bytes += static_cast<double>(own) * sizeof(Scalar);
  });
  detail::require_memory(bytes, "the weights");
  const detail::TruncatedNormal truncated;
  for_each_parameter(weights, [&](const Parameter& parameter, Tensor& tensor) {
    const Piece piece = piece_of(parameter, tensor.shape(), partition);
    tensor = cut(std::move(tensor), piece);
    if (tensor.has_values() || !tensor.exists()) return;
    const auto make =
        parameter.is_narrowable() ? detail::initial_tensor<Scalar> : detail::initial_tensor<RealOf<Scalar>>;
    tensor = make(parameter, piece, how, truncated, context);
  });
  return weights;
}

SWITCHYARD_COMPILED_FOR_TOKENS(detail::initial_tensor);

}  // namespace switchyard
