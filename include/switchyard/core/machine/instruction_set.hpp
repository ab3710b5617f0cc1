// Which vector instructions this processor has. The code that uses them is in kernels/.
#pragma once

#include <cstdint>
#include <string_view>

#ifdef __x86_64__
#include <cpuid.h>
#elif defined(__aarch64__) && defined(__linux__)
#include <sys/auxv.h>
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

/// Instructions that multiply narrow values and add neighbouring products, two or four to a 32-bit sum.
struct DotProducts {
  bool bfloat16 = false;  ///< AVX-512 BF16, or Arm's BFDOT.
  bool int8 = false;      ///< VNNI in the set's own width, or Arm's SDOT.
};

/// Those that go with `set`, which must be supported.
inline DotProducts dot_products_of([[maybe_unused]] InstructionSet set) {
#ifdef __x86_64__
  if (set == InstructionSet::avx512) {
    const bool bf16 = __builtin_cpu_supports("avx512bf16");
    const bool vnni = __builtin_cpu_supports("avx512vnni");
    return {bf16, vnni};
  }
  static const bool avx_vnni = [] {
    unsigned features = 0;
    unsigned unused = 0;
    return __get_cpuid_count(7, 1, &features, &unused, &unused, &unused) != 0 && (features & 1U << 4) != 0;
  }();
  return {.int8 = set == InstructionSet::avx2 && avx_vnni};
#elif defined(__aarch64__) && defined(__linux__)
  // The bits are HWCAP2_BF16 and HWCAP_ASIMDDP, which older C libraries do not name.
  return {(getauxval(AT_HWCAP2) >> 14 & 1) != 0, (getauxval(AT_HWCAP) >> 20 & 1) != 0};
#else
  return {};
#endif
}

}  // namespace switchyard
