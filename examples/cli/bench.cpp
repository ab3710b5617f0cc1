// switchyard bench
#include <switchyard/layers/time_layer.hpp>

#include "routing_flags.hpp"

namespace cli {
namespace {

struct BenchCommand : Command {
  sy::SwitchOptions options{.d_model = 768, .d_ff = 3072, .routing = {.capacity = sy::dropless()}};
  Index tokens = 0;
  Index repeats = 7;
  sy::DType dtype = sy::DType::float32;
  CapacityFlags capacity;
  RoutingFlags routing;

  void add_options(CLI::App& app) {
    using sy::DType;
    app.add_option("--experts", options.experts, "Experts in the layer")->required()->default_str("");
    app.add_option("--tokens", tokens, "Tokens in a call")->required()->default_str("");
    app.add_option("--d-model", options.d_model, "Width of a token");
    app.add_option("--d-ff", options.d_ff, "Hidden width of an expert");
    add_choice(app, "--dtype", dtype, {DType::float32, DType::bfloat16, DType::float64, DType::int8},
               "Of tokens and experts; with int8, tokens are float32")
        ->default_str("float32");
    add_choice<sy::Activation>(app, "--activation", options.activation, choices_for(options.activation),
                               "Of the experts")
        ->default_str("relu");
    app.add_option("--shared-d-ff", options.shared_d_ff, "Hidden width of a shared expert");
    capacity.add_to(app);
    app.add_flag("--fixed-shape", options.routing.fixed_shape, "Compute empty slots too, as in the paper");
    app.add_option("--repeats", repeats, "Timed calls, of which the median counts");
    routing.add_to(app, false);
  }

  struct Times : sy::LayerTimes {
    std::optional<double> packed;
  };

  template <class Scalar>
  Times time_as(sy::Context& context) const {
    sy::SwitchLayer<Scalar> layer(options);
    if (dtype == sy::DType::int8) layer.weights() = sy::converted(std::move(layer.weights()), dtype, context);
    Times times{sy::time_layer(layer, tokens, repeats, context), {}};
    if (dtype == sy::DType::float64) return times;
    layer.weights() = sy::packed(std::move(layer.weights()), dtype, context);
    times.packed = sy::time_layer(layer, tokens, repeats, context).forward;
    return times;
  }

  void run() {
    sy::require_positive(tokens, "bench", "--tokens");
    override_with(capacity.get(), options.routing.capacity);
    routing.apply(options.routing);
    sy::Context context(context_options());
    const Times times = dtype == sy::DType::bfloat16  ? time_as<sy::bfloat16>(context)
                        : dtype == sy::DType::float64 ? time_as<double>(context)
                                                      : time_as<float>(context);
    const double fastest = std::min(times.forward, times.packed.value_or(times.forward));
    const double gigaflops = sy::expert_flops(options, times.routing) / 1e9;
    const auto line = [&](const char* name, double seconds, double passes) {
      return fmt::format("{:<22}{:>10.2f} ms{:>12.0f} tokens/s{:>8.1f} GFLOP/s\n", name, 1000 * seconds,
                         static_cast<double>(tokens) / seconds, passes * gigaflops / seconds);
    };
    print({{"forward_ms", 1000 * fastest},
           {"forward_in_place_ms", 1000 * times.forward},
           {"forward_backward_ms", 1000 * times.forward_backward},
           {"forward_gflops", gigaflops / fastest},
           {"forward_backward_gflops", 3 * gigaflops / times.forward_backward},
           {"tokens_per_second", static_cast<double>(tokens) / fastest},
           {"dropped_share", times.routing.dropped_share()},
           {"capacity", times.routing.capacity},
           {"experts", options.experts},
           {"tokens", tokens},
           {"d_model", options.d_model},
           {"d_ff", options.d_ff},
           {"dtype", name_of(dtype)},
           {"threads", context.threads()},
           {"instruction_set", name_of(context.isa())}},
          fmt::format("{} experts of {} x {} in {}, {} tokens, {:.2f}% dropped, {} threads with {}\n",
                      options.experts, options.d_model, options.d_ff, name_of(dtype), tokens,
                      100 * times.routing.dropped_share(), context.threads(), name_of(context.isa())) +
              (times.packed ? line("forward, packed", *times.packed, 1) : "") +
              line("forward, in place", times.forward, 1) +
              line("forward and backward", times.forward_backward, 3));
  }
};

}  // namespace

void add_bench(CLI::App& app) {
  add_command<BenchCommand>(
      app, "bench", "Time one Switch layer, dropless unless a capacity is given",
      "  switchyard bench --experts 8 --tokens 2048\n"
      "  switchyard bench --experts 64 --tokens 512 --dtype bfloat16 --capacity-factor 1.25 --json");
}

}  // namespace cli
