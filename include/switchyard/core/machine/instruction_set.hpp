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

#ifdef __x86_64__
namespace detail {

/// What CPUID reports, where the system also saves the registers that it needs. The compilers' own test
/// finds nothing on a processor whose maker is neither Intel nor AMD.
struct X86Features {
  bool avx2 = false;    ///< With FMA and F16C.
  bool avx512 = false;  ///< F, DQ, BW and VL.
  bool avx_vnni = false;
  bool avx512_vnni = false;
  bool avx512_bf16 = false;

  static const X86Features& here() {
    static const X86Features features = read();
    return features;
  }

 private:
  struct Leaf {
    Leaf() = default;
    Leaf(unsigned number, unsigned subleaf) { __get_cpuid_count(number, subleaf, &eax, &ebx, &ecx, &edx); }
    unsigned eax = 0, ebx = 0, ecx = 0, edx = 0;
  };

  static X86Features read() {
    const auto has = [](unsigned bits, unsigned wanted) { return (bits & wanted) == wanted; };
    if (!has(Leaf(1, 0).ecx, bit_OSXSAVE | bit_AVX | bit_FMA | bit_F16C)) return {};
    constexpr unsigned ymm_state = 0x06;
    constexpr unsigned zmm_state = 0xE6;
    constexpr unsigned avx_vnni_bit = 1U << 4;
    unsigned saved = 0;
    __asm__ volatile("xgetbv" : "=a"(saved) : "c"(0) : "edx");
    const Leaf first(7, 0);
    const Leaf second = first.eax >= 1 ? Leaf(7, 1) : Leaf();
    const bool avx2 = has(saved, ymm_state) && has(first.ebx, bit_AVX2);
    const bool avx512 = has(first.ebx, bit_AVX512F | bit_AVX512DQ | bit_AVX512BW | bit_AVX512VL);
    return {avx2, avx2 && avx512 && has(saved, zmm_state), has(second.eax, avx_vnni_bit),
            has(first.ecx, bit_AVX512VNNI), has(second.eax, bit_AVX512BF16)};
  }
};

}  // namespace detail
#endif

inline bool is_supported(InstructionSet set) {
#ifdef __x86_64__
  if (set == InstructionSet::avx2) return detail::X86Features::here().avx2;
  if (set == InstructionSet::avx512) return detail::X86Features::here().avx512;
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
  const detail::X86Features& features = detail::X86Features::here();
  if (set == InstructionSet::avx512) return {features.avx512_bf16, features.avx512_vnni};
  return {.int8 = set == InstructionSet::avx2 && features.avx_vnni};
#elif defined(__aarch64__) && defined(__linux__)
  // The bits are HWCAP2_BF16 and HWCAP_ASIMDDP, which older C libraries do not name.
  return {(getauxval(AT_HWCAP2) >> 14 & 1) != 0, (getauxval(AT_HWCAP) >> 20 & 1) != 0};
#else
  return {};
#endif
}

}  // namespace switchyard
