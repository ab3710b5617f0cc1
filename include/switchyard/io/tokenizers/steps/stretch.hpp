// A part of a text, as the steps of encoding hand it on.
#pragma once

#include <cstddef>
#include <cstdint>
#include <string_view>

#include <switchyard/core/basics/function_ref.hpp>

namespace switchyard::detail {

struct Stretch {
  /// It decides whether a tokenizer puts a space in front.
  enum class Place : std::uint8_t { text_start, continuation, inside };

  std::string_view text;
  Place place = Place::inside;

  [[nodiscard]] Stretch part(std::size_t begin, std::size_t end) const {
    return {text.substr(begin, end - begin), begin == 0 ? place : Place::inside};
  }
};

/// It is never given an empty stretch.
using StretchSink = FunctionRef<void(Stretch)>;

}  // namespace switchyard::detail
