// switchyard bench
#include <switchyard/layers/time_layer.hpp>

#include "bench_model.hpp"
#include "launcher.hpp"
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
  ModelBench model;

  void add_options(CLI::App& app) {
    using sy::DType;
    app.add_option("--experts", options.experts, "Experts in the layer")->default_str("");
    app.add_option("--tokens", tokens, "Tokens in a call")->default_str("");
    app.add_option("--d-model", options.d_model, "Width of a token");
    app.add_option("--d-ff", options.d_ff, "Hidden width of an expert");
    add_choice(app, "--dtype", dtype,
               {DType::float32, DType::bfloat16, DType::float64, DType::int8, DType::int4},
               "Of tokens and experts; with int8 or int4, tokens are float32. With --model, of the weights "
               "(default: "
               "float32, or as stored)");
    add_choice<sy::Activation>(app, "--activation", options.activation, choices_for(options.activation),
                               "Of the experts")
        ->default_str("relu");
    app.add_option("--shared-d-ff", options.shared_d_ff, "Hidden width of a shared expert");
    capacity.add_to(app);
    app.add_flag("--fixed-shape", options.routing.fixed_shape, "Compute empty slots too, as in the paper");
    app.add_option("--repeats", repeats,
                   "Timed calls, of which the median counts (default: 7, or 3 with --model)")
        ->default_str("");
    routing.add_to(app, false);
    model.add_to(app);
  }

  void run() {
    launcher::require_one_process("bench");
    if (!model.trained.name.empty()) {
      if (flags->count("--dtype") > 0) model.trained.dtype = dtype;
      if (flags->count("--repeats") > 0) model.work.repeats = repeats;
      return model.run(*this);
    }
    sy::require(flags->count("--experts") > 0 && flags->count("--tokens") > 0, "bench",
                "give --experts and --tokens for a layer, or --model");
    sy::require_positive(tokens, "bench", "--tokens");
    override_with(capacity.get(), options.routing.capacity);
    routing.apply(options.routing);
    if (options.routing.capacity_in(sy::evaluation).kind() == sy::Capacity::Kind::dropless &&
        (routing.has("priority") || routing.has("reroute_rounds") || routing.has("filling")))
      note(
          "No expert is ever full without a capacity, so it does not matter who is served first or rerouted");
    run_layer();
  }

  /// int4 exists only packed, and float64 never is.
  struct Times {
    std::optional<sy::LayerTimes> in_place;
    std::optional<sy::LayerTimes> packed;
  };

  template <class Scalar>
  Times time_as(sy::Context& context) const {
    sy::SwitchLayer<Scalar> layer(options);
    Times times;
    if (dtype == sy::DType::int8) layer.weights() = sy::converted(std::move(layer.weights()), dtype, context);
    if (dtype != sy::DType::int4) times.in_place = sy::time_layer(layer, tokens, repeats, context);
    if (dtype == sy::DType::float64) return times;
    layer.weights() = sy::packed(std::move(layer.weights()), dtype, context);
    times.packed = sy::time_layer(layer, tokens, repeats, context);
    return times;
  }

  void run_layer() const {
    sy::Context context(context_options());
    const Times times = dtype == sy::DType::bfloat16  ? time_as<sy::bfloat16>(context)
                        : dtype == sy::DType::float64 ? time_as<double>(context)
                                                      : time_as<float>(context);
    const bool packed_wins =
        times.packed && (!times.in_place || times.packed->forward < times.in_place->forward);
    const sy::LayerTimes fastest = (packed_wins ? times.packed : times.in_place).value_or(sy::LayerTimes{});
    const double gigaflops = sy::expert_flops(options, fastest.routing) / 1e9;
    Json result = {{"forward_ms", 1000 * fastest.forward},
                   {"forward_gflops", gigaflops / fastest.forward},
                   {"tokens_per_second", static_cast<double>(tokens) / fastest.forward},
                   {"dropped_share", fastest.routing.dropped_share()},
                   {"capacity", fastest.routing.capacity},
                   {"experts", options.experts},
                   {"tokens", tokens},
                   {"d_model", options.d_model},
                   {"d_ff", options.d_ff},
                   {"dtype", name_of(dtype)},
                   {"threads", context.threads()},
                   {"instruction_set", name_of(context.isa())}};
    std::string text =
        fmt::format("{} experts of {} x {} in {}, {} tokens, {:.2f}% dropped, {} threads with {}\n",
                    options.experts, options.d_model, options.d_ff, name_of(dtype), tokens,
                    100 * fastest.routing.dropped_share(), context.threads(), name_of(context.isa()));
    const auto add_line = [&](const char* name, double seconds, double passes) {
      text += fmt::format("{:<22}{:>10.2f} ms{:>12.0f} tokens/s{:>8.1f} GFLOP/s\n", name, 1000 * seconds,
                          static_cast<double>(tokens) / seconds, passes * gigaflops / seconds);
    };
    if (times.packed) add_line("forward, packed", times.packed->forward, 1);
    if (const auto& plain = times.in_place) {
      add_line("forward, in place", plain->forward, 1);
      add_line("forward and backward", plain->forward_backward, 3);
      result.update({{"forward_in_place_ms", 1000 * plain->forward},
                     {"forward_backward_ms", 1000 * plain->forward_backward},
                     {"forward_backward_gflops", 3 * gigaflops / plain->forward_backward}});
    }
    print(result, text);
  }
};

}  // namespace

void add_bench(CLI::App& app) {
  add_command<BenchCommand>(
      app, "bench", "Time one Switch layer, dropless unless a capacity is given, or a whole model",
      "  switchyard bench --experts 8 --tokens 2048\n"
      "  switchyard bench --experts 64 --tokens 512 --dtype bfloat16 --capacity-factor 1.25 --json\n"
      "  switchyard bench --model ibm-granite/granite-3.1-1b-a400m-instruct --dtype int8 --prompt 512 "
      "--generate 64");
}

}  // namespace cli
