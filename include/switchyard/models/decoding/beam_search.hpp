// Beam search for one prompt, by transformers' rules.
#pragma once

#include <algorithm>
#include <cmath>
#include <functional>
#include <tuple>

#include <switchyard/core/basics/list.hpp>
#include <switchyard/core/matrix.hpp>
#include <switchyard/models/decoding/options.hpp>

namespace switchyard::detail {

template <class Real>
class BeamSearch {
 public:
  struct Beam {
    List<Token> tokens;
    Real sum = 0;      ///< Of log-probabilities.
    Index parent = 0;  ///< Among the previous step's beams.
  };

  BeamSearch(const GenerateOptions& options, SpecialTokens special, Index most_tokens)
      : special_(std::move(special)),
        width_(options.beams),
        most_tokens_(most_tokens),
        length_penalty_(options.length_penalty),
        early_stopping_(options.early_stopping) {}

  /// Empty once the search is over.
  [[nodiscard]] const List<Beam>& live() const { return live_; }
  /// Empty if bans have left no beam a way to finish.
  [[nodiscard]] const List<Token>& best() const { return best_; }

  /// `logits` and `logsumexp` have a row for each live beam.
  void advance(In<Real> logits, const Real* logsumexp) {
    const Index length = live_[0].tokens.size() + 1;
    const List<Continuation> ranked = best_continuations(logits, logsumexp);
    List<Beam> next;
    for (Index rank = 0; rank < ranked.size(); ++rank) {
      const auto [sum, parent, token] = ranked[rank];
      const bool ends = special_.is_end(token) || length == most_tokens_;
      if (ends ? rank >= width_ : next.size() == width_) continue;
      Beam beam{live_[parent].tokens, sum, parent};
      beam.tokens.push_back(token);
      if (ends) {
        finish(std::move(beam.tokens), score(sum, length));
      } else {
        next.push_back(std::move(beam));
      }
    }
    live_ = next.empty() || is_settled(next[0].sum, length) ? List<Beam>() : std::move(next);
  }

 private:
  struct Continuation {
    Real sum;
    Index parent;
    Token token;
  };

  [[nodiscard]] Real score(Real sum, Index length) const {
    return static_cast<Real>(sum / std::pow(static_cast<double>(length), length_penalty_));
  }

  [[nodiscard]] bool is_settled(Real best_live_sum, Index length) const {
    if (finished_scores_.size() < width_) return false;
    if (early_stopping_ == EarlyStopping::at_once) return true;
    // A sum only falls, so under a positive penalty a beam scores at most its sum at the longest length.
    const bool may_grow = early_stopping_ == EarlyStopping::never && length_penalty_ > 0;
    return score(best_live_sum, may_grow ? most_tokens_ : length) <= finished_scores_.back();
  }

  /// So many that enough go on even if each beam's best ones are the end tokens.
  List<Continuation> best_continuations(In<Real> logits, const Real* logsumexp) const {
    const Index count = (2 + special_.other_ends.size()) * width_;
    List<Continuation> all;
    for (Index b = 0; b < live_.size(); ++b) {
      for (const Token token : likeliest(logits.row(b), logits.cols, count)) {
        if (is_banned(logits(b, token))) break;
        all.push_back({live_[b].sum + (logits(b, token) - logsumexp[b]), b, token});
      }
    }
    std::ranges::sort(all, {}, [](const Continuation& c) { return std::tuple(-c.sum, c.parent, c.token); });
    all.resize(std::min(all.size(), count));
    return all;
  }

  void finish(List<Token> tokens, Real its_score) {
    const auto place =
        std::upper_bound(finished_scores_.begin(), finished_scores_.end(), its_score, std::greater<>());
    if (place == finished_scores_.begin()) best_ = std::move(tokens);
    finished_scores_.insert(place, its_score);
    finished_scores_.resize(std::min(finished_scores_.size(), width_));
  }

  SpecialTokens special_;
  Index width_;
  Index most_tokens_;
  double length_penalty_;
  EarlyStopping early_stopping_;
  List<Beam> live_ = List<Beam>(1);
  List<Real> finished_scores_;  // best first
  List<Token> best_;
};

}  // namespace switchyard::detail
