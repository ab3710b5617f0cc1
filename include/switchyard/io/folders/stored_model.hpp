// A model folder, mapped and checked: each parameter has one stored tensor, and no tensor is left over.
#pragma once

#include <filesystem>
#include <set>
#include <string>
#include <utility>

#include <switchyard/io/families/t5_read.hpp>
#include <switchyard/io/folders/lora_adapter.hpp>
#include <switchyard/models/encoder_decoder.hpp>

namespace switchyard::detail {

/// The keys of config.json that give a parameter's rows and columns.
inline std::pair<std::string_view, std::string_view> shape_keys(const Parameter& parameter) {
  const std::string name = parameter.path.str();
  if (parameter.role == Role::norm) return {"", "d_model"};
  if (parameter.role == Role::router_bias) return {"", "num_experts"};
  if (parameter.role == Role::router) return {"num_experts", "d_model"};
  if (parameter.role == Role::position_bias) return {"relative_attention_num_buckets", "num_heads"};
  if (parameter.role == Role::embedding || name == head_name) return {"vocab_size", "d_model"};
  if (name.ends_with(".o.weight")) return {"d_model", "num_heads * d_kv"};
  if (name.ends_with(".wo.weight")) return {"d_model", "d_ff"};
  return {name.find("Attention.") == std::string::npos ? "d_ff" : "num_heads * d_kv", "d_model"};
}

/// The key of config.json that decides whether there is a tensor of this name, as the end of a message.
inline std::string deciding_key(const std::string& name, const ModelOptions& options) {
  const auto has = [&](std::string_view part) { return name.find(part) != std::string::npos; };
  if (has("classifier.bias"))
    return concat(" (router_bias is ", options.block.router_bias ? "true)" : "false)");
  if (has("lm_head.")) return " (tie_word_embeddings is false)";
  const std::string experts =
      has(".experts.") ? concat("num_experts is ", options.block.experts.value_or(0), ", and ") : "";
  if (!has(".wi") && !has(".wo.")) return "";
  return concat(" (", experts, "dense_act_fn and feed_forward_proj give ", name_of(options.block.activation),
                ")");
}

class Checkpoint {
 public:
  explicit Checkpoint(const std::filesystem::path& folder) : Checkpoint(folder, read_config(folder)) {}

  [[nodiscard]] const ModelOptions& options() const { return options_; }
  [[nodiscard]] const List<std::string>& notes() const { return files_.notes; }
  /// "file: name", with the name as the file spells it.
  [[nodiscard]] std::string source(const Parameter& parameter) const {
    return stored(parameter.path.str()).source();
  }

  /// Without the adapter.
  [[nodiscard]] Tensor tensor(const Parameter& parameter) const {
    return matrix_with_scales(stored(parameter.path.str()), files_.tensors);
  }
  /// Null where the adapter leaves the parameter as it is.
  [[nodiscard]] const Adaptation* adaptation(const Parameter& parameter) const {
    const auto found = adapter_.find(spelled(parameter.path.str()));
    return found == adapter_.end() ? nullptr : &found->second;
  }

 private:
  Checkpoint(const std::filesystem::path& folder, const JsonObject& config)
      : files_(map_weight_files(folder, config)),
        options_(read_options(config, files_)),
        has_t5_names_(any_name_contains(files_.tensors, ".DenseReluDense.")),
        adapter_(read_adapter(folder)) {
    require_experts();
    try {
      options_.validate();
    } catch (const Error& error) {
      fail(config.source(), error.what());
    }
    // The other names of the embedding and the head, and a table that has no use.
    std::set<std::string> used{embedding_name, unused_table_name};
    used.insert(stack_embedding_names.begin(), stack_embedding_names.end());
    for (const std::string name : head_names) {
      if (options_.tied_head) used.insert({name, name + scales_suffix});
    }

    const ModelWeights declared = ModelWeights::declare(options_);
    for_each_parameter(declared, [&](const Parameter& parameter, const Tensor& tensor) {
      const StoredTensor& found = stored(parameter.path.str());
      require_fit(found, parameter, tensor.shape());
      used.insert(found.name);
      if (found.type.dtype == DType::int8) used.insert(found.name + scales_suffix);
    });
    for (const auto& [name, tensor] : files_.tensors) {
      if (used.contains(name)) continue;
      const bool is_second_head = std::ranges::count(head_names, name) > 0;
      if (is_second_head && tensor.equals(stored(head_name))) continue;
      fail(tensor.source(), "the model in config.json has no place for this tensor",
           deciding_key(name, options_));
    }
    if (adapter_.empty()) return;
    drop_adapted_copies_of_embedding();
    require_adapter_fit(declared);
    files_.notes.push_back(
        concat("Merged the LoRA adapter in ", folder.string(), " into ", adapter_.size(), " tensors"));
  }

  [[nodiscard]] std::string spelled(const std::string& name) const {
    return has_t5_names_ ? t5_name(name) : name;
  }

  /// peft may save the embedding with an adapter. A change under one of its names would untie it from the
  /// rest.
  void drop_adapted_copies_of_embedding() {
    std::set<std::string> names{embedding_name, stack_embedding_names[0], stack_embedding_names[1]};
    if (options_.tied_head) names.insert(head_names.begin(), head_names.end());
    for (const std::string& name : names) {
      if (!adapter_.contains(name)) continue;
      const Adaptation& change = adapter_.at(name);
      require(!change.a && options_.shared_embedding && change.whole->equals(stored(embedding_name)),
              change.source(), "an adapter that changes the embedding, or a head tied to it, is not merged");
      adapter_.erase(name);
    }
  }

  void require_adapter_fit(const ModelWeights& declared) const {
    std::set<const Adaptation*> used;
    for_each_parameter(declared, [&](const Parameter& parameter, const Tensor& tensor) {
      const Adaptation* change = adaptation(parameter);
      if (change != nullptr) change->require_fit(stored_shape(parameter, tensor.shape()));
      used.insert(change);
    });
    for (const auto& [name, change] : adapter_) {
      require(used.contains(&change), change.source(),
              "the model has no place for this tensor of the adapter");
    }
  }

  [[nodiscard]] const StoredTensor& stored(const std::string& name) const {
    const StoredTensors& tensors = files_.tensors;
    const std::string in_file = spelled(name);
    const StoredTensor* found = name == embedding_name      ? stored_embedding(tensors, options_.tied_head)
                                : name == head_name         ? find_tensor(tensors, head_names)
                                : tensors.contains(in_file) ? &tensors.at(in_file)
                                                            : nullptr;
    if (found == nullptr) {
      fail(files_.source, in_file, " is missing, and config.json calls for it", deciding_key(name, options_));
    }
    return *found;
  }

  /// Comes first, so that a wild num_experts is refused by the name of a tensor that it lacks.
  void require_experts() const {
    if (!options_.block.experts) return;
    for (const Side side : {Side::encoder, Side::decoder}) {
      for (const Index block : *options_.stack(side).sparse) {
        for (Index e = 0; e < *options_.block.experts; ++e) {
          static_cast<void>(
              stored(concat(switch_layer_prefix(side, block), "experts.expert_", e, ".wo.weight")));
        }
      }
    }
  }

  static void require_fit(const StoredTensor& found, const Parameter& parameter, Shape shape) {
    const List<Index> expected = stored_shape(parameter, shape);
    if (found.shape != expected) {
      const auto [rows, cols] = shape_keys(parameter);
      fail(found.source(), "has shape ", shape_text(found.shape), ", but config.json gives [", rows,
           rows.empty() ? "" : ", ", cols, "] = ", shape_text(expected));
    }
    if (!found.type.dtype || (found.type.dtype == DType::int8 && !parameter.is_narrowable())) {
      fail(found.source(), "expected floating-point values, got ", found.type.name);
    }
  }

  WeightFiles files_;
  ModelOptions options_;
  bool has_t5_names_;
  Adaptations adapter_;
};

}  // namespace switchyard::detail
