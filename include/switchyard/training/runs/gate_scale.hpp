// What a change of top-k or of renormalisation does to a trained model, and the gate scale that undoes it.
#pragma once

#include <algorithm>
#include <cmath>
#include <optional>

#include <switchyard/models/encoder_decoder.hpp>

namespace switchyard {
namespace detail {

/// Upcycled experts begin equal, and stay far closer than experts that began apart. This takes the cosine
/// between the first rows of two of them.
inline bool has_copied_experts(const SwitchWeights& layer) {
  const Tensor& first = layer.experts.front().wo;
  const Tensor& last = layer.experts.back().wo;
  double both = 0;
  double first_squares = 0;
  double last_squares = 0;
  for (Index i = 0; i < std::min<Index>(first.rows(), 16); ++i) {
    for (Index j = 0; j < first.cols(); ++j) {
      both += first(i, j) * last(i, j);
      first_squares += first(i, j) * first(i, j);
      last_squares += last(i, j) * last(i, j);
    }
  }
  return both > 0.5 * std::sqrt(first_squares * last_squares);
}

/// Whether each probability is about 1 / experts. For a normed token, a logit has about the size of its row
/// of the router, weighted by the norm.
inline bool has_flat_router(const BlockWeights& block) {
  constexpr double largest_logit = 0.05;
  const RouterWeights& router = block.sparse.router;
  for (Index e = 0; e < router.weight.rows(); ++e) {
    double squares = router.bias.exists() ? std::pow(router.bias(0, e), 2) : 0;
    for (Index j = 0; j < router.weight.cols(); ++j)
      squares += std::pow(router.weight(e, j) * block.feed_forward_norm(0, j), 2);
    if (std::sqrt(squares) > largest_logit) return false;
  }
  return true;
}

}  // namespace detail

/// The gate scale with which the Switch layers of a whole trained model keep the size of their outputs under
/// `routing`. There is none where that size would change by a different factor for each token.
///
/// An upcycled layer gives about (Σ gates) · E(x), and its W_o was scaled for one gate of 1 / experts. A
/// second gate would double its output, and renormalising would multiply it by the number of experts.
template <ActivationScalar Scalar>
std::optional<double> gate_scale_for(const EncoderDecoder<Scalar>& model, const RoutingOptions& routing) {
  const BlockOptions& options = model.options().block;
  const RoutingOptions& trained = options.routing;
  if (routing.scoring != trained.scoring) return std::nullopt;
  const bool divides_alike = routing.renormalize == trained.renormalize;
  if (divides_alike && (routing.renormalize || routing.top_k == trained.top_k)) return trained.gate_scale;
  bool is_upcycled = true;
  bool is_flat = true;
  for (const StackWeights* stack : {&model.weights().encoder, &model.weights().decoder}) {
    for (const BlockWeights& block : stack->blocks) {
      if (!block.is_sparse()) continue;
      is_upcycled = is_upcycled && detail::has_copied_experts(block.sparse);
      is_flat = is_flat && detail::has_flat_router(block);
    }
  }
  // Experts that began apart do not add up, and the first choice keeps its gate.
  if (!is_upcycled && divides_alike) return trained.gate_scale;
  if (!is_upcycled || !is_flat) return std::nullopt;
  const auto sum_of_gates = [&](const RoutingOptions& of) {
    return of.renormalize ? 1
                          : static_cast<double>(of.top_k) / static_cast<double>(options.experts.value_or(1));
  };
  return trained.gate_scale * sum_of_gates(trained) / sum_of_gates(routing);
}

}  // namespace switchyard
