// Router logits and their mask, from NumPy's .npy files.
#pragma once

#include <cstring>
#include <filesystem>
#include <fstream>
#include <map>
#include <optional>
#include <string>

#if __has_include(<xtensor/io/xnpy.hpp>)
#include <xtensor/io/xnpy.hpp>
#else
#include <xtensor/xnpy.hpp>
#endif

#include <switchyard/routing/recorded.hpp>

namespace switchyard {
namespace detail {

/// An array of any plain number type, in either order.
class NpyArray {
 public:
  explicit NpyArray(const std::filesystem::path& file) : name_(file.string()), stored_(load(file)) {
    const std::map<std::string, Reader> readers{
        {"<f2", as<float16>},       {"<f4", as<float>},         {"<f8", as<double>},
        {"|b1", as<std::uint8_t>},  {"|u1", as<std::uint8_t>},  {"|i1", as<std::int8_t>},
        {"<i2", as<std::int16_t>},  {"<i4", as<std::int32_t>},  {"<i8", as<std::int64_t>},
        {"<u2", as<std::uint16_t>}, {"<u4", as<std::uint32_t>}, {"<u8", as<std::uint64_t>}};
    require(readers.contains(stored_.m_typestring), name_, "expected little-endian real numbers, got ",
            stored_.m_typestring);
    read_ = readers.at(stored_.m_typestring);
    auto bytes = static_cast<Index>(stored_.m_word_size);
    for (const std::size_t size : stored_.m_shape) {
      require(size > 0, name_, "the array is empty");
      shape_.push_back(static_cast<Index>(size));
      bytes = checked_product(bytes, shape_.back());
    }
  }

  [[nodiscard]] const List<Index>& shape() const { return shape_; }
  [[nodiscard]] bool has_floats() const { return stored_.m_typestring[1] == 'f'; }

  /// Element `i`, counting in row-major order.
  double operator[](Index i) const {
    if (!stored_.m_fortran_order) return read_(stored_.m_buffer, i);
    Index place = 0;
    for (Index axis = shape_.size() - 1; axis >= 0; i /= shape_[axis--])
      place = place * shape_[axis] + i % shape_[axis];
    return read_(stored_.m_buffer, place);
  }

 private:
  using Reader = double (*)(const char*, Index);

  template <class T>
  static double as(const char* values, Index i) {
    T value{};
    std::memcpy(static_cast<void*>(&value), values + i * Index{sizeof value}, sizeof value);
    return static_cast<double>(value);
  }

  /// xt::load_npy() needs to be told the type, and does not notice a file that is cut short.
  static xt::detail::npy_file load(const std::filesystem::path& file) {
    require(exists(file), file.string(), "there is no such file");
    std::ifstream stream(file, std::ios::binary);
    try {
      stream.exceptions(std::ios::failbit);
      return xt::detail::load_npy_file(stream);
    } catch (const std::ios::failure&) {
      fail(file.string(), "is cut short, or cannot be read");
    } catch (const std::exception& error) {
      fail(file.string(),
           "expected one array of numbers, as numpy.save writes it; save bfloat16 as float32 (", error.what(),
           ")");
    }
  }

  std::string name_;
  xt::detail::npy_file stored_;
  Reader read_ = nullptr;
  List<Index> shape_;
};

inline List<std::uint8_t> read_mask(const std::filesystem::path& file, Shape tokens) {
  const NpyArray mask(file);
  require(mask.shape() == List<Index>{tokens.rows, tokens.cols}, file.string(), "expected a mask of shape ",
          tokens, ", as the logits have");
  List<std::uint8_t> is_real(tokens.rows * tokens.cols);
  for (Index i = 0; i < is_real.size(); ++i) {
    // An additive attention mask has 0 for a real token, and would read the wrong way round.
    require(mask[i] == 0 || mask[i] == 1, file.string(),
            "expected 1 for a real token and 0 for padding, got ", mask[i]);
    is_real[i] = mask[i] == 1 ? 1 : 0;
  }
  return is_real;
}

}  // namespace detail

/// `logits_file` is [batch, length, experts]. `mask_file` is [batch, length], with 0 for padding.
inline RecordedRouting read_router_logits(const std::filesystem::path& logits_file,
                                          const std::optional<std::filesystem::path>& mask_file,
                                          Context& context) {
  const detail::NpyArray stored(logits_file);
  const List<Index>& shape = stored.shape();
  require(shape.size() == 3, logits_file.string(), "expected logits of shape [batch, length, experts], got ",
          shape.size(), " dimensions: reshape them, with a batch of 1 if they are one sequence");
  require(stored.has_floats(), logits_file.string(), "expected logits in floating point, got whole numbers");
  Matrix<double> logits(shape[0] * shape[1], shape[2]);
  for (Index i = 0; i < logits.rows() * logits.cols(); ++i) logits.row(0)[i] = stored[i];
  const List<std::uint8_t> mask =
      mask_file ? detail::read_mask(*mask_file, {shape[0], shape[1]}) : List<std::uint8_t>();
  return {std::move(logits), TokenLayout(shape[0], shape[1], mask), context};
}

}  // namespace switchyard
