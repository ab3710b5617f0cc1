#include <atomic>
#include <thread>
#include <vector>

#include <switchyard/layers/switch_layer.hpp>

#include "support/catch.hpp"
#include "support/values.hpp"
#include "support/xtensor.hpp"

namespace switchyard::test {
namespace {

SwitchOptions small_switch() { return {.d_model = 6, .d_ff = 10, .experts = 3}; }

TEST_CASE("xtensor, Eigen and the caller's buffers give the same step") {
  SwitchOptions options = small_switch();
  options.routing = {.capacity = slots(1), .group = Group::sequence};
  const SwitchLayer<float> layer(options);
  const std::vector<std::uint8_t> mask{1, 1, 1, 1, 0, 1, 1, 1};
  const auto x = random_matrix<float>(8, 6, 1);

  Context context;
  SwitchPass<float> pass;
  SwitchWeights expected = layer.zero_gradients();
  std::vector<float> y(48);
  std::vector<float> dx(48);
  layer.forward(x, {2, 4, mask}, training(1, 0), as_matrix(y, 8, 6), pass, context);
  layer.backward(pass, x, expected, as_matrix(dx, 8, 6), context);
  REQUIRE(magnitude(y) > 0);

  const auto check_same = [&](const auto& data) {
    SwitchWeights gradients = layer.zero_gradients();
    const auto result = layer.forward(data, training(1, 0), {.mask = mask, .length = 4});
    const auto d_data = layer.backward(result, data, gradients);
    CHECK(difference(std::span(result.y.data(), 48), y) == 0);
    CHECK(difference(std::span(d_data.data(), 48), dx) == 0);
    CHECK(difference(gradients, expected) == 0);
  };
  auto tensor = xt::xtensor<float, 3>::from_shape({2, 4, 6});
  std::copy_n(x.row(0), 48, tensor.data());
  const Eigen::Map<const RowMajorMatrix<float>> map(x.row(0), 8, 6);
  check_same(tensor);
  check_same(xt::xtensor<float, 3, xt::layout_type::column_major>(tensor));
  check_same(map);
  check_same(Eigen::MatrixXf(map));
}

TEST_CASE("a layer reads borrowed weights in place, and adds to borrowed gradients") {
  std::vector<float> weights{0, 1, 2};
  std::vector<float> gradients(3);
  const auto borrow = [](std::vector<float>& values) {
    const auto at = [&](Index i) { return Tensor::borrow(as_matrix(values, 3, 1).slice({i, i + 1})); };
    return SwitchWeights{{at(0)}, {{.wi = at(1), .wo = at(2)}}};
  };
  const SwitchLayer<float> layer({.d_model = 1, .d_ff = 1, .experts = 1}, borrow(weights));
  SwitchWeights borrowed = borrow(gradients);
  const auto one = matrix_of<float>({{1}});
  weights[2] = 5;
  const auto pass = layer.forward(one, evaluation);
  CHECK(pass.y(0, 0) == 5);
  layer.backward(pass, one, borrowed);
  layer.backward(pass, one, borrowed);
  CHECK(gradients == std::vector<float>{0, 10, 2});
}

TEST_CASE("a token's result is bitwise the same alone and in a batch") {
  const SwitchLayer<float> layer(
      {.d_model = GENERATE(50, 200), .d_ff = 800, .experts = 3, .routing = {.capacity = dropless()}});
  const auto x = random_matrix<float>(320, layer.options().d_model, 1);
  const Matrix<float> y = layer(x).y;
  for (const Index row : {0, 101, 319})
    CHECK(difference(layer(x.view().slice({row, row + 1})).y, y.view().slice({row, row + 1})) == 0);
}

TEST_CASE("a layer's default capacity follows the mode") {
  const SwitchLayer<float> layer(small_switch());
  const Matrix<float> x(24, 6);
  CHECK(layer.forward(x, training(0, 0)).routing.capacity == 10);
  CHECK(layer(x).routing.capacity == 24);
}

TEST_CASE("a bfloat16 layer takes float's routes and stays close to its results") {
  const SwitchOptions options{.d_model = 48, .d_ff = 200, .experts = 4, .activation = Activation::gelu};
  const SwitchLayer<bfloat16> narrow(options);
  const SwitchLayer<float> wide(options);
  const RowMajorMatrix<bfloat16> x =
      Eigen::Map<const RowMajorMatrix<bfloat16>>(random_matrix<bfloat16>(60, 48, 1).row(0), 60, 48);
  SwitchWeights got = narrow.zero_gradients();
  SwitchWeights expected = wide.zero_gradients();
  const auto narrow_pass = narrow.forward(x, training(1, 0));
  const auto wide_pass = wide.forward(x.cast<float>(), training(1, 0));
  const auto narrow_dx = narrow.backward(narrow_pass, x, got);
  const auto wide_dx = wide.backward(wide_pass, x.cast<float>(), expected);
  CHECK(narrow_pass.plan.expert == wide_pass.plan.expert);
  CHECK(difference(narrow_pass.y.reshaped(), wide_pass.y.reshaped()) <
        0.02 * magnitude(wide_pass.y.reshaped()));
  CHECK(difference(narrow_dx.reshaped(), wide_dx.reshaped()) < 0.02 * magnitude(wide_dx.reshaped()));
  CHECK(difference(got, expected) < 0.02 * magnitude(expected));
}

TEST_CASE("bad input to a Switch layer is named") {
  using Layer = SwitchLayer<float>;
  CHECK_THROWS_WITH(Layer({.d_model = 6, .d_ff = 10}),
                    names("the number of experts must be at least 1, got 0"));
  CHECK_THROWS_WITH(Layer({.d_model = -1, .d_ff = 10, .experts = 2}),
                    names("d_model must be at least 1, got -1"));
  CHECK_THROWS_WITH(Layer({.d_model = 6, .experts = 2}), names("d_ff"));
  CHECK_THROWS_WITH(Layer({.d_model = 6, .d_ff = 10, .experts = 2, .expert_dropout = 1}),
                    names("expert_dropout must be in [0, 1)"));

  const Layer layer(small_switch());
  CHECK_THROWS_WITH(Layer({.d_model = 6, .d_ff = 11, .experts = 3}, layer.weights()),
                    names("experts.expert_0.wi.weight of shape [11, 6], got [10, 6]"));
  CHECK_THROWS_WITH(Layer(small_switch(), SwitchWeights::declare(small_switch())),
                    names("router.classifier.weight has no values"));
  CHECK_THROWS_WITH(layer(Matrix<float>(4, 5)), names("tokens of shape [4, 6], got [4, 5]"));
  CHECK_THROWS_WITH(layer(Matrix<float>(4, 6), {.length = 3}),
                    names("4 tokens do not divide into sequences of length 3"));
  CHECK_THROWS_WITH(layer(Matrix<float>(4, 6), {.mask = std::vector{1, 1}}),
                    names("a mask of shape [1, 4], got 2 values"));
  CHECK_THROWS_WITH(layer(xt::xarray<float>{{1, 2}, {3, 4}}),
                    names("[batch, length, d_model], got 2 dimensions"));

  SwitchWeights gradients = layer.zero_gradients();
  SwitchWeights foreign = Layer({.d_model = 6, .d_ff = 10, .experts = 2}).zero_gradients();
  const auto pass = layer.forward(xt::xtensor<float, 3>({2, 3, 6}, 1.0F), evaluation);
  CHECK_THROWS_WITH(layer.backward(pass, xt::xtensor<float, 3>({3, 2, 6}, 1.0F), gradients),
                    names("[2, 3], got [3, 2]"));
  CHECK_THROWS_WITH(layer.backward(pass, pass.y, foreign), names("gradients for 378 parameters, got 252"));
  CHECK_THROWS_WITH(layer.backward({}, pass.y, gradients), names("a pass that forward has filled"));
  CHECK_THROWS_WITH(Layer({.d_model = 1, .d_ff = 1, .experts = 10'000'000}), names("at most 1048576"));
  CHECK_THROWS_WITH(Layer({.d_model = 1'000'000'000, .d_ff = 1'000'000'000, .experts = 2}),
                    names("and the limit is 1e+17"));
}

TEST_CASE("an xtensor with two axes is a list of tokens, as an Eigen matrix is") {
  const SwitchLayer<float> layer(small_switch());
  const RowMajorMatrix<float> tokens = RowMajorMatrix<float>::Random(8, 6);
  xt::xtensor<float, 2> x({8, 6}, 0.0F);
  std::copy_n(tokens.data(), x.size(), x.data());
  const auto expected = layer.forward(tokens, training(1, 2), {.length = 4});
  const auto is_expected = [&](const xt::xtensor<float, 2>& y) {
    return y.shape() == x.shape() && std::equal(y.begin(), y.end(), expected.y.data());
  };
  const xt::xtensor<float, 2, xt::layout_type::column_major> by_columns = x;
  CHECK(is_expected(layer.forward(x, training(1, 2), {.length = 4}).y));
  CHECK(is_expected(layer.forward(by_columns, training(1, 2), {.length = 4}).y));
  CHECK(is_expected(layer.forward(x + 0.0F, training(1, 2), {.length = 4}).y));
}

TEST_CASE("tokens of another rank, or in columns, get an error that says what to write") {
  const SwitchLayer<float> layer(small_switch());
  CHECK_THROWS_WITH(layer(Eigen::VectorXf::Zero(6)), names("write x.transpose()"));
  CHECK_THROWS_WITH(layer.forward(Eigen::MatrixXf::Zero(6, 20), evaluation), names("write x.transpose()"));
  CHECK_THROWS_WITH(layer(xt::xtensor<float, 1>({6}, 0.0F)), names("write xt::reshape_view"));
  CHECK_THROWS_WITH(layer(xt::xtensor<float, 4>({1, 2, 3, 6}, 0.0F)), names("write xt::reshape_view"));
  const xt::xtensor<float, 4> four({1, 2, 3, 6}, 1.0F);
  const xt::xtensor<float, 3> three({2, 3, 6}, 1.0F);
  CHECK(values_of(layer(xt::reshape_view(four, {2, 3, 6})).y) == values_of(layer(three).y));
}

TEST_CASE("a plain 1.25 is a capacity factor") {
  const RoutingOptions options{.capacity = 1.1, .evaluation_capacity = 1.1F};
  CHECK(options.capacity == factor(1.1));
  CHECK(options.evaluation_capacity == factor(1.1));
  CHECK_THROWS_WITH(RoutingOptions{.capacity = 0.0}, names("above 0"));
}

TEST_CASE("layers with different seeds have different noise, and copies of one have the same") {
  const SwitchOptions options{.d_model = 4, .d_ff = 32, .experts = 1, .expert_dropout = 0.5};
  const Eigen::MatrixXf x = Eigen::MatrixXf::Ones(16, 4);
  const auto kept_units = [&](SwitchLayer<float> layer) {
    fill(layer.weights().experts[0].wi.edit<float>(), 1);
    const auto pass = layer.forward(x, training(7, 0));
    return values_of(pass.experts.hidden.view());
  };
  const SwitchLayer<float> second(options, {.seed = 2});
  CHECK(kept_units(SwitchLayer<float>(options, {.seed = 1})) != kept_units(second));
  CHECK(kept_units(SwitchLayer<float>(options)) != kept_units(second));
  CHECK(kept_units(SwitchLayer<float>(options, second.weights())) == kept_units(second));
}

TEST_CASE("a pass belongs to the layer that filled it, wherever that is moved") {
  SwitchLayer<float> first(small_switch());
  const SwitchLayer<float> second(small_switch(), {.seed = 1});
  SwitchWeights gradients = first.zero_gradients();
  const auto x = random_matrix<float>(4, 6, 1);
  const auto pass = first.forward(x, evaluation);
  CHECK_THROWS_WITH(second.backward(pass, x, gradients), names("with these weights"));
  CHECK_THROWS_WITH(first.backward(pass, x, first.weights()), names("got the weights themselves"));
  SwitchLayer<float> moved = std::move(first);
  moved.backward(pass, x, gradients);
  CHECK(magnitude(gradients) > 0);
  moved.set_options(small_switch());
  CHECK_THROWS_WITH(moved.backward(pass, x, gradients), names("with these weights and options"));
  const SwitchWeights taken = std::move(moved.weights());
  CHECK_THROWS_WITH(moved(x), names("they were moved away"));
}

TEST_CASE("threads that share a context take turns with it, and get the right results") {
  const SwitchLayer<float> layer({.d_model = 64, .d_ff = 256, .experts = 8});
  Context shared({.threads = GENERATE(1, 2)});
  std::atomic<int> wrong = 0;
  const auto call_often = [&](Index rows) {
    const auto x = random_matrix<float>(rows, 64, 1);
    const Values expected = values_of(layer(x).y.view());
    for (int i = 0; i < 50; ++i)
      wrong += values_of(layer(x, {.context = shared}).y.view()) == expected ? 0 : 1;
  };
  std::jthread other(call_often, 512);
  call_often(300);
  other.join();
  CHECK(wrong == 0);
}

TEST_CASE("a call without a context starts only the threads that it is worth") {
  const auto threads_for = [](Index rows, Index d_model, Index d_ff) {
    return (*detail::CallContext(nullptr, feed_forward_cost(rows, 8, d_model, d_ff))).threads();
  };
  CHECK(threads_for(0, 768, 3072) == 1);
  CHECK(threads_for(64, 64, 256) == 1);
  CHECK(threads_for(1 << 16, 768, 3072) == available_threads());
}

TEST_CASE("weights must be the share that the context calls for") {
  struct FirstOfTwo : ProcessGroup {
    [[nodiscard]] Index size() const override { return 2; }
  } two;
  Context split({.team = {.model = &two}});
  const SwitchLayer<float> whole(small_switch());
  const Partition half = Partition::of(split);
  const SwitchLayer<float> share(small_switch(), share_of(whole.weights(), half), half);
  const Matrix<float> x(4, 6);
  CHECK_THROWS_WITH(whole(x, {.context = &split}),
                    names("calls for part 0 of 2, and the weights are part 0 of 1"));
  CHECK_THROWS_WITH(share(x), names("calls for part 0 of 1"));
  CHECK(share(x, {.context = &split}).y.rows() == 4);
}

}  // namespace
}  // namespace switchyard::test
