// mpirun -n 2 parallel_step: a training step on one-thread, expert-parallel ranks, against the same step on
// one.
#include <iostream>

#include <switchyard/models/presets.hpp>
#include <switchyard/parallel/mpi_team.hpp>
#include <switchyard/training/trainer.hpp>

namespace sy = switchyard;

namespace {

/// Of the weights. Gradients and optimizer state follow them.
double expert_megabytes(const sy::Trainer<float>& trainer) {
  double bytes = 0;
  sy::for_each_parameter(trainer.weights(), [&](const sy::Parameter& parameter, const sy::Tensor& tensor) {
    if (parameter.expert >= 0) bytes += static_cast<double>(tensor.bytes());
  });
  return bytes / 1e6;
}

void compare(int ranks) {
  sy::ModelOptions model = sy::preset("small");
  model.block.routing.capacity = sy::dropless();
  const sy::Dataset random_pairs{1'000'000, [&](sy::Index, sy::RandomStream noise, sy::Batch& batch) {
                                   sy::List<sy::Token> ids(128 + 32);
                                   for (sy::Index i = 0; i < ids.size(); ++i)
                                     ids[i] = noise.below(model.vocabulary, i);
                                   batch.add(std::span(ids).first(128), std::span(ids).last(32));
                                 }};
  const sy::TrainerOptions options{{sy::AdamW{}, {.rate = 1e-4}}};

  sy::MpiTeam team(MPI_COMM_WORLD, {.expert = ranks});
  sy::Context shared({.threads = 1, .team = team.context_options().team});
  sy::Context alone({.threads = 1});
  sy::Trainer<float> together(model, options, shared);
  std::optional<sy::Trainer<float>> single;
  if (team.rank() == 0) single.emplace(model, options, alone);

  sy::List<double> one;
  sy::List<double> many;
  for (int step = 0; step < 15; ++step) {
    if (single) one.push_back(single->step(random_pairs).seconds);
    MPI_Barrier(MPI_COMM_WORLD);
    many.push_back(together.step(random_pairs).seconds);
  }
  if (!single) return;
  std::cout << "1 rank: " << 1000 * sy::median(one) << " ms a step, " << expert_megabytes(*single)
            << " MB of experts\n"
            << ranks << " ranks: " << 1000 * sy::median(many) << " ms a step, " << expert_megabytes(together)
            << " MB of experts each\n"
            << "speed-up: " << sy::median(one) / sy::median(many) << '\n';
}

}  // namespace

int main() {
  MPI_Init(nullptr, nullptr);
  int ranks = 0;
  MPI_Comm_size(MPI_COMM_WORLD, &ranks);
  try {
    compare(ranks);
  } catch (const std::exception& error) {
    std::cerr << error.what() << '\n';
    MPI_Abort(MPI_COMM_WORLD, 1);
  }
  MPI_Finalize();
}
