// A model folder, opened: its options, and weights that are known to fit them.
#pragma once

#include <filesystem>

#include <switchyard/io/folders/generation_config.hpp>
#include <switchyard/io/folders/stored_weights.hpp>
#include <switchyard/models/encoder_decoder.hpp>

namespace switchyard::detail {

inline JsonObject read_config(const std::filesystem::path& folder) {
  require_model_folder(folder);
  if (!is_present(folder / model_config_file)) {
    refuse_lone_adapter(folder);
    const std::set<std::string> weights = likely_weight_files(folder);
    require(std::ranges::none_of(weights, has_checkpoint_ending), folder.string(), "has ", listed(weights),
            ", but no config.json: a training checkpoint needs its model's config and tokenizer beside it");
  }
  JsonObject config = JsonObject::read(folder / model_config_file);
  if (config.has("quantization_config")) {
    fail(config.source(), "quantization_config is ", excerpt(config.at("quantization_config")),
         ", and quantised checkpoints are not read: take the model in bfloat16, and convert that to int8");
  }
  return config;
}

/// Runs `check`, and puts the config's name in front of what it refuses.
inline void check_config(const JsonObject& config, FunctionRef<void()> check) {
  try {
    check();
  } catch (const Error& error) {
    fail(config.source(), error.what());
  }
}

/// Other architectures and bad ids are refused before any file of weights is opened.
class StoredModel {
 public:
  explicit StoredModel(const std::filesystem::path& folder) {
    const JsonObject config = read_config(folder);
    family_ = family_of(config);
    model_type_ = config.get<std::string>("model_type", "");
    const SpecialTokens tokens = read_folder_ids(folder, config, *family_);
    WeightFiles files = map_weight_files(folder, config, family_->name_start());
    options_ = family_->read(config, files);
    options_.tokens = tokens;
    check_config(config, [&] { options_.validate(); });
    weights_.emplace(*family_, options_, std::move(files), read_adapter(folder, family_->name_start()),
                     ModelWeights::declare(options_));
    notes_ = weights_->notes();
    note_unused_adapters(folder, notes_);
    if (weights_->adapted_tensors() > 0)
      notes_.push_back(concat("Merged the LoRA adapter in ", folder.string(), " into ",
                              weights_->adapted_tensors(), " tensors"));
  }
  StoredModel(const StoredModel&) = delete;
  StoredModel& operator=(const StoredModel&) = delete;
  ~StoredModel() = default;

  [[nodiscard]] const ModelOptions& options() const { return options_; }
  [[nodiscard]] const List<std::string>& notes() const { return notes_; }
  [[nodiscard]] const std::string& model_type() const { return model_type_; }
  [[nodiscard]] std::map<std::string, Index> count_by_type() const {
    return weights_->count_by_type(ModelWeights::declare(options_));
  }
  [[nodiscard]] const StoredWeights& stored() const { return *weights_; }
  [[nodiscard]] ModelWeights load(const LoadOptions& how) const {
    return weights_->load(ModelWeights::declare(options_), how);
  }

 private:
  std::unique_ptr<const Family> family_;
  std::string model_type_;
  ModelOptions options_;
  std::optional<StoredWeights> weights_;
  List<std::string> notes_;
};

}  // namespace switchyard::detail
