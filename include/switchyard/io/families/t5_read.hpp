// A model's options from config.json and from the names of its tensors, which decide the layers.
#pragma once

#include <algorithm>
#include <charconv>
#include <filesystem>
#include <set>
#include <string>

#include <switchyard/io/families/t5_names.hpp>
#include <switchyard/io/families/t5_write.hpp>
#include <switchyard/io/folders/routing_json.hpp>
#include <switchyard/io/folders/weight_files.hpp>

namespace switchyard::detail {

/// Reads config.json, and refuses other architectures before any weight file is opened.
inline JsonObject read_config(const std::filesystem::path& folder) {
  require(is_folder(folder), folder.string(),
          is_present(folder) ? "expected a model's folder, got a file" : "there is no such folder");
  if (!is_present(folder / "config.json")) {
    refuse_lone_adapter(folder);
    const std::set<std::string> weights = likely_weight_files(folder);
    require(std::ranges::none_of(weights, has_checkpoint_ending), folder.string(), "has ", listed(weights),
            ", but no config.json: a training checkpoint needs its model's config and tokenizer beside it");
  }
  JsonObject config = JsonObject::read(folder / "config.json");
  const auto type = config.get<std::string>("model_type");
  if (type != "switch_transformers" && type != "t5" && type != "switchyard") {
    config.refuse("model_type", "switch_transformers, t5 or switchyard");
  }
  require_our_token_ids(config);
  read_generation_settings(folder);  // has the ids again
  return config;
}

inline Index read_size(const JsonObject& config, const std::string& key, Index fallback) {
  const auto size = config.get<Index>(key, fallback);
  if (size < 1 || !std::in_range<std::int32_t>(size)) config.refuse(key, "from 1 to 2147483647");
  return size;
}

inline Activation read_activation(const JsonObject& config, const StoredTensors& tensors) {
  const auto projection = config.get<std::string>("feed_forward_proj", "relu");
  const std::string key = config.has("dense_act_fn") ? "dense_act_fn" : "feed_forward_proj";
  const auto function = config.get<std::string>(key, "relu");
  if (function == "gated-gelu" || function == "gated-gelu_new") return Activation::gated_gelu;

  // transformers' Switch class ignores the keys that ask for gating, so there they prove nothing.
  const bool is_gated = config.at("model_type") == "switch_transformers"
                            ? any_name_contains(tensors, ".wi_0.")
                            : config.get<bool>("is_gated_act", projection.starts_with("gated-"));
  // Plain "gelu" is the erf form. As a part of gated-gelu it stands for the tanh form, within 0.0005 of it.
  const bool is_tanh_gelu = function == "gelu_new" || function == "gelu_pytorch_tanh" ||
                            function == "gelu_fast" || (function == "gelu" && projection == "gated-gelu");
  if (is_tanh_gelu) return is_gated ? Activation::gated_gelu : Activation::gelu;
  if (function == "relu" && !is_gated) return Activation::relu;
  if (!config.has(key)) fail(config.source(), "gated layers need feed_forward_proj to be gated-gelu");
  config.refuse(key, is_gated ? "gelu_new or gated-gelu in gated layers" : "relu, gelu_new or gated-gelu");
}

inline void read_routing(const JsonObject& config, BlockOptions& block) {
  if (config.has("switchyard")) {
    const JsonObject own = config.object("switchyard");
    if (own.get<Index>("format_version") > config_format_version) {
      own.refuse("format_version",
                 concat("at most ", config_format_version, " for this version of Switchyard"));
    }
    require_known_keys(own, own_settings(block));
    if (own.has("routing")) block.routing = read_routing_options(own.object("routing"));
    block.expert_dropout = own.find<double>("expert_dropout");
  } else if (block.experts) {
    block.routing.jitter = config.get<double>("router_jitter_noise", block.routing.jitter);
    if (!config.has("expert_capacity")) return;
    block.routing.capacity = slots(read_size(config, "expert_capacity", 1));
    block.routing.group = Group::sequence;
  }
}

inline bool is_from_transformers_5(const JsonObject& config) {
  const auto version = config.get<std::string>("transformers_version", "");
  int major = 0;
  std::from_chars(version.data(), version.data() + version.size(), major);
  return major >= 5;
}

inline void read_head(const JsonObject& config, const StoredTensors& tensors, ModelOptions& options) {
  options.tied_head = config.get<bool>("tie_word_embeddings", true);
  options.scale_head = config.find<bool>("scale_decoder_outputs");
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
    options.block.experts = read_size(config, "num_experts", 8);
    options.block.router_bias = config.get<bool>("router_bias", false);
  }
}

/// A missing size has transformers' default, which the tensors' shapes then confirm or contradict.
/// The result is not yet validated.
inline ModelOptions read_options(const JsonObject& config, const WeightFiles& files) {
  const bool is_t5 = config.at("model_type") == "t5";
  ModelOptions options{.vocabulary = read_size(config, "vocab_size", 32128),
                       .block = {.d_model = read_size(config, "d_model", is_t5 ? 512 : 768),
                                 .d_ff = read_size(config, "d_ff", 2048),
                                 .heads = read_size(config, "num_heads", is_t5 ? 8 : 12),
                                 .d_kv = read_size(config, "d_kv", 64),
                                 .activation = read_activation(config, files.tensors),
                                 .dropout = config.get<double>("dropout_rate", 0.1),
                                 .norm_epsilon = config.get<double>("layer_norm_epsilon", 1e-6),
                                 .positions = {read_size(config, "relative_attention_num_buckets", 32),
                                               read_size(config, "relative_attention_max_distance", 128)}}};
  read_stacks(config, files, options);
  read_routing(config, options.block);
  read_head(config, files.tensors, options);
  return options;
}

}  // namespace switchyard::detail
