// Refuses a program whose source files were built for different vector instructions. The linker keeps one
// copy of each inline function, so such a program may run AVX code on a processor without it, and Eigen frees
// with one allocator what it took from another.
#pragma once

#include <bit>

#include <switchyard/core/error.hpp>

namespace switchyard::detail {

/// A bit for each level that some source file of this program, or of this shared library, was built for.
[[gnu::visibility("hidden")]] inline unsigned vector_levels_built_for = 0;

// Unlike everything else here, these exist once in each source file.
#if defined(__AVX512F__)
static constexpr unsigned own_vector_level = 8;
#elif defined(__AVX2__)
static constexpr unsigned own_vector_level = 4;
#elif defined(__AVX__)
static constexpr unsigned own_vector_level = 2;
#else
static constexpr unsigned own_vector_level = 1;
#endif
[[maybe_unused]] static const unsigned vector_level_noted = vector_levels_built_for |= own_vector_level;

inline void require_same_vector_flags() {
  require(std::popcount(vector_levels_built_for) <= 1, "build",
          "the source files that include Switchyard were compiled with different -m or -march flags. Give "
          "them all the same ones, or none: the kernels are chosen at run time");
}

}  // namespace switchyard::detail
