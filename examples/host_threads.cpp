// One training pass on Switchyard's threads, on Eigen's pool and on OpenMP's. The results are the same.
#include <cstdlib>
#include <iostream>
#include <latch>

#if __has_include(<Eigen/ThreadPool>)
#include <Eigen/ThreadPool>
#else
#include <unsupported/Eigen/CXX11/ThreadPool>
#endif

#include <switchyard/layers/switch_layer.hpp>

namespace sy = switchyard;

int main() {
  constexpr int threads = 3;
  const Eigen::MatrixXf x = Eigen::MatrixXf::Random(2048, 64);
  const auto dx_on = [&](const sy::ParallelFor& parallel_for) {
    sy::Context context({.threads = threads, .parallel_for = parallel_for});
    const sy::SwitchLayer<float> layer({.d_model = 64, .d_ff = 256, .experts = 8}, {.seed = 1}, context);
    auto gradients = layer.zero_gradients();
    const auto pass = layer.forward(x, sy::training(1, 0), {.context = context});
    return layer.backward(pass, pass.y, gradients, context);
  };
  const auto expected = dx_on({});
  bool all_agree = true;
  const auto compare = [&](const char* name, const sy::ParallelFor& parallel_for) {
    const bool agrees = dx_on(parallel_for) == expected;
    std::cout << name << (agrees ? ": the same, bit for bit\n" : ": different\n");
    all_agree = all_agree && agrees;
  };

  Eigen::ThreadPool pool(threads);
  compare("Eigen's pool", [&](sy::Index count, const auto& body) {
    std::latch done(count);
    for (sy::Index i = 0; i < count; ++i) {
      pool.Schedule([&, i] {
        body(i);
        done.count_down();
      });
    }
    done.wait();
  });

#ifdef _OPENMP
  compare("OpenMP", [](sy::Index count, const auto& body) {
#pragma omp parallel for
    for (sy::Index i = 0; i < count; ++i) body(i);
  });
#endif
  return all_agree ? EXIT_SUCCESS : EXIT_FAILURE;
}
