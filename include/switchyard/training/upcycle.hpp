// Upcycling (Komatsuzaki et al., arXiv 2212.05055): a Switch model whose experts start as copies of a dense
// model's feed-forward networks.
#pragma once

#include <cstdint>
#include <utility>

#include <switchyard/kernels/convert.hpp>
#include <switchyard/models/encoder_decoder.hpp>
#include <switchyard/training/runs/gate_scale.hpp>

namespace switchyard {

struct UpcycleOptions {
  Index experts = 8;
  std::uint64_t seed = 0;  ///< Of the routers.
  Index top_k = 1;         ///< Above 1, the gates are renormalised.
};

/// Every second feed-forward network becomes a dropless Switch layer, and the result starts at the dense
/// model's loss. A layer's experts share their memory until they are trained.
///
/// Renormalised gates add up to 1 under any router. A single gate does not, so its router is tiny: each gate
/// is then about 1 / experts, and a factor of `experts` in W_o makes up for that. The task pulls hard on such
/// a gate, so the balancing loss gets more weight. Before you change the result's top_k, see
/// gate_scale_for().
template <ActivationScalar Scalar>
EncoderDecoder<Scalar> upcycle(const EncoderDecoder<Scalar>& dense, const UpcycleOptions& how,
                               Context& context) {
  using Real = RealOf<Scalar>;
  ModelOptions options = dense.options();
  ModelWeights weights = unpacked(dense.weights(), context);
  options.block.experts = how.experts;
  const bool has_one_gate = how.top_k == 1;
  options.upcycled = true;
  options.block.routing = {.capacity = dropless(), .top_k = how.top_k, .renormalize = !has_one_gate};
  if (has_one_gate) options.block.routing.balance_weight = 0.3;
  options.block.router_bias = false;
  options.encoder.sparse.reset();
  options.decoder.sparse.reset();
  options.validate();
  require(options.has_switch_layers(), "upcycle",
          "every second block becomes sparse, but this model has only one a side");

  for (const Side side : {Side::encoder, Side::decoder}) {
    for (Index i = 0; i < weights.stack(side).blocks.size(); ++i) {
      BlockWeights& block = weights.stack(side).blocks[i];
      require(!block.is_sparse(), "upcycle", "the model has Switch layers already: start from a dense one");
      if (!options.is_sparse(side, i)) continue;
      FeedForwardWeights network = std::exchange(block.dense, {});
      if (has_one_gate) {
        network.wo = convert(network.wo, dtype_of<Real>(), context);
        kernels::scale_rows(as_double(how.experts), network.wo.edit<Real>(), context);
      }
      block.sparse = {RouterWeights::declare(options.block.d_model, how.experts),
                      {how.experts,
                       {Tensor::shared(std::move(network.wi)), Tensor::shared(std::move(network.wi_linear)),
                        Tensor::shared(std::move(network.wo))}}};
    }
  }
  constexpr double tiny_router = 1e-7;  // logits of about 3e-4 times the normed input's size
  const Initialization routers{how.seed, has_one_gate ? tiny_router : Initialization{}.scale};
  return {options, initialized<Scalar>(std::move(weights), routers, context)};
}

}  // namespace switchyard
