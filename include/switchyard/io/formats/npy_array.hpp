// One array, as numpy.save writes it.
#pragma once

#include <cstdint>
#include <cstdlib>
#include <cstring>
#include <filesystem>
#include <fstream>
#include <map>
#include <memory>
#include <optional>
#include <regex>
#include <sstream>
#include <string>
#include <utility>

#if __has_include(<xtensor/io/xnpy.hpp>)
#include <xtensor/io/xnpy.hpp>
#else
#include <xtensor/xnpy.hpp>
#endif

#include <switchyard/core/basics/list.hpp>
#include <switchyard/core/basics/scalar.hpp>

namespace switchyard::detail {

/// An array of any plain number type, in either order.
class NpyArray {
 public:
  /// `name` starts each message.
  NpyArray(std::string bytes, std::string name) : name_(std::move(name)) {
    const std::string header(header_of(bytes));
    static const std::regex form(
        R"(\{'descr': *'([<>|][ifucb]\d+)', *'fortran_order': *\w+, *'shape': *\(([\dL, ]*)\),? *\})");
    std::smatch found;
    if (header.size() > most_header_bytes || !std::regex_match(header, found, form))
      refuse_format("its header names no number type and shape");
    const std::map<std::string, Reader> readers{
        {"<f2", as<float16>},       {"<f4", as<float>},         {"<f8", as<double>},
        {"|b1", as<std::uint8_t>},  {"|u1", as<std::uint8_t>},  {"|i1", as<std::int8_t>},
        {"<i2", as<std::int16_t>},  {"<i4", as<std::int32_t>},  {"<i8", as<std::int64_t>},
        {"<u2", as<std::uint16_t>}, {"<u4", as<std::uint32_t>}, {"<u8", as<std::uint64_t>}};
    require(readers.contains(found[1]), name_, "expected little-endian real numbers, got ", found.str(1));
    read_ = readers.at(found[1]);
    const char width = found.str(1).back();
    require_room(found.str(2), width - '0', std::ssize(bytes));

    // xt::load_npy() must be told the type, and knows no float16. So the header is made to name unsigned
    // integers of the same width, whose bits are then read as the type that it named.
    const std::size_t type = bytes.find(header) + static_cast<std::size_t>(found.position(1));
    has_floats_ = std::exchange(bytes[type + 1], 'u') == 'f';
    std::istringstream stream(std::move(bytes));
    if (width == '1') load<std::uint8_t>(stream);
    if (width == '2') load<std::uint16_t>(stream);
    if (width == '4') load<std::uint32_t>(stream);
    if (width == '8') load<std::uint64_t>(stream);
  }

  static NpyArray read(const std::filesystem::path& file) {
    require(exists(file), file.string(), "there is no such file");
    std::ostringstream contents;
    contents << std::ifstream(file, std::ios::binary).rdbuf();
    return {std::move(contents).str(), file.string()};
  }

  [[nodiscard]] const std::string& name() const { return name_; }
  [[nodiscard]] const List<Index>& shape() const { return shape_; }
  [[nodiscard]] bool has_floats() const { return has_floats_; }

  /// Element `i`, counting in row-major order.
  double operator[](Index i) const {
    Index place = 0;
    for (Index axis = shape_.size() - 1; axis >= 0; i /= shape_[axis--])
      place += i % shape_[axis] * strides_[axis];
    return read_(static_cast<const char*>(values_.get()), place);
  }

 private:
  using Reader = double (*)(const char*, Index);

  static constexpr std::size_t most_header_bytes = 512;  // eight axes take under 256

  template <class T>
  static double as(const char* values, Index i) {
    T value{};
    std::memcpy(static_cast<void*>(&value), values + i * Index{sizeof value}, sizeof value);
    return static_cast<double>(value);
  }

  [[noreturn]] void refuse_format(std::string_view cause) const {
    fail(name_, "expected one array of numbers, as numpy.save writes it; save bfloat16 as float32 (", cause,
         ")");
  }

  /// It follows "\x93NUMPY", two bytes of version, and its own length. Its padding is left out.
  [[nodiscard]] std::string_view header_of(std::string_view bytes) const {
    if (!bytes.empty() && !bytes.starts_with('\x93')) refuse_format("it starts with other bytes");
    const std::size_t start = bytes.size() > 6 && bytes[6] == 1 ? 10 : 12;
    std::uint32_t length = 0;
    if (bytes.size() >= start) std::memcpy(&length, bytes.data() + 8, start - 8);
    require(bytes.size() >= start + length, name_, "is cut short, or cannot be read");
    const std::string_view padded = bytes.substr(start, length);
    return padded.substr(0, padded.find_last_not_of(" \n") + 1);
  }

  /// xtensor allocates whatever a header asks for before it reads any value, and lets the size wrap.
  void require_room(std::string shape, Index width, Index file_bytes) const {
    Index bytes = width;
    std::erase(shape, ' ');
    std::istringstream sizes(shape);
    for (std::string size; std::getline(sizes, size, ',');)
      bytes = checked_product(bytes, std::strtol(size.c_str(), nullptr, 10));
    require(bytes != 0, name_, "the array is empty");
    require(bytes < file_bytes, name_, "is cut short, or cannot be read");
  }

  template <class Bits>
  void load(std::istream& stream) {
    try {
      stream.exceptions(std::ios::failbit);  // xtensor does not notice a file that is cut short
      using Array = decltype(xt::load_npy<Bits>(stream));
      // It is made in place, since moving an xtensor adaptor may copy its values.
      const std::shared_ptr<const Array> array(new Array(xt::load_npy<Bits>(stream)));
      shape_.assign(array->shape().begin(), array->shape().end());
      strides_.assign(array->strides().begin(), array->strides().end());
      values_ = {array, array->data()};
    } catch (const std::ios::failure&) {
      fail(name_, "is cut short, or cannot be read");
    } catch (const std::exception& error) {
      refuse_format(error.what());
    }
  }

  std::string name_;
  Reader read_ = nullptr;
  bool has_floats_ = false;
  List<Index> shape_;
  List<Index> strides_;
  std::shared_ptr<const void> values_;
};

}  // namespace switchyard::detail
