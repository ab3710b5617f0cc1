// AdamW (Loshchilov and Hutter), as PyTorch computes it.
#pragma once

#include <cmath>

#include <switchyard/core/context.hpp>
#include <switchyard/kernels/rows/updates.hpp>
#include <switchyard/training/optimizers/trained_tensor.hpp>

namespace switchyard {

struct AdamW {
  double beta1 = 0.9;
  double beta2 = 0.98;
  double epsilon = 1e-8;
  /// A factor on the rate of embeddings and position biases. They start some thirty times larger than the
  /// matrices, so a rate that keeps the routers stable barely moves them.
  double table_rate = 1;
  /// T5 does not divide its scores by sqrt(d_kv), and starts its queries that much smaller instead. This
  /// makes their steps smaller too, since they would otherwise saturate the softmax at a rate that suits the
  /// rest.
  bool scales_queries = false;

  void validate() const {
    require_fraction(beta1, "AdamW", "beta1");
    require_fraction(beta2, "AdamW", "beta2");
    require(is_finite(epsilon) && epsilon > 0, "AdamW", "epsilon must be above 0, got ", epsilon);
    require_not_negative(table_rate, "AdamW", "table_rate");
  }

  static List<Moment> moments_for(const Piece& weight) {
    return {{"first_moment", weight}, {"second_moment", weight}};
  }

  template <class Real>
  void update(List<TrainedTensor>& tensors, const UpdateStep& step, Context& context) const {
    const auto real = [](double value) { return static_cast<Real>(value); };
    const auto t = static_cast<double>(step.number);
    context.parallel_for(tensors.size(), [&](Index i, Index /*worker*/) {
      TrainedTensor& tensor = tensors[i];
      const double own_rate = tensor.is_table ? table_rate : scales_queries ? tensor.initial_gain : 1;
      const kernels::AdamStep<Real> factors{real(step.gradient_scale),
                                            real(beta1),
                                            real(beta2),
                                            real(epsilon),
                                            real(step.rate_of(tensor) * own_rate / (1 - std::pow(beta1, t))),
                                            real(1 / std::sqrt(1 - std::pow(beta2, t))),
                                            real(step.shrink(tensor))};
      kernels::adamw_update(context.isa(), factors, tensor.gradient->values<Real>().data,
                            tensor.moment<Real>(0).data, tensor.moment<Real>(1).data,
                            tensor.weight->edit<Real>().data, tensor.weight->size());
      if (step.on_updated) step.on_updated(tensor.number);
    });
  }
};

}  // namespace switchyard
