// The files of a peft adapter, and the folders where one must not be.
#pragma once

#include <algorithm>
#include <array>
#include <filesystem>
#include <string>

#include <switchyard/core/basics/list.hpp>
#include <switchyard/io/formats/json.hpp>

namespace switchyard {

/// The settings, and then the weights in peft's order of preference. Any of them makes a folder's model an
/// adapted one.
inline constexpr std::array<const char*, 3> adapter_files{"adapter_config.json", "adapter_model.safetensors",
                                                          "adapter_model.bin"};

inline bool has_adapter(const std::filesystem::path& folder) {
  return std::ranges::any_of(adapter_files,
                             [&](const char* name) { return detail::is_present(folder / name); });
}

/// For a folder that a model is about to be saved in.
inline void require_no_adapter(const std::filesystem::path& folder) {
  for (const char* name : adapter_files) {
    require(!detail::is_present(folder / name), (folder / name).string(),
            "this adapter would be merged into the saved model whenever it is loaded: ",
            "move the adapter away, or choose another folder");
  }
}

namespace detail {

/// An adapter in a subfolder is one of perhaps several that the user keeps there, so none is applied.
inline void note_unused_adapters(const std::filesystem::path& folder, List<std::string>& notes) {
  std::error_code unreadable;
  for (const auto& entry : std::filesystem::directory_iterator(folder, unreadable)) {
    if (has_adapter(entry))
      notes.push_back(concat("The adapter in ", entry.path().string(),
                             " is not applied: to merge it, put its files beside the model's"));
  }
}

/// For a folder that lacks a model's config or weights.
inline void refuse_lone_adapter(const std::filesystem::path& folder) {
  if (!has_adapter(folder)) return;
  const auto base =
      JsonObject::read_if_present(folder / adapter_files[0]).get<std::string>("base_model_name_or_path", "");
  fail(folder.string(), "this is an adapter without its base model", base.empty() ? "" : ", ", base,
       ": put that model's files and the adapter's in one folder, and they are merged when it is loaded");
}

}  // namespace detail
}  // namespace switchyard
