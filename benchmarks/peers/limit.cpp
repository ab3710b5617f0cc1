// The machine's two limits: multiply-adds, and streaming from memory.
#include <switchyard/core/basics/timing.hpp>
#include <switchyard/core/context.hpp>
#include <switchyard/kernels/vec.hpp>

namespace sy = switchyard;

namespace {

/// The best of a few runs of `job(thread)` on all threads at once.
double least_seconds(sy::Context& context, sy::FunctionRef<float(sy::Index)> job) {
  double least = 1e9;
  for (int run = 0; run < 3; ++run) {
    const sy::Stopwatch watch;
    context.parallel_for(context.threads(), [&](sy::Index thread, sy::Index /*worker*/) {
      [[maybe_unused]] const volatile float kept = job(thread);
    });
    least = std::min(least, watch.seconds());
  }
  return least;
}

}  // namespace

extern "C" double peak_flops(sy::Index threads) {
  sy::Context context({.threads = threads});
  constexpr int chains = 12;
  constexpr int steps = 10'000'000;
  const double seconds = least_seconds(context, [&](sy::Index thread) {
    return sy::kernels::vectorized(context.isa(), [=]<class Target>(Target) SWITCHYARD_INLINE {
      using V = sy::kernels::Vec<Target, float>;
      const V factor = V::all(1e-9F * static_cast<float>(thread + 1));
      V sums[chains];
      SWITCHYARD_UNROLL for (int i = 0; i < chains; ++i) sums[i] = V::all(static_cast<float>(i + 1));
      for (int step = 0; step < steps; ++step) {
        SWITCHYARD_UNROLL for (V& sum : sums) sum.add_product(sum, factor);
      }
      V all{};
      SWITCHYARD_UNROLL for (const V& sum : sums) all = all + sum;
      return all.sum();
    });
  });
  return 2.0 * chains * steps * static_cast<double>(threads * sy::kernels::lanes_of<float>(context.isa())) /
         seconds;
}

/// Bytes a second, from 1 GiB in huge pages, with whatever number of streams a thread suits the machine best.
extern "C" double peak_bandwidth(sy::Index threads) {
  static const sy::Matrix<float> memory(1 << 14, 1 << 14);
  sy::Context context({.threads = threads});
  double best = 0;
  for (const sy::Index streams : {1, 2, 4, 8}) {
    // An odd number of cache lines apart, so that the streams fall into different cache sets.
    const sy::Index length = (((sy::Index{1} << 24) / threads / streams - 1) | 1) * 16;
    const double seconds = least_seconds(context, [&](sy::Index thread) {
      const float* own = memory.row(0) + thread * streams * length;
      return sy::kernels::vectorized(context.isa(), [=]<class Target>(Target) SWITCHYARD_INLINE {
        using V = sy::kernels::Vec<Target, float>;
        V sum{};
        for (sy::Index i = 0; i < length; i += 16) {
          for (sy::Index s = 0; s < streams; ++s)
            sum = sum + sy::kernels::load<V>(own + s * length + i);  // one load brings the line
        }
        return sum.sum();
      });
    });
    best = std::max(best, 4 * static_cast<double>(threads * streams * length) / seconds);
  }
  return best;
}
