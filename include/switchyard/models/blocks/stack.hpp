// A stack of blocks, such as an encoder or a decoder: dropout, blocks that share their positions, a norm,
// dropout.
#pragma once

#include <algorithm>
#include <map>
#include <string>

#include <switchyard/models/blocks/block.hpp>

namespace switchyard {

struct StackWeights {
  List<BlockWeights> blocks{};
  Tensor final_norm{};

  static StackWeights declare(const BlockOptions& options, Index blocks, FunctionRef<bool(Index)> is_sparse) {
    StackWeights stack{.final_norm = Tensor::declared(1, options.d_model)};
    for (Index i = 0; i < blocks; ++i)
      stack.blocks.push_back(BlockWeights::declare(options, is_sparse(i), i == 0));
    return stack;
  }

  static void visit(auto& self, const Path& path, const auto& visitor) {
    for (Index i = 0; i < self.blocks.size(); ++i)
      BlockWeights::visit(self.blocks[i], path.child("block.", i), visitor);
    visitor(Parameter{path.child("final_layer_norm.weight"), Role::norm}, self.final_norm);
  }
};

/// The routing of one of a model's Switch layers.
struct LayerRouting {
  Side side = Side::encoder;
  Index block = 0;
  RoutingStatistics statistics{};

  [[nodiscard]] std::string name() const { return concat(name_of(side), " ", block); }
};

/// What a stack reads, besides its tokens.
template <class Scalar>
struct StackInputs {
  const TokenLayout* layout = nullptr;
  MatrixView<const Scalar> memory{};  ///< The encoder's output, for cross-attention.
  const TokenLayout* memory_layout = nullptr;
  /// If set, the tokens continue its texts, and it has the memory's keys. Keep one pass for each cache: the
  /// pass holds the biases for the cache's length.
  KeyValueCache* cache = nullptr;
  const std::map<Index, Capacity>* capacities = nullptr;  ///< Of the blocks that have their own.
  WantedRows wanted = WantedRows::all;
};

template <class Scalar>
struct StackPass {
  Positions<RealOf<Scalar>> positions;
  List<BlockPass<Scalar>> blocks;
  NormPass<Scalar> final_norm;
  List<LayerRouting> routing;
  Mode mode;

  [[nodiscard]] BlockInputs<Scalar> for_blocks(const StackInputs<Scalar>& inputs) const {
    return {inputs.layout, &positions, inputs.memory, inputs.memory_layout};
  }
};

/// Updates `x` [rows, d_model] in place.
template <ActivationScalar Scalar>
void stack_forward(const StackWeights& weights, const BlockOptions& options,
                   const StackInputs<Scalar>& inputs, const Mode& mode, Keep keep, Out<Scalar> x,
                   StackPass<Scalar>& pass, Context& context) {
  const TokenLayout& layout = *inputs.layout;
  KeyValueCache* cache = inputs.cache;
  pass.mode = mode;
  pass.blocks.resize(weights.blocks.size());
  pass.routing.resize(std::ranges::count_if(weights.blocks, &BlockWeights::is_sparse));

  if (cache != nullptr) cache->extend(layout);
  positions_forward<Scalar>(weights.blocks[0].position_bias, options, layout, cache, pass.positions, context);
  dropout(options.dropout, x, layout, mode.at("input"), x, context);
  for (Index i = 0, layer = 0; i < weights.blocks.size(); ++i) {
    BlockPass<Scalar>& block = pass.blocks[keep == Keep::activations ? i : 0];
    BlockOptions own = options;
    if (inputs.capacities != nullptr && inputs.capacities->contains(i))
      own.routing.capacity = own.routing.evaluation_capacity = inputs.capacities->at(i);
    BlockInputs<Scalar> for_block = pass.for_blocks(inputs);
    if (i + 1 == weights.blocks.size()) for_block.wanted = inputs.wanted;
    block_forward(weights.blocks[i], own, for_block, mode.at(i), x, block, context, keep,
                  cache != nullptr ? &cache->block(i) : nullptr);
    if (!weights.blocks[i].is_sparse()) continue;
    LayerRouting& routing = pass.routing[layer++];
    routing.side = options.causal ? Side::decoder : Side::encoder;
    routing.block = i;
    routing.statistics = block.sparse.routing;
  }
  norm_forward(weights.final_norm, options.norm_epsilon, x, layout, x, pass.final_norm, context, keep);
  dropout(options.dropout, x, layout, mode.at("output"), x, context);
}

/// Turns `d` from dy into dx, in place. Adds to `gradients` and, with cross-attention, to `d_memory`.
template <ActivationScalar Scalar>
void stack_backward(const StackWeights& weights, const BlockOptions& options,
                    const StackInputs<Scalar>& inputs, const StackPass<Scalar>& pass, Out<Scalar> d,
                    StackWeights& gradients, Out<Scalar> d_memory, Context& context, double loss_weight) {
  using Real = RealOf<Scalar>;
  require(gradients.blocks.size() == weights.blocks.size(), "backward", "expected gradients for ",
          weights.blocks.size(), " blocks, got ", gradients.blocks.size());
  const TokenLayout& layout = *inputs.layout;
  Scratch scratch = context.scratch();
  const MatrixView<Real> d_bias =
      scratch.matrix<Real>(pass.positions.bias.rows(), pass.positions.bias.cols());
  fill(d_bias, 0);

  dropout(options.dropout, d, layout, pass.mode.at("output"), d, context);
  norm_backward(weights.final_norm, pass.final_norm, layout, d, gradients.final_norm, d, context);
  for (Index i = weights.blocks.size() - 1; i >= 0; --i) {
    block_backward(weights.blocks[i], options, pass.for_blocks(inputs), pass.blocks[i], d,
                   gradients.blocks[i], d_bias, d_memory, context, loss_weight);
  }
  dropout(options.dropout, d, layout, pass.mode.at("input"), d, context);
  positions_backward<Real>(options, d_bias, gradients.blocks[0].position_bias);
}

SWITCHYARD_COMPILED_FOR_TOKENS(stack_forward);
SWITCHYARD_COMPILED_FOR_TOKENS(stack_backward);

}  // namespace switchyard
