// One Switch layer of a model folder. Only the files that hold its tensors are opened.
#pragma once

#include <switchyard/io/folders/stored_model.hpp>

namespace switchyard::detail {

/// A layer's weights under the names that they have in their model.
struct LayerInModel {
  std::string prefix;
  SwitchWeights layer;

  static void visit(auto& self, const Path& path, const auto& visitor) {
    SwitchWeights::visit(self.layer, path.child(self.prefix), visitor);
  }
};

class StoredLayer {
 public:
  /// Without a side, it is the encoder's where the model has one.
  StoredLayer(const std::filesystem::path& folder, std::optional<Side> named_side, Index block) {
    const JsonObject config = read_config(folder);
    family_ = family_of(config);
    const Side side = named_side.value_or(family_->is_decoder_only() ? Side::decoder : Side::encoder);
    const auto is_wanted = [&](std::string_view name) { return family_->is_in_layer(name, side, block); };
    WeightFiles files = map_weight_files(folder, config, family_->name_start(), is_wanted);
    require(any_name_contains(files.tensors, ".experts.") || any_name_contains(files.tensors, ".router."),
            files.source, "block ", block, " of the ", name_of(side),
            " has no MoE layer: it is dense, or the model has no such block");
    model_ = family_->read_layer(config, files);
    model_.block = model_.block.on(side);
    if (const auto& own = model_.stack(side).capacities; own.contains(block))
      model_.set_capacity(Capacity(own.at(block)));
    check_config(config, [&] { declared_.layer = SwitchWeights::declare(options()); });
    declared_.prefix = switch_layer_prefix(side, block, side == Side::decoder && !family_->is_decoder_only());
    declared_.layer.noise_seed = RandomStream().at(declared_.prefix).key();  // as each has its own in a model
    Adaptations adapter = read_adapter(folder, family_->name_start());
    std::erase_if(adapter, [&](const auto& entry) { return !is_wanted(entry.first); });
    weights_.emplace(*family_, model_, std::move(files), std::move(adapter), declared_);
  }
  StoredLayer(const StoredLayer&) = delete;
  StoredLayer& operator=(const StoredLayer&) = delete;
  ~StoredLayer() = default;

  [[nodiscard]] SwitchOptions options() const { return model_.block.switch_options(); }
  [[nodiscard]] const std::string& prefix() const { return declared_.prefix; }
  [[nodiscard]] const StoredWeights& stored() const { return *weights_; }
  [[nodiscard]] SwitchWeights load(const LoadOptions& how) const {
    return weights_->load(declared_, how).layer;
  }

 private:
  std::unique_ptr<const Family> family_;
  ModelOptions model_;
  LayerInModel declared_;
  std::optional<StoredWeights> weights_;
};

}  // namespace switchyard::detail
