#include "support/causality.hpp"

#include "support/catch.hpp"

namespace switchyard::test {
namespace {

TEST_CASE("no routing lets a decoder see later labels, unless look-ahead is asked for by name") {
  Context context({.threads = 1});
  const Mode mode = GENERATE(as<Mode>{}, evaluation, training(1, 1));
  for (RoutingOptions routing : every_routing(GENERATE(Group::batch, Group::sequence))) {
    CAPTURE(routing.top_k, routing.reroute_rounds, name_of(routing.priority), name_of(routing.group));
    ModelOptions options = small_model();
    options.block.routing = routing;
    CHECK(count_leaks(routing, mode, context) == 0);
    CHECK_FALSE(options.decoder_looks_ahead());

    options.block.routing.filling = routing.filling = Filling::look_ahead;
    CHECK((count_leaks(routing, mode, context) > 0) == options.decoder_looks_ahead());
  }
}

}  // namespace
}  // namespace switchyard::test
