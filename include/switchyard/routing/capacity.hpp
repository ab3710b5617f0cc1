// How many tokens of a group one expert may take.
#pragma once

#include <algorithm>
#include <array>
#include <charconv>
#include <cmath>
#include <concepts>
#include <cstdint>
#include <limits>
#include <string>
#include <type_traits>

#include <switchyard/core/basics/scalar.hpp>
#include <switchyard/core/basics/size.hpp>

namespace switchyard {

/// Libraries that turn a factor into slots by another formula. Capacity::per_expert() has each.
enum class Library : std::uint8_t { megatron, deepspeed, mesh, t5x, tutel, maxtext };

constexpr std::string_view name_of(Library library) {
  constexpr std::array names{"megatron", "deepspeed", "mesh", "t5x", "tutel", "maxtext"};
  return names[static_cast<std::size_t>(library)];
}

constexpr std::array<Library, 6> choices_for(Library /*kind*/) {
  return {Library::megatron, Library::deepspeed, Library::mesh,
          Library::t5x,      Library::tutel,     Library::maxtext};
}

/// Made by factor(), slots() or dropless(). A plain 1.25 is a factor.
class Capacity {
 public:
  enum class Kind : std::uint8_t { factor, slots, dropless };

  template <class Number>
    requires std::is_arithmetic_v<Number>
  Capacity(Number value);  // NOLINT(google-explicit-constructor)

  [[nodiscard]] Kind kind() const { return kind_; }
  /// The factor, for that kind.
  [[nodiscard]] double factor() const { return factor_; }

  /// C for a group of `tokens` real tokens. Dropless, it is `tokens`, which no expert can exceed.
  [[nodiscard]] Index per_expert(Index tokens, Index experts, Index top_k = 1) const {
    if (kind_ == Kind::slots) return count_;
    if (kind_ == Kind::dropless || tokens == 0) return tokens;
    // The other libraries round a binary product, in which 1.15 · 100 is just below 115.
    const auto whole = [](double value) { return static_cast<Index>(std::min(value, 0x1p62)); };
    const double even_share = as_double(tokens) * factor_ / as_double(experts);
    const Index choices = checked_product(top_k, tokens);
    constexpr Index least = 4;
    switch (library_) {
      case Library::deepspeed:
        return std::max(share_of(choices, experts), least);
      case Library::mesh:
        return std::max(std::min(tokens, whole(even_share)), least);
      case Library::t5x:
        return std::max(whole(std::nearbyint(even_share)), least);
      case Library::tutel:
        return checked_product(top_k, whole(factor_ * as_double(ceil_div(tokens, experts))));
      case Library::maxtext:
        return whole(factor_ * as_double(ceil_div(choices, experts)));
      default:
        return share_of(choices, experts);
    }
  }

  /// This factor as another library counts it. Megatron-Core's formula is ours.
  [[nodiscard]] Capacity like(Library library) const {
    Capacity counted = *this;
    if (kind_ == Kind::factor) counted.library_ = library;
    return counted;
  }
  [[nodiscard]] Library library() const { return library_; }
  /// "up", "down" or "nearest".
  [[nodiscard]] std::string_view rounding() const {
    if (library_ == Library::megatron || library_ == Library::deepspeed) return "up";
    return library_ == Library::t5x ? "nearest" : "down";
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

  /// ceil(count · 10^exponent · choices / experts) in integers: in binary, 1.1 · 100 / 10 would round up
  /// to 12.
  [[nodiscard]] Index share_of(Index choices, Index experts) const {
    __extension__ using Wide = __int128;
    constexpr Index most = std::numeric_limits<Index>::max();
    Wide above = Wide{count_} * choices;
    Wide below = experts;
    for (int i = 0; i < exponent_ && above / below <= most; ++i) above *= 10;
    for (int i = 0; i > exponent_ && below <= above; --i) below *= 10;
    return static_cast<Index>(std::min<Wide>((above + below - 1) / below, most));
  }

  Kind kind_ = Kind::dropless;
  double factor_ = 0;
  Index count_ = 0;  // the slots, or the factor's decimal digits
  int exponent_ = 0;
  Library library_ = Library::megatron;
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

template <class Number>
  requires std::is_arithmetic_v<Number>
Capacity::Capacity(Number value) : Capacity(switchyard::factor(value)) {
  static_assert(std::floating_point<Number>,
                "A whole number could be a factor or a count: write sy::factor(2) or sy::slots(2)");
}

/// C = count, whatever the size of the group.
inline Capacity slots(Index count) {
  require_positive(count, "capacity", "the number of slots");
  Capacity capacity;
  capacity.kind_ = Capacity::Kind::slots;
  capacity.count_ = count;
  return capacity;
}

template <std::floating_point Number>
Capacity slots(Number count) {
  static_assert(std::integral<Number>, "Slots are whole: for a capacity factor, write sy::factor(1.25)");
  return factor(count);
}

/// Every token is served.
inline Capacity dropless() { return {}; }

}  // namespace switchyard
