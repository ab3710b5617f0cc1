// T5's relative positions: a learned bias on each attention score, by head and by bucket of distance.
#pragma once

#include <algorithm>
#include <cmath>

#include <switchyard/core/gradient.hpp>
#include <switchyard/core/matrix.hpp>

namespace switchyard {

struct PositionBuckets {
  Index buckets = 32;
  Index max_distance = 128;

  void validate() const {
    require(buckets >= 4, "position buckets", "there must be at least 4, got ", buckets);
    require(max_distance > buckets / 2, "position buckets", "max_distance must be above half their number, ",
            buckets / 2, ", got ", max_distance);
  }

  /// The bucket of `offset` = key − query. Near distances have one each; far ones share them on a log scale.
  /// An encoder gives half of the buckets to each direction, and a decoder all to the past.
  [[nodiscard]] Index of(Index offset, bool causal) const {
    const Index side = causal ? buckets : buckets / 2;
    const Index first = !causal && offset > 0 ? side : 0;
    const Index distance = causal ? std::max<Index>(-offset, 0) : std::abs(offset);
    const Index exact = side / 2;
    if (distance < exact) return first + distance;
    const auto octaves = [&](Index n) {
      return std::log(static_cast<double>(n) / static_cast<double>(exact));
    };
    // The nudge keeps a value that should be a whole number, as at distance 64, from falling just below it.
    const double steps = static_cast<double>(side - exact) * octaves(distance) / octaves(max_distance) + 1e-9;
    return first + std::min(side - 1, exact + static_cast<Index>(steps));
  }
};

/// Biases by offset, [heads, 2 · length − 1]: column length − 1 + (key − query). A query's biases for
/// consecutive keys are then consecutive too, and the whole takes memory linear in the length.
template <class Real>
void position_bias_forward(const Tensor& table, const PositionBuckets& buckets, bool causal, Index length,
                           Matrix<Real>& bias) {
  require_shape(table.shape(), {buckets.buckets, table.cols()}, "position bias", "a table");
  bias.reuse_as(table.cols(), 2 * std::max<Index>(length, 1) - 1);
  for (Index column = 0; column < bias.cols(); ++column) {
    const Index bucket = buckets.of(column - bias.cols() / 2, causal);
    for (Index head = 0; head < bias.rows(); ++head)
      bias(head, column) = static_cast<Real>(table(bucket, head));
  }
}

/// Adds each offset's gradient to that of its bucket.
template <class Real>
void position_bias_backward(const PositionBuckets& buckets, bool causal, In<Real> d_bias, Tensor& gradient) {
  require_shape(gradient.shape(), {buckets.buckets, d_bias.rows}, "position bias", "a gradient");
  if (!gradient.has_values()) return;
  const MatrixView<Real> d_table = Gradient(gradient).to_add_to<Real>();
  for (Index column = 0; column < d_bias.cols; ++column) {
    const Index bucket = buckets.of(column - d_bias.cols / 2, causal);
    for (Index head = 0; head < d_bias.rows; ++head) d_table(bucket, head) += d_bias(head, column);
  }
}

}  // namespace switchyard
