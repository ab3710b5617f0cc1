#include <algorithm>
#include <numeric>

#include <switchyard/routing/plan.hpp>

#include "routing/routed.hpp"
#include "support/catch.hpp"
#include "support/thread_group.hpp"

namespace switchyard::test {
namespace {

constexpr Index none = RoutingPlan::none;

TEST_CASE("ties go to the lowest expert") {
  CHECK(route({{0, 1, 1, 1}}, {.top_k = 2}).plan.expert == List<Index>{1, 2});
}

TEST_CASE("all first choices are placed before any second choice") {
  CHECK(route({{1, 0}, {0, 1}}, {.capacity = slots(1), .top_k = 2}).plan.expert ==
        List<Index>{0, none, 1, none});
}

TEST_CASE("priority by probability serves the surest tokens, and the earlier of equals") {
  const RoutingOptions options{.capacity = slots(2), .priority = Priority::probability};
  CHECK(route({{1, 0}, {2, 0}, {2, 0}, {3, 0}}, options).plan.expert == List<Index>{none, 0, none, 0});
}

TEST_CASE("priority by gate lets each expert keep its largest gates, whichever choice they are") {
  // Token 0 has gates 0.40 and 0.33, token 1 has 0.04 for expert 2 and 0.95 for expert 0, and token 2 has
  // 0.37 and 0.30.
  const List<List<double>> logits{{0.4, 0.2, 0}, {4.5, 0, 1.3}, {-0.1, 0, 0.2}};
  RoutingOptions options{.capacity = slots(1), .top_k = 2, .priority = Priority::gate};
  CHECK(route(logits, options).plan.expert == List<Index>{none, 1, 0, none, 2, none});
  options.renormalize =
      true;  // a gate is now a share of two: 0.45 of token 0 loses expert 1 to 0.48 of token 2
  CHECK(route({{0.4, 0.2, 0}, {4.5, 0, 1.3}, {0, 0.1, 0.2}}, options).plan.expert ==
        List<Index>{none, none, 0, none, 2, 1});
}

TEST_CASE("a rerouted token never displaces a later token's first choice") {
  const List<List<double>> logits{{2, 1, 0}, {2, 1, 0}, {1, 2, 0}};
  CHECK(route(logits, {.capacity = slots(1), .reroute_rounds = 1}).plan.expert == List<Index>{0, none, 1});
  CHECK(route(logits, {.capacity = slots(1), .reroute_rounds = 2}).plan.expert == List<Index>{0, 2, 1});
}

TEST_CASE("under causal filling a token takes all its choices and reroutes before the next takes any") {
  CHECK(route({{1, 0}, {0, 1}}, {.capacity = slots(1), .top_k = 2, .filling = Filling::causal}).plan.expert ==
        List<Index>{0, 1, none, none});
  const List<List<double>> logits{{2, 1, 0}, {2, 1, 0}, {1, 2, 0}};
  CHECK(route(logits, {.capacity = slots(1), .reroute_rounds = 1, .filling = Filling::causal}).plan.expert ==
        List<Index>{0, 1, none});
  CHECK(route(logits, {.capacity = slots(1), .reroute_rounds = 2, .filling = Filling::causal}).plan.expert ==
        List<Index>{0, 1, 2});
  CHECK_THROWS_WITH(route(logits, {.priority = Priority::probability, .filling = Filling::causal}),
                    names("cannot have priority by probability"));
}

TEST_CASE("a capacity that is not set drops nothing in inference, and one that is set applies") {
  const List<List<double>> all_for_one(4, {1, 0, 0, 0, 0, 0, 0, 0});
  CHECK(route(all_for_one, {}).statistics.dropped() == 0);
  CHECK(route(all_for_one, {.capacity = factor(2)}).statistics.dropped() == 3);
}

/// A ragged batch with holes, skewed logits with many ties, and any mix of options.
struct Scenario {
  explicit Scenario(std::uint64_t seed) {
    Index drawn = 0;
    const auto pick = [&](Index count) { return RandomStream(seed).below(count, drawn++); };
    const Index experts = 1 + pick(6);
    masks.resize(2 + pick(3));
    for (List<std::uint8_t>& mask : masks) {
      mask.resize(pick(14));
      for (std::uint8_t& is_real : mask) is_real = pick(5) > 0 ? 1 : 0;
    }
    layout = layout_of({0, masks.size()});
    logits = Matrix<double>(layout.rows(), experts);
    for (Index row = 0; row < logits.rows(); ++row) {
      for (Index e = 0; e < experts; ++e) logits(row, e) = static_cast<double>(pick(3 + e));
    }
    options.capacity = List<Capacity>{factor(0.5), factor(1), factor(1.25), slots(2), dropless()}[pick(5)];
    options.group = pick(2) == 0 ? Group::batch : Group::sequence;
    options.top_k = 1 + pick(std::min<Index>(experts, 3));
    options.priority = pick(2) == 0 ? static_cast<Priority>(1 + pick(2)) : Priority::position;
    options.reroute_rounds = options.top_k == 1 ? pick(8) : 0;
    options.fixed_shape = pick(2) == 0;
    if (options.priority == Priority::position && pick(2) == 0) options.filling = Filling::causal;
  }

  [[nodiscard]] TokenLayout layout_of(Range sequences) const {
    TokenLayout part;
    for (Index s = sequences.begin; s < sequences.end; ++s)
      part.add_sequence(masks[s].size(), masks[s].data());
    return part;
  }

  List<List<std::uint8_t>> masks;
  TokenLayout layout;
  Matrix<double> logits;
  RoutingOptions options;
};

/// The rules of filling, one token at a time: the expert that each choice of one group reaches.
void fill_plainly(const Scenario& scenario, const Matrix<double>& p, Range rows, List<Index>& reached) {
  const RoutingOptions& options = scenario.options;
  const auto ranked = [&](Index row, Index rank) {
    List<Index> experts(p.cols());
    std::ranges::iota(experts, 0);
    std::ranges::sort(experts, {}, [&](Index e) { return std::pair(-p(row, e), e); });
    return experts[rank];
  };
  List<Index> queue;
  for (Index row = rows.begin; row < rows.end; ++row) {
    if (scenario.layout.is_real(row)) queue.push_back(row);
  }
  if (options.priority == Priority::probability) {
    std::ranges::sort(queue, {}, [&](Index row) { return std::pair(-p(row, ranked(row, 0)), row); });
  }
  List<Index> room(p.cols(),
                   options.capacity_in(evaluation).per_expert(queue.size(), p.cols(), options.top_k));
  const Index ranks = std::min(p.cols(), options.top_k + options.reroute_rounds);
  const bool is_causal = options.filling == Filling::causal;
  List<std::pair<Index, Index>> requests;
  for (Index i = 0; i < ranks * queue.size(); ++i)
    requests.emplace_back(queue[is_causal ? i / ranks : i % queue.size()],
                          is_causal ? i % ranks : i / queue.size());
  if (options.priority == Priority::gate) {
    std::ranges::sort(requests, {}, [&](const auto& request) {
      const auto [row, rank] = request;
      return std::tuple(options.top_k > 1 ? 0 : rank, -p(row, ranked(row, rank)), row);
    });
  }
  for (const auto& [row, rank] : requests) {
    Index& expert = reached[row * options.top_k + std::min(rank, options.top_k - 1)];
    if (expert != none || room[ranked(row, rank)] == 0) continue;
    expert = ranked(row, rank);
    --room[expert];
  }
}

TEST_CASE("any plan follows the rules of filling, and gives each served choice a slot of its own") {
  Context context;
  Index dropped = 0;
  for (std::uint64_t seed = 0; seed < 1000; ++seed) {
    CAPTURE(seed);
    const Scenario scenario(seed);
    const TokenLayout& layout = scenario.layout;
    const auto [router, plan, statistics] = route(scenario.logits, layout, scenario.options, context);
    const Index groups = scenario.options.group == Group::batch ? 1 : layout.sequences();
    List<Index> expected(layout.rows() * plan.top_k, none);
    for (Index g = 0; g < groups; ++g) {
      fill_plainly(scenario, router.probabilities, groups == 1 ? Range{0, layout.rows()} : layout.rows_of(g),
                   expected);
    }
    REQUIRE(plan.expert == expected);

    List<Index> load(plan.experts());
    for (Index choice = 0; choice < expected.size(); ++choice) {
      const Index expert = expected[choice];
      const Index slot = plan.slot[choice];
      REQUIRE((slot == none) == (expert == none));
      if (slot == none) continue;
      REQUIRE(slot == plan.offsets[expert] + load[expert]++);
      REQUIRE(plan.choice_in_slot[slot] == choice);
    }
    const Index served = std::accumulate(load.begin(), load.end(), Index{0});
    REQUIRE(statistics.load == load);
    REQUIRE(*std::ranges::max_element(load) <= groups * plan.capacity);
    REQUIRE(served + statistics.dropped() == layout.tokens() * plan.top_k);
    REQUIRE(plan.slots() == (scenario.options.fixed_shape ? static_cast<Index>(statistics.slots) : served));
    dropped += statistics.dropped();
  }
  CHECK(dropped > 1000);
}

TEST_CASE("under causal filling, no token's experts depend on a later token") {
  Context context;
  Index changed_by_look_ahead = 0;
  for (std::uint64_t seed = 0; seed < 1000; ++seed) {
    CAPTURE(seed);
    Scenario scenario(seed);
    scenario.options.priority = Priority::position;
    const Index cut = RandomStream(seed).at("cut").below(scenario.logits.rows() + 1, 0);
    Matrix<double> other = scenario.logits;
    for (Index row = cut; row < other.rows(); ++row) std::reverse(other.row(row), other.row(row + 1));
    const auto earlier_experts = [&](const Matrix<double>& logits, Filling filling) {
      scenario.options.filling = filling;
      List<Index> experts = route(logits, scenario.layout, scenario.options, context).plan.expert;
      experts.resize(cut * scenario.options.top_k);
      return experts;
    };
    REQUIRE(earlier_experts(other, Filling::causal) == earlier_experts(scenario.logits, Filling::causal));
    if (earlier_experts(other, Filling::look_ahead) != earlier_experts(scenario.logits, Filling::look_ahead))
      ++changed_by_look_ahead;
  }
  CHECK(changed_by_look_ahead > 50);
}

TEST_CASE("two members of a batch get the plan and statistics of one process") {
  Context alone;
  for (std::uint64_t seed = 0; seed < 200; ++seed) {
    CAPTURE(seed);
    Scenario scenario(seed);
    if (scenario.options.group == Group::batch)
      scenario.options.fixed_shape = false;  // a split batch refuses it
    const Routed whole = route(scenario.logits, scenario.layout, scenario.options, alone);

    const auto cut = static_cast<Index>(seed % 3);  // at 0, the first member holds nothing
    const List<TokenLayout> layouts{scenario.layout_of({0, cut}),
                                    scenario.layout_of({cut, scenario.masks.size()})};
    List<Routed> parts(2);
    ThreadGroup::run(2, [&](Index member, Context& context) {
      const Index first = member * layouts[0].rows();
      parts[member] = route(scenario.logits.view().slice({first, first + layouts[member].rows()}),
                            layouts[member], scenario.options, context);
    });

    List<Index> joined;
    for (const Routed& part : parts) {
      joined.append_range(part.plan.expert);
      REQUIRE(part.statistics.demand == whole.statistics.demand);
      REQUIRE(part.statistics.requests == whole.statistics.requests);
      REQUIRE(part.statistics.load == whole.statistics.load);
      REQUIRE(part.statistics.slots == whole.statistics.slots);
      REQUIRE(part.statistics.capacity == whole.statistics.capacity);
      REQUIRE(part.statistics.balance_loss() == Approx(whole.statistics.balance_loss()).epsilon(1e-12));
      REQUIRE(part.statistics.z_loss() == Approx(whole.statistics.z_loss()).epsilon(1e-12));
    }
    REQUIRE(joined == whole.plan.expert);
  }
}

TEST_CASE("plans that cannot be made are refused") {
  CHECK_THROWS_WITH(route({{0, 1}}, {.capacity = factor(1e12), .fixed_shape = true}),
                    names("lower the capacity"));
  struct Pair : ProcessGroup {
    [[nodiscard]] Index size() const override { return 2; }
  } pair;
  Context split({.team = {.batch = &pair}});
  CHECK_THROWS_WITH(route(Matrix<double>(1, 2), {1, 1}, {.fixed_shape = true}, split),
                    names("the fixed-shape form cannot share"));
}

}  // namespace
}  // namespace switchyard::test
