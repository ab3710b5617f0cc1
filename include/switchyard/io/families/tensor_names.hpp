// Where a model's parameters lie among the tensors of its files.
#pragma once

#include <algorithm>
#include <map>
#include <set>
#include <span>
#include <string>

#include <switchyard/core/parameters.hpp>
#include <switchyard/io/formats/stored_tensor.hpp>

namespace switchyard::detail {

/// A parameter is a whole stored tensor, or a run of its rows.
struct Place {
  std::string name;
  List<Index> shape;  ///< Of the stored tensor.
  Index first_row = 0;
  bool is_part = false;
};

/// What a file calls the parameters, where that is not their own name.
struct TensorNames {
  /// Parts of a parameter's name, each with the file's spelling of it. They are replaced in this order.
  List<std::pair<std::string, std::string>> spellings{};
  /// For a parameter that goes by several names, those in order of preference. Any others must be equal to
  /// it.
  std::map<std::string, List<std::string>> aliases{};
  /// Tensors that a file may have without a parameter, whatever their values.
  std::set<std::string> passed_over{};
  /// The embedding's own name, and then the further ones that stand for it. Files are written with all of
  /// them.
  List<std::string> embedding{};
  /// Where set, a layer's gated experts lie in these two tensors: [experts, 2 · d_ff, d_model], with each
  /// expert's W_i above its W_linear, and [experts, d_model, d_ff].
  std::string stacked_inputs{};
  std::string stacked_outputs{};

  [[nodiscard]] std::string in_file(std::string name) const {
    for (const auto& [own, theirs] : spellings) {
      if (const std::size_t place = name.find(own); place != std::string::npos)
        name.replace(place, own.size(), theirs);
    }
    return name;
  }

  [[nodiscard]] Place place_of(const Parameter& parameter, Shape shape) const {
    const std::string name = parameter.path.str();
    if (parameter.expert < 0 || stacked_inputs.empty())
      return {in_file(name),
              parameter.is_vector() ? List<Index>{shape.cols} : List<Index>{shape.rows, shape.cols}};
    const bool is_output = name.ends_with("wo.weight");
    const Index rows = is_output ? shape.rows : 2 * shape.rows;
    return {in_file(name.substr(0, name.find("experts.expert_"))) +
                (is_output ? stacked_outputs : stacked_inputs),
            {parameter.experts, rows, shape.cols},
            parameter.expert * rows + (name.ends_with("wi_1.weight") ? shape.rows : 0),
            true};
  }
};

inline bool any_name_starts(const StoredTensors& tensors, const std::string& prefix) {
  const auto next = tensors.lower_bound(prefix);
  return next != tensors.end() && next->first.starts_with(prefix);
}

inline bool any_name_contains(const StoredTensors& tensors, std::string_view part) {
  return std::ranges::any_of(tensors, [&](const auto& entry) { return entry.first.contains(part); });
}

/// The first of `names` that is there, or null.
inline const StoredTensor* find_tensor(const StoredTensors& tensors, std::span<const char* const> names) {
  for (const char* name : names) {
    if (tensors.contains(name)) return &tensors.at(name);
  }
  return nullptr;
}

}  // namespace switchyard::detail
