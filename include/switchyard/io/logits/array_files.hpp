// The arrays of an .npy, an .npz or a safetensors file, which is known by its first bytes.
#pragma once

#include <algorithm>
#include <cstring>

#include <switchyard/io/formats/zip_entries.hpp>
#include <switchyard/io/logits/named_array.hpp>
#include <switchyard/io/safetensors.hpp>

namespace switchyard::detail {

/// An array is read only when it is opened, so that a file's layers need not all be in memory.
struct ArrayEntry {
  std::string key;  ///< Empty in an .npy file.
  std::function<NamedArray()> open;
};

inline NamedArray array_of(const StoredTensor& tensor) {
  require(tensor.size() > 0, tensor.source(), "the array is empty");
  if (tensor.type.dtype) {
    const Tensor values = tensor.matrix();
    return {tensor.source(), tensor.shape, tensor.type.dtype != DType::int8,
            [values](Index i) { return values(i / values.cols(), i % values.cols()); }};
  }
  require(!tensor.type.name.starts_with('F'), tensor.source(), "expected 16 bits or more, got ",
          tensor.type.name);
  return {tensor.source(), tensor.shape, false, [tensor](Index i) {
            std::uint64_t bits = 0;
            std::memcpy(&bits, tensor.element(i), static_cast<std::size_t>(tensor.type.size));
            const auto spare = static_cast<int>(64 - 8 * tensor.type.size);
            return static_cast<double>(static_cast<std::int64_t>(bits << spare) >> spare);
          }};
}

/// Shorter numbers first, so that layer.2 comes before layer.10.
inline bool is_before_by_number(const std::string& a, const std::string& b) {
  const auto padded = [](const std::string& name) {
    std::string text;
    for (std::size_t at = 0, end = 0; at < name.size(); at = end) {
      end = std::min(name.find_first_not_of("0123456789", at), name.size());
      text += end == at
                  ? name.substr(end++, 1)
                  : std::string(20 - std::min<std::size_t>(20, end - at), '0') + name.substr(at, end - at);
    }
    return text;
  };
  return padded(a) < padded(b);
}

inline List<ArrayEntry> arrays_in(const std::filesystem::path& path) {
  require(exists(path), path.string(), "there is no such file");
  const MappedFile file(path);
  List<ArrayEntry> entries;
  if (file.text().starts_with("PK")) {
    for (const std::string& name : zip_names(file)) {
      require(name.ends_with(".npy"), file.name(), "expected the arrays of an .npz, got ", name,
              ": in place of torch.save, use safetensors or numpy.savez");
      const std::string key = name.substr(0, name.size() - 4);
      entries.push_back(
          {key, [=] { return NamedArray::of({unzipped(file, name), file.name() + ": " + key}); }});
    }
  } else if (file.text().size() > 8 && file.text()[8] == '{') {
    const SafetensorsFile tensors(path);
    for (const auto& [name, tensor] : tensors.tensors())
      entries.push_back({name, [kept = tensor] { return array_of(kept); }});
    std::ranges::sort(entries, is_before_by_number, &ArrayEntry::key);
  } else {
    entries.push_back({"", [path] { return NamedArray::of(NpyArray::read(path)); }});
  }
  require(!entries.empty(), path.string(), "it has no array");
  return entries;
}

}  // namespace switchyard::detail
