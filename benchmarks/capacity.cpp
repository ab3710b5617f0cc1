// What a capacity factor costs: factor × experts × type × form × routing, on 2,048 tokens of 256 × 1024
// experts.
#include "suites.hpp"

namespace {

template <class Scalar>
void time_capacity(benchmark::State& state, const sy::SwitchOptions& options, Spread spread,
                   bool with_backward) {
  constexpr sy::Index tokens = 2048;
  SteeredLayer<Scalar> job(options, tokens, spread);
  sy::SwitchWeights gradients = job.layer.zero_gradients([&](const sy::Parameter&) { return with_backward; });
  for ([[maybe_unused]] auto iteration : state) {
    job.forward();
    if (!with_backward) continue;
    sy::replace_gradients(gradients, job.context,
                          [&] { job.layer.backward(job.pass, job.x, gradients, job.dx, job.context); });
  }
  // Only served tokens count as work, so empty slots show as a lower rate.
  const sy::RoutingStatistics& routing = job.pass.routing;
  state.counters["tokens"] = per_second(tokens);
  state.counters["GFLOP"] = per_second((with_backward ? 3 : 1) * sy::expert_flops(options, routing) / 1e9);
  state.counters["dropped_%"] = 100 * routing.dropped_share();
  state.counters["slot_use_%"] = 100 * routing.slot_use();
}

template <class Scalar>
void add_each_form(sy::SwitchOptions options) {
  for (const bool with_backward : {false, true}) {
    for (const Spread spread : {Spread::even, Spread::skewed}) {
      for (const bool fixed_shape : {false, true}) {
        options.routing.fixed_shape = fixed_shape;
        add_benchmark(
            sy::concat(with_backward ? "forward_backward/" : "forward/", name_of(sy::dtype_of<Scalar>()),
                       "/experts:", options.experts, "/factor:", options.routing.capacity->label(),
                       spread == Spread::even ? "/even" : "/skewed",
                       fixed_shape ? "/fixed_shape" : "/skipping"),
            [=](benchmark::State& state) { time_capacity<Scalar>(state, options, spread, with_backward); });
      }
    }
  }
}

}  // namespace

void register_capacity_suite() {
  for (const sy::Index experts : {8, 32, 128}) {
    for (const sy::Capacity& capacity : {sy::factor(1), sy::factor(1.25), sy::factor(2), sy::dropless()}) {
      const sy::SwitchOptions options{
          .d_model = 256, .d_ff = 1024, .experts = experts, .routing = {.capacity = capacity}};
      add_each_form<float>(options);
      add_each_form<sy::bfloat16>(options);
      add_each_form<double>(options);
    }
  }
}
