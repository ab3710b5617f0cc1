// T5's pre-training objective. Runs of tokens are each replaced by a sentinel, and the target spells them
// out:
//
//   a b c d e f g   →   input: a b <0> e f <1> EOS   target: <0> c d <1> g EOS
#pragma once

#include <algorithm>
#include <cmath>
#include <span>

#include <switchyard/core/random.hpp>
#include <switchyard/models/batch.hpp>

namespace switchyard {

struct SpanCorruption {
  double noise_density = 0.15;
  double mean_span = 3;

  struct Lengths {
    Index noise = 0;
    Index spans = 0;
    Index input = 0;
    Index target = 0;
  };

  /// The ids that are put among the text's.
  struct Markers {
    List<Token> sentinels;  ///< One for each span, in order.
    Token end = 0;
  };

  void validate() const {
    require(is_finite(noise_density) && noise_density > 0 && noise_density < 1, "span corruption",
            "noise_density must be in (0, 1), got ", noise_density);
    require(is_finite(mean_span) && mean_span >= 1, "span corruption", "mean_span must be at least 1, got ",
            mean_span);
  }

  /// For `raw` tokens. A single token is left alone, since runs start with a clean one.
  [[nodiscard]] Lengths lengths(Index raw) const {
    if (raw < 2) return {0, 0, raw + 1, 1};
    const auto nearest = [](double value) { return static_cast<Index>(std::nearbyint(value)); };
    const Index noise = std::clamp<Index>(nearest(static_cast<double>(raw) * noise_density), 1, raw - 1);
    const Index spans =
        std::clamp<Index>(nearest(static_cast<double>(noise) / mean_span), 1, std::min(noise, raw - noise));
    return {noise, spans, raw - noise + spans + 1, noise + spans + 1};
  }

  /// The most raw tokens whose input fits in `input_length`: 568 for 512.
  [[nodiscard]] Index raw_length(Index input_length) const {
    validate();
    require(input_length >= 3 && input_length <= longest_sequence, "span corruption",
            "the input length must be from 3 to ", longest_sequence, ", got ", input_length);
    Index raw = input_length - 1;
    while (lengths(raw + 1).input <= input_length) ++raw;
    return raw;
  }

  /// Adds one example.
  void add_to(Batch& batch, std::span<const Token> tokens, const Markers& markers,
              RandomStream random) const {
    const Lengths sizes = lengths(std::ssize(tokens));
    require(sizes.spans <= markers.sentinels.size(), "span corruption", tokens.size(), " tokens need ",
            sizes.spans, " sentinels, got ", markers.sentinels.size());
    const List<Index> clean = split(std::ssize(tokens) - sizes.noise, sizes.spans, random.at("clean"));
    const List<Index> noise = split(sizes.noise, sizes.spans, random.at("noise"));
    List<Token> input;
    List<Token> target;
    auto next = tokens.begin();
    for (Index span = 0; span < sizes.spans; ++span) {
      input.insert(input.end(), next, next + clean[span]);
      next += clean[span];
      input.push_back(markers.sentinels[span]);
      target.push_back(markers.sentinels[span]);
      target.insert(target.end(), next, next + noise[span]);
      next += noise[span];
    }
    input.insert(input.end(), next, tokens.end());
    input.push_back(markers.end);
    target.push_back(markers.end);
    batch.add(input, target);
  }

 private:
  /// `parts` lengths of at least 1 that add up to `total`, with every such split equally likely.
  static List<Index> split(Index total, Index parts, RandomStream random) {
    List<Index> lengths{1};
    for (Index gap = 1; gap < total; ++gap) {
      if (random.below(total - gap, gap) < parts - lengths.size()) lengths.push_back(0);
      ++lengths.back();
    }
    return lengths;
  }
};

}  // namespace switchyard
