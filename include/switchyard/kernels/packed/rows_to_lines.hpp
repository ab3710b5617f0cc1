// Turns rows of a weight into the lines of a panel.
#pragma once

#include <algorithm>
#include <cstdint>

#include <switchyard/kernels/matmul/panels.hpp>
#include <switchyard/kernels/packed/layout.hpp>

namespace switchyard::kernels {

/// Line k gets word k of each of up to 16 rows. Zeros complete a row's last word, and the last row stands in
/// for those after it. Unless `ahead` is 0, half as many bytes as are written are fetched from there.
template <class Word = float>
void rows_to_lines(InstructionSet isa, const TensorView& rows, std::byte* lines, std::uintptr_t ahead = 0) {
  const Index bytes = rows.cols * size_of(rows.dtype);
  const std::uint32_t offsets = rows.dtype == DType::int8 ? 0x8080'8080U : 0;
  vectorized(isa, [=, first = rows.data, last = rows.rows - 1,
                   stride = rows.row_bytes()]<class Target>(Target) SWITCHYARD_INLINE {
    using V = Vec<Target, Word>;
    std::uintptr_t fetched = ahead;
    for_each_vector<Vec<Target, char>>(bytes, [&](Index j, Index count) SWITCHYARD_INLINE {
      for (Index i = 0; i < line_words; i += V::lanes) {
        V square[V::lanes];
        SWITCHYARD_UNROLL for (int r = 0; r < V::lanes; ++r) {
          if (ahead != 0 && r % (2 * line_words / V::lanes) == 0)
            prefetch(std::exchange(fetched, fetched + line_bytes));
          square[r] = V::load_bytes(first + std::min(i + r, last) * stride + j, count);
        }
        detail::transpose<V::lanes / 2>(square);
        SWITCHYARD_UNROLL for (int k = 0; k < V::lanes; ++k) {
          if (k * word_bytes < count)
            V::store_lanes(lines + (j / word_bytes + k) * line_bytes + i * word_bytes,
                           reinterpret_cast<V::Words>(square[k].v) ^ offsets, V::lanes);
        }
      }
    });
  });
}

}  // namespace switchyard::kernels
