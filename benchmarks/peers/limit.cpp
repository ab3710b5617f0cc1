// The machine's two limits: multiply-adds, and streaming from memory.
#include <switchyard/core/basics/timing.hpp>
#include <switchyard/core/context.hpp>
#include <switchyard/kernels/packed/prepared_rows.hpp>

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

/// Operations a second of the instruction that the packed products use, with nothing to load or to widen.
template <class Arithmetic>
double peak_of(sy::Context& context) {
  constexpr int chains = 12;
  constexpr int steps = 10'000'000;
  const double seconds = least_seconds(context, [&](sy::Index thread) {
    return sy::kernels::vectorized(context.isa(), [=]<class Target>(Target) SWITCHYARD_INLINE {
      using V = sy::kernels::Vec<Target, float>;
      using Words = V::Words;
      using Sums = sy::kernels::SumsOf<Arithmetic, Target>;
      V all{};
      if constexpr (Arithmetic::template runs_on<Target>) {
        const auto factor = reinterpret_cast<Words>(V::all(0x1p-30F * static_cast<float>(thread + 1)).v);
        Sums sums[chains];
        SWITCHYARD_UNROLL for (int i = 0; i < chains; ++i) sums[i] =
            __builtin_convertvector(V::all(static_cast<float>(i + 1)).v, Sums);
        for (int step = 0; step < steps; ++step) {
          // The sum is also a factor, so that no product can be moved out of the loop.
          SWITCHYARD_UNROLL for (Sums& sum : sums)
              Arithmetic::template add<Target>(sum, reinterpret_cast<Words>(sum), factor);
        }
        SWITCHYARD_UNROLL for (const Sums& sum : sums) all =
            all + V{__builtin_convertvector(sum, typename V::Reals)};
      }
      return all.sum();
    });
  });
  const sy::Index per_lane = sy::kernels::PreparedRow<Arithmetic>::per_word / Arithmetic::parts;
  const sy::Index lanes = context.threads() * sy::kernels::lanes_of<float>(context.isa());
  return 2.0 * chains * steps * static_cast<double>(lanes * per_lane) / seconds;
}

template <class Stored>
double peak_for(sy::Context& context) {
  double peak = 0;
  sy::kernels::with_arithmetic<Stored>(
      context.dot_products(), [&]<class Arithmetic>(Arithmetic) { peak = peak_of<Arithmetic>(context); });
  return peak;
}

}  // namespace

/// For weights of 32, 16, 8 or 4 bits. Narrow weights can also be widened, so float's rate is the least.
extern "C" double peak_operations(sy::Index threads, sy::Index bits) {
  sy::Context context({.threads = threads});
  const double narrow = bits == 4    ? peak_for<sy::kernels::Nibbles>(context)
                        : bits == 8  ? peak_for<std::int8_t>(context)
                        : bits == 16 ? peak_for<sy::bfloat16>(context)
                                     : 0;
  return std::max(narrow, peak_for<float>(context));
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
