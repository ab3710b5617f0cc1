// One register of numbers, on any target.
#pragma once

#include <cmath>
#include <cstdint>
#include <cstring>
#include <type_traits>
#include <utility>

#include <switchyard/core/basics/scalar.hpp>
#include <switchyard/kernels/simd/targets.hpp>

namespace switchyard::kernels {

template <class Target, class Real>
struct Vec {
  static constexpr int lanes = Target::bytes / sizeof(Real);
  using Reals = Native<Real, lanes>;
  using Words = Native<std::uint32_t, lanes>;
  using Integers = Native<std::int32_t, lanes>;

  Reals v;

  SWITCHYARD_INLINE static Vec all(Real value) {
    Vec out;
    Target::broadcast(out.v, value);
    return out;
  }

  template <class Stored>
  SWITCHYARD_INLINE static Vec load(const void* from) {
    Vec out;
    Target::widen(out.v, from, std::type_identity<Stored>{});
    return out;
  }

  /// The first `count` lanes, and zeros in the rest.
  template <class Stored>
  SWITCHYARD_INLINE static Vec load(const void* from, Index count) {
    if (count >= lanes) return load<Stored>(from);
    std::conditional_t<std::same_as<Stored, float>, Native<float, lanes>,
                       Native<char, lanes * sizeof(Stored)>>
        padded;
    Target::load_first(padded, from, count * Index{sizeof(Stored)});
    return load<Stored>(&padded);
  }

  /// Up to a vector of bytes as they are, and then zeros.
  SWITCHYARD_INLINE static Vec load_bytes(const void* from, Index bytes) {
    if (bytes >= Target::bytes) return load<Real>(from);
    Native<char, Target::bytes> padded;
    Target::load_first(padded, from, bytes);
    return {reinterpret_cast<Reals>(padded)};
  }

  /// The first `count` lanes of a vector of any type, as they are.
  template <class Vector>
  SWITCHYARD_INLINE static void store_lanes(void* to, const Vector& from, Index count) {
    if (count >= lanes) {
      static_cast<Unaligned<Vector>*>(to)->value = from;
    } else {
      Target::store_first(to, from, count * Index{sizeof from[0]});
    }
  }

  /// Stores the first `count` lanes. bfloat16 rounds to nearest, ties to even, and keeps a NaN.
  template <class Stored>
  SWITCHYARD_INLINE void store(Stored* to, Index count = lanes) const {
    if constexpr (std::same_as<Stored, bfloat16>) {
      const auto bits = reinterpret_cast<Words>(__builtin_convertvector(v, Native<float, lanes>));
      const auto is_nan =
          reinterpret_cast<Words>(reinterpret_cast<Integers>(0x7F80'0000 - (bits & 0x7FFF'FFFF)) >> 31);
      const Words rounded = (bits + 0x7FFF + ((bits >> 16) & 1)) >> 16;
      const auto narrow = __builtin_convertvector(rounded | is_nan, Native<std::uint16_t, lanes>);
      store_lanes(to, narrow, count);
    } else {
      const auto converted = __builtin_convertvector(v, Native<Stored, lanes>);
      store_lanes(to, converted, count);
    }
  }

  /// *this += a·b
  SWITCHYARD_INLINE void add_product(const Vec& a, const Vec& b) { Target::add_product(v, a.v, b.v); }

  SWITCHYARD_INLINE friend Vec operator+(const Vec& a, const Vec& b) { return {a.v + b.v}; }
  SWITCHYARD_INLINE friend Vec operator-(const Vec& a, const Vec& b) { return {a.v - b.v}; }
  SWITCHYARD_INLINE friend Vec operator*(const Vec& a, const Vec& b) { return {a.v * b.v}; }
  SWITCHYARD_INLINE friend Vec operator/(const Vec& a, const Vec& b) { return {a.v / b.v}; }
  SWITCHYARD_INLINE friend Vec operator+(const Vec& a, Real b) { return a + all(b); }
  SWITCHYARD_INLINE friend Vec operator-(const Vec& a, Real b) { return a - all(b); }
  SWITCHYARD_INLINE friend Vec operator*(const Vec& a, Real b) { return a * all(b); }

  SWITCHYARD_INLINE friend Vec sqrt(const Vec& a) {
    Vec root = a;
    Target::take_root(root.v);
    return root;
  }

  /// a > b ? yes : no, lane by lane.
  SWITCHYARD_INLINE friend Vec if_greater(const Vec& a, const Vec& b, const Vec& yes, const Vec& no) {
    Vec out;
    Target::if_greater(out.v, a.v, b.v, yes.v, no.v);
    return out;
  }
  /// Both give `b` where either side is NaN.
  SWITCHYARD_INLINE friend Vec max(const Vec& a, const Vec& b) { return if_greater(a, b, a, b); }
  SWITCHYARD_INLINE friend Vec min(const Vec& a, const Vec& b) { return if_greater(b, a, a, b); }

  /// `start`, `start` + 1, …
  SWITCHYARD_INLINE static void count_from(Words& out, std::uint32_t start) {
    SWITCHYARD_UNROLL for (int i = 0; i < lanes; ++i) out[i] = static_cast<std::uint32_t>(i);
    out += start;
  }

  /// The first `count` lanes, and `rest` in the others.
  [[nodiscard]] SWITCHYARD_INLINE Vec first(Index count, Real rest) const {
    if (count >= lanes) return *this;
    Vec lane{};
    SWITCHYARD_UNROLL for (int i = 0; i < lanes; ++i) lane.v[i] = static_cast<Real>(i);
    return if_greater(all(static_cast<Real>(count)), lane, *this, all(rest));
  }

  /// Takes a and b as rows of 2×2 matrices of blocks of `Block` lanes, and transposes each matrix.
  template <int Block>
  SWITCHYARD_INLINE static void swap_blocks(Vec& a, Vec& b) {
    swap_blocks<Block>(a, b, std::make_integer_sequence<int, lanes>{});
  }

  /// a b c d becomes a c b d, in each four lanes.
  [[nodiscard]] SWITCHYARD_INLINE Vec interleaved() const {
    return [&]<int... Lane>(std::integer_sequence<int, Lane...>) SWITCHYARD_INLINE {
      return pick<((Lane & ~3) | (Lane & 1) << 1 | (Lane >> 1 & 1))...>(*this, *this);
    }(std::make_integer_sequence<int, lanes>{});
  }

  /// The lanes of the two halves in turn.
  [[nodiscard]] SWITCHYARD_INLINE Vec zipped() const {
    return [&]<int... Lane>(std::integer_sequence<int, Lane...>) SWITCHYARD_INLINE {
      return pick<(Lane / 2 + Lane % 2 * lanes / 2)...>(*this, *this);
    }(std::make_integer_sequence<int, lanes>{});
  }

  /// Of the lanes of a and then b, those at even places (`Odd` = 0) or at odd ones.
  template <int Odd>
  SWITCHYARD_INLINE static Vec every_second(const Vec& a, const Vec& b) {
    return [&]<int... Lane>(std::integer_sequence<int, Lane...>) SWITCHYARD_INLINE {
      return pick<(2 * Lane + Odd)...>(a, b);
    }(std::make_integer_sequence<int, lanes>{});
  }

  /// The first or second half of the lanes of a and b in turn.
  template <int Half>
  SWITCHYARD_INLINE static Vec in_turn(const Vec& a, const Vec& b) {
    return [&]<int... Lane>(std::integer_sequence<int, Lane...>) SWITCHYARD_INLINE {
      return pick<(Half * lanes / 2 + Lane / 2 + Lane % 2 * lanes)...>(a, b);
    }(std::make_integer_sequence<int, lanes>{});
  }

  template <int Block = lanes / 2, class Combine>
  [[nodiscard]] SWITCHYARD_INLINE Real reduce(const Combine& combine) const {
    Vec a = *this;
    Vec b = *this;
    swap_blocks<Block>(a, b);
    if constexpr (Block == 1) {
      return combine(a, b).v[0];
    } else {
      return combine(a, b).template reduce<Block / 2>(combine);
    }
  }
  [[nodiscard]] SWITCHYARD_INLINE Real sum() const {
    return reduce([](const Vec& a, const Vec& b) SWITCHYARD_INLINE { return a + b; });
  }
  [[nodiscard]] SWITCHYARD_INLINE Real largest() const {
    return reduce([](const Vec& a, const Vec& b) SWITCHYARD_INLINE { return max(a, b); });
  }

  /// Leaves what `combine` makes of the lanes of vector i in lane i of the first.
  template <int Block = lanes / 2, class Combine>
  SWITCHYARD_INLINE static void reduce_each(Vec (&vectors)[lanes], const Combine& combine) {
    SWITCHYARD_UNROLL for (int i = 0; i < Block; ++i) {
      swap_blocks<Block>(vectors[i], vectors[i + Block]);
      vectors[i] = combine(vectors[i], vectors[i + Block]);
    }
    if constexpr (Block > 1) reduce_each<Block / 2>(vectors, combine);
  }

  /// e^x for x <= 88, to 2 units in the last place, or 1e-5 under -ffast-math. In float it is 0 below −87,
  /// never subnormal.
  SWITCHYARD_INLINE friend Vec exp(const Vec& x) {
    Vec out = x;
    if constexpr (std::same_as<Real, double>) {
      for (int i = 0; i < lanes; ++i) out.v[i] = std::exp(x.v[i]);
      return out;
    } else {
      // e^x = 2^n · e^r, with n = round(x / ln 2) and |r| <= ln(2) / 2. ln 2 is split so that r is exact.
      const Vec lowest = all(-87.0F);
      const Vec clamped = max(x, lowest);  // a NaN has no integer, and reaches the result through r
      const auto biased_n = __builtin_convertvector((clamped * 1.44269504F + 127.5F).v, Integers);
      const Vec n{__builtin_convertvector(biased_n - 127, Reals)};
      Vec r = x;
      r.add_product(n, all(-0.693359375F));
      r.add_product(n, all(2.12194440e-4F));
      out = all(1.0F / 5040);
      SWITCHYARD_UNROLL for (const float taylor :
                             {1.0F / 720, 1.0F / 120, 1.0F / 24, 1.0F / 6, 0.5F, 1.0F, 1.0F}) {
        Vec next = all(taylor);
        next.add_product(out, r);
        out = next;
      }
      const Vec power{reinterpret_cast<Reals>(reinterpret_cast<Words>(biased_n) << 23)};
      return if_greater(lowest, x, Vec{}, out * power);
    }
  }

 private:
  template <int Block, int... Lane>
  SWITCHYARD_INLINE static void swap_blocks(Vec& a, Vec& b, std::integer_sequence<int, Lane...> /*lanes*/) {
    const Vec upper = pick<((Lane & Block) != 0 ? lanes + Lane - Block : Lane)...>(a, b);
    b = pick<((Lane & Block) != 0 ? lanes + Lane : Lane + Block)...>(a, b);
    a = upper;
  }

  template <int... Lane>
  SWITCHYARD_INLINE static Vec pick(const Vec& a, const Vec& b) {
    return {__builtin_shufflevector(a.v, b.v, Lane...)};
  }
};

template <class Real>
Index lanes_of(InstructionSet isa) {
  return vectorized(isa,
                    []<class Target>(Target) SWITCHYARD_INLINE { return Index{Vec<Target, Real>::lanes}; });
}

/// Calls `body(i, count)` for each vector of a row of `size` values. The body is compiled twice, so that
/// `count` is a constant everywhere but in the last, partial vector.
template <class V, class Body>
SWITCHYARD_INLINE inline void for_each_vector(Index size, const Body& body) {
  Index i = 0;
  for (; i + V::lanes <= size; i += V::lanes) body(i, Index{V::lanes});
  if (i < size) body(i, (size - i) % V::lanes);
}

/// The sum of what `body(i, count, sum)` adds for each vector of a row. Four sums take turns, so that none
/// waits on the last addition.
template <class V, class Body>
SWITCHYARD_INLINE inline auto sum_over_vectors(Index size, const Body& body) {
  V sums[4] = {};
  Index i = 0;
  for (; i + 4 * V::lanes <= size; i += 4 * V::lanes) {
    SWITCHYARD_UNROLL for (int j = 0; j < 4; ++j) body(i + j * V::lanes, Index{V::lanes}, sums[j]);
  }
  for (; i < size; i += V::lanes) body(i, size - i, sums[0]);
  return (sums[0] + sums[1] + (sums[2] + sums[3])).sum();
}

template <class V, class Stored>
SWITCHYARD_INLINE inline V load(const Stored* from, Index count = V::lanes) {
  return V::template load<Stored>(from, count);
}

/// Calls `body(std::integral_constant<int, count>{})` for a run-time count from 1 to Most. Call it outside
/// vectorized(): inside, the compiler would copy and optimise every variant again at each level of the
/// recursion.
template <int Most, class Body>
void with_count(Index count, const Body& body) {
  if constexpr (Most > 1) {
    if (count < Most) return with_count<Most - 1>(count, body);
  }
  body(std::integral_constant<int, Most>{});
}

}  // namespace switchyard::kernels
