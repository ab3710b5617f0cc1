// The safetensors format: 8 bytes that give the length of a JSON header, the header, then the data.
#pragma once

#include <algorithm>
#include <cstdint>
#include <filesystem>
#include <iterator>
#include <map>
#include <span>
#include <string>
#include <utility>

#include <switchyard/core/distributed/partition.hpp>
#include <switchyard/io/files/byte_reader.hpp>
#include <switchyard/io/files/output_file.hpp>
#include <switchyard/io/formats/gather.hpp>
#include <switchyard/io/formats/json.hpp>
#include <switchyard/io/formats/stored_tensor.hpp>

namespace switchyard {

using Metadata = std::map<std::string, std::string>;

/// An int8 tensor's row scales are a float32 vector, under its own name with this ending.
inline constexpr const char* scales_suffix = "_scale";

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
  static List<Index> indices(const JsonObject& entry, const std::string& key) {
    const nlohmann::json& values = entry.at(key);
    if (!values.is_array() || !std::all_of(values.begin(), values.end(), detail::is_index)) {
      entry.refuse(key, "a list of whole numbers");
    }
    return values.get<std::vector<Index>>();
  }

  void add(const std::string& name, const JsonObject& entry) {
    const ElementType* type = find_element_type(&ElementType::name, entry.get<std::string>("dtype"));
    if (type == nullptr) entry.refuse("dtype", "a known type, such as F32 or BF16");
    const List<Index> shape = indices(entry, "shape");
    const Index bytes = bytes_of(*type, shape, entry.source());
    const List<Index> range = indices(entry, "data_offsets");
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

/// Collects views, and streams them to a file without a copy. What they view must live until write().
class SafetensorsWriter {
 public:
  /// `shape` is the one to record, where that is not [rows, cols]. An int8 tensor's scales go with it.
  void add(const std::string& name, const TensorView& values, std::optional<List<Index>> shape = {}) {
    add_piece(name, values, std::move(shape).value_or(List<Index>{values.rows, values.cols}),
              Piece::all(values.shape()));
  }

  /// For tensors that several processes hold. Each adds every tensor, in the same order and type, with its
  /// own piece in `values`, or with no data if it has none to write.
  void add_piece(const std::string& name, const TensorView& values, List<Index> shape, const Piece& piece) {
    add({name, element_type(values.dtype), std::move(shape), values, piece});
    if (values.dtype != DType::int8) return;
    add_piece(name + scales_suffix, {values.row_scales, DType::float32, values.rows, 1}, {piece.whole.rows},
              {{piece.whole.rows, 1}, piece.rows, {0, 1}});
  }

  void add(const std::string& name, std::span<const std::int64_t> values, List<Index> shape) {
    // Only the size of an element matters in the view.
    const TensorView row{std::as_bytes(values).data(), DType::float64, 1, std::ssize(values)};
    add({name, int64_elements(), std::move(shape), row, Piece::all(row.shape())});
  }

  /// As with OutputFile, the file appears whole or not at all.
  void write(const std::filesystem::path& path, const Metadata& metadata = {}) const {
    ProcessGroup alone;
    write(path, metadata, alone);
  }

  /// All of `members` call it. The first one alone writes the file. If `check` throws on any of them, the
  /// file does not appear.
  void write(const std::filesystem::path& path, const Metadata& metadata, ProcessGroup& members,
             FunctionRef<void()> check = {}) const {
    // With the widest elements first, every tensor is aligned although there are no gaps.
    List<Entry> entries;
    for (const Index size : {8, 4, 2, 1}) {
      std::ranges::copy_if(entries_, std::back_inserter(entries),
                           [&](const Entry& entry) { return entry.type.size == size; });
    }
    const std::string text = header(entries, metadata, path.string());
    const std::uint64_t length = text.size();

    std::optional<OutputFile> file;
    if (members.rank() == 0) {
      file.emplace(path).write(std::as_bytes(std::span(&length, 1)));
      file->write(text);
    }
    detail::Gatherer gatherer(members);
    for (const Entry& entry : entries) {
      if (entry.bytes() == 0) continue;
      gatherer.gather(entry.values, entry.piece,
                      [&](std::span<const std::byte> bytes) { file->write(bytes); });
    }
    if (check) check();
    members.wait_for_all();
    if (file) file->commit();
    members.wait_for_all();
  }

 private:
  struct Entry {
    std::string name;
    ElementType type;
    List<Index> shape;
    TensorView values;
    Piece piece;

    [[nodiscard]] Index bytes() const { return piece.whole.rows * piece.whole.cols * type.size; }
  };

  void add(Entry entry) {
    require(bytes_of(entry.type, entry.shape, entry.name) == entry.bytes(), entry.name, "the shape ",
            shape_text(entry.shape), " does not fit ", entry.bytes() / entry.type.size, " values");
    entries_.push_back(std::move(entry));
  }

  static std::string header(const List<Entry>& entries, const Metadata& metadata, const std::string& file) {
    nlohmann::json header = {{"__metadata__", metadata}};
    Index offset = 0;
    for (const Entry& entry : entries) {
      require(!header.contains(entry.name), file, "the name ", entry.name, " is taken");
      header[entry.name] = {{"dtype", entry.type.name},
                            {"shape", entry.shape},
                            {"data_offsets", {offset, offset + entry.bytes()}}};
      offset += entry.bytes();
    }
    std::string text;
    try {
      text = header.dump();
    } catch (const nlohmann::json::exception& error) {
      fail(file, "names and metadata must be UTF-8: ", error.what());
    }
    // Spaces pad the header, so that the data starts on a cache line.
    constexpr Index before = sizeof(std::uint64_t);
    const Index length = round_up(before + std::ssize(text), detail::cache_line) - before;
    require(length <= most_header_bytes, file, "a header of ", length, " bytes exceeds the limit of ",
            most_header_bytes);
    text.resize(static_cast<std::size_t>(length), ' ');
    return text;
  }

  List<Entry> entries_;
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
  TensorView view = both->first.view();
  view.row_scales = both->second.view().data;
  return Tensor::shared(view, both, both->first.origin());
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
