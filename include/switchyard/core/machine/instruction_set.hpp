// Which vector instructions this processor has. The code that uses them is in kernels/.
#pragma once

#include <cstdint>
#include <string_view>

#if defined(__aarch64__) && defined(__linux__)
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
  bool is_intel = false;

  static const X86Features& here() {
    static const X86Features features = read();
    return features;
  }

 private:
  struct Leaf {
    unsigned eax = 0, ebx = 0, ecx = 0, edx = 0;
  };

  static Leaf cpuid(unsigned number, unsigned subleaf = 0) {
    Leaf leaf;
    __asm__("cpuid"
            : "=a"(leaf.eax), "=b"(leaf.ebx), "=c"(leaf.ecx), "=d"(leaf.edx)
            : "a"(number), "c"(subleaf));
    return leaf;
  }

  static X86Features read() {
    const auto has = [](unsigned word, auto... bit) { return (((word >> bit & 1U) != 0) && ...); };
    if (cpuid(0).eax < 7 || !has(cpuid(1).ecx, /*FMA*/ 12, /*OSXSAVE*/ 27, /*AVX*/ 28, /*F16C*/ 29))
      return {};
    unsigned saved = 0;
    __asm__ volatile("xgetbv" : "=a"(saved) : "c"(0) : "edx");
    const Leaf first = cpuid(7);
    const Leaf second = first.eax >= 1 ? cpuid(7, 1) : Leaf();
    const bool avx2 = has(first.ebx, 5) && has(saved, /*XMM*/ 1, /*YMM*/ 2);
    const bool avx512 =
        has(first.ebx, /*F*/ 16, /*DQ*/ 17, /*BW*/ 30, /*VL*/ 31) && has(saved, /*masks*/ 5, /*ZMM*/ 6, 7);
    return {.avx2 = avx2,
            .avx512 = avx2 && avx512,
            .avx_vnni = has(second.eax, 4),
            .avx512_vnni = has(first.ecx, 11),
            .avx512_bf16 = has(second.eax, 5),
            .is_intel = cpuid(0).ebx == /*"Genu"*/ 0x756E'6547};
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

/// Whether a core reads several streams from memory faster than one. With AVX-512, Intel's do and AMD's
/// don't.
inline bool prefers_many_streams() {
#ifdef __x86_64__
  return detail::X86Features::here().is_intel;
#else
  return false;
#endif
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
