// Finds the weights in a model folder: safetensors or torch archives, in one file or in shards.
#pragma once

#include <algorithm>
#include <array>
#include <filesystem>
#include <set>
#include <string>
#include <string_view>
#include <utility>

#include <switchyard/io/folders/adapter_files.hpp>
#include <switchyard/io/folders/wrapped_names.hpp>
#include <switchyard/io/formats/packed_tensors.hpp>
#include <switchyard/io/formats/torch_archive.hpp>

namespace switchyard {

struct WeightFiles {
  std::string source;  ///< The one file, or the index of the shards.
  StoredTensors tensors;
  List<std::string> notes{};  ///< What was not as transformers saves it, and how it was read.
};

namespace detail {

/// Picks tensors by the names that they have in a file. Empty: all.
using NameFilter = FunctionRef<bool(std::string_view)>;

using ReadWeights = WeightFiles (*)(const std::filesystem::path&);

inline WeightFiles safetensors_weights(const std::filesystem::path& file) {
  return {file.string(), tensors_with_packings(file)};
}

inline WeightFiles torch_weights(const std::filesystem::path& file) {
  TorchArchive archive = map_torch_archive(file);
  WeightFiles weights{file.string(), std::move(archive.tensors)};
  if (!archive.state_dict_entry.empty()) {
    weights.notes.push_back(
        concat("Took ", archive.state_dict_entry, " from the training checkpoint ", file.string()));
  }
  return weights;
}

/// The endings that people give to a training checkpoint.
inline bool has_checkpoint_ending(std::string_view name) {
  return name.ends_with(".pt") || name.ends_with(".pth") || name.ends_with(".ckpt");
}

/// The files that may hold weights, less those in which transformers' Trainer keeps the rest of its state.
inline std::set<std::string> likely_weight_files(const std::filesystem::path& folder) {
  std::set<std::string> names;
  std::error_code unreadable;
  for (const auto& entry : std::filesystem::directory_iterator(folder, unreadable)) {
    const std::string name = entry.path().filename().string();
    const auto starts = [&](const char* start) { return name.starts_with(start); };
    if (std::ranges::any_of(std::array{".", "optimizer", "scheduler", "scaler", "rng_state", "training_args",
                                       "adapter_model"},
                            starts))
      continue;
    if (has_checkpoint_ending(name) || name.ends_with(".bin") || name.ends_with(".safetensors"))
      names.insert(name);
  }
  return names;
}

/// Only the name is judged. The shard may still be a link, as every file in the Hugging Face cache is.
inline bool stays_inside(const std::string& name) {
  const std::filesystem::path path(name);
  return !name.empty() && !name.contains('\0') && !path.has_root_path() && !std::ranges::contains(path, "..");
}

/// A shard without a wanted tensor is not opened, and need not be there.
inline WeightFiles read_shards(const std::filesystem::path& index, ReadWeights read, NameFilter wanted) {
  const JsonObject places = JsonObject::read(index).object("weight_map");
  std::set<std::string> shards;
  for (const auto& item : places.values().items()) {
    const auto shard = places.get<std::string>(item.key());
    if (!stays_inside(shard)) places.refuse(item.key(), "in a file inside the model's folder");
    if (!wanted || wanted(item.key())) shards.insert(shard);
  }
  WeightFiles files{index.string(), {}};
  StoredTensors& all = files.tensors;
  for (const std::string& shard : shards) {
    const std::filesystem::path path = index.parent_path() / shard;
    require(is_present(path), index.string(), "the shard ", shard, " is missing");
    const WeightFiles part = read(path);
    files.notes.append_range(part.notes);
    for (const auto& [name, tensor] : part.tensors) {
      const auto [first, is_new] = all.emplace(name, tensor);
      if (!is_new && !first->second.equals(tensor)) {
        fail(tensor.source(), "has other values in ", first->second.file.name());
      }
    }
  }
  for (const auto& item : places.values().items()) {
    require(all.contains(item.key()) || (wanted && !wanted(item.key())), index.string(), item.key(),
            " is not in its shard ", item.value().get_ref<const std::string&>());
  }
  return files;
}

/// One file, or the index of its shards.
inline WeightFiles map_weights(const std::filesystem::path& file, NameFilter wanted = {}) {
  const std::string name = file.string();
  if (name.ends_with(".index.json")) {
    return read_shards(file, name.ends_with(".bin.index.json") ? torch_weights : safetensors_weights, wanted);
  }
  return name.ends_with(".bin") || has_checkpoint_ending(name) ? torch_weights(file)
                                                               : safetensors_weights(file);
}

/// The file that `config` names, or else the first that is there, in transformers' order of preference, or
/// else the folder's one training checkpoint.
inline WeightFiles map_preferred_weights(const std::filesystem::path& folder, const JsonObject& config,
                                         NameFilter wanted) {
  if (const auto named = config.find<std::string>("transformers_weights")) {
    if (!stays_inside(*named)) config.refuse("transformers_weights", "a file inside the model's folder");
    return map_weights(folder / *named, wanted);
  }
  for (const char* name : {"model.safetensors", "model.safetensors.index.json", "pytorch_model.bin",
                           "pytorch_model.bin.index.json"}) {
    if (is_present(folder / name)) return map_weights(folder / name, wanted);
  }
  refuse_lone_adapter(folder);
  const std::set<std::string> others = likely_weight_files(folder);
  if (others.size() == 1 && has_checkpoint_ending(*others.begin())) {
    WeightFiles files = map_weights(folder / *others.begin());
    if (files.notes.empty()) files.notes.push_back("Took the weights from " + files.source);
    return files;
  }
  fail(folder.string(), "no weights: expected model.safetensors, pytorch_model.bin, or the .index.json of ",
       "either's shards",
       others.empty() ? ""
                      : ". It has " + listed(others) +
                            ": give one of those names to the model's state_dict or training checkpoint");
}

}  // namespace detail

/// Maps a folder's weights, under the names that they would have without a wrapper around the model.
inline WeightFiles map_weight_files(const std::filesystem::path& folder, const JsonObject& config,
                                    const detail::NameStart& start = {}, detail::NameFilter wanted = {}) {
  WeightFiles files = detail::map_preferred_weights(folder, config, wanted);
  for (const auto& [name, tensor] : files.tensors) {
    if (!name.contains(".lora_")) continue;
    fail(tensor.source(), "the weights have an adapter's tensors among them, without its settings: ",
         "save the model after peft's merge_and_unload()");
  }
  std::set<std::string> removed;
  files.tensors =
      detail::unwrapped(files.tensors, detail::shared_prefix(files.tensors, start), start, removed);
  if (wanted) std::erase_if(files.tensors, [&](const auto& entry) { return !wanted(entry.first); });
  if (!removed.empty()) {
    files.notes.push_back(
        concat("Stripped a wrapper's prefix (", listed(removed), ") from the names in ", files.source));
  }
  return files;
}

}  // namespace switchyard
