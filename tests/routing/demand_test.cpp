#include <switchyard/routing/demand.hpp>
#include <switchyard/routing/recorded.hpp>

#include "support/catch.hpp"
#include "support/values.hpp"

namespace switchyard::test {
namespace {

StatisticsAt asked_for(const List<Index>& requests) {
  Demand demand;
  demand.add_group(100, requests);
  return demand;
}

TEST_CASE("the requests alone give the drops of a plan, under each library's count") {
  Context context;
  const RoutingOptions options{.group = GENERATE(Group::batch, Group::sequence), .top_k = GENERATE(1, 3)};
  const RecordedRouting recorded(random_matrix<double>(120, 7, 1), {4, 30}, context);
  Demand demand;
  recorded.add_to(demand, options, context);
  for (const Library library : choices_for(Library{})) {
    for (const double size : {0.1, 1.0, 1.3}) {
      const RoutingStatistics planned = recorded.at(factor(size).like(library), options, context);
      const RoutingStatistics counted = demand(factor(size).like(library));
      CHECK(counted.load == planned.load);
      CHECK(counted.slots == planned.slots);
    }
  }
}

TEST_CASE("slots that an even layer cannot use go to an uneven one") {
  const List<StatisticsAt> layers{asked_for({50, 50}), asked_for({100, 0})};
  CHECK(pooled_at(factor(1.5), layers).dropped() == 25);
  CHECK(spread_slots(layers, factor(1.5)) == List<Capacity>{factor(1), factor(2)});
  CHECK(smallest_factor(layers, 0.1) == factor(1.59));
}

TEST_CASE("a rank's load is that of its run of experts") {
  CHECK(busiest_rank_requests({5, 1, 4, 4}, 2) == 8);
  CHECK(busiest_rank_requests({5, 1, 4, 4}, 4) == 5);
  CHECK_THROWS_WITH(busiest_rank_requests({5, 1}, 3), names("from 1 to the 2 experts"));
}

TEST_CASE("a logit of minus infinity closes its expert") {
  Context context;
  constexpr double closed = -std::numeric_limits<double>::infinity();
  const RecordedRouting recorded(matrix_of<double>({{closed, -900, -901}, {closed, 0, 1}}), {1, 2}, context);
  CHECK(recorded.at(dropless(), {.top_k = 2}, context).requests == List<Index>{0, 2, 2});
  CHECK_THROWS_WITH(recorded.at(dropless(), {.top_k = 3}, context), names("row 0 has -inf for all but 2"));
  CHECK_THROWS_WITH(recorded.at(factor(1), {.reroute_rounds = 2}, context),
                    names("row 0 has -inf for all but 2"));
}

}  // namespace
}  // namespace switchyard::test
