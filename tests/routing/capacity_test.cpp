#include <limits>

#include <switchyard/core/basics/list.hpp>
#include <switchyard/routing/capacity.hpp>
#include <switchyard/routing/options.hpp>

#include "support/catch.hpp"

namespace switchyard::test {
namespace {

TEST_CASE("capacity is what exact decimals give") {
  CHECK(factor(1.1).per_expert(100, 10) == 11);
  CHECK(factor(1.1F).per_expert(100, 10) == 11);
  CHECK(factor(2).per_expert(100, 10) == 20);
  CHECK(factor(1.25).per_expert(100, 8, 2) == 32);
  Index wrong = 0;
  for (Index hundredths = 1; hundredths <= 400; ++hundredths) {
    const Capacity capacity = factor(static_cast<double>(hundredths) / 100);
    for (Index tokens = 0; tokens <= 300; ++tokens) {
      if (capacity.per_expert(tokens, 6) != ceil_div(hundredths * tokens, 600)) ++wrong;
    }
  }
  CHECK(wrong == 0);
}

TEST_CASE("extreme factors neither vanish nor wrap") {
  CHECK(factor(1e-300).per_expert(100, 10) == 1);
  CHECK(factor(1e300).per_expert(100, 10) == std::numeric_limits<Index>::max());
}

TEST_CASE("slots ignore the group's size, and dropless has room for all of it") {
  CHECK(slots(3).per_expert(100, 10) == 3);
  CHECK(dropless().per_expert(100, 10) == 100);
  CHECK(slots(3).label() == "3 slots");
  CHECK(factor(1.1F).label() == "1.1");
}

TEST_CASE("capacity is 1.25 in training and dropless in evaluation, until the caller sets one") {
  const auto both = [](const RoutingOptions& options) {
    return options.capacity_in(training(0, 0)).label() + ", " + options.capacity_in(evaluation).label();
  };
  CHECK(both({}) == "1.25, dropless");
  CHECK(both({.capacity = factor(1)}) == "1, 1");
  CHECK(both({.capacity = factor(1), .evaluation_capacity = dropless()}) == "1, dropless");
  CHECK(both({.evaluation_capacity = factor(3)}) == "1.25, 3");
}

TEST_CASE("bad routing options are named") {
  const double bad =
      GENERATE(-1.0, std::numeric_limits<double>::quiet_NaN(), std::numeric_limits<double>::infinity());
  CHECK_THROWS_WITH(factor(bad), names("capacity factor: must be a finite number above 0"));
  CHECK_THROWS_WITH(factor(0), names("got 0"));
  CHECK_THROWS_WITH(slots(0), names("slots must be at least 1"));
  const auto validate = [](const RoutingOptions& options) { options.validate(4); };
  CHECK_THROWS_WITH(validate({.top_k = 5}), names("top_k must be from 1 to the number of experts, 4"));
  CHECK_THROWS_WITH(validate({.top_k = 0}), names("top_k"));
  CHECK_THROWS_WITH(validate({.renormalize = true}), names("renormalize needs top_k above 1"));
  CHECK_THROWS_WITH(validate({.top_k = 2, .reroute_rounds = 1}), names("reroute_rounds needs top_k = 1"));
  CHECK_THROWS_WITH(validate({.reroute_rounds = -1}), names("reroute_rounds must not be negative"));
  CHECK_THROWS_WITH(validate({.jitter = bad}), names("jitter"));
  CHECK_THROWS_WITH(validate({.balance_weight = bad}), names("balance_weight"));
  CHECK_THROWS_WITH(validate({.z_weight = bad}), names("z_weight"));
}

TEST_CASE("each library counts slots by its own formula") {
  const auto counts = [](double size, Index tokens, Index top_k) {
    List<Index> all;
    for (const Library library : choices_for(Library{}))
      all.push_back(factor(size).like(library).per_expert(tokens, 8, top_k));
    return all;
  };
  // Megatron-Core, DeepSpeed, Mesh TensorFlow, T5X, Tutel and MaxText
  CHECK(counts(1.25, 100, 2) == List<Index>{32, 32, 15, 16, 32, 31});
  CHECK(counts(1, 9, 1) == List<Index>{2, 4, 4, 4, 2, 2});
  CHECK(counts(10, 100, 1) == List<Index>{125, 125, 100, 125, 130, 130});
  CHECK(counts(1, 100, 1)[3] == 12);  // Python rounds 12.5 to even
  CHECK(counts(1.15, 800, 1) == List<Index>{115, 115, 114, 115, 114, 114});
}

}  // namespace
}  // namespace switchyard::test
