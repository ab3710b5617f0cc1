// The way in to code that is compiled for each instruction set.
//
// A kernel is written once, as a generic lambda over Vec<Target, Real>. vectorized() inlines it into one
// function per instruction set and picks among them at run time, so a plain -O2 build gets all of them.
// Vectors cross these functions by reference only, because passing them by value differs between targets.
#pragma once

#include <cstdint>

#include <switchyard/core/machine/instruction_set.hpp>
#include <switchyard/kernels/simd/portable.hpp>
#include <switchyard/kernels/simd/x86.hpp>

namespace switchyard::kernels {

#ifdef __x86_64__
// Each takes its own copy of the kernel, so that the captures live in registers.
template <class Kernel>
SWITCHYARD_AVX2 SWITCHYARD_KERNEL(flatten) auto run_on_avx2(Kernel kernel) {
  return kernel(Avx2{});
}
template <class Kernel>
SWITCHYARD_AVX512 SWITCHYARD_KERNEL(flatten) auto run_on_avx512(Kernel kernel) {
  return kernel(Avx512{});
}
#endif

template <class Kernel>
SWITCHYARD_KERNEL(noinline)
auto run_on_baseline(Kernel kernel) {
  return kernel(Baseline{});
}

/// Starts to bring a line into this level of the cache. The address need not be valid.
template <int Level = 2>
SWITCHYARD_INLINE inline void prefetch(std::uintptr_t address) {
  // NOLINTNEXTLINE(performance-no-int-to-ptr)
  __builtin_prefetch(reinterpret_cast<const void*>(address), 0, 4 - Level);
}

SWITCHYARD_INLINE inline void prefetch_bytes(const void* first, Index bytes) {
  const auto start = reinterpret_cast<std::uintptr_t>(first);
  for (auto at = start; at < start + static_cast<std::uintptr_t>(bytes); at += 64) prefetch<1>(at);
}

/// Starts to bring a row into L1, if the matrix has it. The processor finds short, distant rows too late.
SWITCHYARD_INLINE inline void prefetch_row(const auto& matrix, Index i) {
  if (i < matrix.rows) prefetch_bytes(matrix.row(i), matrix.cols * Index{sizeof *matrix.data});
}

/// Makes what this thread has streamed visible to the others.
inline void finish_streaming() {
#ifdef __x86_64__
  __asm__ volatile("sfence" ::: "memory");
#endif
}

/// Calls `kernel(Target{})`. The kernel, and every lambda in it, must be marked SWITCHYARD_INLINE.
template <class Kernel>
auto vectorized([[maybe_unused]] InstructionSet isa, const Kernel& kernel) {
#ifdef __x86_64__
  if (isa == InstructionSet::avx2) return run_on_avx2(kernel);
  if (isa == InstructionSet::avx512) return run_on_avx512(kernel);
#endif
  return run_on_baseline(kernel);
}

}  // namespace switchyard::kernels
