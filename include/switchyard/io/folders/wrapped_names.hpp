// Takes out of tensors' names what a wrapper around the model has put into them.
#pragma once

#include <algorithm>
#include <array>
#include <set>
#include <string>
#include <string_view>
#include <utility>

#include <switchyard/io/formats/stored_tensor.hpp>

namespace switchyard::detail {

/// torch.compile, DistributedDataParallel, FSDP and activation checkpointing can each wrap any part of a
/// model.
inline constexpr std::array<std::string_view, 5> wrapper_parts{
    "_orig_mod.", "module.", "model.", "_fsdp_wrapped_module.", "_checkpoint_wrapped_module."};

/// How the names of a family's blocks begin. The root is one of wrapper_parts, and all but the head have it.
struct NameStart {
  std::string_view root{};
  std::string_view blocks = "encoder.block.";

  [[nodiscard]] std::string rooted(const std::string& name) const {
    return name.starts_with("lm_head.") ? name : std::string(root) + name;
  }
};

/// `name` without wrapper_parts. Those that it had are added to `removed`.
inline std::string unwrapped_name(std::string_view name, std::set<std::string>& removed) {
  std::string plain;
  for (std::size_t dot = 0; (dot = name.find('.')) != std::string_view::npos; name.remove_prefix(dot + 1)) {
    const std::string_view part = name.substr(0, dot + 1);
    if (std::ranges::contains(wrapper_parts, part)) {
      removed.emplace(part);
    } else {
      plain += part;
    }
  }
  return plain += name;
}

/// What all names have in front of the model's own, such as the attribute under which a training module kept
/// it.
inline std::string shared_prefix(const StoredTensors& tensors, const NameStart& start) {
  const std::string blocks = concat(".", start.root, start.blocks);
  for (const auto& [name, tensor] : tensors) {
    const std::size_t place = name.find(blocks);
    if (place == std::string::npos) continue;
    const std::string prefix = name.substr(0, place + 1);
    const bool is_shared =
        tensors.begin()->first.starts_with(prefix) && tensors.rbegin()->first.starts_with(prefix);
    return is_shared ? prefix : "";
  }
  return "";
}

/// The tensors under their names without `prefix` and wrapper_parts. What the names lost is added to
/// `removed`. Two that are left with one name must be equal.
inline StoredTensors unwrapped(const StoredTensors& tensors, const std::string& prefix,
                               const NameStart& start, std::set<std::string>& removed) {
  StoredTensors plain;
  for (const auto& [name, stored] : tensors) {
    const bool has_prefix = !prefix.empty() && name.starts_with(prefix);
    if (has_prefix) removed.insert(prefix);
    StoredTensor tensor = stored;
    tensor.name =
        start.rooted(unwrapped_name(std::string_view(name).substr(has_prefix ? prefix.size() : 0), removed));
    if (tensor.name != name) tensor.name_in_file = name;
    const auto [first, is_new] = plain.emplace(tensor.name, tensor);
    if (is_new || first->second.equals(tensor)) continue;
    fail(tensor.source(), "differs from ", first->second.source(),
         ", and without a wrapper's prefix both are ", tensor.name);
  }
  removed.erase(std::string(start.root));
  return plain;
}

}  // namespace switchyard::detail
