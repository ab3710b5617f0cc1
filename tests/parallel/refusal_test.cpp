// What ranks refuse, all together and without hanging.
#include <switchyard/models/prepare.hpp>
#include <switchyard/training/run.hpp>

#include "parallel/ranks.hpp"
#include "support/small_training.hpp"

namespace switchyard::test {
namespace {

TEST_CASE("ranks that have other data, weights or seeds are refused") {
  if (world_size() == 1) return;
  Rank rank({});
  const auto own = static_cast<std::uint64_t>(rank.team.rank() == 0 ? 1 : 0);
  const EncoderDecoder<float> model(small_model(), {.seed = own});
  CHECK_THROWS_WITH(prepared(model, {}, rank.context), names("they differ in the model's weights"));
  CHECK_THROWS_WITH(evaluate(model, reversals(own == 1 ? 30 : 60), 4, rank.context),
                    names("they differ in the data"));
  Trainer<float> trainer(small_model(), {.seed = own}, rank.context);
  CHECK_THROWS_WITH(trainer.step(reversals(100)), names("how examples are drawn"));
  const std::array batches{Batch{}};
  CHECK_THROWS_WITH(trainer.step(batches), names("they differ in the starting weights"));
  CHECK_THROWS_WITH(Trainer<float>(small_model(), model.weights(), {}, rank.context).step(reversals(100)),
                    names("they differ in the starting weights"));
  const SharedFolder folder;
  CHECK_THROWS_WITH(train(trainer, hold_out(reversals(100)), {.folder = folder.path()}),
                    names("the run's settings"));
}

TEST_CASE("what cannot work across ranks is refused by name") {
  CHECK_THROWS_WITH(ParallelLayout::of(world_size(), 5, 1), names("must divide the number of ranks"));
  const auto step = [](const Parallelism& split, const BlockOptions& block) {
    Rank rank(split);
    ModelOptions model = small_model();
    model.block = block;
    Trainer<float>(model, {}, rank.context).step(reversals(100));
  };
  BlockOptions block = small_model().block;
  block.routing = {.fixed_shape = true};
  CHECK_THROWS_WITH(step({}, block), names("fixed-shape"));
  block = {.d_model = 8, .d_ff = 8, .heads = 1, .experts = 1};
  CHECK_THROWS_WITH(step({.model = world_size()}, block), names("too few to split"));
  CHECK_THROWS_WITH(step({.expert = world_size()}, block), names("at least as many experts"));

  MpiGroup all(MPI_COMM_WORLD, 0);
  const List<Index> too_many(world_size(), Index{1} << 31);
  CHECK_THROWS_WITH(all.all_to_all(nullptr, too_many, nullptr, too_many, 1),
                    names("does not fit in MPI's int"));
}

}  // namespace
}  // namespace switchyard::test
