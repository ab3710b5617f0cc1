// The shapes and settings of a whole model.
#pragma once

#include <algorithm>
#include <cstdint>
#include <map>
#include <optional>

#include <switchyard/core/basics/list.hpp>
#include <switchyard/models/batch.hpp>
#include <switchyard/models/blocks/block_options.hpp>

namespace switchyard {

inline constexpr Index most_blocks = 4096;

struct StackOptions {
  Index blocks = 0;
  /// The blocks with a Switch layer. Unset: every second one (1, 3, …), if the model has experts.
  std::optional<List<Index>> sparse{};
  /// Blocks whose Switch layer has a capacity of its own, in training and evaluation alike.
  std::map<Index, Capacity> capacities{};
};

struct ModelOptions {
  Index vocabulary = 0;
  BlockOptions block{};
  StackOptions encoder{};
  StackOptions decoder{};
  bool tied_head = true;             ///< The head is the embedding table.
  std::optional<bool> scale_head{};  ///< Multiplies the head's input by d_model^-1/2. Unset: if it is tied.
  bool shared_embedding = true;      ///< False: the decoder has a table of its own, and the head is untied.
  SpecialTokens tokens{};
  bool decoder_only = false;  ///< The encoder has no blocks, and the decoder no cross-attention.
  double embedding_multiplier = 1;
  double logits_divisor = 1;
  std::optional<Index> max_positions{};  ///< The longest sequence that the model was made for.
  bool upcycled = false;  ///< Made by upcycle(). Training then suits its new routers and its copied experts.

  [[nodiscard]] BlockOptions block_on(Side side) const {
    BlockOptions options = block.on(side);
    options.cross_attention = options.cross_attention && !decoder_only;
    return options;
  }

  [[nodiscard]] const StackOptions& stack(Side side) const {
    return side == Side::encoder ? encoder : decoder;
  }

  [[nodiscard]] bool is_sparse(Side side, Index number) const {
    const std::optional<List<Index>>& sparse = stack(side).sparse;
    if (!sparse) return block.experts && number % 2 == 1;
    return std::ranges::contains(*sparse, number);
  }

  [[nodiscard]] Index switch_layers(Side side) const {
    Index count = 0;
    for (Index i = 0; i < stack(side).blocks; ++i) count += is_sparse(side, i) ? 1 : 0;
    return count;
  }
  [[nodiscard]] bool has_switch_layers() const {
    return switch_layers(Side::encoder) + switch_layers(Side::decoder) > 0;
  }

  /// Gives all Switch layers one capacity, in training and evaluation alike.
  void set_capacity(const Capacity& capacity) {
    block.routing.capacity = capacity;
    block.routing.evaluation_capacity.reset();
    encoder.capacities.clear();
    decoder.capacities.clear();
  }

  /// Gives each its own, the encoder's first.
  void set_capacities(const List<Capacity>& capacities) {
    const Index layers = switch_layers(Side::encoder) + switch_layers(Side::decoder);
    require(capacities.size() == layers, "model", "it has ", layers,
            " Switch layers, and got capacities for ", capacities.size());
    Index next = 0;
    for (const Side side : {Side::encoder, Side::decoder}) {
      for (Index i = 0; i < stack(side).blocks; ++i) {
        if (is_sparse(side, i))
          (side == Side::encoder ? encoder : decoder).capacities.insert_or_assign(i, capacities[next++]);
      }
    }
  }

  /// If so, its losses are too good to be true: a position's logits can tell something of later labels.
  [[nodiscard]] bool decoder_looks_ahead() const {
    return switch_layers(Side::decoder) > 0 && block.on(Side::decoder).switch_options().routing.looks_ahead();
  }

  /// The same shapes, with a dense network in place of each Switch layer.
  [[nodiscard]] ModelOptions dense() const {
    ModelOptions model = *this;
    model.block.experts.reset();
    model.block.expert_dropout.reset();
    model.block.routing = {};
    model.upcycled = false;
    model.block.expert_d_ff.reset();
    model.block.shared_d_ff = 0;
    model.block.shared_gate = false;
    model.encoder = {encoder.blocks};
    model.decoder = {decoder.blocks};
    return model;
  }

  [[nodiscard]] bool scales_head() const { return scale_head.value_or(tied_head); }
  [[nodiscard]] double head_scale() const {
    return (scales_head() ? 1 / std::sqrt(block.d_model) : 1) / logits_divisor;
  }

  void require_positions(Index tokens, std::string_view operation) const {
    require(tokens <= max_positions.value_or(tokens), operation, "the model has ", max_positions.value_or(0),
            " positions (max_position_embeddings), and this sequence has ", tokens, " tokens");
  }

  void validate() const {
    require_positive(vocabulary, "model", "the vocabulary");
    require(shared_embedding || !tied_head, "model", "a tied head needs a shared embedding");
    require(!block.causal && !block.cross_attention, "model",
            "leave causal and cross_attention unset: the decoder has both, and the encoder neither");
    require_above_zero(embedding_multiplier, "model", "embedding_multiplier");
    require_above_zero(logits_divisor, "model", "logits_divisor");
    require_positive(max_positions.value_or(1), "model", "max_positions");
    block.validate();
    if (decoder_only) {
      require(encoder.blocks == 0 && shared_embedding, "model",
              "a decoder-only model has no encoder blocks, and one embedding");
      require(block.routing.priority == Priority::position || block.routing.filling, "model", "priority by ",
              name_of(block.routing.priority),
              " lets a token's result depend on later ones: to study that in a decoder, ask for look-ahead "
              "filling too");
    }
    require(decoder_only || !block.attention.window, "model", "a window needs a decoder-only model");
    for (const Side side : {Side::encoder, Side::decoder}) {
      const StackOptions& options = stack(side);
      require(options.blocks > 0 || (decoder_only && side == Side::encoder), "model", "the ", name_of(side),
              " needs at least 1 block, got ", options.blocks);
      require(options.blocks <= most_blocks, "model", "the ", name_of(side), " may have at most ",
              most_blocks, " blocks, got ", options.blocks);
      for (const auto& [number, capacity] : options.capacities) {
        require(number >= 0 && number < options.blocks && is_sparse(side, number), "model", "block ", number,
                " of the ", name_of(side), " has a capacity, but no Switch layer");
      }
      if (!options.sparse) continue;
      for (const Index number : *options.sparse) {
        require(number >= 0 && number < options.blocks, "model", "sparse block ", number,
                " is not among the ", name_of(side), "'s ", options.blocks);
        require(block.experts.has_value(), "model", "sparse blocks need a number of experts");
      }
    }
    const Index experts =
        block.experts.value_or(0) * (switch_layers(Side::encoder) + switch_layers(Side::decoder));
    require(experts <= most_experts, "model", "its layers may have at most ", most_experts,
            " experts in all, got ", experts);
    require_countable(3 * as_double(vocabulary) * as_double(block.d_model) +
                          as_double(encoder.blocks + decoder.blocks) * block.most_parameters(),
                      "model");
  }
};

}  // namespace switchyard
