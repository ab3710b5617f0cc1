// Finds a model by its folder, or by its name in the Hugging Face cache. Nothing is downloaded.
#pragma once

#include <algorithm>
#include <cstdlib>
#include <filesystem>
#include <string>
#include <string_view>
#include <utility>

#include <switchyard/io/files/mapped_file.hpp>
#include <switchyard/io/folders/adapter_files.hpp>

namespace switchyard {
namespace detail {

/// Empty where the variable is not set.
inline std::string environment(const char* name) {
  const char* value = std::getenv(name);  // NOLINT(concurrency-mt-unsafe)
  return value == nullptr ? "" : value;
}

/// "name" or "owner/name".
inline bool is_hub_name(std::string_view name) {
  constexpr std::string_view letters = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789_-./";
  return !name.empty() && name.find_first_not_of(letters) == std::string_view::npos &&
         std::ranges::count(name, '/') <= 1 && !name.contains("..") && name.find_first_of("-./") != 0 &&
         !name.ends_with('/');
}

}  // namespace detail

/// The cache's folder, by the same variables and in the same order as huggingface_hub.
inline std::filesystem::path hub_cache() {
  const std::string home = detail::environment("HOME");
  for (const auto& [variable, below] : {std::pair{"HF_HUB_CACHE", ""},
                                        {"HUGGINGFACE_HUB_CACHE", ""},
                                        {"HF_HOME", "/hub"},
                                        {"XDG_CACHE_HOME", "/huggingface/hub"}}) {
    const std::string value = detail::environment(variable);
    if (!value.empty()) return (value.starts_with("~/") ? home + value.substr(1) : value) + below;
  }
  return home + "/.cache/huggingface/hub";
}

/// A folder of that name wins. Otherwise it is the cache's snapshot of the model's main branch.
inline std::filesystem::path find_model(std::string_view folder_or_name) {
  std::string name(folder_or_name);
  require(!name.empty(), "find_model", "expected a folder or a model's name, got an empty string");
  if (detail::is_folder(name)) return name;
  require(!detail::is_present(name), name,
          "expected a model's folder, got a file. Weights or a training checkpoint go in a folder with "
          "config.json");
  require(detail::is_hub_name(name), name, "there is no such folder");

  std::string entry = "models--" + name;
  if (const std::size_t slash = entry.find('/'); slash != std::string::npos) entry.replace(slash, 1, "--");
  const std::filesystem::path model = hub_cache() / entry;
  if (detail::is_present(model / "refs/main")) {
    const MappedFile reference(model / "refs/main");
    const std::string_view commit = reference.text().substr(0, reference.text().find_first_of("\r\n"));
    std::filesystem::path snapshot = model / "snapshots" / commit;
    if (detail::is_present(snapshot / "config.json")) return snapshot;
    detail::refuse_lone_adapter(snapshot);
  }
  require(detail::is_present(model / "refs/main") || !detail::is_folder(model / "snapshots"), name,
          "the cache has other revisions than main: give one of the folders in ",
          (model / "snapshots").string());
  fail(name, "there is no such folder, and no such model in ", hub_cache().string(),
       ". Download it with `hf download ", name, "` (from `pip install huggingface_hub`)");
}

}  // namespace switchyard
