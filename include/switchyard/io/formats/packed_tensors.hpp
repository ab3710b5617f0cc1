// Packed weights in a safetensors file. Each is a vector of U8, and the file's metadata gives its type and
// shape. docs/formats.md has the details.
#pragma once

#include <algorithm>
#include <array>
#include <string>

#include <switchyard/io/safetensors.hpp>
#include <switchyard/kernels/packed/layout.hpp>

namespace switchyard::detail {

inline constexpr const char* packings_key = "switchyard_packed";

/// A packed matrix's entry under `packings_key`.
inline nlohmann::json packing_json(const kernels::PackedLayout& layout) {
  return {{"dtype", name_of(layout.dtype())}, {"shape", {layout.shape().rows, layout.shape().cols}}};
}

inline void read_packing(const JsonObject& entry, StoredTensor& tensor) {
  constexpr std::array types{DType::float32, DType::bfloat16, DType::int8, DType::int4};
  const auto* const dtype =
      std::ranges::find(types, entry.get<std::string>("dtype"), [](DType type) { return name_of(type); });
  if (dtype == types.end()) entry.refuse("dtype", "float32, bfloat16, int8 or int4");
  const List<Index> shape = entry.indices("shape");
  const Index values = bytes_of(byte_elements(), shape, entry.source());
  // No value takes less than half a byte. This keeps the layout's arithmetic in range.
  if (shape.size() != 2 || values == 0 || values / 2 > tensor.bytes())
    entry.refuse("shape", concat("that of a matrix which fits in ", tensor.bytes(), " bytes"));
  const Index bytes = kernels::PackedLayout({shape[0], shape[1]}, *dtype).bytes();
  require(tensor.type.name == byte_elements().name && tensor.shape == List<Index>{bytes}, tensor.source(),
          "packed ", name_of(*dtype), " values of shape ", shape_text(shape), " take U8 [", bytes, "], got ",
          tensor.type.name, " ", shape_text(tensor.shape));
  tensor.packing = {*dtype, bytes};
  tensor.shape = shape;
}

/// The file's tensors, of which the packed ones have their packing.
inline StoredTensors tensors_with_packings(const std::filesystem::path& path) {
  const SafetensorsFile file(path);
  StoredTensors tensors = file.tensors();
  if (!file.metadata().contains(packings_key)) return tensors;
  const JsonObject entries =
      JsonObject::parse(file.metadata().at(packings_key), concat(path.string(), ": ", packings_key));
  for (const auto& item : entries.values().items()) {
    require(tensors.contains(item.key()), entries.source(), "there is no tensor ", item.key());
    read_packing(entries.object(item.key()), tensors.at(item.key()));
  }
  return tensors;
}

}  // namespace switchyard::detail
