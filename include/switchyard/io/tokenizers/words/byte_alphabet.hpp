// A byte-level vocabulary spells each byte as a printable character: a space as Ġ, for example.
#pragma once

#include <array>
#include <cstddef>
#include <string>
#include <string_view>

#include <switchyard/io/files/utf8.hpp>

namespace switchyard::detail {

class ByteAlphabet {
 public:
  /// A byte that is printable in Latin-1 stands for itself. The others take the codes from 256 on, in order.
  constexpr ByteAlphabet() {
    bytes_.fill(-1);
    std::size_t spare = 256;
    for (std::size_t byte = 0; byte < 256; ++byte) {
      const bool is_printable = (byte > ' ' && byte <= '~') || (byte > 0xA0 && byte != 0xAD);
      const std::size_t code = is_printable ? byte : spare++;
      codes_[byte] = static_cast<int>(code);
      bytes_[code] = static_cast<int>(byte);
    }
  }

  [[nodiscard]] std::string piece_of(std::string_view bytes) const {
    std::string piece;
    for (const char byte : bytes) append_character(codes_[static_cast<unsigned char>(byte)], piece);
    return piece;
  }

  /// A piece with a character from outside the alphabet stands for itself.
  [[nodiscard]] std::string bytes_of(std::string_view piece) const {
    std::string bytes;
    for (std::string_view rest = piece; !rest.empty();) {
      const Character character = first_character(rest);
      const auto code = static_cast<std::size_t>(character.code);
      if (code >= bytes_.size() || bytes_[code] < 0) return std::string(piece);
      bytes += static_cast<char>(bytes_[code]);
      rest.remove_prefix(character.size);
    }
    return bytes;
  }

 private:
  std::array<int, 256> codes_{};
  std::array<int, 512> bytes_{};
};

inline constexpr ByteAlphabet byte_alphabet;

}  // namespace switchyard::detail
