#include <switchyard/routing/recorded.hpp>

#include "support/catch.hpp"
#include "support/layouts.hpp"
#include "support/values.hpp"

namespace switchyard::test {
namespace {

TEST_CASE("recorded logits give the drops of each group, whatever padding holds") {
  Context context;
  const RecordedRouting recorded(
      matrix_of<double>({{1, 0}, {1, 0}, {not_a_number, 0}, {0, 1}, {0, 1}, {1, 0}}),
      layout_of({"xx.", "xxx"}), context);
  const RoutingStatistics together = recorded.at(factor(0.8), {}, context);
  CHECK(together.capacity == 2);
  CHECK(together.dropped() == 1);
  CHECK(together.slot_use() == 1);
  CHECK(recorded.at(factor(0.6), {.group = Group::sequence}, context).dropped() == 2);
  CHECK(recorded.smallest_factor(0, {}, context) == factor(0.81));
  CHECK(recorded.smallest_factor(0.2, {}, context) == factor(0.41));
  CHECK(recorded.smallest_factor(0, {.group = Group::sequence}, context) == factor(1.01));
}

TEST_CASE("no factor below the smallest keeps the drops under their share") {
  Context context;
  const RoutingOptions options =
      GENERATE(RoutingOptions{}, RoutingOptions{.group = Group::sequence, .top_k = 2},
               RoutingOptions{.priority = Priority::probability, .reroute_rounds = 1});
  const RecordedRouting recorded(random_matrix<double>(600, 7, 1), {4, 150}, context);
  Index hundredths = 1;
  const auto tried = [&] { return factor(static_cast<double>(hundredths) / 100); };
  while (recorded.at(tried(), options, context).dropped_share() > 0.01) ++hundredths;
  CHECK(recorded.smallest_factor(0.01, options, context) == tried());
}

}  // namespace
}  // namespace switchyard::test
