// The keys and values that one attention sublayer reads.
#pragma once

#include <cstdint>

#include <switchyard/core/basics/list.hpp>
#include <switchyard/core/basics/tensor_view.hpp>
#include <switchyard/core/token_layout.hpp>

namespace switchyard {

/// Which rows of keys and values the queries of each sequence look at.
struct KeyRows {
  List<Range> of_sequence;     ///< A cache leaves room behind each.
  List<std::uint8_t> is_real;  ///< [rows], or empty if none is padding.

  void set(const TokenLayout& layout) {
    of_sequence.resize(layout.sequences());
    for (Index s = 0; s < layout.sequences(); ++s) of_sequence[s] = layout.rows_of(s);
    is_real.resize(layout.tokens() < layout.rows() ? layout.rows() : 0);
    for (Index row = 0; row < is_real.size(); ++row) is_real[row] = layout.is_real(row) ? 1 : 0;
  }
};

/// Keys or values, in the queries' type, or in bfloat16 for float queries.
struct Heads {
  TensorView first;  ///< [rows, d_kv]
  Index count = 0;
  Index step = 0;  ///< Elements from one head to the next.

  /// The heads lie side by side in each row.
  static Heads in_rows(const TensorView& all, Index d_kv) {
    return {all.block({0, all.rows}, {0, d_kv}), all.cols / d_kv, d_kv};
  }

  [[nodiscard]] TensorView of(Index head, Range rows) const {
    TensorView own = first.slice(rows);
    if (own.rows > 0) own.data += head * step * size_of(own.dtype);
    return own;
  }
};

struct SeenKeys {
  Heads keys;
  Heads values;
  const KeyRows& rows;
};

/// Calls `body(T{})` with the type of the keys that queries of type Scalar see.
template <class Scalar>
void with_key_type(DType dtype, const auto& body) {
  if constexpr (std::same_as<Scalar, float>) {
    if (dtype == DType::bfloat16) return body(bfloat16{});
  }
  require(dtype == dtype_of<Scalar>(), "attention", "queries in ", name_of(dtype_of<Scalar>()),
          " cannot see keys in ", name_of(dtype));
  body(Scalar{});
}

template <class Scalar>
struct KeyValues {
  Matrix<Scalar> keys;  ///< [rows, kv_heads · d_kv], as are the values
  Matrix<Scalar> values;
  Index d_kv = 1;
  KeyRows rows;

  [[nodiscard]] SeenKeys view() const {
    return {Heads::in_rows(TensorView::of(keys.view()), d_kv),
            Heads::in_rows(TensorView::of(values.view()), d_kv), rows};
  }
};

}  // namespace switchyard
