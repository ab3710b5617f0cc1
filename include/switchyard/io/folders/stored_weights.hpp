// A folder's weights, mapped and checked: each parameter has one stored tensor, and no tensor is left over.
#pragma once

#include <functional>
#include <map>
#include <optional>
#include <set>
#include <string>

#include <switchyard/core/distributed/partition.hpp>
#include <switchyard/io/families/family.hpp>
#include <switchyard/io/folders/lora_adapter.hpp>
#include <switchyard/kernels/packed.hpp>

namespace switchyard {

struct LoadOptions {
  /// As in converted(), but a tensor that has its type already stays mapped. Unset: they all do. int4 is
  /// packed().
  std::optional<DType> dtype{};
  OptionalContext context{};  ///< Its threads convert, merge and check. Without one, all processors do.
  /// Reads every weight, and refuses a NaN or an infinity. An expert is read by the process that owns it.
  bool require_finite = false;
  std::function<void(const std::string&)>
      on_note{};  ///< load_model() calls it with each of read_model_notes().
};

namespace detail {

/// It views the file.
inline Tensor packed_matrix(const StoredTensor& stored, DType dtype) {
  const auto origin = stored.origin();
  return kernels::packed_tensor({{stored.shape[0], stored.shape[1]}, dtype}, stored.data, origin,
                                origin.get());
}

class StoredWeights {
 public:
  /// `declared` has the parameters that `files` must hold. `family` and `options` must outlive this.
  template <class Weights>
  StoredWeights(const Family& family, const ModelOptions& options, WeightFiles files, Adaptations adapter,
                const Weights& declared)
      : family_(family),
        options_(options),
        files_(std::move(files)),
        names_(family.names_in(files_, options)),
        adapter_(std::move(adapter)) {
    drop_adapted_copies_of_embedding();
    std::set<std::string> used = names_.passed_over;
    std::set<const Adaptation*> applied;
    for_each_parameter(declared, [&](const Parameter& parameter, const Tensor& tensor) {
      const Place place = place_of(parameter, tensor.shape());
      claim(parameter, place, used);
      const Adaptation* change = adaptation(parameter, place);
      if (change != nullptr) change->require_fit(place.shape);
      applied.insert(change);
    });
    for (const auto& [name, tensor] : files_.tensors) {
      if (!used.contains(name))
        fail(tensor.source(), "the model in config.json has no place for this tensor",
             family_.deciding_keys(name, options_));
    }
    for (const auto& [name, change] : adapter_)
      require(applied.contains(&change), change.source(),
              "the model has no place for this tensor of the adapter");
  }

  [[nodiscard]] const List<std::string>& notes() const { return files_.notes; }
  [[nodiscard]] Index adapted_tensors() const { return std::ssize(adapter_); }

  /// How many of these parameters have each form, such as "bfloat16" or "packed int8".
  template <class Weights>
  [[nodiscard]] std::map<std::string, Index> count_by_type(const Weights& declared) const {
    std::map<std::string, Index> counts;
    for_each_parameter(declared, [&](const Parameter& parameter, const Tensor& tensor) {
      const StoredTensor& found = files_.tensors.at(place_of(parameter, tensor.shape()).name);
      counts[found.packing ? concat("packed ", name_of(found.packing->dtype))
                           : concat(name_of(found.type.dtype.value()))] += tensor.size();
    });
    return counts;
  }

  /// Under whichever of its names the files have.
  [[nodiscard]] Place place_of(const Parameter& parameter, Shape shape) const {
    Place place = names_.place_of(parameter, shape);
    place.name = stored(parameter.path.str(), place.name).name;
    return place;
  }

  template <class Weights>
  [[nodiscard]] Weights load(Weights declared, const LoadOptions& how) const {
    std::optional<Context> own;
    Context& context = how.context != nullptr ? *how.context : own.emplace();
    std::map<std::string, Tensor> stacks;  // each is opened once, since that may mean a copy
    for_each_parameter(declared, [&](const Parameter& parameter, Tensor& tensor) {
      const Place place = place_of(parameter, tensor.shape());
      const StoredTensor& found = files_.tensors.at(place.name);
      if (found.packing) {
        tensor = packed_matrix(found, found.packing->dtype);
      } else if (place.is_part) {
        Tensor& stack = stacks[place.name];
        if (!stack.exists()) stack = matrix_with_scales(found, files_.tensors);
        tensor =
            Tensor::shared(stack, {place.first_row, place.first_row + tensor.rows()}, {0, tensor.cols()});
      } else {
        tensor = matrix_with_scales(found, files_.tensors);
      }
      std::string source = found.source();
      if (const Adaptation* change = adaptation(parameter, place)) {
        tensor = change->applied_to(tensor, context);
        source += " with its adapter";
      }
      const bool is_own = piece_of(parameter, tensor.shape(), {Partition::of(context).experts}).size() > 0;
      if (how.require_finite && is_own) require_finite(tensor, source, context);
      if (how.dtype && how.dtype != DType::int4 && tensor.dtype() != stored_type(parameter, *how.dtype))
        tensor = convert(source, tensor, stored_type(parameter, *how.dtype), context);
    });
    require_unchanged(declared);
    return how.dtype == DType::int4 ? packed(std::move(declared), DType::int4, context) : std::move(declared);
  }

 private:
  /// The names that a parameter may have in the files, best first.
  [[nodiscard]] List<std::string> candidates(const std::string& parameter, const std::string& usual) const {
    return names_.aliases.contains(parameter) ? names_.aliases.at(parameter) : List<std::string>{usual};
  }

  [[nodiscard]] const StoredTensor& stored(const std::string& parameter, const std::string& usual) const {
    for (const std::string& name : candidates(parameter, usual)) {
      if (files_.tensors.contains(name)) return files_.tensors.at(name);
    }
    fail(files_.source, usual, " is missing, and config.json calls for it",
         family_.deciding_keys(usual, options_));
  }

  /// Null where the adapter leaves the parameter as it is. It cannot change stacked experts.
  [[nodiscard]] const Adaptation* adaptation(const Parameter& parameter, const Place& place) const {
    const auto found = adapter_.find(names_.in_file(parameter.path.str()));
    return found == adapter_.end() || place.is_part ? nullptr : &found->second;
  }

  /// Checks a parameter's tensor, and adds the names that it accounts for to `used`.
  void claim(const Parameter& parameter, const Place& place, std::set<std::string>& used) const {
    const std::string own = parameter.path.str();
    const StoredTensor& found = files_.tensors.at(place.name);
    if (found.shape != place.shape) {
      const auto [part, rows, cols] = *std::ranges::find_if(
          family_.shape_keys(), [&](const ShapeKeys& keys) { return own.contains(keys.part); });
      fail(found.source(), "has shape ", shape_text(found.shape), ", but config.json gives [",
           place.is_part ? "the number of experts, each with " : "", rows, rows.empty() ? "" : ", ", cols,
           "] = ", shape_text(place.shape));
    }
    if (found.packing) {
      require(parameter.is_narrowable(), found.source(), "a router or a norm cannot be packed");
    } else if (!found.type.dtype || (found.type.dtype == DType::int8 && !parameter.is_narrowable())) {
      fail(found.source(), "expected floating-point values, got ", found.type.name);
    }
    for (const std::string& name : candidates(own, place.name)) {
      if (!used.contains(name) && files_.tensors.contains(name) && files_.tensors.at(name).equals(found))
        used.insert(name);
    }
    if (found.type.dtype == DType::int8) used.insert(found.name + scales_suffix);
  }

  /// peft may save the embedding with an adapter. A change under one of its names would untie it from the
  /// rest.
  void drop_adapted_copies_of_embedding() {
    for (const std::string& name : names_.embedding) {
      if (!adapter_.contains(name)) continue;
      const Adaptation& change = adapter_.at(name);
      require(!change.a && change.whole->equals(stored("shared.weight", names_.embedding[0])),
              change.source(), "an adapter that changes the embedding, or a head tied to it, is not merged");
      adapter_.erase(name);
    }
  }

  const Family& family_;
  const ModelOptions& options_;
  WeightFiles files_;
  TensorNames names_;
  Adaptations adapter_;
};

}  // namespace detail
}  // namespace switchyard
