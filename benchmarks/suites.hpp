// What the suites share: a layer whose routing the benchmark decides.
#pragma once

#include <cstdint>
#include <string>

#include <benchmark/benchmark.h>

#include <switchyard/layers/time_layer.hpp>

namespace sy = switchyard;

void register_capacity_suite();
void register_routing_suite();

enum class Spread : std::uint8_t {
  even,
  skewed,  ///< Zipf's law: expert e's share is in proportion to 1 / (e + 1).
  one_expert,
};

inline sy::Index expert_of(sy::Index token, sy::Index experts, Spread spread) {
  if (spread != Spread::skewed) return spread == Spread::even ? token % experts : 0;
  double all = 0;
  for (sy::Index e = 0; e < experts; ++e) all += 1 / static_cast<double>(e + 1);
  double left = all * sy::RandomStream(2).uniform(token);
  sy::Index e = 0;
  while (e + 1 < experts && (left -= 1 / static_cast<double>(e + 1)) > 0) ++e;
  return e;
}

/// A whole layer and its buffers. Each token leans towards one row of the router, which then picks that
/// expert.
template <class Scalar>
struct SteeredLayer {
  SteeredLayer(const sy::SwitchOptions& options, sy::Index tokens, Spread spread)
      : layer(options),
        layout(1, tokens),
        x(sy::random_tokens<Scalar>(tokens, options.d_model, sy::RandomStream(1), context)),
        y(x),
        dx(x) {
    const sy::Tensor& router = layer.weights().router.weight;
    for (sy::Index t = 0; t < tokens; ++t) {
      const sy::Index expert = expert_of(t, options.experts, spread);
      for (sy::Index j = 0; j < x.cols(); ++j) {
        x(t, j) = static_cast<Scalar>(
            static_cast<sy::RealOf<Scalar>>(static_cast<double>(x(t, j)) + 100 * router(expert, j)));
      }
    }
    forward();
  }

  void forward() { layer.forward(x, layout, sy::evaluation, y, pass, context); }

  sy::Context context;
  sy::SwitchLayer<Scalar> layer;
  sy::TokenLayout layout;
  sy::Matrix<Scalar> x;
  sy::Matrix<Scalar> y;
  sy::Matrix<Scalar> dx;
  sy::SwitchPass<Scalar> pass;
};

inline benchmark::Counter per_second(double count) {
  return {count, benchmark::Counter::kIsIterationInvariantRate};
}

template <class Body>
void add_benchmark(const std::string& name, Body body) {
  benchmark::RegisterBenchmark(name.c_str(), body)->UseRealTime()->Unit(benchmark::kMillisecond);
}
