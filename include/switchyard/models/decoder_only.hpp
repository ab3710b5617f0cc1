// Today's decoder-only models. Each is T5's decoder under other options, without the encoder.
#pragma once

#include <numeric>

#include <switchyard/models/encoder_decoder.hpp>

namespace switchyard {

/// For options that have `decoder_only` set. Its batches are made by Batch::add_continuation().
template <ActivationScalar Scalar>
using DecoderOnly = EncoderDecoder<Scalar>;

/// A model of Mixtral's form, with the sizes of `block`: rotary positions, scaled scores, SwiGLU, an untied
/// head, and a Switch layer in every block if `block` has experts.
inline ModelOptions decoder_only_options(Index vocabulary, BlockOptions block, Index blocks) {
  require(blocks >= 1 && blocks <= most_blocks, "model", "the decoder needs from 1 to ", most_blocks,
          " blocks, got ", blocks);
  block.activation = Activation::swiglu;
  block.attention.rotary_base = block.attention.rotary_base.value_or(10'000);
  block.attention.divides_scores = true;
  List<Index> sparse(block.experts ? blocks : 0);
  std::ranges::iota(sparse, 0);
  return {.vocabulary = vocabulary,
          .block = block,
          .decoder = {blocks, sparse},
          .tied_head = false,
          .scale_head = false,
          .decoder_only = true};
}

}  // namespace switchyard
