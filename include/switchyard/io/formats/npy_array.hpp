// One array, as numpy.save writes it.
#pragma once

#include <cstdint>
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
    const bool lacks_header =
        bytes.empty() || (bytes.starts_with('\x93') && bytes.find('}') == std::string::npos);
    require(!lacks_header, name_, "is cut short, or cannot be read");

    // xt::load_npy() must be told the type, and knows no float16. So the header is made to name unsigned
    // integers of the same width, whose bits are then read as the type that it named.
    const std::string header = bytes.substr(0, most_bytes_to_type);
    std::smatch type;
    if (!std::regex_search(header, type, std::regex(R"('descr': *'([<>|][ifucb]\d+)')"))) {
      refuse_format("its header names no number type");
    }
    const std::map<std::string, Reader> readers{
        {"<f2", as<float16>},       {"<f4", as<float>},         {"<f8", as<double>},
        {"|b1", as<std::uint8_t>},  {"|u1", as<std::uint8_t>},  {"|i1", as<std::int8_t>},
        {"<i2", as<std::int16_t>},  {"<i4", as<std::int32_t>},  {"<i8", as<std::int64_t>},
        {"<u2", as<std::uint16_t>}, {"<u4", as<std::uint32_t>}, {"<u8", as<std::uint64_t>}};
    require(readers.contains(type[1]), name_, "expected little-endian real numbers, got ", type.str(1));
    read_ = readers.at(type[1]);
    has_floats_ = std::exchange(bytes[static_cast<std::size_t>(type.position(1)) + 1], 'u') == 'f';

    std::istringstream stream(std::move(bytes));
    const char width = type.str(1).back();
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

  static constexpr std::size_t most_bytes_to_type = 256;  // it is the header's first entry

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
    Index bytes = sizeof(Bits);
    for (const Index size : shape_) {
      require(size != 0, name_, "the array is empty");
      bytes = checked_product(bytes, size);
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
