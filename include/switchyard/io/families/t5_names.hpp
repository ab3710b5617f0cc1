// What the names of a checkpoint's tensors say about the model, and the other names that a weight goes by.
#pragma once

#include <algorithm>
#include <array>
#include <string>
#include <string_view>

#include <switchyard/io/formats/stored_tensor.hpp>
#include <switchyard/models/options.hpp>

namespace switchyard::detail {

inline constexpr const char* embedding_name = "shared.weight";
inline constexpr const char* head_name = "lm_head.weight";
inline constexpr std::array<const char*, 2> head_names{head_name, "decoder.lm_head.weight"};
inline constexpr std::array<const char*, 2> stack_embedding_names{"encoder.embed_tokens.weight",
                                                                  "decoder.embed_tokens.weight"};
/// Early T5 files carry this table, which no version of the model reads.
inline constexpr const char* unused_table_name =
    "decoder.block.0.layer.1.EncDecAttention.relative_attention_bias.weight";

/// A parameter's name in T5, which calls the feed-forward network otherwise than Switch does.
inline std::string t5_name(std::string name) {
  constexpr std::string_view in_switch = ".mlp.";
  const std::size_t place = name.find(in_switch);
  return place == std::string::npos ? name : name.replace(place, in_switch.size(), ".DenseReluDense.");
}

inline List<Index> stored_shape(const Parameter& parameter, Shape shape) {
  return parameter.is_vector() ? List<Index>{shape.cols} : List<Index>{shape.rows, shape.cols};
}

inline bool any_name_starts(const StoredTensors& tensors, const std::string& prefix) {
  const auto next = tensors.lower_bound(prefix);
  return next != tensors.end() && next->first.starts_with(prefix);
}

inline bool any_name_contains(const StoredTensors& tensors, std::string_view part) {
  return std::ranges::any_of(tensors,
                             [&](const auto& entry) { return entry.first.find(part) != std::string::npos; });
}

/// The first of `names` that is there, or null.
inline const StoredTensor* find_tensor(const StoredTensors& tensors, std::span<const char* const> names) {
  for (const char* name : names) {
    if (tensors.contains(name)) return &tensors.at(name);
  }
  return nullptr;
}

/// What the names of a block's Switch layer start with.
inline std::string switch_layer_prefix(Side side, Index block) {
  return concat(name_of(side), ".block.", block, ".layer.", side == Side::decoder ? 2 : 1, ".mlp.");
}

/// The blocks that follow one another from 0. The tensors of any beyond a gap are refused as left over.
inline StackOptions stored_stack(const StoredTensors& tensors, Side side) {
  StackOptions stack{0, List<Index>{}};
  for (; any_name_starts(tensors, concat(name_of(side), ".block.", stack.blocks, ".")); ++stack.blocks) {
    const std::string layer = switch_layer_prefix(side, stack.blocks);
    if (any_name_starts(tensors, layer + "router.") || any_name_starts(tensors, layer + "experts.")) {
      stack.sparse->push_back(stack.blocks);
    }
  }
  return stack;
}

/// The encoder's embedding, under whichever of its names the file has. Null if there is none.
inline const StoredTensor* stored_embedding(const StoredTensors& tensors, bool is_tied) {
  // In an untied model, transformers 5 gives each stack a table of its own and never reads the shared one.
  const std::array names{stack_embedding_names[0], embedding_name, stack_embedding_names[1]};
  const StoredTensor* found = find_tensor(tensors, names);
  if (!is_tied) return found;
  if (found == nullptr) return find_tensor(tensors, head_names);
  for (const char* name : names) {
    if (!tensors.contains(name) || tensors.at(name).equals(*found)) continue;
    fail(tensors.at(name).source(), "differs from ", found->name,
         ", although tie_word_embeddings is not false");
  }
  return found;
}

}  // namespace switchyard::detail
