// The instruction sets: each one's register file, its few intrinsics, and the way in to code compiled for it.
//
// A kernel is written once, as a generic lambda over Vec<Target, Real>. vectorized() inlines it into one
// function per instruction set and picks among them at run time, so a plain -O2 build gets all of them.
// Vectors cross these functions by reference only, because passing them by value differs between targets.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <cstring>
#include <type_traits>

#ifdef __x86_64__
#include <immintrin.h>
#elif defined(__aarch64__)
#include <arm_neon.h>
#endif

#include <switchyard/core/basics/scalar.hpp>
#include <switchyard/core/basics/size.hpp>
#include <switchyard/core/machine/instruction_set.hpp>

#define SWITCHYARD_INLINE __attribute__((always_inline))
#define SWITCHYARD_UNROLL _Pragma("GCC unroll 16")

namespace switchyard::kernels {

template <class T, int Lanes>
struct NativeVector {
  typedef T type __attribute__((vector_size(sizeof(T) * Lanes)));  // NOLINT(modernize-use-using)
};
template <class T, int Lanes>
using Native = typename NativeVector<T, Lanes>::type;

/// Any processor, through the compiler's vector extensions. The other targets replace what they do better.
template <int Bytes, int Registers>
struct Portable {
  static constexpr int bytes = Bytes;
  static constexpr int registers = Registers;
  /// Whether a tile gains by widening narrow weights itself, instead of reading a widened copy.
  static constexpr bool widens_quickly = true;

  template <class Vector>
  SWITCHYARD_INLINE static void add_product(Vector& sum, const Vector& a, const Vector& b) {
    sum += a * b;
  }

  template <class Vector, class Real>
  SWITCHYARD_INLINE static void broadcast(Vector& out, Real value) {
    out = value - Vector{};  // unlike an addition, this keeps −0 and so costs nothing
  }

  template <class Vector>
  SWITCHYARD_INLINE static void take_root(Vector& value) {
    for (std::size_t i = 0; i < sizeof value / sizeof value[0]; ++i) value[i] = std::sqrt(value[i]);
  }

  /// Stops the compiler from reading a value from memory again at each of its uses.
  template <class Vector>
  SWITCHYARD_INLINE static void keep_in_register(Vector& /*value*/) {}

  /// Clears the low 16 bits of each word.
  template <class Vector>
  SWITCHYARD_INLINE static void keep_high_halves(Vector& words) {
    words &= 0xFFFF'0000U;
  }

  /// Stores to an aligned place without reading its cache line first. finish_streaming() must follow.
  template <class Vector, class Real>
  SWITCHYARD_INLINE static void stream(Real* to, const Vector& value) {
    std::memcpy(to, &value, sizeof value);
  }

  /// The first `bytes` bytes, of any alignment, and zeros. They are fewer than the vector has.
  template <class Vector>
  SWITCHYARD_INLINE static void load_first(Vector& out, const void* from, Index bytes) {
    Vector padded{};
    if (bytes > 0) std::memcpy(&padded, from, static_cast<std::size_t>(bytes));
    out = padded;
  }
  template <class Vector>
  SWITCHYARD_INLINE static void store_first(void* to, const Vector& value, Index bytes) {
    const Vector spilled = value;  // only this branch then needs the value in memory
    if (bytes > 0) std::memcpy(to, &spilled, static_cast<std::size_t>(bytes));
  }

  /// Cuts each word down to a T. g++ 12 narrows by halves only.
  template <class T, class Vector>
  SWITCHYARD_INLINE static void store_low_bits(T* to, const Vector& words) {
    const auto halves = __builtin_convertvector(words, Native<std::uint16_t, Bytes / 4>);
    const auto narrow = __builtin_convertvector(halves, Native<std::make_unsigned_t<T>, Bytes / 4>);
    std::memcpy(to, &narrow, sizeof narrow);
  }

  /// Reads one vector's worth of Stored values from memory of any alignment.
  template <class Vector, class Stored>
  SWITCHYARD_INLINE static void widen(Vector& out, const void* from, std::type_identity<Stored> /*type*/) {
    using Real = std::remove_reference_t<decltype(out[0])>;
    constexpr int lanes = sizeof(Vector) / sizeof(Real);
    if constexpr (std::is_arithmetic_v<Stored>) {
      Native<Stored, lanes> stored;
      std::memcpy(&stored, from, sizeof stored);
      out = __builtin_convertvector(stored, Vector);
    } else if constexpr (std::same_as<Stored, bfloat16>) {
      Native<std::uint16_t, lanes> stored;
      std::memcpy(&stored, from, sizeof stored);
      const auto bits = __builtin_convertvector(stored, Native<std::uint32_t, lanes>) << 16;
      out = __builtin_convertvector(reinterpret_cast<Native<float, lanes>>(bits), Vector);
    } else {
      Stored stored[lanes];
      std::memcpy(static_cast<void*>(stored), from, sizeof stored);
      for (int i = 0; i < lanes; ++i) out[i] = static_cast<float>(stored[i]);
    }
  }
};

#ifdef __aarch64__
struct Baseline : Portable<16, 32> {
  using Portable::add_product;
  SWITCHYARD_INLINE static void add_product(Native<float, 4>& sum, const Native<float, 4>& a,
                                            const Native<float, 4>& b) {
    sum = vfmaq_f32(sum, a, b);
  }
};
#else
struct Baseline : Portable<16, 16> {
  static constexpr bool widens_quickly = false;  // SSE2 has no widening loads
};
#endif

#ifdef __x86_64__
#define SWITCHYARD_AVX2 __attribute__((target("avx2,fma,f16c")))
#define SWITCHYARD_AVX512 __attribute__((target("avx512f,avx512bw,avx512dq,avx512vl,avx2,fma,f16c")))

// Fused multiply-adds are spelled out: left to the compiler, they would depend on the host's -ffp-contract.
struct Avx2 : Portable<32, 16> {
  using Floats = Native<float, 8>;
  using Portable::add_product, Portable::broadcast, Portable::load_first, Portable::stream,
      Portable::take_root, Portable::widen;

  SWITCHYARD_AVX2 static void add_product(Floats& sum, const Floats& a, const Floats& b) {
    sum = _mm256_fmadd_ps(a, b, sum);
  }
  SWITCHYARD_AVX2 static void keep_in_register(Floats& value) {
    Floats held = value;
    __asm__("" : "+x"(held));
    value = held;
  }
  /// The mask stays in memory, since a tile has no register for it.
  SWITCHYARD_AVX2 static void keep_high_halves(Native<std::uint32_t, 8>& words) {
    static constexpr Native<std::uint32_t, 8> mask = Native<std::uint32_t, 8>{} + 0xFFFF'0000U;
    Native<std::uint32_t, 8> held = words;
    __asm__("vpand {%1, %0, %0|%0, %0, %1}" : "+x"(held) : "m"(mask));
    words = held;
  }
  SWITCHYARD_AVX2 static void stream(float* to, const Floats& value) { _mm256_stream_ps(to, value); }
  SWITCHYARD_AVX2 static void load_first(Floats& out, const void* from, Index bytes) {
    const __m256i wanted = _mm256_cmpgt_epi32(_mm256_set1_epi32(static_cast<int>(bytes)),
                                              _mm256_setr_epi32(0, 4, 8, 12, 16, 20, 24, 28));
    out = _mm256_maskload_ps(static_cast<const float*>(from), wanted);
  }
  SWITCHYARD_AVX2 static void take_root(Floats& value) { value = _mm256_sqrt_ps(value); }
  SWITCHYARD_AVX2 static void broadcast(Floats& out, float value) { out = _mm256_set1_ps(value); }
  SWITCHYARD_AVX2 static void broadcast(Native<std::uint32_t, 8>& out, std::uint32_t word) {
    out = reinterpret_cast<Native<std::uint32_t, 8>>(_mm256_set1_epi32(static_cast<int>(word)));
  }
  SWITCHYARD_AVX2 static void widen(Floats& out, const void* from, std::type_identity<bfloat16> /*type*/) {
    const __m256i halves = _mm256_cvtepu16_epi32(_mm_loadu_si128(static_cast<const __m128i_u*>(from)));
    out = _mm256_castsi256_ps(_mm256_slli_epi32(halves, 16));
  }
  SWITCHYARD_AVX2 static void widen(Floats& out, const void* from, std::type_identity<float16> /*type*/) {
    out = _mm256_cvtph_ps(_mm_loadu_si128(static_cast<const __m128i_u*>(from)));
  }
  SWITCHYARD_AVX2 static void widen(Floats& out, const void* from, std::type_identity<std::int8_t> /*type*/) {
    out = _mm256_cvtepi32_ps(_mm256_cvtepi8_epi32(_mm_loadl_epi64(static_cast<const __m128i_u*>(from))));
  }
};

// The zero-masked forms with every lane on are the plain instructions, less g++ 12's false warnings.
struct Avx512 : Portable<64, 32> {
  using Floats = Native<float, 16>;
  using Portable::add_product, Portable::broadcast, Portable::store_low_bits, Portable::stream,
      Portable::take_root, Portable::widen;
  static constexpr __mmask16 all = 0xFFFF;

  SWITCHYARD_AVX512 static void add_product(Floats& sum, const Floats& a, const Floats& b) {
    sum = _mm512_fmadd_ps(a, b, sum);
  }
  SWITCHYARD_AVX512 static void keep_in_register(Floats& value) {
    Floats held = value;
    __asm__("" : "+v"(held));
    value = held;
  }
  SWITCHYARD_AVX512 static void stream(float* to, const Floats& value) { _mm512_stream_ps(to, value); }
  static std::uint64_t first_bits(Index count) { return (std::uint64_t{1} << std::max<Index>(count, 0)) - 1; }
  template <class Vector>
  SWITCHYARD_AVX512 static void load_first(Vector& out, const void* from, Index bytes) {
    if constexpr (sizeof out == 64) {
      out = reinterpret_cast<Vector>(_mm512_maskz_loadu_epi8(first_bits(bytes), from));
    } else if constexpr (sizeof out == 32) {
      out =
          reinterpret_cast<Vector>(_mm256_maskz_loadu_epi8(static_cast<__mmask32>(first_bits(bytes)), from));
    } else {
      Portable::load_first(out, from, bytes);
    }
  }
  template <class Vector>
  SWITCHYARD_AVX512 static void store_first(void* to, const Vector& value, Index bytes) {
    if constexpr (sizeof value == 64) {
      _mm512_mask_storeu_epi8(to, first_bits(bytes), reinterpret_cast<__m512i>(value));
    } else if constexpr (sizeof value == 32) {
      _mm256_mask_storeu_epi8(to, static_cast<__mmask32>(first_bits(bytes)),
                              reinterpret_cast<__m256i>(value));
    } else {
      Portable::store_first(to, value, bytes);
    }
  }
  SWITCHYARD_AVX512 static void store_low_bits(std::int8_t* to, const Native<std::uint32_t, 16>& words) {
    _mm_storeu_si128(reinterpret_cast<__m128i_u*>(to),
                     _mm512_maskz_cvtepi32_epi8(all, reinterpret_cast<__m512i>(words)));
  }
  SWITCHYARD_AVX512 static void take_root(Floats& value) { value = _mm512_maskz_sqrt_ps(all, value); }
  SWITCHYARD_AVX512 static void broadcast(Floats& out, float value) { out = _mm512_set1_ps(value); }
  SWITCHYARD_AVX512 static void broadcast(Native<std::uint32_t, 16>& out, std::uint32_t word) {
    out = reinterpret_cast<Native<std::uint32_t, 16>>(_mm512_set1_epi32(static_cast<int>(word)));
  }
  SWITCHYARD_AVX512 static void widen(Floats& out, const void* from, std::type_identity<bfloat16> /*type*/) {
    const __m256i stored = _mm256_loadu_si256(static_cast<const __m256i_u*>(from));
    out = _mm512_castsi512_ps(_mm512_maskz_slli_epi32(all, _mm512_maskz_cvtepu16_epi32(all, stored), 16));
  }
  SWITCHYARD_AVX512 static void widen(Floats& out, const void* from, std::type_identity<float16> /*type*/) {
    out = _mm512_maskz_cvtph_ps(all, _mm256_loadu_si256(static_cast<const __m256i_u*>(from)));
  }
  SWITCHYARD_AVX512 static void widen(Floats& out, const void* from,
                                      std::type_identity<std::int8_t> /*type*/) {
    const __m128i stored = _mm_loadu_si128(static_cast<const __m128i_u*>(from));
    out = _mm512_maskz_cvtepi32_ps(all, _mm512_maskz_cvtepi8_epi32(all, stored));
  }
};

// Each takes its own copy of the kernel, so that the captures live in registers.
template <class Kernel>
SWITCHYARD_AVX2 __attribute__((flatten)) auto run_on_avx2(Kernel kernel) {
  return kernel(Avx2{});
}
template <class Kernel>
SWITCHYARD_AVX512 __attribute__((flatten)) auto run_on_avx512(Kernel kernel) {
  return kernel(Avx512{});
}
#endif

template <class Kernel>
__attribute__((noinline)) auto run_on_baseline(Kernel kernel) {
  return kernel(Baseline{});
}

/// Starts to bring a line into this level of the cache. The address need not be valid.
template <int Level = 2>
SWITCHYARD_INLINE inline void prefetch(std::uintptr_t address) {
  // NOLINTNEXTLINE(performance-no-int-to-ptr)
  __builtin_prefetch(reinterpret_cast<const void*>(address), 0, 4 - Level);
}

/// Starts to bring a row into L1, if the matrix has it. The processor finds short, distant rows too late.
SWITCHYARD_INLINE inline void prefetch_row(const auto& matrix, Index i) {
  if (i >= matrix.rows) return;
  const auto end = reinterpret_cast<std::uintptr_t>(matrix.row(i) + matrix.cols);
  for (auto at = reinterpret_cast<std::uintptr_t>(matrix.row(i)); at < end; at += 64) prefetch<1>(at);
}

/// Makes what this thread has streamed visible to the others.
inline void finish_streaming() {
#ifdef __x86_64__
  _mm_sfence();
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
