// Random numbers as a pure function of where they are used, so that neither threads, padding nor a resumed
// run can move them.
#pragma once

#include <cstdint>
#include <string_view>

#include <switchyard/core/basics/index.hpp>

namespace switchyard {

/// A node in a tree of independent streams: RandomStream(seed).at(step).at("jitter").at(sequence)...
class RandomStream {
 public:
  constexpr RandomStream() = default;
  constexpr explicit RandomStream(std::uint64_t seed) : key_(mix(seed)) {}

  [[nodiscard]] constexpr RandomStream at(Index branch) const {
    return RandomStream(key_ ^ mix(~static_cast<std::uint64_t>(branch)));
  }
  [[nodiscard]] constexpr RandomStream at(std::string_view site) const {
    RandomStream stream = *this;
    for (const char letter : site) stream = stream.at(-1 - static_cast<unsigned char>(letter));
    return stream;
  }

  [[nodiscard]] constexpr std::uint64_t key() const { return key_; }
  [[nodiscard]] constexpr std::uint64_t bits(Index i) const { return at(i).key_; }
  /// The i-th draw from [0, 1).
  [[nodiscard]] constexpr double uniform(Index i) const {
    return static_cast<double>(bits(i) >> 11) * 0x1p-53;
  }
  /// The i-th draw from 0 to count − 1.
  [[nodiscard]] constexpr Index below(Index count, Index i) const {
    return static_cast<Index>(bits(i) % static_cast<std::uint64_t>(count));
  }

  /// Turns a feature's number, or a vector of them, into 24 random bits. It is MurmurHash3's finaliser, with
  /// half of the key added midway.
  template <class Words>
  __attribute__((always_inline)) constexpr void hash_features(Words& bits) const {
    bits = bits * 0x9E37'79B1U + static_cast<std::uint32_t>(key_);
    bits = (bits ^ (bits >> 16)) * 0x85EB'CA6BU + static_cast<std::uint32_t>(key_ >> 32);
    bits = (bits ^ (bits >> 13)) * 0xC2B2'AE35U;
    bits = (bits ^ (bits >> 16)) >> 8;
  }

 private:
  /// One step of SplitMix64 (Steele, Lea and Flood).
  static constexpr std::uint64_t mix(std::uint64_t z) {
    z += 0x9E37'79B9'7F4A'7C15;
    z = (z ^ (z >> 30)) * 0xBF58'476D'1CE4'E5B9;
    z = (z ^ (z >> 27)) * 0x94D0'49BB'1331'11EB;
    return z ^ (z >> 31);
  }

  std::uint64_t key_ = 0;
};

/// Evaluation (the default), or training with its jitter, dropout and capacity.
struct Mode {
  bool training = false;
  RandomStream random{};

  /// The mode for one part of a model, which then draws numbers of its own.
  template <class Site>
  [[nodiscard]] constexpr Mode at(const Site& site) const {
    return {training, random.at(site)};
  }
  /// The mode for weights that were drawn from `seed`, so that two layers need no sites of their own.
  [[nodiscard]] constexpr Mode for_seed(std::uint64_t seed) const {
    return seed == 0 ? *this : at("seed").at(static_cast<Index>(seed));
  }
  /// A noise rate that applies in training only.
  [[nodiscard]] constexpr double noise(double rate) const { return training ? rate : 0; }
};

inline constexpr Mode evaluation{};

/// Give each step its own number: the same seed and step draw the same noise.
constexpr Mode training(std::uint64_t seed, Index step) { return {true, RandomStream(seed).at(step)}; }

}  // namespace switchyard
