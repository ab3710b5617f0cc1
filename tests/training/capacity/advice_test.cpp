#include <switchyard/training/capacity/advice.hpp>

#include "support/catch.hpp"

namespace switchyard::test {
namespace {

List<CrossEntropy> single_labels(const List<double>& losses) {
  List<CrossEntropy> sums;
  for (const double loss : losses) sums.push_back({loss, 1});
  return sums;
}

/// Over a dropless loss of 0, in a layer of 8 experts.
CapacityRun run_that_adds(double size, const List<double>& costs) {
  RoutingStatistics routing;
  routing.tokens = 100;
  routing.slots = 100 * size;
  routing.load.resize(8);
  CapacityRun run{.capacity = factor(size), .losses = single_labels(costs)};
  run.heldout.routing.layers.push_back({Side::encoder, 1, routing});
  run.cost = added_loss(run.losses, single_labels(List<double>(costs.size())));
  return run;
}

TEST_CASE("a paired interval is Student's, however far the pairs lie apart") {
  // The differences 1, 2, 3 and 6 have a mean of 3 and a standard error of sqrt(14 / 12).
  const Estimate found = added_loss(single_labels({11, 502, 3, 76}), single_labels({10, 500, 0, 70}));
  CHECK(found.mean == 3);
  CHECK(found.margin.value_or(0) == Approx(3.4374).epsilon(1e-3));
  CHECK(!added_loss(single_labels({2}), single_labels({1})).margin);
  CHECK(added_loss({{30, 10}, {1, 1}}, {{20, 10}, {0, 1}}).mean == 1);
  CHECK(detail::student_t(11) == Approx(2.201).margin(1e-3));
  CHECK(detail::student_t(30) == Approx(2.042).margin(1e-3));
}

TEST_CASE("an estimate shows only the digits that mean something") {
  CHECK(Estimate{0.012345, 0.003}.text() == "0.012 (0.009 to 0.015)");
  CHECK(Estimate{1.3652, 0.41}.text() == "1.4 (1.0 to 1.8)");
  CHECK(Estimate{-0.00001, 0.0003}.text() == "0.0000 (-0.0003 to 0.0003)");
  CHECK(Estimate{0.12345}.text() == "0.123 (no interval)");
}

TEST_CASE("the advice is the smallest factor within the cost, and names what is in doubt") {
  const List<CapacityRun> runs{run_that_adds(2, {0.0001, -0.0001, 0}),
                               run_that_adds(1, {0.020, 0.021, 0.022}),
                               run_that_adds(1.25, {0.004, 0.005, 0.006})};
  const CapacityAdvice advice = advise(runs);
  CHECK(advice.capacity == factor(1.25));
  CHECK_THAT(advice.text, names("saves 84.4%") && names("cannot tell factor 2 from dropless.") &&
                              !names("factor 1 from") && !names("either side"));
  CHECK(advise(runs, 0.05).capacity == factor(1));
  CHECK_THAT(advise(runs, 0.004).text,
             names("Use factor 2") && names("The true cost of factor 1.25 may be above or below 0.004"));
  CHECK(!advise({runs[1]}).capacity);
  CHECK_THAT(advise({runs[1]}).text, names("Stay dropless"));
  CHECK_THAT(advise({runs[1], run_that_adds(8, {0, 0, 0})}).text, names("Stay dropless: factor 8"));
  CHECK_THAT(advise({run_that_adds(1, {0})}).text, names("one measurement"));
}

}  // namespace
}  // namespace switchyard::test
