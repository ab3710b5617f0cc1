// Token layouts drawn as text.
#pragma once

#include <cstdint>
#include <initializer_list>
#include <string_view>

#include <switchyard/core/token_layout.hpp>

namespace switchyard::test {

/// One string for each sequence, with a dot for padding and any other letter for a real token.
inline TokenLayout layout_of(std::initializer_list<std::string_view> sequences) {
  TokenLayout layout;
  for (const std::string_view sequence : sequences) {
    List<std::uint8_t> mask;
    for (const char letter : sequence) mask.push_back(letter == '.' ? 0 : 1);
    layout.add_sequence(mask.size(), mask.data());
  }
  return layout;
}

/// Spreads `tokens` over the real rows of `layout`, with `filler` in the padding.
template <class T>
Matrix<T> padded(const Matrix<T>& tokens, const TokenLayout& layout, std::type_identity_t<T> filler) {
  Matrix<T> rows(layout.rows(), tokens.cols());
  fill(rows.view(), filler);
  for (Index row = 0, token = 0; row < layout.rows(); ++row) {
    if (layout.is_real(row)) std::copy_n(tokens.row(token++), tokens.cols(), rows.row(row));
  }
  return rows;
}

}  // namespace switchyard::test
