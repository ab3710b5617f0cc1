// The keys and values that one attention sublayer reads.
#pragma once

#include <cstdint>

#include <switchyard/core/basics/list.hpp>
#include <switchyard/core/matrix.hpp>

namespace switchyard {

/// What the queries of each sequence look at.
template <class Scalar>
struct KeyValues {
  Matrix<Scalar> keys;         ///< [rows, kv_heads · d_kv]
  Matrix<Scalar> values;       ///< [rows, kv_heads · d_kv]
  List<Range> rows_of;         ///< [sequences] A cache leaves room behind each.
  List<std::uint8_t> is_real;  ///< [rows], or empty if none is padding.
};

}  // namespace switchyard
