// The library's exception, and checks that stay on under NDEBUG.
#pragma once

#include <initializer_list>
#include <stdexcept>
#include <string>
#include <string_view>
#include <type_traits>

#include <switchyard/core/basics/text.hpp>

namespace switchyard {

/// Every refusal: "operation: what was expected, and what was found".
class Error : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

/// A NaN or an infinity where a number was needed. In training, it means that the model has diverged.
class NotFinite : public Error {
 public:
  using Error::Error;
};

namespace detail {

[[noreturn, gnu::cold, gnu::noinline]] inline void throw_error(std::string_view operation,
                                                               std::initializer_list<Printable> parts) {
  throw Error(concat(operation, ": ", join(parts)));
}

/// String literals of all lengths become one type, so that most messages share their compiled code.
template <class T>
using PartOf = std::conditional_t<std::is_array_v<T>, const std::remove_extent_t<T>*, T>;

}  // namespace detail

template <class... Parts>
[[noreturn, gnu::cold, gnu::noinline]] void fail(std::string_view operation, const Parts&... parts) {
  detail::throw_error(operation, {detail::Printable(parts)...});
}

/// The message is only put together on failure, so a passing check allocates nothing.
template <class... Parts>
void require(bool holds, std::string_view operation, const Parts&... parts) {
  if (!holds) fail<detail::PartOf<Parts>...>(operation, parts...);
}

}  // namespace switchyard
