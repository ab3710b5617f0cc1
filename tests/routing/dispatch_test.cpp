#include <switchyard/routing/dispatch.hpp>

#include "routing/routed.hpp"
#include "support/catch.hpp"

namespace switchyard::test {
namespace {

TEST_CASE("dispatch sorts tokens by expert, and combine brings them back through their gates") {
  Context context;
  const RoutingPlan plan =
      route({{0, 1}, {1, 0}, {0, 1}, {0, 1}}, {.capacity = slots(2), .fixed_shape = true}).plan;
  Matrix<double> tokens = matrix_of<double>({{10}, {20}, {30}, {40}});
  Matrix<double> slots = random_matrix<double>(4, 1, 1);
  dispatch(plan, tokens, slots.view(), context);
  CHECK(values_of(slots) == Values{20, 0, 10, 30});
  combine(plan, slots, tokens.view(), context, Values{1, 2, 3, 4});
  CHECK(values_of(tokens) == Values{10, 40, 90, 0});
  CHECK_THROWS_WITH(dispatch(plan, tokens, slots.view().slice({0, 3}), context),
                    names("slots of shape [4, 1]"));
  CHECK_THROWS_WITH(combine(plan, slots, tokens.view(), context, Values{1}), names("expected 4 gates"));
}

}  // namespace
}  // namespace switchyard::test
