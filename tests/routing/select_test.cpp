#include <cmath>

#include <switchyard/routing/bias_balancing.hpp>
#include <switchyard/routing/gates.hpp>

#include "routing/routed.hpp"
#include "support/catch.hpp"

namespace switchyard::test {
namespace {

List<double> gates_of(const Routed& routed, bool renormalize) {
  List<double> gates;
  gates_forward(routed.router.scores(), routed.plan, renormalize, gates);
  return gates;
}

TEST_CASE("sigmoids are the gates, and their shares make the balancing loss and the entropy") {
  const Routed routed = route({{std::log(3), 0}}, {.scoring = Scoring::sigmoid});  // 0.75 and 0.5
  CHECK(gates_of(routed, false)[0] == Approx(0.75));
  CHECK(routed.statistics.balance_loss() == Approx(2 * 0.6));
  CHECK(routed.statistics.router_entropy() == Approx(-0.6 * std::log(0.6) - 0.4 * std::log(0.4)));
  CHECK(routed.statistics.z_loss() == Approx(std::pow(std::log(4), 2)));
}

TEST_CASE("sigmoids that all underflow still choose, and give finite gates and losses") {
  const Routed routed =
      route({{-3000, -1000, -2000}}, {.top_k = 2, .renormalize = true, .scoring = Scoring::sigmoid});
  CHECK(routed.plan.expert == List<Index>{1, 2});
  CHECK(gates_of(routed, true) == List<double>{0, 0});
  CHECK(routed.statistics.balance_loss() == 3);
}

TEST_CASE("a selection bias changes the choice, and not the gate") {
  const Routed routed = route({{std::log(3), 0}}, {.selection_bias = true}, {0, 0.6});
  CHECK(routed.plan.expert == List<Index>{1});
  CHECK(gates_of(routed, false)[0] == Approx(0.25));
  CHECK_THROWS_WITH(route({{0, 0}}, {.selection_bias = true}), names("selection_bias"));
  CHECK_THROWS_WITH(route({{0, 0}}, {.selection_bias = true}, {0, not_a_number}), names("not finite"));
}

TEST_CASE("a group counts as its two best experts, and rerouting stays within the best groups") {
  const List<double> logits{3, -9, -9, 1, 1.1, -9, 0.5, 0.5, 0.5};  // the groups score 0.95, 1.48 and 1.24
  RoutingOptions options{.top_k = 3, .scoring = Scoring::sigmoid, .expert_groups = 3};
  CHECK(route({logits}, options).plan.expert == List<Index>{4, 3, 5});
  options.top_groups = 2;
  CHECK(route({logits}, options).plan.expert == List<Index>{4, 3, 6});
  options = {.capacity = slots(1), .reroute_rounds = 8, .scoring = Scoring::sigmoid, .expert_groups = 3};
  CHECK(route(List<List<double>>(4, logits), options).plan.expert == List<Index>{4, 3, 5, no_expert});
  CHECK_THROWS_WITH(route({logits}, {.expert_groups = 2}), names("must divide the 9 experts"));
  CHECK_THROWS_WITH(route({logits}, {.top_k = 4, .expert_groups = 3}), names("only 3 experts"));
}

TEST_CASE("bias balancing counts all k choices, before drops") {
  const Routed routed = route({{3, 2, 0, 0}, {3, 0, 2, 0}}, {.capacity = slots(1), .top_k = 2});
  CHECK(routed.statistics.requests == List<Index>{2, 1, 1, 0});
  CHECK(routed.statistics.busiest() == 2);
  Tensor bias = Tensor::zeros(1, 4, DType::float64);
  balance_selection_bias(bias, routed.statistics);
  CHECK(values_of(bias) == Values{-0.001, 0, 0, 0.001});
}

}  // namespace
}  // namespace switchyard::test
