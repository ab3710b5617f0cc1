// Checks gradients against central differences, in double.
#pragma once

#include <switchyard/core/basics/function_ref.hpp>
#include <switchyard/core/parameters.hpp>

#include "support/catch.hpp"
#include "support/values.hpp"

namespace switchyard::test {

/// Reads the values under test anew on each call.
using Loss = FunctionRef<double()>;

inline Matrix<double> central_differences(MatrixView<double> values, Loss loss) {
  constexpr double step = 1e-6;
  Matrix<double> slopes(values.rows, values.cols);
  for (Index i = 0; i < values.rows; ++i) {
    for (Index j = 0; j < values.cols; ++j) {
      const double saved = values(i, j);
      values(i, j) = saved + step;
      const double above = loss();
      values(i, j) = saved - step;
      slopes(i, j) = (above - loss()) / (2 * step);
      values(i, j) = saved;
    }
  }
  return slopes;
}

/// A gradient of all zeros would prove nothing, and passes only where it `may_be_idle`.
inline void check_gradient(const std::string& name, MatrixView<double> values, In<double> gradient, Loss loss,
                           bool may_be_idle = false) {
  INFO("the gradient of " << name);
  const Matrix<double> expected = central_differences(values, loss);
  CHECK(difference(gradient, expected) <= 1e-8 + 1e-7 * magnitude(expected));
  if (!may_be_idle) CHECK(magnitude(expected) > 1e-5);
}

template <class Weights>
void check_parameter_gradients(Weights& weights, const Weights& gradients, Loss loss) {
  const auto found = tensors_of(gradients);
  Index next = 0;
  for_each_parameter(weights, [&](const Parameter& parameter, Tensor& tensor) {
    const Tensor& gradient = *found[next++];
    CHECK(gradient.has_values() == parameter.has_gradient());
    if (!gradient.has_values()) return;
    // A softmax ignores what all keys have in common, so their bias may have no effect.
    const std::string name = parameter.path.str();
    check_gradient(name, tensor.edit<double>(), gradient.values<double>(), loss,
                   parameter.expert >= 0 || name.ends_with("k.bias"));
  });
  CHECK(next == found.size());
}

}  // namespace switchyard::test
