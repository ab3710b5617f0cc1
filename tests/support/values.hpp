// Seeded inputs, and comparisons of matrices, tensors and whole sets of weights.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <limits>
#include <vector>

#include <switchyard/core/parameters.hpp>
#include <switchyard/core/random.hpp>

namespace switchyard::test {

inline constexpr float not_a_number = std::numeric_limits<float>::quiet_NaN();

/// Uniform between −scale and scale. A seed gives the same values in every type, rounding apart.
template <class T>
Matrix<T> random_matrix(Index rows, Index cols, std::uint64_t seed, double scale = 1) {
  Matrix<T> matrix(rows, cols);
  for (Index i = 0; i < rows; ++i) {
    const RandomStream row = RandomStream(seed).at(i);
    for (Index j = 0; j < cols; ++j) {
      matrix(i, j) = static_cast<T>(static_cast<RealOf<T>>(scale * (2 * row.uniform(j) - 1)));
    }
  }
  return matrix;
}

template <class T>
Matrix<T> matrix_of(const List<List<double>>& rows) {
  Matrix<T> matrix(rows.size(), rows[0].size());
  for (Index i = 0; i < matrix.rows(); ++i) {
    for (Index j = 0; j < matrix.cols(); ++j)
      matrix(i, j) = static_cast<T>(static_cast<RealOf<T>>(rows[i][j]));
  }
  return matrix;
}

template <class T>
Tensor tensor_of(const Matrix<T>& values) {
  Tensor tensor = Tensor::zeros(values.rows(), values.cols(), dtype_of<T>());
  copy(values.view(), tensor.edit<T>());
  return tensor;
}

/// Gives each declared tensor values that are large enough for every term of a formula to count.
template <class T, class Weights>
Weights random_weights(Weights weights, std::uint64_t seed) {
  for_each_parameter(weights, [&](const Parameter& parameter, Tensor& tensor) {
    const std::uint64_t key = RandomStream(seed).at(parameter.path.str()).key();
    const double scale =
        parameter.role == Role::norm ? 1.5 : std::sqrt(3 / static_cast<double>(tensor.cols()));
    tensor = tensor_of(random_matrix<T>(tensor.rows(), tensor.cols(), key, scale));
  });
  return weights;
}

using Values = std::vector<double>;

/// Every value of a view, a matrix, a tensor, a range or a set of weights, in order.
template <class Data>
Values values_of(const Data& data) {
  Values values;
  if constexpr (std::same_as<Data, TensorView>) {
    for (Index i = 0; i < data.rows; ++i) {
      for (Index j = 0; j < data.cols; ++j) values.push_back(data(i, j));
    }
  } else if constexpr (requires { data.view(); }) {
    values = values_of(data.view());
  } else if constexpr (requires { TensorView::of(data); }) {
    values = values_of(TensorView::of(data));
  } else if constexpr (requires { data.begin(); }) {
    for (const auto& value : data) values.push_back(static_cast<double>(value));
  } else {
    for_each_parameter(data, [&](const Parameter&, const Tensor& tensor) {
      if (!tensor.has_values()) return;  // a gradient that is not wanted
      for (const double value : values_of(tensor)) values.push_back(value);
    });
  }
  return values;
}

/// The largest difference between matching values. It is infinite for a NaN, or if the sizes differ.
template <class A, class B = Values>
double difference(const A& a, const B& b) {
  const Values left = values_of(a);
  const Values right = values_of(b);
  constexpr double infinite = std::numeric_limits<double>::infinity();
  if (left.size() != right.size()) return infinite;
  double largest = 0;
  for (std::size_t i = 0; i < left.size(); ++i) {
    const double gap = std::abs(left[i] - right[i]);
    if (std::isnan(gap)) return infinite;
    largest = std::max(largest, gap);
  }
  return largest;
}

/// The largest absolute value.
template <class Data>
double magnitude(const Data& data) {
  const Values values = values_of(data);
  return difference(values, Values(values.size()));
}

/// Σ a·b: as a loss, its gradient with respect to `a` is `b`.
inline double inner(const Matrix<double>& a, const Matrix<double>& b) {
  double sum = 0;
  for (Index i = 0; i < a.rows(); ++i) {
    for (Index j = 0; j < a.cols(); ++j) sum += a(i, j) * b(i, j);
  }
  return sum;
}

struct Moments {
  double mean = 0;
  double deviation = 0;
};

inline Moments moments_of(const Values& values) {
  const auto count = static_cast<double>(values.size());
  double mean = 0;
  double square = 0;
  for (const double value : values) {
    mean += value / count;
    square += value * value / count;
  }
  return {mean, std::sqrt(square - mean * mean)};
}

}  // namespace switchyard::test
