// Faults that other mixture-of-experts libraries have shipped, each with the smallest input that shows it.
#include <cmath>
#include <string_view>

#include <switchyard/layers/switch_layer.hpp>

#include "support/allocations.hpp"
#include "support/catch.hpp"
#include "support/layouts.hpp"
#include "support/values.hpp"

namespace switchyard::test {
namespace {

/// Token A has p = (0.75, 0.25), and B is its mirror. For both, expert 0 gives 2 and expert 1 gives 3.
struct Toy {
  explicit Toy(const RoutingOptions& routing = {}, Activation activation = Activation::relu)
      : layer({.d_model = 2, .d_ff = 1, .experts = 2, .activation = activation, .routing = routing},
              weights()) {}

  static SwitchWeights weights() {
    const auto tensor = [](const List<List<double>>& rows) { return tensor_of(matrix_of<double>(rows)); };
    return {{tensor({{std::log(3), 0}, {0, std::log(3)}})},
            {{.wi = tensor({{1, 1}}), .wo = tensor({{2}, {0}})},
             {.wi = tensor({{1, 1}}), .wo = tensor({{3}, {0}})}}};
  }

  /// Returns each token's y. A dot is an A that is masked as padding.
  Values forward(std::string_view tokens, const Mode& mode = evaluation) {
    x = Matrix<double>(std::ssize(tokens), 2);
    Index row = 0;
    for (const char token : tokens) x(row++, token == 'B' ? 1 : 0) = 1;
    Matrix<double> y(x.rows(), 2);
    layer.forward(x, layout_of({tokens}), mode, y, pass, context);
    return values_of(y.view().block({0, y.rows()}, {0, 1}));
  }

  /// For the loss `dy` · Σ y. Returns the gradient of the logits, summed over the A tokens.
  Values backward(double dy) {
    Matrix<double> d(x.rows(), 2);
    fill(d.view(), dy);
    layer.backward(pass, d, gradients, d, context);
    return {gradients.router.weight(0, 0), gradients.router.weight(1, 0)};
  }

  SwitchLayer<double> layer;
  SwitchWeights gradients = layer.zero_gradients();
  SwitchPass<double> pass;
  Context context;
  Matrix<double> x;
};

constexpr double rounding = 1e-14;

TEST_CASE("capacity is applied") {
  CHECK(difference(Toy({.capacity = slots(2)}).forward("AAAA"), {1.5, 1.5, 0, 0}) < rounding);
}

TEST_CASE("a dropped token gives exactly zero") {
  const Values y = Toy({.capacity = slots(1)}).forward("AA");
  CHECK(y[0] == Approx(1.5));
  CHECK(y[1] == 0);
}

TEST_CASE("a dropped token counts for the expert that it asked for") {
  Toy toy({.capacity = slots(1)});
  toy.forward("BBBB");
  CHECK(toy.pass.routing.balance_loss() == Approx(1.5));
}

TEST_CASE("the z-loss reads logits, not probabilities") {
  Toy toy;
  toy.forward("A");
  CHECK(std::abs(toy.pass.routing.z_loss() - 1.921812) < 1e-6);
}

TEST_CASE("jitter reaches neither the experts nor the caller's tokens") {
  Toy toy({.jitter = 0.5});
  toy.layer.weights().router.weight.clear();
  for (std::uint64_t seed = 0; seed < 20; ++seed) {
    CHECK(toy.forward("A", training(seed, 0)) == Values{1});
    CHECK(values_of(toy.x) == Values{1, 0});
  }
}

TEST_CASE("the gate is not normalised to 1, so the router learns from the task") {
  Toy toy({.balance_weight = 0});
  toy.forward("A");
  CHECK(difference(toy.backward(1), {0.375, -0.375}) < rounding);
}

TEST_CASE("the gate scales the expert's output, not its input") {
  Toy toy({}, Activation::gelu);
  toy.layer.weights().experts[0].wo.edit<double>()(0, 0) = 1;
  CHECK(difference(toy.forward("A"), {0.630894}) < 1e-6);
}

TEST_CASE("padding counts in no loss") {
  Toy toy;
  toy.forward("AB..");
  CHECK(toy.pass.routing.balance_loss() == Approx(1));
  CHECK(toy.pass.routing.z_loss() == Approx(1.921812));
}

TEST_CASE("padding takes no slot") {
  CHECK(difference(Toy({.capacity = slots(1)}).forward(".A"), {0, 1.5}) < rounding);
}

TEST_CASE("the balancing loss teaches the router with no task loss, and nobody reading statistics") {
  Toy toy({.balance_weight = 1});
  toy.forward("AA");
  CHECK(difference(toy.backward(0), {2 * 0.1875, 2 * -0.1875}) < rounding);
}

TEST_CASE("bfloat16 does not decide the route") {
  SwitchLayer<bfloat16> layer({.d_model = 1, .d_ff = 1, .experts = 2});
  copy(matrix_of<float>({{1}, {1.001}}), layer.weights().router.weight.edit<float>());
  CHECK(layer(matrix_of<bfloat16>({{1}})).routing.load == List<Index>{0, 1});
}

TEST_CASE("an idle expert has no stale gradient") {
  Toy toy;
  toy.forward("AB");
  toy.backward(1);
  CHECK(magnitude(toy.gradients.experts[1].wo) == Approx(0.75));
  clear(toy.gradients, toy.context);
  toy.forward("AA");
  toy.backward(1);
  CHECK(magnitude(toy.gradients.experts[1].wi) == 0);
  CHECK(magnitude(toy.gradients.experts[1].wo) == 0);
}

TEST_CASE("memory stays flat over 10,000 calls") {
  Toy toy;
  toy.forward("ABAB");
  const std::int64_t warm = bytes_in_use();
  for (Index call = 0; call < 10'000; ++call) toy.forward("ABAB", training(0, call));
  const std::int64_t growth = bytes_in_use() - warm;
  CHECK(growth < 1000);  // far below a byte a call, and above the allocator's rounding
}

}  // namespace
}  // namespace switchyard::test
