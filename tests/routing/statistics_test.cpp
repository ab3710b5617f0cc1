#include <cmath>

#include <switchyard/routing/statistics.hpp>

#include "routing/routed.hpp"
#include "support/catch.hpp"

namespace switchyard::test {
namespace {

TEST_CASE("statistics count loads, drops, slots and entropies, and add up over calls") {
  const double ln3 = std::log(3);
  RoutingStatistics routing =
      route({{ln3, 0}, {ln3, 0}, {ln3, 0}, {0, ln3}}, {.capacity = factor(1)}).statistics;
  const double entropy = -0.75 * std::log(0.75) - 0.25 * std::log(0.25);
  CHECK(routing.capacity == 2);
  CHECK(routing.demand == List<Index>{3, 1});
  CHECK(routing.load == List<Index>{2, 1});
  CHECK(routing.dropped_share() == 0.25);
  CHECK(routing.slot_use() == 0.75);
  CHECK(routing.router_entropy() == Approx(entropy));
  CHECK(routing.load_entropy() == Approx(entropy));
  CHECK(routing.balance_loss() == Approx(1.125));

  routing += route({{0, ln3}, {0, ln3}}, {.capacity = slots(3)}).statistics;
  CHECK(routing.tokens == 6);
  CHECK(routing.load == List<Index>{2, 3});
  CHECK(routing.slot_use() == 0.5);
  CHECK(routing.balance_loss() == Approx(1));
  CHECK_THROWS_WITH(routing += route({{0, 0, 0}}, {}).statistics, names("3 experts to those of 2"));
}

TEST_CASE("without tokens every statistic is zero") {
  Context context;
  const RoutingStatistics routing = route(Matrix<double>(0, 2), {}, {}, context).statistics;
  CHECK(Values{routing.dropped_share(), routing.slot_use(), routing.router_entropy(), routing.load_entropy(),
               routing.balance_loss(), routing.z_loss()} == Values(6));
}

}  // namespace
}  // namespace switchyard::test
