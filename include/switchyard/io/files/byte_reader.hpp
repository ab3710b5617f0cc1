// Reads binary headers from front to back, and never past their end.
#pragma once

#include <cstdint>
#include <cstring>
#include <string>
#include <string_view>
#include <utility>

#include <switchyard/core/error.hpp>

namespace switchyard::detail {

class ByteReader {
 public:
  /// `source` and `what` name the file and the part of it in an error.
  ByteReader(std::string_view bytes, std::string source, std::string what)
      : rest_(bytes), source_(std::move(source)), what_(std::move(what)) {}

  [[nodiscard]] std::string_view rest() const { return rest_; }

  std::string_view take(std::uint64_t count) {
    require(count <= rest_.size(), source_, "the file is cut short or damaged: ", what_,
            " runs past its end");
    const std::string_view taken = rest_.substr(0, count);
    rest_.remove_prefix(count);
    return taken;
  }

  /// Little-endian, and of any alignment.
  template <class Number>
  Number read() {
    Number number{};
    std::memcpy(&number, take(sizeof number).data(), sizeof number);
    return number;
  }

 private:
  std::string_view rest_;
  std::string source_;
  std::string what_;
};

}  // namespace switchyard::detail
