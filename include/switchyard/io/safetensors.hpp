// The safetensors format: 8 bytes that give the length of a JSON header, the header, then the data.
#pragma once

#include <algorithm>
#include <cstdint>
#include <filesystem>
#include <map>
#include <span>
#include <string>
#include <utility>

#include <switchyard/io/files/byte_reader.hpp>
#include <switchyard/io/formats/json.hpp>
#include <switchyard/io/formats/safetensors_writer.hpp>
#include <switchyard/io/formats/stored_tensor.hpp>
#include <switchyard/kernels/packed/panel_kernel.hpp>

namespace switchyard {

/// Maps a file and checks its header. No tensor's data is read.
class SafetensorsFile {
 public:
  explicit SafetensorsFile(const std::filesystem::path& path) : file_(detail::map_download(path)) {
    detail::ByteReader reader(file_.text(), file_.name(), "the header");
    const auto length = reader.read<std::uint64_t>();
    require(length <= std::uint64_t{most_header_bytes}, file_.name(), "not a safetensors file: a header of ",
            length, " bytes exceeds the limit of ", most_header_bytes);
    const auto header = JsonObject::parse(reader.take(length), file_.name());
    data_ = std::as_bytes(std::span(reader.rest()));
    for (const auto& item : header.values().items()) {
      if (item.key() != "__metadata__") {
        add(item.key(), header.object(item.key()));
      } else if (header.has(item.key())) {
        const JsonObject given = header.object(item.key());
        for (const auto& note : given.values().items())
          metadata_[note.key()] = given.get<std::string>(note.key());
      }
    }
    require_tiling();
  }

  [[nodiscard]] const StoredTensors& tensors() const { return tensors_; }
  [[nodiscard]] const Metadata& metadata() const { return metadata_; }
  [[nodiscard]] const StoredTensor& at(const std::string& name) const {
    require(tensors_.contains(name), file_.name(), "there is no tensor ", name);
    return tensors_.at(name);
  }

 private:
  void add(const std::string& name, const JsonObject& entry) {
    const ElementType* type = find_element_type(&ElementType::name, entry.get<std::string>("dtype"));
    if (type == nullptr) entry.refuse("dtype", "a known type, such as F32 or BF16");
    const List<Index> shape = entry.indices("shape");
    const Index bytes = bytes_of(*type, shape, entry.source());
    const List<Index> range = entry.indices("data_offsets");
    if (range.size() != 2 || range[0] < 0 || range[1] < range[0] || range[1] - range[0] != bytes) {
      entry.refuse("data_offsets", concat(bytes, " bytes apart for ", type->name, " ", shape_text(shape)));
    }
    require(range[1] <= std::ssize(data_), file_.name(), "the file is cut short: ", name, " ends at byte ",
            range[1], " of the data, and there are ", data_.size());
    tensors_.emplace(name, StoredTensor{file_, name, *type, shape, data_.data() + range[0]});
  }

  /// The format allows neither overlaps nor gaps. A gap is also what a name that is given twice leaves.
  void require_tiling() const {
    List<const StoredTensor*> order;
    for (const auto& entry : tensors_) order.push_back(&entry.second);
    std::ranges::sort(order, {}, [](const StoredTensor* t) { return std::pair(t->data, t->bytes()); });
    const std::byte* end = data_.data();
    for (const StoredTensor* tensor : order) {
      require(tensor->data == end, file_.name(), tensor->name,
              tensor->data < end ? " overlaps another tensor" : " follows bytes that belong to no tensor");
      end += tensor->bytes();
    }
    const Index spare = data_.data() + data_.size() - end;
    require(spare == 0, file_.name(), "the last ", spare, " bytes belong to no tensor");
  }

  MappedFile file_;
  std::span<const std::byte> data_;
  StoredTensors tensors_;
  Metadata metadata_;
};

/// `stored` as a matrix. An int8 one gets its row scales, which must be among `all`.
inline Tensor matrix_with_scales(const StoredTensor& stored, const StoredTensors& all) {
  Tensor values = stored.matrix();
  if (values.dtype() != DType::int8) return values;
  const auto found = all.find(stored.name + scales_suffix);
  if (found == all.end() || found->second.type.dtype != DType::float32 ||
      found->second.shape != List<Index>{values.rows()}) {
    fail(stored.source(), "int8 values need ", stored.name, scales_suffix, ", of F32 [", values.rows(), "]");
  }
  const auto both = std::make_shared<std::pair<Tensor, Tensor>>(std::move(values), found->second.matrix());
  return Tensor::shared(kernels::scaled_bytes(both->first.view(), both->second.view().data), both,
                        both->first.origin());
}

inline void write_tensors(const std::filesystem::path& path,
                          const List<std::pair<std::string, const Tensor*>>& tensors,
                          const Metadata& metadata = {}) {
  SafetensorsWriter writer;
  for (const auto& [name, tensor] : tensors) {
    require(tensor != nullptr && tensor->has_values(), path.string(), name, " has no values");
    writer.add(name, tensor->view());
  }
  writer.write(path, metadata);
}

/// Read-only views of the mapped file: convert() makes a writable copy. A vector is one row.
inline std::map<std::string, Tensor> read_tensors(const std::filesystem::path& path) {
  const SafetensorsFile file(path);
  std::map<std::string, Tensor> tensors;
  for (const auto& [name, stored] : file.tensors())
    tensors[name] = matrix_with_scales(stored, file.tensors());
  for (const auto& [name, stored] : file.tensors()) {
    if (stored.type.dtype == DType::int8) tensors.erase(name + scales_suffix);
  }
  return tensors;
}

}  // namespace switchyard
