// Which factor to use, and how sure that is.
#pragma once

#include <string>

#include <switchyard/training/capacity/capacity_run.hpp>

namespace switchyard {

/// In nats a token, which is about 1% of perplexity.
inline constexpr double usual_max_cost = 0.01;

struct CapacityAdvice {
  std::optional<Capacity> capacity{};  ///< Unset: none but dropless is within the cost.
  std::string text{};                  ///< One sentence, and one for each doubt.
};

/// The smallest capacity whose mean cost is at most `max_cost`.
inline CapacityAdvice advise(const List<CapacityRun>& runs, double max_cost = usual_max_cost) {
  require_not_negative(max_cost, "capacity", "the largest cost");
  const auto slots = [](const CapacityRun* run) { return run->heldout.routing.pooled().slots_per_token(); };
  List<const CapacityRun*> ranked;
  for (const CapacityRun& run : runs) {
    if (!run.is_dropless()) ranked.push_back(&run);
  }
  if (ranked.empty()) return {.text = "There is no factor to compare with dropless routing."};
  std::ranges::sort(ranked, {}, slots);
  const auto name = [](const CapacityRun* run) {
    return (run->capacity.kind() == Capacity::Kind::factor ? "factor " : "") + run->capacity.label();
  };
  const auto tenths = [](double value) { return std::round(10 * value) / 10; };

  CapacityAdvice advice;
  const Index chosen =
      std::ranges::find_if(ranked, [&](const CapacityRun* run) { return run->cost.mean <= max_cost; }) -
      ranked.begin();
  if (chosen == ranked.size()) {
    advice.text = concat("Stay dropless, or try larger factors: even ", name(ranked.back()), " adds ",
                         ranked.back()->cost.text(), " nats, which is over ", max_cost, ".");
  } else {
    const CapacityRun* run = ranked[chosen];
    const double all_slots = as_double(run->heldout.routing.pooled().load.size());
    const std::string which = concat(name(run), ", the smallest that adds at most ", max_cost, " nats");
    advice = {run->capacity,
              slots(run) >= all_slots
                  ? concat("Stay dropless: ", which, ", saves no slots.")
                  : concat("Use ", which, ": it adds ", run->cost.text(), ", and saves ",
                           tenths(100 * (1 - slots(run) / all_slots)),
                           "% of the slots of a static dropless shape (", std::round(100 * slots(run)) / 100,
                           " for each token in place of ", all_slots, ").")};
  }
  if (!ranked[0]->cost.margin) {
    advice.text += " This rests on one measurement, so it may be noise.";
    return advice;
  }
  for (Index i = std::max<Index>(chosen - 1, 0); i <= chosen && i < ranked.size(); ++i) {
    if (ranked[i]->cost.may_be(max_cost))
      advice.text += concat(" The true cost of ", name(ranked[i]), " may be above or below ", max_cost, ".");
  }
  List<std::string> alike;
  for (Index i = 0; i < ranked.size(); ++i) {
    const bool is_last = i + 1 == ranked.size();
    if ((is_last ? ranked[i]->cost : added_loss(ranked[i]->losses, ranked[i + 1]->losses)).may_be(0))
      alike.push_back(
          concat(name(ranked[i]), " from ", is_last ? "dropless" : ranked[i + 1]->capacity.label()));
  }
  if (!alike.empty()) advice.text += concat(" The data cannot tell ", listed(alike, ", nor "), ".");
  if (ranked[0]->looks_ahead)
    advice.text += " All of this was measured with look-ahead, which generation cannot have.";
  return advice;
}

}  // namespace switchyard
