// Draws a token from logits, with temperature, top-k and top-p applied in that order.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>

#include <switchyard/core/basics/list.hpp>
#include <switchyard/core/basics/scalar.hpp>
#include <switchyard/kernels/rows/largest.hpp>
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
    require(is_finite(temperature) && temperature > 0, "sampling",
            "temperature must be finite and above 0, got ", temperature,
            ". To take the likeliest token each time, do not sample");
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
  List<Token> tokens(std::min(count, vocabulary));
  kernels::find_largest(logits, vocabulary, tokens.data(), tokens.size());
  return tokens;
}

/// softmax(logits / temperature), in place.
template <class Real>
void to_probabilities(List<Real>& logits, double temperature, InstructionSet isa) {
  const double largest = logits[kernels::place_of_largest(logits.data(), logits.size())];
  const double inverse = std::min(1 / temperature, 1e200);
  for (Real& logit : logits)
    logit = static_cast<Real>(is_banned(logit) ? -1e4 : std::max((logit - largest) * inverse, -1e4));
  kernels::softmax_row(isa, logits.data(), logits.data(), logits.size());
}

/// The fewest of the likeliest whose probabilities add up to `mass`, largest first. The search begins among
/// the few that are likely, so that the rest need no sorting.
template <class Real>
List<Token> nucleus(const List<Real>& p, double mass) {
  List<Token> tokens;
  for (double least = 1.0 / 64;; least /= 16) {
    tokens.clear();
    double sum = 0;
    for (Token token = 0; token < p.size(); ++token) {
      if (p[token] < least) continue;
      tokens.push_back(token);
      sum += p[token];
    }
    if (sum >= mass || least < 1e-20) break;
  }
  std::ranges::sort(tokens, kernels::larger_in(p.data()));
  Index kept = 0;
  for (double sum = 0; kept < tokens.size() && sum < mass; ++kept) sum += p[tokens[kept]];
  tokens.resize(kept);
  return tokens;
}

/// The first of `count` places at which the running sum of `weight(place)` passes this share of the whole.
Index draw(Index count, const auto& weight, double uniform) {
  double whole = 0;
  for (Index i = 0; i < count; ++i) whole += weight(i);
  double sum = 0;
  for (Index i = 0; i + 1 < count; ++i) {
    sum += weight(i);
    if (sum > uniform * whole) return i;
  }
  return count - 1;
}

}  // namespace detail

/// `uniform` is a draw from [0, 1).
template <class Real>
Token sample(const Real* logits, Index vocabulary, const Sampling& sampling, double uniform,
             InstructionSet isa = best_instruction_set()) {
  const List<Token> top =
      sampling.top_k > 0 ? detail::likeliest(logits, vocabulary, sampling.top_k) : List<Token>();
  const auto token_at = [&](Index place) { return top.empty() ? place : top[place]; };
  List<Real> p(top.empty() ? vocabulary : top.size());
  for (Index i = 0; i < p.size(); ++i) p[i] = logits[token_at(i)];
  detail::to_probabilities(p, sampling.temperature, isa);
  if (sampling.top_p == 1) return token_at(detail::draw(p.size(), [&](Index i) { return p[i]; }, uniform));
  const List<Index> kept = detail::nucleus(p, sampling.top_p);
  return token_at(kept[detail::draw(kept.size(), [&](Index i) { return p[kept[i]]; }, uniform)]);
}

}  // namespace switchyard
