// One call's router logits and their mask, from NumPy's .npy files.
#pragma once

#include <filesystem>
#include <optional>

#include <switchyard/io/logits/logits_array.hpp>

namespace switchyard {

/// `logits_file` is [batch, length, experts]. `mask_file` is [batch, length], with 0 for padding.
inline RecordedRouting read_router_logits(const std::filesystem::path& logits_file,
                                          const std::optional<std::filesystem::path>& mask_file,
                                          Context& context) {
  const auto read = [](const std::filesystem::path& file) {
    return detail::NamedArray::of(detail::NpyArray::read(file));
  };
  return detail::LogitsArray(read(logits_file), {Axis::batch, Axis::length, Axis::experts},
                             mask_file.transform(read))
      .routing(0, 0, context);
}

}  // namespace switchyard
