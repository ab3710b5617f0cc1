// A model folder, mapped and checked: each parameter has one stored tensor, and no tensor is left over.
#pragma once

#include <algorithm>
#include <filesystem>
#include <set>
#include <span>
#include <string>

#include <switchyard/io/families/family.hpp>
#include <switchyard/io/folders/generation_config.hpp>
#include <switchyard/io/folders/lora_adapter.hpp>
#include <switchyard/io/folders/special_ids.hpp>
#include <switchyard/io/folders/weight_files.hpp>

namespace switchyard::detail {

/// Reads config.json, and refuses other architectures before any weight file is opened.
inline JsonObject read_config(const std::filesystem::path& folder, std::span<const char* const> model_types) {
  require(is_folder(folder), folder.string(),
          is_present(folder) ? "expected a model's folder, got a file" : "there is no such folder");
  if (!is_present(folder / "config.json")) {
    refuse_lone_adapter(folder);
    const std::set<std::string> weights = likely_weight_files(folder);
    require(std::ranges::none_of(weights, has_checkpoint_ending), folder.string(), "has ", listed(weights),
            ", but no config.json: a training checkpoint needs its model's config and tokenizer beside it");
  }
  JsonObject config = JsonObject::read(folder / "config.json");
  if (std::ranges::count(model_types, config.get<std::string>("model_type")) > 0) return config;
  std::string known;
  for (const char* const& type : model_types)
    known += concat(known.empty() ? "" : &type == &model_types.back() ? " or " : ", ", type);
  config.refuse("model_type", known);
}

template <class Options>
class StoredModel {
 public:
  using Weights = typename Family<Options>::Weights;

  explicit StoredModel(const std::filesystem::path& folder)
      : StoredModel(folder, read_config(folder, Family<Options>::model_types)) {}

  [[nodiscard]] const Options& options() const { return options_; }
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
    const auto found = adapter_.find(names_.in_file(parameter.path.str()));
    return found == adapter_.end() ? nullptr : &found->second;
  }

 private:
  using Rules = Family<Options>;

  static SpecialTokens special_ids(const std::filesystem::path& folder, const JsonObject& config) {
    SpecialTokens tokens;
    for (const JsonObject& file : {config, JsonObject::read_if_present(folder / generation_file)}) {
      tokens = read_special_ids(file, tokens);
      Rules::require_supported(tokens, file.source());
    }
    return tokens;
  }

  // All that the small files can show is checked before any file of weights is opened.
  StoredModel(const std::filesystem::path& folder, const JsonObject& config)
      : StoredModel(folder, config, special_ids(folder, config)) {}

  StoredModel(const std::filesystem::path& folder, const JsonObject& config, const SpecialTokens& tokens)
      : files_(map_weight_files(folder, config)),
        options_(Rules::read(config, files_)),
        names_(Rules::names(options_, files_)),
        adapter_(read_adapter(folder)) {
    options_.tokens = tokens;
    try {
      options_.validate();
    } catch (const Error& error) {
      fail(config.source(), error.what());
    }
    const Weights declared = Weights::declare(options_);
    require_one_tensor_each(declared);
    note_unused_adapters(folder, files_.notes);
    if (adapter_.empty()) return;
    drop_adapted_copies_of_embedding();
    require_adapter_fit(declared);
    files_.notes.push_back(
        concat("Merged the LoRA adapter in ", folder.string(), " into ", adapter_.size(), " tensors"));
  }

  void require_one_tensor_each(const Weights& declared) const {
    std::set<std::string> used = names_.passed_over;
    for_each_parameter(declared, [&](const Parameter& parameter, const Tensor& tensor) {
      const StoredTensor& found = stored(parameter.path.str());
      require_fit(found, parameter, tensor.shape());
      for (const std::string& name : candidates(parameter.path.str())) {
        if (!used.contains(name) && files_.tensors.contains(name) && files_.tensors.at(name).equals(found))
          used.insert(name);
      }
      if (found.type.dtype == DType::int8) used.insert(found.name + scales_suffix);
    });
    for (const auto& [name, tensor] : files_.tensors) {
      if (used.contains(name)) continue;
      fail(tensor.source(), "the model in config.json has no place for this tensor",
           Rules::deciding_keys(name, options_));
    }
  }

  /// peft may save the embedding with an adapter. A change under one of its names would untie it from the
  /// rest.
  void drop_adapted_copies_of_embedding() {
    for (const std::string& name : names_.embedding) {
      if (!adapter_.contains(name)) continue;
      const Adaptation& change = adapter_.at(name);
      require(!change.a && change.whole->equals(stored(names_.embedding[0])), change.source(),
              "an adapter that changes the embedding, or a head tied to it, is not merged");
      adapter_.erase(name);
    }
  }

  void require_adapter_fit(const Weights& declared) const {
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

  /// The names that a parameter may have in the files, best first.
  [[nodiscard]] List<std::string> candidates(const std::string& parameter) const {
    return names_.aliases.contains(parameter) ? names_.aliases.at(parameter)
                                              : List<std::string>{names_.in_file(parameter)};
  }

  [[nodiscard]] const StoredTensor& stored(const std::string& parameter) const {
    for (const std::string& name : candidates(parameter)) {
      if (files_.tensors.contains(name)) return files_.tensors.at(name);
    }
    fail(files_.source, names_.in_file(parameter), " is missing, and config.json calls for it",
         Rules::deciding_keys(parameter, options_));
  }

  static void require_fit(const StoredTensor& found, const Parameter& parameter, Shape shape) {
    const List<Index> expected = stored_shape(parameter, shape);
    if (found.shape != expected) {
      const auto [part, rows, cols] = Rules::shape_keys(parameter.path.str());
      fail(found.source(), "has shape ", shape_text(found.shape), ", but config.json gives [", rows,
           rows.empty() ? "" : ", ", cols, "] = ", shape_text(expected));
    }
    if (!found.type.dtype || (found.type.dtype == DType::int8 && !parameter.is_narrowable())) {
      fail(found.source(), "expected floating-point values, got ", found.type.name);
    }
  }

  WeightFiles files_;
  Options options_;
  TensorNames names_;
  Adaptations adapter_;
};

}  // namespace switchyard::detail
