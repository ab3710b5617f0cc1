// A tensor of any rank as it lies in a mapped file, whatever the file's format.
#pragma once

#include <algorithm>
#include <array>
#include <bit>
#include <cstring>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <string_view>

#include <switchyard/core/basics/list.hpp>
#include <switchyard/core/tensor.hpp>
#include <switchyard/io/files/mapped_file.hpp>

namespace switchyard {

static_assert(std::endian::native == std::endian::little, "checkpoints are read in place");

inline constexpr Index most_dimensions = 8;

struct ElementType {
  std::string_view name;           ///< As safetensors spells it.
  std::string_view torch_storage;  ///< The class that holds it in a torch archive, if there is one.
  Index size = 0;
  std::optional<DType> dtype{};  ///< Unset: no weight has this type.
};

inline constexpr std::array<ElementType, 15> element_types{{
    {"F32", "torch.FloatStorage", 4, DType::float32},
    {"BF16", "torch.BFloat16Storage", 2, DType::bfloat16},
    {"F16", "torch.HalfStorage", 2, DType::float16},
    {"F64", "torch.DoubleStorage", 8, DType::float64},
    {"I8", "torch.CharStorage", 1, DType::int8},
    {"I16", "torch.ShortStorage", 2},
    {"I32", "torch.IntStorage", 4},
    {"I64", "torch.LongStorage", 8},
    {"U8", "torch.ByteStorage", 1},
    {"BOOL", "torch.BoolStorage", 1},
    {"U16", "", 2},
    {"U32", "", 4},
    {"U64", "", 8},
    {"F8_E4M3", "", 1},
    {"F8_E5M2", "", 1},
}};

/// The type whose `field` is `value`, or null.
template <class Field>
const ElementType* find_element_type(Field ElementType::* field, const std::type_identity_t<Field>& value) {
  const auto found = std::ranges::find(element_types, value, field);
  return found == element_types.end() ? nullptr : &*found;
}

inline const ElementType& element_type(DType dtype) { return *find_element_type(&ElementType::dtype, dtype); }
inline const ElementType& byte_elements() { return *find_element_type(&ElementType::name, "U8"); }
inline const ElementType& int64_elements() { return *find_element_type(&ElementType::name, "I64"); }

/// "[2, 3]"
inline std::string shape_text(const List<Index>& shape) { return "[" + listed(shape) + "]"; }

/// The bytes that a tensor of this shape takes. `source` starts the message if it is no shape.
inline Index bytes_of(const ElementType& type, const List<Index>& shape, std::string_view source) {
  require(shape.size() <= most_dimensions, source, shape.size(), " dimensions exceed the limit of ",
          most_dimensions);
  Index bytes = type.size;
  for (const Index extent : shape) {
    if (extent < 0 || __builtin_mul_overflow(bytes, std::max<Index>(extent, 1), &bytes)) {
      fail(source, "the shape ", shape_text(shape), " is negative or too large");
    }
  }
  return std::ranges::contains(shape, 0) ? 0 : bytes;
}

/// The form of a packed matrix.
struct Packing {
  DType dtype = DType::float32;
  Index bytes = 0;

  friend bool operator==(const Packing&, const Packing&) = default;
};

/// Its reader has checked that every element lies inside the file.
struct StoredTensor {
  MappedFile file;
  std::string name;
  ElementType type;
  List<Index> shape;
  const std::byte* data = nullptr;
  List<Index> strides{};             ///< In elements. Empty: row-major with no gaps.
  std::string name_in_file{};        ///< Set where `name` has lost a wrapper's prefix.
  std::optional<Packing> packing{};  ///< Where set, `shape` is that of the plain values.

  /// "file: name", to start a message.
  [[nodiscard]] std::string source() const {
    return file.name() + ": " + (name_in_file.empty() ? name : name_in_file);
  }
  /// Keeps the file mapped for a tensor that views it.
  [[nodiscard]] std::shared_ptr<const Origin> origin() const {
    return std::make_shared<const Origin>(Origin{file.keeper(), source()});
  }
  [[nodiscard]] Index bytes() const { return packing ? packing->bytes : bytes_of(type, shape, name); }
  [[nodiscard]] Index size() const { return bytes() / type.size; }

  /// Where element `i`, counted in row-major order, lies.
  [[nodiscard]] const std::byte* element(Index i) const {
    if (strides.empty()) return data + i * type.size;
    Index offset = 0;
    for (Index axis = shape.size() - 1; axis >= 0; --axis) {
      offset += i % shape[axis] * strides[axis];
      i /= shape[axis];
    }
    return data + offset * type.size;
  }

  /// The last dimension by all the others. It views the file, unless the elements have to be put in order.
  [[nodiscard]] Tensor matrix() const {
    if (!type.dtype) fail(source(), "expected floating-point or int8 values, got ", type.name);
    const Index count = size();
    if (count == 0) return {};
    const Index cols = shape.empty() ? 1 : shape.back();
    if (strides.empty()) {
      const auto kept = origin();
      return Tensor::shared({data, *type.dtype, count / cols, cols}, kept, kept.get());
    }
    const auto memory = std::make_shared<detail::Memory>(bytes());
    copy_to(memory->data());
    return Tensor::shared({memory->data(), *type.dtype, count / cols, cols}, memory);
  }

  /// A copy of an I64 tensor's values.
  [[nodiscard]] List<std::int64_t> integers() const {
    if (type.name != "I64") fail(source(), "expected I64 values, got ", type.name);
    List<std::int64_t> values(size());
    copy_to(reinterpret_cast<std::byte*>(values.data()));
    return values;
  }

  /// Bit for bit. Two names for the same memory are compared without reading it.
  [[nodiscard]] bool equals(const StoredTensor& other) const {
    if (type.name != other.type.name || shape != other.shape || packing != other.packing) return false;
    if (strides == other.strides && data == other.data) return true;
    if (strides.empty() && other.strides.empty()) {
      return std::memcmp(data, other.data, static_cast<std::size_t>(bytes())) == 0;
    }
    for (Index i = 0, count = size(); i < count; ++i) {
      if (!std::equal(element(i), element(i) + type.size, other.element(i))) return false;
    }
    return true;
  }

 private:
  void copy_to(std::byte* to) const {
    for (Index i = 0, count = size(); i < count; ++i) std::copy_n(element(i), type.size, to + i * type.size);
    file.require_unchanged();
  }
};

using StoredTensors = std::map<std::string, StoredTensor>;

}  // namespace switchyard
