#include <switchyard/io/model_folder.hpp>
#include <switchyard/training/distill.hpp>
#include <switchyard/training/upcycle.hpp>

#include "support/catch.hpp"
#include "support/small_training.hpp"
#include "support/temporary_folder.hpp"
#include "support/values.hpp"

namespace switchyard::test::trainers {

Batch batch_of(Range examples) {
  Batch batch;
  batch.clear(examples.begin);
  for (Index i = examples.begin; i < examples.end; ++i) reversals(100).add(i, {}, batch);
  return batch;
}

TEMPLATE_TEST_CASE("a trainer learns, with the same bits on any number of threads", "", float, bfloat16) {
  const DataSplit data = hold_out(reversals(2000));
  const TrainerOptions options{optimizer_named(GENERATE("adamw", "adafactor"))};
  Context one({.threads = 1});
  Context three({.threads = 3});
  Trainer<TestType> first(small_model(), options, one);
  Trainer<TestType> second(small_model(), options, three);
  const double before = evaluate(first.model(), data.heldout, 16, one).cross_entropy.mean();
  for (int step = 0; step < 300; ++step)
    REQUIRE(first.step(data.training).loss == second.step(data.training).loss);
  CHECK(difference(first.weights(), second.weights()) == 0);
  CHECK(evaluate(first.model(), data.heldout, 16, one).cross_entropy.mean() < 0.7 * before);
}

TEST_CASE("selective precision keeps routers and master weights in float32") {
  Context context;
  Trainer<bfloat16> trainer(small_model(), {{.schedule = {.rate = 1e-6}}}, context);
  const ModelWeights before = trainer.weights();
  trainer.step(reversals(100));
  const SwitchWeights& working = trainer.model().weights().encoder.blocks[1].sparse;
  CHECK(working.router.weight.dtype() == DType::float32);
  CHECK(working.experts[0].wi.dtype() == DType::bfloat16);
  CHECK(trainer.weights().embedding.dtype() == DType::float32);
  CHECK(difference(trainer.weights(), before) > 0);  // steps that bfloat16 would lose
  CHECK(difference(trainer.weights(), before) < 2e-6);
}

TEST_CASE("after each step, the working weights are the rounded master weights") {
  Context context;
  ModelOptions options = small_model();
  options.block.experts = 64;  // so that some are idle
  options.block.routing.selection_bias = true;
  OptimizerOptions optimizer{.schedule = {.rate = 1e-2}, .weight_decay = GENERATE(0.0, 1.0)};
  if (GENERATE(false, true)) optimizer.rule = AdamW{};
  Trainer<bfloat16> trainer(options, {.optimizer = optimizer, .batch_size = 1}, context);
  while (trainer.steps() < 3) {
    trainer.step(reversals(100));
    CHECK(difference(trainer.model().weights(), converted(trainer.weights(), DType::bfloat16, context)) == 0);
  }
}

TEST_CASE("accumulated batches make the step of one large batch, dropout included") {
  ModelOptions model = small_model();
  model.block.routing = {.capacity = dropless(), .balance_weight = 0};  // both belong to a call
  Context context;
  Trainer<double> whole(model, {}, context);
  Trainer<double> parts(model, {}, context);
  const StepReport expected = whole.step(std::array{batch_of({0, 7})});
  const StepReport found = parts.step(std::array{batch_of({0, 2}), batch_of({2, 7})});
  CHECK(found.loss == Approx(expected.loss).epsilon(1e-12));
  CHECK(found.gradient_norm == Approx(expected.gradient_norm).epsilon(1e-12));
  CHECK(difference(parts.weights(), whole.weights()) < 1e-10);
}

TEST_CASE("a model file that is rewritten stops whatever still reads from it") {
  const TemporaryFolder folder;
  save_model(folder.path(), small_model(), EncoderDecoder<float>(small_model()).weights());
  const auto mapped = load_model(folder.path());
  const Dataset data = reversals(100);
  Context context;
  Trainer<float> copied(small_model(), mapped.weights(), {}, context);
  Trainer<float> frozen(small_model(), mapped.weights(), {.freeze_experts = true}, context);
  Trainer<float> student(small_model().dense(), {}, context);
  student.objective = distillation(mapped);
  const auto refusal = names("model.safetensors: the file was changed");

  // The file grows in the middle of a step, between the forward pass and the update.
  const auto file = folder.path() / "model.safetensors";
  frozen.objective = [&](const ModelPass<float>&, double, MatrixView<float> d_logits, Context&) {
    std::filesystem::resize_file(file, std::filesystem::file_size(file) + 1);
    fill(d_logits, 1);
    return 1.0;
  };
  const ModelWeights before = frozen.weights();
  CHECK_THROWS_WITH(frozen.step(data), refusal);
  CHECK(difference(frozen.weights(), before) == 0);

  std::filesystem::resize_file(file, 0);
  CHECK_THROWS_WITH(frozen.step(data), refusal);
  CHECK_THROWS_WITH(student.step(data), refusal);
  CHECK_THROWS_WITH(evaluate(mapped, data, 4, context), refusal);
  CHECK_THROWS_WITH(Trainer<float>(small_model(), mapped.weights(), {}, context), refusal);
  CHECK(copied.step(data).step == 1);
}

TEST_CASE("frozen experts and routers stay as they are, and all else moves") {
  const bool experts = GENERATE(true, false);
  Context context;
  Trainer<float> trainer(
      small_model(),
      {.optimizer = optimizer_named("adamw"), .freeze_experts = experts, .freeze_routers = !experts},
      context);
  const ModelWeights before = trainer.weights();
  for (int step = 0; step < 3; ++step) trainer.step(reversals(100));
  const auto old = tensors_of(before);
  Index i = 0;
  for_each_parameter(trainer.weights(), [&](const Parameter& parameter, const Tensor& tensor) {
    INFO(parameter.path.str());
    CHECK((difference(tensor, *old[i++]) == 0) == (experts ? parameter.expert >= 0 : parameter.is_router()));
  });
}

TEST_CASE("a step that fails leaves no trace") {
  Context context;
  Trainer<float> unlucky(small_model(), {}, context);
  Trainer<float> lucky(small_model(), {}, context);
  Batch bad = batch_of({2, 4});
  bad.inputs.ids[0] = 12;
  CHECK_THROWS_WITH(unlucky.step(std::array{batch_of({0, 2}), bad}), names("outside the vocabulary"));
  CHECK_THROWS_WITH(unlucky.step(Dataset{}), names("empty"));
  unlucky.step(reversals(50));
  lucky.step(reversals(50));
  CHECK(difference(unlucky.weights(), lucky.weights()) == 0);
}

TEST_CASE("distillation mixes 0.75 of the label with 0.25 of the teacher") {
  Context context;
  const ModelOptions options = small_model();
  const EncoderDecoder<double> teacher(options, random_weights<double>(ModelWeights::declare(options), 3));
  Trainer<double> student(options.dense(), student_weights(options, teacher.weights()), {}, context);
  CHECK(!student.weights().encoder.blocks[1].is_sparse());
  CHECK(difference(student.weights().decoder.blocks[1].cross_attention,
                   teacher.weights().decoder.blocks[1].cross_attention) == 0);
  CHECK(difference(student.weights().encoder.blocks[0].dense, teacher.weights().encoder.blocks[0].dense) ==
        0);

  const Batch batch = batch_of({0, 3});
  ModelPass<double> taught;
  ModelPass<double> pass;
  teacher.forward(batch, evaluation, taught, context);
  student.model().forward(batch, evaluation, pass, context);
  const auto probability = [](const Matrix<double>& logits, Index row, Index token) {
    double sum = 0;
    for (Index j = 0; j < logits.cols(); ++j) sum += std::exp(logits(row, j));
    return std::exp(logits(row, token)) / sum;
  };
  const auto labels = static_cast<double>(batch.labels.size());
  double loss = 0;
  Matrix<double> slopes = pass.logits;
  for (Index row = 0; row < slopes.rows(); ++row) {
    for (Index j = 0; j < slopes.cols(); ++j) {
      const double target = (j == batch.labels[row] ? 0.75 : 0) + 0.25 * probability(taught.logits, row, j);
      loss -= target * std::log(probability(pass.logits, row, j)) / labels;
      slopes(row, j) = 0.5 * (probability(pass.logits, row, j) - target) / labels;
    }
  }
  ModelWeights expected = student.model().zero_gradients();
  student.model().backward_from(pass, slopes, expected, context, 0.5);
  const Teacher<double> teach = distillation(teacher);
  const SoftLabels<double> soft = teach(batch, context);
  ModelWeights found = student.model().zero_gradients();
  CHECK(student.model().loss_and_gradients(batch, evaluation, pass, found, context, 0.5, &soft).total ==
        Approx(loss).epsilon(1e-12));
  CHECK(difference(found, expected) < 1e-12);

  // Three tokens' logits at a time give the same.
  Matrix<double> d_states = pass.decoder.states;
  const HeadGradient<double> gradient{0.5, found.head(), d_states, &soft};
  CHECK(head_loss<double>(student.weights().head(), pass.decoder.states, batch.labels, context, &gradient,
                          3 * options.vocabulary)
            .mean() == Approx(loss).epsilon(1e-12));

  // With no share for the teacher, it is ordinary training.
  Trainer<double> plain(options.dense(), student_weights(options, teacher.weights()), {}, context);
  student.objective = distillation(teacher, 0);
  CHECK(student.step(reversals(50)).loss == Approx(plain.step(reversals(50)).loss).epsilon(1e-12));
  CHECK(difference(student.weights(), plain.weights()) < 1e-9);
}

TEST_CASE("an upcycled model starts at the dense model's loss, with its tokens spread") {
  ModelOptions options = small_model().dense();
  options.block.activation = GENERATE(Activation::relu, Activation::gated_gelu);
  const EncoderDecoder<float> dense(options, random_weights<float>(ModelWeights::declare(options), 3));
  Context context;
  const EncoderDecoder<float> sparse = upcycle(dense, {.experts = 4, .top_k = GENERATE(1, 2)}, context);
  const Evaluation result = evaluate(sparse, reversals(64), 16, context);
  CHECK(result.cross_entropy.mean() ==
        Approx(evaluate(dense, reversals(64), 16, context).cross_entropy.mean()).epsilon(1e-3));
  REQUIRE(result.routing.layers.size() == 2);
  CHECK(result.routing.pooled().dropped() == 0);
  CHECK(std::ranges::min(result.routing.pooled().demand) > 0);
  CHECK_THROWS_WITH(upcycle(sparse, {}, context), names("Switch layers already"));
  CHECK_THROWS_WITH(upcycle(dense, {.experts = 0}, context), names("experts"));

  Trainer<float> trainer(sparse.options(), sparse.weights(), {}, context);
  trainer.step(reversals(64));
  const List<FeedForwardWeights>& experts = trainer.weights().encoder.blocks[1].sparse.experts;
  CHECK(difference(experts[0], experts[1]) > 0);
}

TEST_CASE("an upcycled model's routers learn under Adafactor, and spread the tokens") {
  Context context;
  const EncoderDecoder<float> sparse =
      upcycle(EncoderDecoder<float>(small_model().dense()), {.experts = 4}, context);
  const auto after_training = [&](bool is_marked) {
    ModelOptions options = sparse.options();
    options.upcycled = is_marked;
    Trainer<float> trainer(options, sparse.weights(), {.optimizer = {Adafactor{}, {.rate = 1e-3}}}, context);
    while (trainer.steps() < 150) trainer.step(reversals(200));
    return evaluate(trainer.model(), reversals(200), 50, context).routing;
  };
  REQUIRE(sparse.options().upcycled);
  CHECK(after_training(false).pooled().router_entropy() > std::log(4) - 1e-5);
  const ModelRouting routing = after_training(true);
  CHECK(routing.pooled().router_entropy() < std::log(4) - 1e-3);
  CHECK(routing.busiest_share() < 0.5);
}

TEMPLATE_TEST_CASE("a copy of a trainer's model keeps its weights, and outlives the trainer", "", float,
                   bfloat16) {
  Context context;
  std::optional<Trainer<TestType>> trainer(std::in_place, small_model(),
                                           TrainerOptions{optimizer_named("adamw")}, context);
  const auto loss = [&](const EncoderDecoder<TestType>& model) {
    return evaluate(model, reversals(20), 10, context).cross_entropy.sum;
  };
  const EncoderDecoder<TestType> kept = trainer->model();
  const double before = loss(trainer->model());
  trainer->step(reversals(20));
  CHECK(loss(trainer->model()) != before);
  trainer.reset();
  CHECK(loss(kept) == before);
}

TEST_CASE("a model refuses the pass and the gradients of another") {
  ModelOptions untied = small_model();
  untied.tied_head = false;
  const EncoderDecoder<float> model(untied);
  const EncoderDecoder<float> other(small_model());
  ModelWeights foreign = other.zero_gradients();
  Context context;
  ModelPass<float> pass;
  model.forward(batch_of({0, 2}), evaluation, pass, context);
  CHECK_THROWS_WITH(model.backward(pass, foreign, context), names("make them with zero_gradients()"));
  CHECK_THROWS_WITH(other.backward(pass, foreign, context), names("with these weights"));
}

TEST_CASE("a long history is averaged into a bounded number of points") {
  History history;
  for (Index step = 1; step <= 1000; ++step)
    history.add_step(step, static_cast<double>(step), 0.5, {{"layer", {1, 3}}});
  CHECK(history.loss().size() == 125);
  CHECK(history.loss().back().x == 1000);
  CHECK(history.loss().back().y == 996.5);
  CHECK(history.dropped_percent()[0].y == 50);
  CHECK(history.in_stretches(1)[0].demand[0].tokens == List<Index>{1000, 3000});
}

TEST_CASE("words in a plot stay words, and any values can be drawn") {
  const std::string svg =
      to_svg(LinePlot{"<script>&", "x", "y", {{"</text>", {{1, 5}, {2, not_a_number}, {3, 5}}}, {"empty"}}});
  CHECK_THAT(svg,
             names("&lt;script&gt;&amp;") && names("&lt;/text&gt;") && !names("<script>") && !names("nan"));
  CHECK_THAT(to_svg(HeatMap{"load", {{"a<b", {1, 3}}, {"idle", {0, 0}}}}),
             names("a&lt;b") && names(">75%<") && !names("nan"));
  CHECK_THAT(to_svg(LinePlot{"caf\xE9", "x", "y", {}}), names("<title>caf\uFFFD</title>"));
}

}  // namespace switchyard::test::trainers
