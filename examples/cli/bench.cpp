// switchyard bench
#include <switchyard/layers/time_layer.hpp>
#include <switchyard/models/time_model.hpp>

#include "launcher.hpp"
#include "model_flags.hpp"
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
  ModelFlags trained;
  sy::ModelWorkload work;
  bool in_place = false;

  void add_options(CLI::App& app) {
    using sy::DType;
    app.add_option("--experts", options.experts, "Experts in the layer")->default_str("");
    app.add_option("--tokens", tokens, "Tokens in a call")->default_str("");
    app.add_option("--d-model", options.d_model, "Width of a token");
    app.add_option("--d-ff", options.d_ff, "Hidden width of an expert");
    add_choice(app, "--dtype", dtype, {DType::float32, DType::bfloat16, DType::float64, DType::int8},
               "Of tokens and experts; with int8, tokens are float32. With --model, of the weights (default: "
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
    add_model_options(app);
  }

  void add_model_options(CLI::App& app) {
    const std::string group = "A whole model";
    CLI::Option* model =
        app.add_option("--model", trained.name, "A model folder, or a name in the Hugging Face cache")
            ->group(group);
    for (CLI::Option* other : app.get_options()) {
      const std::string name = other->get_name();
      if (other != model && other != app.get_help_ptr() && name != "--dtype" && name != "--repeats")
        model->excludes(other);
    }
    app.add_option("--prompt", work.prompt, "Tokens in each prompt")->group(group)->needs(model);
    app.add_option("--generate", work.generate, "Tokens to generate after the first")
        ->group(group)
        ->needs(model);
    app.add_option("--batch", work.batch, "Prompts at once")->group(group)->needs(model);
    app.add_flag("--in-place", in_place, "Do not pack the weights")->group(group)->needs(model);
  }

  void run() { trained.name.empty() ? run_layer() : run_model(); }

  void run_model() {
    launcher::require_one_process("bench --model");
    if (flags->count("--dtype") > 0) trained.dtype = dtype;
    if (flags->count("--repeats") > 0) work.repeats = repeats;
    sy::require(dtype != sy::DType::float64, "bench", "float64 is for a layer alone");
    trained.pack = !in_place;
    sy::Context context(context_options());
    const sy::Stopwatch watch;
    const sy::EncoderDecoder<float> model = trained.prepared(trained.open(context), context);
    const double opening = watch.seconds();
    const sy::ModelTimes times = sy::time_model(model, work, context);
    const double prompt_rate = sy::as_double(work.batch * work.prompt) / times.prompt;
    const double generation_rate = sy::as_double(work.batch * work.generate) / times.generation;
    const std::string_view type = name_of(model.weights().embedding.dtype());
    print({{"prompt_tokens_per_second", prompt_rate},
           {"generated_tokens_per_second", generation_rate},
           {"opening_seconds", opening},
           {"prompt", work.prompt},
           {"generate", work.generate},
           {"batch", work.batch},
           {"dtype", type},
           {"packed", trained.pack},
           {"threads", context.threads()},
           {"instruction_set", name_of(context.isa())}},
          fmt::format("{} in {}, {}, opened in {:.2f} s, {} threads with {}\n"
                      "prompt      {} x {:<6}{:>10.1f} tokens/s\n"
                      "generating  {} x {:<6}{:>10.1f} tokens/s\n",
                      trained.name, type, trained.pack ? "packed" : "in place", opening, context.threads(),
                      name_of(context.isa()), work.batch, work.prompt, prompt_rate, work.batch, work.generate,
                      generation_rate));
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

  void run_layer() {
    sy::require(flags->count("--experts") > 0 && flags->count("--tokens") > 0, "bench",
                "give --experts and --tokens for a layer, or --model");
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
      app, "bench", "Time one Switch layer, dropless unless a capacity is given, or a whole model",
      "  switchyard bench --experts 8 --tokens 2048\n"
      "  switchyard bench --experts 64 --tokens 512 --dtype bfloat16 --capacity-factor 1.25 --json\n"
      "  switchyard bench --model ibm-granite/granite-3.1-1b-a400m-instruct --dtype int8 --prompt 512 "
      "--generate 64");
}

}  // namespace cli
