// What sparsity costs beside the experts' arithmetic.
#include <switchyard/layers/feed_forward.hpp>

#include "suites.hpp"

namespace {

/// Everything in a forward pass but the experts.
void route(SteeredLayer<float>& job) {
  sy::SwitchPass<float>& pass = job.pass;
  const sy::RoutingOptions& options = job.layer.options().routing;
  sy::route_tokens<float>(job.layer.weights().router, options, job.x, job.layout, sy::evaluation,
                          sy::Keep::results, pass, job.context);
  sy::dispatch(pass.plan, job.x, pass.expert_inputs.view(), job.context);
  sy::combine(pass.plan, pass.expert_outputs, job.y.view(), job.context, pass.gates);
}

sy::SwitchOptions dropless_layer(sy::Index d_model, sy::Index d_ff, sy::Index experts) {
  return {.d_model = d_model, .d_ff = d_ff, .experts = experts, .routing = {.capacity = sy::dropless()}};
}

/// Runs the two turn by turn, and reports the median of the first's time over the second's.
void time_ratio(benchmark::State& state, const std::string& counter, sy::FunctionRef<void()> first,
                sy::FunctionRef<void()> second) {
  sy::List<double> ratios;
  for ([[maybe_unused]] auto iteration : state) {
    const sy::Stopwatch watch;
    first();
    const double middle = watch.seconds();
    second();
    ratios.push_back(middle / (watch.seconds() - middle));
  }
  state.counters[counter] = sy::median(ratios);
}

void time_routing_share(benchmark::State& state) {
  SteeredLayer<float> job(dropless_layer(768, 3072, 8), 2048, Spread::even);
  time_ratio(state, "routing/layer", [&] { route(job); }, [&] { job.forward(); });
}

void time_one_hot_expert(benchmark::State& state) {
  SteeredLayer<float> job(dropless_layer(768, 3072, 8), 2048, Spread::one_expert);
  sy::ExpertsPass<float> pass;
  const auto dense = [&] {
    sy::feed_forward(job.layer.weights().experts[0], sy::Activation::relu, 0, job.x, job.layout,
                     sy::evaluation, job.y.view(), pass, job.context);
  };
  time_ratio(state, "switch/dense", [&] { job.forward(); }, dense);
}

void time_two_threads(benchmark::State& state) {
  SteeredLayer<float> job(dropless_layer(768, 3072, 8), 2048, Spread::even);
  sy::Context one({.threads = 1});
  sy::Context two({.threads = 2});
  const auto on = [&](sy::Context& context) {
    job.layer.forward(job.x, job.layout, sy::evaluation, job.y, job.pass, context);
  };
  time_ratio(state, "speed_up", [&] { on(one); }, [&] { on(two); });
}

}  // namespace

void register_routing_suite() {
  add_benchmark("ratio/routing_share", time_routing_share);
  add_benchmark("ratio/all_on_one_expert", time_one_hot_expert);
  add_benchmark("ratio/two_threads", time_two_threads);
  for (const auto& size : {std::pair<sy::Index, sy::Index>{10'000, 64},
                           {100'000, 64},
                           {1'000'000, 64},
                           {10'000, 2048},
                           {100'000, 2048}}) {
    add_benchmark(sy::concat("routing/tokens:", size.first, "/experts:", size.second),
                  [size](benchmark::State& state) {
                    SteeredLayer<float> job(dropless_layer(128, 8, size.second), size.first, Spread::even);
                    for ([[maybe_unused]] auto iteration : state) route(job);
                    state.counters["tokens"] = per_second(static_cast<double>(size.first));
                  });
  }
}
