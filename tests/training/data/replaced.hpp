#pragma once

#include <string>
#include <string_view>

namespace switchyard::test {

inline std::string replaced(std::string_view text, char letter, std::string_view by) {
  std::string result;
  for (const char c : text) result += c == letter ? std::string(by) : std::string(1, c);
  return result;
}

}  // namespace switchyard::test
