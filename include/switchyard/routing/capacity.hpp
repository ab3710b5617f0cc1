// How many tokens of a group one expert may take.
#pragma once

#include <algorithm>
#include <array>
#include <charconv>
#include <concepts>
#include <cstdint>
#include <limits>
#include <string>

#include <switchyard/core/basics/scalar.hpp>
#include <switchyard/core/basics/size.hpp>

namespace switchyard {

/// Made by factor(), slots() or dropless().
class Capacity {
 public:
  enum class Kind : std::uint8_t { factor, slots, dropless };

  [[nodiscard]] Kind kind() const { return kind_; }
  /// The factor, for that kind.
  [[nodiscard]] double factor() const { return factor_; }

  /// C for a group of `tokens` real tokens. Dropless, it is `tokens`, which no expert can exceed.
  [[nodiscard]] Index per_expert(Index tokens, Index experts, Index top_k = 1) const {
    if (kind_ == Kind::slots) return count_;
    if (kind_ == Kind::dropless || tokens == 0) return tokens;
    // ceil(count · 10^exponent · k · S / N) in integers: in binary, 1.1 · 100 / 10 would round up to 12.
    __extension__ using Wide = __int128;
    constexpr Index most = std::numeric_limits<Index>::max();
    Wide above = Wide{count_} * checked_product(top_k, tokens);
    Wide below = experts;
    for (int i = 0; i < exponent_ && above / below <= most; ++i) above *= 10;
    for (int i = 0; i > exponent_ && below <= above; --i) below *= 10;
    return static_cast<Index>(std::min<Wide>((above + below - 1) / below, most));
  }

  /// "1.25", "64 slots" or "dropless".
  [[nodiscard]] std::string label() const {
    if (kind_ == Kind::dropless) return "dropless";
    if (kind_ == Kind::slots) return concat(count_, " slots");
    return shortest_decimal(factor_);
  }

  friend bool operator==(const Capacity&, const Capacity&) = default;

 private:
  template <class Number>
  friend Capacity factor(Number value);
  friend Capacity slots(Index count);
  friend Capacity dropless();

  Capacity() = default;

  Kind kind_ = Kind::dropless;
  double factor_ = 0;
  Index count_ = 0;  // the slots, or the factor's decimal digits
  int exponent_ = 0;
};

/// C = ceil(value · top_k · tokens / experts), taking `value` as the decimal that was written.
template <class Number>
Capacity factor(Number value) {
  using Written = std::conditional_t<std::same_as<Number, float>, float, double>;
  const auto written = static_cast<Written>(value);
  require(is_finite(written) && written > 0, "capacity factor", "must be a finite number above 0, got ",
          written);

  // The shortest digits that read back as `value`, in the form d.ddde±xx.
  std::array<char, 32> text{};
  const char* end =
      std::to_chars(text.data(), text.data() + text.size(), written, std::chars_format::scientific).ptr;
  Capacity capacity;
  capacity.kind_ = Capacity::Kind::factor;
  std::from_chars(text.data(), end, capacity.factor_);
  const char* letter = text.data();
  int digits = 0;
  for (; *letter != 'e'; ++letter) {
    if (*letter == '.') continue;
    capacity.count_ = capacity.count_ * 10 + (*letter - '0');
    ++digits;
  }
  std::from_chars(letter + (letter[1] == '+' ? 2 : 1), end, capacity.exponent_);
  capacity.exponent_ -= digits - 1;
  return capacity;
}

/// C = count, whatever the size of the group.
inline Capacity slots(Index count) {
  require_positive(count, "capacity", "the number of slots");
  Capacity capacity;
  capacity.kind_ = Capacity::Kind::slots;
  capacity.count_ = count;
  return capacity;
}

/// A fraction is meant for factor().
template <std::floating_point Number>
Capacity slots(Number count) = delete;

/// Every token is served.
inline Capacity dropless() { return {}; }

}  // namespace switchyard
