// A family is the set of rules by which one kind of model is stored in a transformers folder.
//
// It specialises Family for its options, with these static members:
//
//   Weights                  the struct that its parameters fill
//   model_types              the values of config.json's model_type that it reads
//   read(config, files)      the options, from config.json and the tensors that are there
//   write(options)           config.json
//   require_supported(…)     refuses special ids that its tokenizers cannot have
//   names(options, files)    the TensorNames of those files
//   names(options, config)   the TensorNames of a file to be written
//   shape_keys(…)            for a message, the keys that give a parameter's rows and columns
//   deciding_keys(…)         for a message, the keys that call for a tensor
#pragma once

#include <algorithm>
#include <map>
#include <set>
#include <span>
#include <string>
#include <string_view>
#include <utility>

#include <switchyard/core/parameters.hpp>
#include <switchyard/io/formats/json.hpp>
#include <switchyard/io/formats/stored_tensor.hpp>

namespace switchyard::detail {

template <class Options>
struct Family;

/// What a file calls the parameters, where that is not their own name.
struct TensorNames {
  /// Parts of a parameter's name, each with the file's spelling of it.
  List<std::pair<std::string, std::string>> spellings{};
  /// For a parameter that goes by several names, those in order of preference. Any others must be equal to
  /// it.
  std::map<std::string, List<std::string>> aliases{};
  /// Tensors that a file may have without a parameter, whatever their values.
  std::set<std::string> passed_over{};
  /// The embedding's own name, and then the further ones that stand for it. Files are written with all of
  /// them.
  List<std::string> embedding{};

  [[nodiscard]] std::string in_file(std::string name) const {
    for (const auto& [own, theirs] : spellings) {
      if (const std::size_t place = name.find(own); place != std::string::npos)
        name.replace(place, own.size(), theirs);
    }
    return name;
  }
};

/// transformers' Auto classes refuse this type, where they would load another and compute something else.
inline void use_own_model_type(nlohmann::json& config) {
  config["model_type"] = "switchyard";
  config.erase("architectures");
}

inline Index read_size(const JsonObject& config, const std::string& key, Index fallback) {
  const auto size = config.get<Index>(key, fallback);
  if (size < 1 || !std::in_range<std::int32_t>(size)) config.refuse(key, "from 1 to 2147483647");
  return size;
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

}  // namespace switchyard::detail
