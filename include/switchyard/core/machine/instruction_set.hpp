// Which vector instructions this processor has. The code that uses them is in kernels/.
#pragma once

#include <cstdint>
#include <string_view>

#ifdef __x86_64__
#include <cpuid.h>
#endif

namespace switchyard {

/// `baseline` is the 128-bit vectors that every build may assume: SSE2 on x86-64, NEON on AArch64.
enum class InstructionSet : std::uint8_t { baseline, avx2, avx512 };

constexpr std::string_view name_of(InstructionSet set) {
  return set == InstructionSet::avx512 ? "avx512" : set == InstructionSet::avx2 ? "avx2" : "baseline";
}

inline bool is_supported(InstructionSet set) {
#ifdef __x86_64__
  __builtin_cpu_init();
  // The kernels read float16 through F16C, which a virtual machine may hide. Clang 14's builtin lacks it.
  static const bool f16c = [] {
    unsigned unused = 0;
    unsigned features = 0;
    return __get_cpuid(1, &unused, &unused, &features, &unused) != 0 && (features & bit_F16C) != 0;
  }();
  const bool avx2 = __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma") && f16c;
  if (set == InstructionSet::avx2) return avx2;
  if (set == InstructionSet::avx512) {
    return avx2 && __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512bw") &&
           __builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512vl");
  }
#endif
  return set == InstructionSet::baseline;
}

inline InstructionSet best_instruction_set() {
  if (is_supported(InstructionSet::avx512)) return InstructionSet::avx512;
  return is_supported(InstructionSet::avx2) ? InstructionSet::avx2 : InstructionSet::baseline;
}

}  // namespace switchyard
