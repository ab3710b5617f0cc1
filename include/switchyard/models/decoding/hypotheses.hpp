// Runs the decoder one token at a time for many hypotheses, keeping their keys and values.
#pragma once

#include <algorithm>
#include <span>
#include <utility>

#include <switchyard/models/encoder_decoder.hpp>

namespace switchyard::detail {

/// Starts with one empty hypothesis for each prompt. Each step() must be followed by a select().
template <ActivationScalar Scalar>
class Decoding {
 public:
  using Real = RealOf<Scalar>;

  /// `options` are the model's, with whatever routing the caller wants. At most `most_hypotheses` live at
  /// once.
  Decoding(const ModelWeights& weights, ModelOptions options, const TokenSequences& prompts,
           Index most_hypotheses, Context& context)
      : weights_(weights), options_(std::move(options)), context_(context), lanes_(most_hypotheses) {
    SidePass<Scalar> encoder;
    encode(weights, options_.block, prompts, evaluation, Keep::results, encoder, context);
    prompt_routing_ = std::move(encoder.stack.routing);
    blocks().resize(weights.decoder.blocks.size());
    for (Index i = 0; i < blocks().size(); ++i) {
      project_keys(weights.decoder.blocks[i].cross_attention, encoder.states, prompts.layout,
                   blocks()[i].cross_attention.seen, context);
    }
    for (Index p = 0; p < prompts.layout.sequences(); ++p) live_.push_back({prompts.layout.rows_of(p), p});
  }

  /// What the encoder's Switch layers did with the prompts.
  [[nodiscard]] const List<LayerRouting>& prompt_routing() const { return prompt_routing_; }

  /// Feeds each hypothesis its latest token, and returns the logits [hypotheses, vocabulary] of the next.
  MatrixView<Real> step(std::span<const Token> tokens) {
    if (length_ == room_) grow();
    layout_.clear();
    for (Index h = 0; h < live_.size(); ++h) layout_.add_sequence(1);
    for (BlockPass<Scalar>& block : blocks()) {
      block.self_attention.seen.rows_of.clear();
      block.cross_attention.seen.rows_of.clear();
      for (const Hypothesis& hypothesis : live_) {
        block.self_attention.seen.rows_of.push_back(rows_in(hypothesis.lane, room_));
        block.cross_attention.seen.rows_of.push_back(hypothesis.prompt_rows);
      }
    }
    decode<Scalar>(weights_, options_, tokens, {.layout = &layout_, .bias = decoder_.bias, .continues = true},
                   evaluation, Keep::activations, decoder_, logits_, context_);
    ++length_;
    return logits_;
  }

  /// The next hypotheses continue these ones. One may be named several times, or not at all.
  void select(const List<Index>& parents) {
    require(parents.size() <= lanes_, "Decoding", "room was made for ", lanes_, " hypotheses, got ",
            parents.size());
    enum class Use : std::uint8_t { free, wanted, taken };
    List<Use> use(lanes_, Use::free);
    for (const Index parent : parents) {
      require(parent >= 0 && parent < live_.size(), "Decoding", "there is no hypothesis ", parent);
      use[live_[parent].lane] = Use::wanted;
    }
    // A first child takes over its parent's lane. Further children copy it into a free one.
    List<Hypothesis> next;
    Index spare = 0;
    for (const Index parent : parents) {
      Hypothesis child = live_[parent];
      if (use[child.lane] == Use::taken) {
        while (use[spare] != Use::free) ++spare;
        for_each_cache([&](Matrix<Scalar>& cache) {
          copy<Scalar>(cache.view().slice(rows_in(child.lane, room_)),
                       cache.view().slice(rows_in(spare, room_)));
        });
        child.lane = spare;
      }
      use[child.lane] = Use::taken;
      next.push_back(child);
    }
    live_ = std::move(next);
  }

 private:
  /// Its own keys and values are in one lane of each cache: `room_` rows, of which `length_` are filled.
  struct Hypothesis {
    Range prompt_rows;
    Index lane;
  };

  List<BlockPass<Scalar>>& blocks() { return decoder_.stack.blocks; }
  [[nodiscard]] Range rows_in(Index lane, Index room) const { return {lane * room, lane * room + length_}; }

  void for_each_cache(const auto& body) {
    for (BlockPass<Scalar>& block : blocks()) {
      body(block.self_attention.seen.keys);
      body(block.self_attention.seen.values);
    }
  }

  /// Memory follows the text that is generated, not the limit that was set for it.
  void grow() {
    const Index room = std::max<Index>(32, 2 * room_);
    const Shape shape{checked_product(lanes_, room), weights_.decoder.blocks[0].self_attention.k.rows()};
    // The lanes of finished hypotheses are never touched again, and so take no memory.
    const Index rows_in_use = length_ == 0 ? shape.rows : live_.size() * room;
    require_memory(static_cast<double>(rows_in_use) * static_cast<double>(2 * blocks().size() * shape.cols) *
                       sizeof(Scalar),
                   "the keys and values of all prompts and beams");
    for_each_cache([&](Matrix<Scalar>& cache) {
      Matrix<Scalar> larger;
      larger.reuse_as(shape.rows, shape.cols);
      for (Index h = 0; h < live_.size() && length_ > 0; ++h) {
        copy<Scalar>(cache.view().slice(rows_in(live_[h].lane, room_)),
                     larger.view().slice(rows_in(live_[h].lane, room)));
      }
      cache = std::move(larger);
    });
    room_ = room;
    position_bias_forward(weights_.decoder.blocks[0].position_bias, options_.block.positions, true, room,
                          decoder_.bias);
  }

  const ModelWeights& weights_;
  ModelOptions options_;
  Context& context_;
  Index lanes_;
  Index room_ = 0;
  Index length_ = 0;
  List<Hypothesis> live_;
  List<LayerRouting> prompt_routing_;
  TokenLayout layout_;
  SidePass<Scalar> decoder_;
  Matrix<Real> logits_;
};

}  // namespace switchyard::detail
