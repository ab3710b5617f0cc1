// Finds the weights in a model folder: safetensors or torch archives, in one file or in shards.
#pragma once

#include <algorithm>
#include <filesystem>
#include <set>
#include <string>

#include <switchyard/io/safetensors.hpp>
#include <switchyard/io/torch_archive.hpp>

namespace switchyard {

struct WeightFiles {
  std::string source;  ///< The one file, or the index of the shards.
  StoredTensors tensors;
};

namespace detail {

using ReadWeights = StoredTensors (*)(const std::filesystem::path&);

/// Only the name is judged. The shard may still be a link, as every file in the Hugging Face cache is.
inline bool stays_inside(const std::string& name) {
  const std::filesystem::path path(name);
  return !name.empty() && name.find('\0') == std::string::npos && !path.has_root_path() &&
         std::find(path.begin(), path.end(), "..") == path.end();
}

inline StoredTensors read_shards(const std::filesystem::path& index, ReadWeights read) {
  const JsonObject places = JsonObject::read(index).object("weight_map");
  std::set<std::string> shards;
  for (const auto& item : places.values().items()) {
    const auto shard = places.get<std::string>(item.key());
    if (!stays_inside(shard)) places.refuse(item.key(), "in a file inside the model's folder");
    shards.insert(shard);
  }
  StoredTensors all;
  for (const std::string& shard : shards) {
    const std::filesystem::path path = index.parent_path() / shard;
    require(is_present(path), index.string(), "the shard ", shard, " is missing");
    for (const auto& [name, tensor] : read(path)) {
      const auto [first, is_new] = all.emplace(name, tensor);
      if (!is_new && !first->second.equals(tensor)) {
        fail(tensor.source(), "has other values in ", first->second.file.name());
      }
    }
  }
  for (const auto& item : places.values().items()) {
    require(all.contains(item.key()), index.string(), item.key(), " is not in its shard ",
            item.value().get_ref<const std::string&>());
  }
  return all;
}

}  // namespace detail

/// Maps the first that is there, in transformers' order of preference.
inline WeightFiles map_weight_files(const std::filesystem::path& folder) {
  const detail::ReadWeights safetensors = [](const std::filesystem::path& path) {
    return SafetensorsFile(path).tensors();
  };
  for (const auto& [name, read] :
       {std::pair{"model.safetensors", safetensors}, std::pair{"pytorch_model.bin", &read_torch_archive}}) {
    const std::filesystem::path file = folder / name;
    const std::string index = file.string() + ".index.json";
    if (detail::is_present(file)) return {file.string(), read(file)};
    if (detail::is_present(index)) return {index, detail::read_shards(index, read)};
  }
  fail(folder.string(), "no weights: expected model.safetensors, pytorch_model.bin, or the .index.json of ",
       "either's shards");
}

}  // namespace switchyard
