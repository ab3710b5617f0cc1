// A T5 or Switch model's options, from config.json and from the names of its tensors, which decide the
// layers.
#pragma once

#include <charconv>
#include <string>

#include <switchyard/io/families/t5_table.hpp>
#include <switchyard/io/folders/own_settings.hpp>
#include <switchyard/io/folders/weight_files.hpp>

namespace switchyard::detail {

/// The blocks that follow one another from 0. The tensors of any beyond a gap are refused as left over.
inline StackOptions stored_stack(const StoredTensors& tensors, Side side) {
  StackOptions stack{0, List<Index>{}};
  for (; any_name_starts(tensors, concat(name_of(side), ".block.", stack.blocks, ".")); ++stack.blocks) {
    const std::string layer = switch_layer_prefix(side, stack.blocks, side == Side::decoder) + ".";
    if (any_name_starts(tensors, layer + "router.") || any_name_starts(tensors, layer + "experts.")) {
      stack.sparse->push_back(stack.blocks);
    }
  }
  return stack;
}

/// The encoder's embedding, under whichever of its names the file has. Null if there is none.
inline const StoredTensor* stored_embedding(const StoredTensors& tensors, bool is_tied) {
  const StoredTensor* found = find_tensor(tensors, embedding_names);
  if (!is_tied) return found;
  if (found == nullptr) return find_tensor(tensors, head_names);
  for (const char* name : embedding_names) {
    if (!tensors.contains(name) || tensors.at(name).equals(*found)) continue;
    fail(tensors.at(name).source(), "differs from ", found->name,
         ", although tie_word_embeddings is not false");
  }
  return found;
}

inline std::string t5_deciding_keys(const std::string& name, const ModelOptions& options) {
  if (name.contains("classifier.bias"))
    return concat(" (router_bias is ", options.block.router_bias ? "true)" : "false)");
  if (name.contains("lm_head.")) return " (tie_word_embeddings is false)";
  if (!name.contains(".wi") && !name.contains(".wo.")) return "";
  const std::string experts = name.contains(".experts.")
                                  ? concat("num_experts is ", options.block.experts.value_or(0), ", and ")
                                  : "";
  return concat(" (", experts, "dense_act_fn and feed_forward_proj give ", name_of(options.block.activation),
                ")");
}

inline bool is_mt5(const JsonObject& config) { return config.at("model_type") == "mt5"; }

inline Activation read_activation(const JsonObject& config, const StoredTensors& tensors) {
  const auto projection =
      config.get<std::string>("feed_forward_proj", is_mt5(config) ? "gated-gelu" : "relu");
  const std::string key = config.has("dense_act_fn") ? "dense_act_fn" : "feed_forward_proj";
  const auto function = config.get<std::string>(key, projection);
  if (function == "gated-gelu" || function == "gated-gelu_new") return Activation::gated_gelu;
  if (function == "gated-silu" || function == "gated-swish") return Activation::swiglu;

  // transformers' Switch class ignores the keys that ask for gating, so there they prove nothing.
  const bool gated = config.at("model_type") == "switch_transformers"
                         ? any_name_contains(tensors, ".wi_0.")
                         : config.get<bool>("is_gated_act", projection.starts_with("gated-"));
  // Plain "gelu" is the erf form. As a part of gated-gelu it stands for the tanh form, within 0.0005 of it.
  const bool is_tanh_gelu = function == "gelu_new" || function == "gelu_pytorch_tanh" ||
                            function == "gelu_fast" || (function == "gelu" && projection == "gated-gelu");
  if (is_tanh_gelu) return gated ? Activation::gated_gelu : Activation::gelu;
  if ((function == "silu" || function == "swish") && gated) return Activation::swiglu;
  if (function == "relu" && !gated) return Activation::relu;
  if (!config.has(key))
    fail(config.source(), "gated layers need feed_forward_proj to be gated-gelu or gated-silu");
  config.refuse(key, gated ? "gelu_new or silu in gated layers" : "relu, gelu_new, gated-gelu or gated-silu");
}

inline void read_experts(const JsonObject& config, BlockOptions& block) {
  block.experts = read_size(config, "num_experts", 8);
  block.router_bias = config.get<bool>("router_bias", false);
  if (config.has("switchyard")) return;
  block.routing.jitter = config.get<double>("router_jitter_noise", block.routing.jitter);
  if (!config.has("expert_capacity")) return;
  block.routing.capacity = slots(read_size(config, "expert_capacity", 1));
  block.routing.group = Group::sequence;
}

inline bool is_from_transformers_5(const JsonObject& config) {
  const auto version = config.get<std::string>("transformers_version", "");
  int major = 0;
  std::from_chars(version.data(), version.data() + version.size(), major);
  return major >= 5;
}

inline void read_head(const JsonObject& config, const StoredTensors& tensors, ModelOptions& options) {
  options.tied_head =
      config.get<bool>("tie_word_embeddings", !is_mt5(config) || is_from_transformers_5(config));
  options.scale_head = config.find<bool>("scale_decoder_outputs");
  if (is_mt5(config) && is_from_transformers_5(config))
    options.scale_head = false;  // it calls every mT5 tied
  const StoredTensor* head = find_tensor(tensors, head_names);

  // transformers 5 leaves a head that differs untied, whatever the config says. The other way round, a head
  // may be a copy: see writes_head_as_copy().
  const bool values_tell = options.tied_head
                               ? options.scale_head || is_from_transformers_5(config)
                               : options.scale_head == false && tensors.contains(embedding_name) &&
                                     find_tensor(tensors, stack_embedding_names) == nullptr;
  if (values_tell && head != nullptr) {
    options.scale_head = options.scales_head();
    options.tied_head = head->equals(*stored_embedding(tensors, true));
  }
  const char* decoders = stack_embedding_names[1];
  options.shared_embedding = options.tied_head || !tensors.contains(decoders) ||
                             tensors.at(decoders).equals(*stored_embedding(tensors, false));
}

inline void read_stacks(const JsonObject& config, const WeightFiles& files, ModelOptions& options) {
  options.encoder = stored_stack(files.tensors, Side::encoder);
  options.decoder = stored_stack(files.tensors, Side::decoder);
  for (const Side side : {Side::encoder, Side::decoder}) {
    if (options.stack(side).blocks > 0) continue;
    fail(files.source, "no tensor is named ", name_of(side), ".block.0.*: expected a whole encoder-decoder",
         config.has("architectures") ? ", got " + excerpt(config.at("architectures")) : "");
  }
  if (options.encoder.sparse->empty() && options.decoder.sparse->empty()) {
    options.encoder.sparse = options.decoder.sparse = std::nullopt;
  } else {
    read_experts(config, options.block);
  }
}

/// Comes before the weights are declared, so that a wild num_experts is refused by a tensor that it lacks.
inline void require_stored_experts(const WeightFiles& files, const ModelOptions& options) {
  for (const Side side : {Side::encoder, Side::decoder}) {
    for (const Index block : options.stack(side).sparse.value_or(List<Index>())) {
      for (Index e = 0; e < *options.block.experts; ++e) {
        const std::string name = concat(switch_layer_prefix(side, block, side == Side::decoder),
                                        ".experts.expert_", e, ".wo.weight");
        if (!files.tensors.contains(name))
          fail(files.source, name, " is missing, and config.json calls for it",
               t5_deciding_keys(name, options));
      }
    }
  }
}

/// A missing size has transformers' default, which the tensors' shapes then confirm or contradict.
inline ModelOptions read_t5_sizes(const JsonObject& config, const StoredTensors& tensors) {
  const std::size_t column = config.at("model_type") == "t5" ? 0 : is_mt5(config) ? 1 : 2;
  ModelOptions options;
  for_each_t5_key(options, [&]<class T>(const char* key, T& option, auto defaults) {
    if constexpr (std::same_as<T, Index>) {
      option = read_size(config, key, defaults[column]);
    } else {
      option = config.get<T>(key, defaults[column]);
    }
  });
  options.block.activation = read_activation(config, tensors);
  return options;
}

inline ModelOptions read_t5_options(const JsonObject& config, const WeightFiles& files) {
  ModelOptions options = read_t5_sizes(config, files.tensors);
  read_stacks(config, files, options);
  read_head(config, files.tensors, options);
  read_own_settings(config, options);
  require_stored_experts(files, options);
  if (options.tied_head) stored_embedding(files.tensors, true);  // refuses copies that differ
  return options;
}

}  // namespace switchyard::detail
