// Fields of a protocol buffer, since SentencePiece does not install the headers of its messages.
#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>

#include <switchyard/core/basics/list.hpp>
#include <switchyard/io/files/byte_reader.hpp>

namespace switchyard::detail {

/// A field of bytes.
inline std::string proto_field(int number, std::string_view contents) {
  std::string field(1, static_cast<char>(number << 3 | 2));
  std::size_t length = contents.size();
  for (; length >= 0x80; length >>= 7) field += static_cast<char>(length | 0x80);
  field += static_cast<char>(length);
  return field.append(contents);
}

inline std::string proto_float(int number, float value) {
  return static_cast<char>(number << 3 | 5) +
         std::string(reinterpret_cast<const char*>(&value), sizeof value);
}

/// `value` is below 128.
inline std::string proto_small_integer(int number, int value) {
  return {static_cast<char>(number << 3), static_cast<char>(value)};
}

/// It keeps views of a message that SentencePiece has serialised.
class ProtoMessage {
 public:
  explicit ProtoMessage(std::string_view message) {
    ByteReader reader(message, "SentencePiece model", "a field");
    while (!reader.rest().empty()) {
      const std::uint64_t tag = read_varint(reader);
      Field& field = fields_.emplace_back(Field{tag >> 3});
      const std::uint64_t wire_type = tag & 7;
      if (wire_type == 0 || wire_type == 2) field.integer = read_varint(reader);
      if (wire_type != 0) field.bytes = reader.take(wire_type == 2 ? field.integer : wire_type == 1 ? 8 : 4);
    }
  }

  [[nodiscard]] std::uint64_t integer(std::uint64_t number, std::uint64_t fallback) const {
    for (const Field& field : fields_) {
      if (field.number == number) return field.integer;
    }
    return fallback;
  }

  [[nodiscard]] List<std::string_view> repeated(std::uint64_t number) const {
    List<std::string_view> found;
    for (const Field& field : fields_) {
      if (field.number == number) found.push_back(field.bytes);
    }
    return found;
  }

  [[nodiscard]] std::string_view bytes(std::uint64_t number) const {
    const List<std::string_view> found = repeated(number);
    return found.empty() ? std::string_view() : found.back();
  }

 private:
  struct Field {
    std::uint64_t number = 0;
    std::uint64_t integer = 0;
    std::string_view bytes{};
  };

  static std::uint64_t read_varint(ByteReader& reader) {
    std::uint64_t value = 0;
    for (int shift = 0; shift < 64; shift += 7) {
      const auto byte = reader.read<std::uint8_t>();
      value |= std::uint64_t{byte & 0x7FU} << shift;
      if (byte < 0x80) break;
    }
    return value;
  }

  List<Field> fields_;
};

}  // namespace switchyard::detail
