// Writes a safetensors file, from one process or from the pieces of several.
#pragma once

#include <algorithm>
#include <cstdint>
#include <filesystem>
#include <iterator>
#include <map>
#include <optional>
#include <span>
#include <string>
#include <utility>

#include <switchyard/core/distributed/partition.hpp>
#include <switchyard/io/files/output_file.hpp>
#include <switchyard/io/formats/gather.hpp>
#include <switchyard/io/formats/json.hpp>
#include <switchyard/io/formats/stored_tensor.hpp>

namespace switchyard {

using Metadata = std::map<std::string, std::string>;

/// An int8 tensor's row scales are a float32 vector, under its own name with this ending.
inline constexpr const char* scales_suffix = "_scale";

/// Collects views, and streams them to a file without a copy. What they view must live until write().
class SafetensorsWriter {
 public:
  /// `shape` is the one to record, where that is not [rows, cols]. An int8 tensor's scales go with it.
  void add(const std::string& name, const TensorView& values, std::optional<List<Index>> shape = {}) {
    add_piece(name, values, std::move(shape).value_or(List<Index>{values.rows, values.cols}),
              Piece::all(values.shape()));
  }

  /// For tensors that several processes hold. Each adds every tensor, in the same order and type, with its
  /// own piece in `values`, or with no data if it has none to write. Where `shape` is larger than
  /// `piece.whole`, further calls under the same name give the rows that follow.
  void add_piece(const std::string& name, const TensorView& values, List<Index> shape, const Piece& piece) {
    const Index rows =
        bytes_of(element_type(DType::int8), shape, name) / std::max<Index>(piece.whole.cols, 1);
    add(name, element_type(values.dtype), std::move(shape), {values, piece});
    if (values.dtype != DType::int8) return;
    add_piece(name + scales_suffix, {values.row_scales, DType::float32, values.rows, 1}, {rows},
              {{piece.whole.rows, 1}, piece.rows, {0, 1}});
  }

  void add(const std::string& name, std::span<const std::int64_t> values, List<Index> shape) {
    // Only the size of an element matters in the view.
    const TensorView row{std::as_bytes(values).data(), DType::float64, 1, std::ssize(values)};
    add(name, int64_elements(), std::move(shape), {row, Piece::all(row.shape())});
    entries_.back().require_whole();
  }

  /// Bytes that are whole cache lines, and will start on one. `lines` is null where another process has them.
  void add_lines(const std::string& name, const std::byte* lines, Index bytes) {
    const TensorView row{lines, DType::int8, 1, bytes};
    add(name, byte_elements(), {row.cols}, {row, Piece::all(row.shape())});
    entries_[latest_[name]].alignment = detail::cache_line;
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
    // With the strictest alignment first, every tensor is aligned although there are no gaps.
    List<Entry> entries;
    for (const Index alignment : {detail::cache_line, Index{8}, Index{4}, Index{2}, Index{1}}) {
      std::ranges::copy_if(entries_, std::back_inserter(entries),
                           [&](const Entry& entry) { return entry.alignment == alignment; });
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
      for (const Rows& part : entry.parts) {
        if (entry.bytes > 0)
          gatherer.gather(part.values, part.piece,
                          [&](std::span<const std::byte> bytes) { file->write(bytes); });
      }
    }
    if (check) check();
    members.wait_for_all();
    if (file) file->commit();
    members.wait_for_all();
  }

 private:
  struct Rows {
    TensorView values;
    Piece piece;
  };

  struct Entry {
    std::string name;
    ElementType type;
    List<Index> shape;
    Index alignment = type.size;
    List<Rows> parts{};
    Index bytes = 0;  ///< Of the parts.

    [[nodiscard]] bool is_whole() const { return bytes == bytes_of(type, shape, name); }
    void require_whole() const {
      require(is_whole(), name, "the shape ", shape_text(shape), " does not fit ", bytes / type.size,
              " values");
    }
  };

  void add(const std::string& name, const ElementType& type, List<Index> shape, const Rows& rows) {
    if (!latest_.contains(name) || entries_[latest_[name]].is_whole()) {
      latest_[name] = entries_.size();
      entries_.push_back({name, type, std::move(shape)});
    }
    Entry& entry = entries_[latest_[name]];
    require(entry.type.name == type.name, name, "its parts must have one type, got ", entry.type.name,
            " and ", type.name);
    entry.parts.push_back(rows);
    entry.bytes += rows.piece.whole.rows * rows.piece.whole.cols * type.size;
  }

  static std::string header(const List<Entry>& entries, const Metadata& metadata, const std::string& file) {
    nlohmann::json header = {{"__metadata__", metadata}};
    Index offset = 0;
    for (const Entry& entry : entries) {
      require(!header.contains(entry.name), file, "the name ", entry.name, " is taken");
      entry.require_whole();
      header[entry.name] = {{"dtype", entry.type.name},
                            {"shape", entry.shape},
                            {"data_offsets", {offset, offset + entry.bytes}}};
      offset += entry.bytes;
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
  std::map<std::string, Index> latest_;  // the entry of each name
};

}  // namespace switchyard
