// Files do not depend on the layout that wrote them.
#include <switchyard/training/run.hpp>

#include "parallel/ranks.hpp"
#include "support/small_training.hpp"
#include "support/values.hpp"

namespace switchyard::test {
namespace {

TEST_CASE("a run moves from layout to layout, and its checkpoint opens in one process") {
  ModelOptions model = small_model();
  model.block.d_model = model.block.d_ff = 128;
  model.tied_head = false;
  const TrainerOptions options{.optimizer = optimizer_named(GENERATE("adamw", "adafactor")), .batch_size = 5};
  const DataSplit data = hold_out(reversals(100));
  world_size();
  const SharedFolder folder;
  Index steps = 0;
  for_each_layout([&](Rank& rank) {
    Trainer<double> trainer(model, options, rank.context);
    CHECK(train(trainer, data, {.folder = folder.path(), .steps = steps + 2, .if_exists = IfExists::resume})
              .first_step == steps);
    steps += 2;
  });
  Context alone({.threads = 1});
  Trainer<double> expected(model, options, alone);
  while (expected.steps() < steps) expected.step(data.training);
  CHECK(difference(load_model<double>(folder.path()).weights(), expected.weights()) < 1e-9);

  Trainer<double> resumed(model, options, alone);
  restore_checkpoint(*RunFolder::latest_checkpoint(folder.path()), resumed);
  resumed.step(data.training);
  expected.step(data.training);
  CHECK(difference(resumed.weights(), expected.weights()) < 1e-9);
}

TEST_CASE("the first rank alone writes a model, and it is the file that one process writes") {
  ModelOptions options = small_model();
  options.tied_head = false;
  Context alone({.threads = 1});
  const ModelWeights weights = converted(random_weights<float>(ModelWeights::declare(options), 1),
                                         GENERATE(DType::float32, DType::bfloat16, DType::int8), alone);
  const TemporaryFolder expected;
  save_model(expected.path(), options, weights);
  for_each_layout([&](Rank& rank) {
    const TemporaryFolder seen_by_this_rank;
    save_model(seen_by_this_rank.path(), options, share_of(weights, rank.partition()), rank.context);
    if (rank.team.rank() > 0) {
      CHECK(is_empty(seen_by_this_rank.path()));
    } else {
      CHECK((MappedFile(seen_by_this_rank.path() / "model.safetensors").text() ==
             MappedFile(expected.path() / "model.safetensors").text()));
    }
  });
}

TEST_CASE("a tensor is gathered in stretches of bounded size") {
  const Shape whole{11, 9};
  Matrix<float> values(whole.rows, whole.cols);
  std::iota(values.row(0), values.row(whole.rows), 0.0F);
  const Index ranks = world_size();
  const Part part{Rank({}).team.rank(), ranks};
  const Piece piece =
      GENERATE(true, false) ? Piece{whole, part.of(11), {0, 9}} : Piece{whole, {0, 11}, part.of(9)};
  MpiGroup all(MPI_COMM_WORLD, 0);
  List<std::byte> gathered;
  detail::Gatherer(all, 80).gather(TensorView::of(values.view().block(piece.rows, piece.cols)), piece,
                                   [&](std::span<const std::byte> bytes) {
                                     CHECK(bytes.size() <= 80);
                                     gathered.append_range(bytes);
                                   });
  CHECK(std::ranges::equal(gathered, std::as_bytes(std::span(values.row(0), all.rank() == 0 ? 99 : 0))));
}

TEST_CASE("a checkpoint numbers experts globally") {
  ModelOptions model = small_model();
  model.block.experts = 4;
  for_each_layout([&](Rank& rank) {
    const SharedFolder folder;
    Trainer<float> trainer(model, {optimizer_named("adamw")}, rank.context);
    const auto number_in = [](const std::string& name) {
      const auto at = name.find("expert_");
      return at == std::string::npos ? -1.0F : static_cast<float>(name[at + 7] - '0');
    };
    trainer.restore(0, [&](const std::string& name, const Piece&, MatrixView<float> values) {
      fill(values, number_in(name));
    });
    save_checkpoint(folder.path(), trainer, nullptr, {});
    for (const char* file : {"model.safetensors", RunFolder::optimizer_file}) {
      for (const auto& [name, tensor] : read_tensors(folder.path() / file)) {
        CHECK(difference(tensor, Values(static_cast<std::size_t>(tensor.size()), number_in(name))) == 0);
      }
    }
  });
}

}  // namespace
}  // namespace switchyard::test
