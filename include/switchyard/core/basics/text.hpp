// Values as text, for messages and names.
#pragma once

#include <array>
#include <charconv>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <initializer_list>
#include <ostream>
#include <sstream>
#include <string>

namespace switchyard {
namespace detail {

/// A borrowed value that can be printed. With it, each new message costs the compiler only a list.
struct Printable {
  template <class T>
  explicit Printable(const T& part)
      : value(static_cast<const void*>(&part)),
        print([](std::ostream& out, const void* erased) { out << *static_cast<const T*>(erased); }) {}
  template <std::size_t Size>
  explicit Printable(const char (&text)[Size]) : value(text), print(print_text) {}

  static void print_text(std::ostream& out, const void* text) { out << static_cast<const char*>(text); }

  const void* value;
  void (*print)(std::ostream&, const void*);
};

[[gnu::noinline]] inline std::string join(std::initializer_list<Printable> parts) {
  std::ostringstream text;
  text.imbue(std::locale::classic());
  for (const Printable& part : parts) part.print(text, part.value);
  return text.str();
}

}  // namespace detail

/// Joins anything printable, whatever the host's locale. It is an object, since a function would lose to any
/// better match in its arguments' namespaces, such as nlohmann's concat.
inline constexpr auto concat = [](const auto&... parts) {
  return detail::join({detail::Printable(parts)...});
};

/// "a, b, c", or with `last` set to " or ", "a, b or c". `name` gives each item's text.
template <class Items, class Name = std::identity>
std::string listed(const Items& items, std::string_view last = ", ", const Name& name = {}) {
  std::string text;
  auto left = std::ssize(items);
  for (const auto& item : items) {
    --left;
    text += concat(name(item), left > 1 ? ", " : left == 1 ? last : "");
  }
  return text;
}

/// The fewest digits that read back as `value`.
inline std::string shortest_decimal(double value) {
  std::array<char, 32> text{};
  return {text.data(), std::to_chars(text.data(), text.data() + text.size(), value).ptr};
}

inline std::string hexadecimal(std::uint64_t value) {
  std::array<char, 16> text{};
  return {text.data(), std::to_chars(text.data(), text.data() + text.size(), value, 16).ptr};
}

}  // namespace switchyard
