// What the trainer and evaluate() ask of a model. EncoderDecoder is one.
#pragma once

#include <concepts>

#include <switchyard/core/module.hpp>
#include <switchyard/models/batch.hpp>
#include <switchyard/models/blocks/stack.hpp>

namespace switchyard {

struct Losses {
  CrossEntropy cross_entropy{};
  double balance = 0;  ///< Unweighted, and summed over the Switch layers, as is `z`.
  double z = 0;
  double total = 0;  ///< The mean cross-entropy, plus the weighted router losses.
};

/// The losses of a pass whose Switch layers were routed under `routing`.
Losses losses_of(const auto& pass, const CrossEntropy& cross_entropy, const RoutingOptions& routing) {
  Losses losses{cross_entropy};
  pass.for_each_switch_layer([&](const LayerRouting& layer) {
    losses.balance += layer.statistics.balance_loss();
    losses.z += layer.statistics.z_loss();
  });
  losses.total = cross_entropy.mean() + routing.balance_weight * losses.balance + routing.z_weight * losses.z;
  return losses;
}

/// A Module that gives a batch's losses, with or without their gradients. For a loss of the caller's own, its
/// forward pass leaves in `pass` a row of logits for each label, and backward_from() takes their gradient.
template <class Model>
concept TrainableModel = requires(const Model& model, const Batch& batch, Model::Pass& pass,
                                  Model::Weights& gradients, Context& context) {
  { model.loss(batch, pass, context) } -> std::same_as<Losses>;
  {
    model.loss_and_gradients(batch, evaluation, pass, gradients, context, 1.0, nullptr)
  } -> std::same_as<Losses>;
  { model.forward(batch, evaluation, pass, context) } -> std::same_as<Losses>;
  model.backward_from(pass, pass.logits, gradients, context, 1.0);
  pass.for_each_switch_layer(FunctionRef<void(const LayerRouting&)>());
};

}  // namespace switchyard
