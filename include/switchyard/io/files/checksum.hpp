// Tells a file's contents from any others.
#pragma once

#include <filesystem>
#include <string>
#include <string_view>

#include <zlib.h>

#include <switchyard/io/files/descriptor.hpp>

namespace switchyard::detail {

/// The length and the CRC-32 of some bytes. It guards against accidents, not against forgery.
class Checksum {
 public:
  static Checksum of_file(const std::filesystem::path& file) {
    Checksum sum;
    for_each_stretch(file, [&](std::string_view bytes) { sum.add(bytes); });
    return sum;
  }

  void add(std::string_view bytes) {
    crc_ = crc32_z(crc_, reinterpret_cast<const Bytef*>(bytes.data()), bytes.size());
    bytes_ += std::ssize(bytes);
  }

  [[nodiscard]] Index bytes() const { return bytes_; }
  /// "<length>-<CRC in hexadecimal>"
  [[nodiscard]] std::string str() const { return concat(bytes_, '-', hexadecimal(crc_)); }

 private:
  Index bytes_ = 0;
  uLong crc_ = 0;
};

}  // namespace switchyard::detail
