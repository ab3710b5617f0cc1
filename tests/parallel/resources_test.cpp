// What ranks take of the processors and of the network.
#include <switchyard/training/step_cost.hpp>
#include <switchyard/training/trainer.hpp>

#include "parallel/ranks.hpp"
#include "support/small_training.hpp"

namespace switchyard::test {
namespace {

TEST_CASE("ranks share out the processors of their own affinity masks") {
  const List<Index> allowed = detail::allowed_processors();
  const Index ranks = world_size();
  const auto all = static_cast<double>(allowed.size());
  const double quota = detail::processor_quota().amount / static_cast<double>(ranks);
  cpu_set_t before;
  sched_getaffinity(0, sizeof before, &before);
  cpu_set_t first = before;
  MPI_Bcast(&first, sizeof first, MPI_BYTE, 0, MPI_COMM_WORLD);
  sched_setaffinity(0, sizeof first, &first);
  const auto shared = static_cast<double>(CPU_COUNT(&first));
  CHECK(Rank({}).context.threads() == detail::threads_for(shared / static_cast<double>(ranks), quota));
  sched_setaffinity(0, sizeof before, &before);
  CHECK(Rank({}, MPI_COMM_SELF).context.threads() ==
        detail::threads_for(all, detail::processor_quota().amount));
}

TEST_CASE("the estimate of bytes exchanged agrees with a count") {
  // With top_k = experts every token goes to every expert, so that routing is as even as the estimate
  // assumes.
  ModelOptions model = small_model();
  model.block = {.d_model = 64,
                 .d_ff = 128,
                 .heads = 4,
                 .d_kv = 16,
                 .experts = 4,
                 .routing = {.capacity = dropless(), .top_k = 4}};
  const StepShape shape{24, 20, 10};
  const Dataset data{
      100, [](Index, RandomStream, Batch& batch) { batch.add(List<Token>(20, 3), List<Token>(10, 4)); }};
  for_each_layout([&](Rank& rank) {
    if (4 % rank.team.layout().expert != 0 || 4 % rank.team.layout().model != 0) return;
    Trainer<float> trainer(model, {.batch_size = shape.batch_size}, rank.context);
    trainer.step(data);
    const StepCost cost = step_cost(model, {}, shape, rank.team.layout());
    CHECK(static_cast<double>(rank.team.traffic().summed) ==
          Approx(cost.gradient_sums + cost.model_sums).epsilon(0.002));
    CHECK(static_cast<double>(rank.team.traffic().sent) == Approx(cost.tokens_sent).epsilon(0.002));
  });
}

}  // namespace
}  // namespace switchyard::test
