// Draws a token from logits, with temperature, top-k and top-p applied in that order.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <numeric>

#include <switchyard/core/basics/list.hpp>
#include <switchyard/core/basics/scalar.hpp>
#include <switchyard/kernels/rows/softmax.hpp>
#include <switchyard/layers/embedding.hpp>

namespace switchyard {

struct Sampling {
  double temperature = 1;
  Index top_k = 0;   ///< Keeps the k likeliest tokens. 0 keeps all.
  double top_p = 1;  ///< Then keeps the fewest of the likeliest whose probabilities add up to this.
  std::uint64_t seed = 0;
  /// A sample depends on the seed, the prompt and its variant, and not on the rest of the batch.
  /// One for each prompt. Empty: equal prompts are numbered 0, 1, … and so get different samples.
  List<Index> variants{};

  void validate() const {
    require(is_finite(temperature) && temperature > 0, "sampling", "temperature must be above 0, got ",
            temperature);
    require(top_k >= 0, "sampling", "top_k must not be negative, got ", top_k);
    require(is_finite(top_p) && top_p > 0 && top_p <= 1, "sampling", "top_p must be in (0, 1], got ", top_p);
  }
};

namespace detail {

template <class Real>
bool is_banned(Real logit) {
  return logit <= kernels::hidden_score<Real>;
}

/// The `count` tokens with the largest logits, largest first. Ties go to the lowest id.
template <class Real>
List<Token> likeliest(const Real* logits, Index vocabulary, Index count) {
  List<Token> tokens(vocabulary);
  std::iota(tokens.begin(), tokens.end(), 0);
  count = std::min(count, vocabulary);
  std::partial_sort(tokens.begin(), tokens.begin() + count, tokens.end(),
                    [&](Token a, Token b) { return logits[a] != logits[b] ? logits[a] > logits[b] : a < b; });
  tokens.resize(count);
  return tokens;
}

}  // namespace detail

/// `uniform` is a draw from [0, 1).
template <class Real>
Token sample(const Real* logits, Index vocabulary, const Sampling& sampling, double uniform) {
  List<Token> tokens(vocabulary);
  if (sampling.top_k > 0 || sampling.top_p < 1) {
    tokens = detail::likeliest(logits, vocabulary, sampling.top_k > 0 ? sampling.top_k : vocabulary);
  } else {
    std::iota(tokens.begin(), tokens.end(), 0);
  }
  const double largest = *std::max_element(logits, logits + vocabulary);
  List<double> cumulative(tokens.size());
  double mass = 0;
  for (Index i = 0; i < tokens.size(); ++i) {
    const Real logit = logits[tokens[i]];
    if (!detail::is_banned(logit)) mass += std::exp((logit - largest) / sampling.temperature);
    cumulative[i] = mass;
  }
  const auto last_kept = std::lower_bound(cumulative.begin(), cumulative.end(), sampling.top_p * mass);
  return tokens[std::upper_bound(cumulative.begin(), last_kept, uniform * *last_kept) - cumulative.begin()];
}

}  // namespace switchyard
