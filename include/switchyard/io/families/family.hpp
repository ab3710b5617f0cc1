// A family is the set of rules by which one kind of model is stored in a transformers folder.
#pragma once

#include <span>
#include <string>
#include <tuple>
#include <utility>

#include <switchyard/io/families/tensor_names.hpp>
#include <switchyard/io/folders/weight_files.hpp>
#include <switchyard/models/options.hpp>

namespace switchyard::detail {

/// The first row whose `part` is in a parameter's name has the keys that give its shape.
struct ShapeKeys {
  std::string_view part;
  std::string_view rows;
  std::string_view cols;
};

class Family {
 public:
  Family() = default;
  Family(const Family&) = delete;
  Family& operator=(const Family&) = delete;
  virtual ~Family() = default;

  [[nodiscard]] virtual bool is_decoder_only() const = 0;
  [[nodiscard]] virtual NameStart name_start() const = 0;
  /// Whether this key of config.json goes into the options, so that a copy of the model must not keep it.
  [[nodiscard]] virtual bool reads_key(const std::string& key) const = 0;

  /// The ids that config.json gives, or that its absence of keys means.
  [[nodiscard]] virtual SpecialTokens read_tokens(const JsonObject& config) const = 0;
  /// All but the special ids.
  [[nodiscard]] virtual ModelOptions read(const JsonObject& config, const WeightFiles& files) const = 0;

  /// Whether a stored tensor belongs to this block's feed-forward sublayer.
  [[nodiscard]] virtual bool is_in_layer(std::string_view name, Side side, Index block) const = 0;
  /// Only what a Switch layer needs. `files` has that layer's tensors alone.
  [[nodiscard]] virtual ModelOptions read_layer(const JsonObject& config, const WeightFiles& files) const = 0;

  [[nodiscard]] virtual TensorNames names_in(const WeightFiles& files, const ModelOptions& options) const = 0;
  [[nodiscard]] virtual TensorNames names_to_write(const nlohmann::json& config,
                                                   const ModelOptions& options) const = 0;

  [[nodiscard]] virtual std::span<const ShapeKeys> shape_keys() const = 0;
  /// The keys of config.json that decide whether there is a tensor of this name, as the end of a message.
  [[nodiscard]] virtual std::string deciding_keys(const std::string& name,
                                                  const ModelOptions& options) const = 0;
};

inline Index read_size(const JsonObject& config, const std::string& key, Index fallback) {
  const auto size = config.get<Index>(key, fallback);
  if (size < 1 || !std::in_range<std::int32_t>(size)) config.refuse(key, "from 1 to 2147483647");
  return size;
}

/// Whether two routings give a token the same experts and gates, where nothing is dropped.
inline bool have_same_gates(const RoutingOptions& a, const RoutingOptions& b) {
  const auto gates = [](const RoutingOptions& of) {
    return std::tuple(of.top_k, of.renormalize, of.bfloat16_router, of.gate_scale, of.scoring,
                      of.selection_bias, of.expert_groups, of.top_groups);
  };
  return gates(a) == gates(b);
}

/// What the parameters' own names in a block's feed-forward sublayer start with.
inline std::string switch_layer_prefix(Side side, Index block, bool has_cross_attention) {
  return concat(name_of(side), ".block.", block, ".layer.", has_cross_attention ? 2 : 1, ".mlp");
}

}  // namespace switchyard::detail
