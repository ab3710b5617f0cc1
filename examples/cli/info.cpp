// switchyard info
#include <algorithm>
#include <ranges>

#include <switchyard/models/presets.hpp>
#include <switchyard/training/recipes.hpp>
#include <switchyard/training/step_cost.hpp>

#include "model_flags.hpp"
#include "parallel_flags.hpp"

namespace cli {
namespace {

std::string with_commas(Index number) {
  std::string digits = std::to_string(number);
  for (auto place = std::ssize(digits) - 3; place > 0; place -= 3) digits.insert(digits.begin() + place, ',');
  return digits;
}

std::string in_bytes(double bytes) {
  for (const char* unit : {"B", "kB", "MB", "GB"}) {
    if (bytes < 999.5) return fmt::format("{:.3g} {}", bytes, unit);
    bytes /= 1000;
  }
  return fmt::format("{:.2f} TB", bytes);
}

struct InfoCommand : Command {
  std::string name;
  std::optional<std::string> preset_name;
  NewModelFlags form;
  std::optional<Index> ranks;
  Index expert_parallel = 1;
  Index model_parallel = 1;
  sy::StepShape step;
  sy::Rule rule = sy::Rule::adafactor;
  Json result;
  std::string text;

  void add_options(CLI::App& app) {
    CLI::Option* model = app.add_option("MODEL,--model", name,
                                        "A model folder, a name in the Hugging Face cache, or a preset");
    CLI::Option* preset =
        app.add_option("--preset", preset_name, "A shape, such as tiny or switch-base-8")->excludes(model);
    form.shape.add_experts_to(app);
    form.shape.add_sizes_to(app);
    form.add_family_to(app)->needs(preset);
    const auto add = [&](const std::string& flag, auto& value, const std::string& help) {
      return app.add_option(flag, value, help)->group("Training step");
    };
    add("--ranks", ranks, "Processes in all (default: those of mpirun, or the product of the next two)");
    add("--expert-parallel", expert_parallel, "Processes that own different experts");
    add("--model-parallel", model_parallel, "Processes that split the heads and d_ff");
    add("--batch-size", step.batch_size, "Sequences in a batch, over all processes");
    add("--input-length", step.input_length, "Tokens in an input");
    add("--target-length", step.target_length, "Tokens in a target");
    add_choice(app, "--optimizer", rule, {sy::Rule::adafactor, sy::Rule::adamw}, "Whose state to count")
        ->group("Training step");
    add_choice(app, "--dtype", step.dtype, {sy::DType::float32, sy::DType::bfloat16}, "Of activations")
        ->group("Training step");
  }

  void add_line(const std::string& label, const std::string& value) {
    text += fmt::format("{:<28}{}\n", label, value);
  }
  void add_count(const std::string& key, const std::string& label, Index value) {
    result[key] = value;
    add_line(label, with_commas(value));
  }
  void add_bytes(Json& parent, const std::string& key, const std::string& label, double bytes) {
    parent[key] = std::llround(bytes);
    add_line(label, in_bytes(bytes));
  }

  void describe_shapes(const sy::ModelOptions& options, const sy::ModelContents& named) {
    const sy::BlockOptions& block = options.block;
    add_count("vocabulary", "vocabulary", options.vocabulary);
    add_count("d_model", "d_model", block.d_model);
    add_count("d_ff", "d_ff", block.d_ff);
    add_count("heads", "heads", block.heads);
    add_count("kv_heads", "key-value heads", block.attention.kv_heads.value_or(block.heads));
    add_count("d_kv", "d_kv", block.d_kv);
    add_count("encoder_blocks", "encoder blocks", options.encoder.blocks);
    add_count("decoder_blocks", "decoder blocks", options.decoder.blocks);
    add_count("experts", "experts", block.experts.value_or(0));
    if (block.experts) {
      add_count("top_k", "experts for each token", block.routing.top_k);
      add_count("expert_d_ff", "d_ff of an expert", block.expert_d_ff.value_or(block.d_ff));
    }
    if (block.shared_d_ff > 0) add_count("shared_d_ff", "d_ff of the shared expert", block.shared_d_ff);
    if (options.max_positions) add_count("max_positions", "positions", *options.max_positions);
    const std::string model_type =
        named.model_type.empty() ? to_json(options)["model_type"].get<std::string>() : named.model_type;
    result.update({{"model_type", model_type},
                   {"decoder_only", options.decoder_only},
                   {"activation", name_of(block.activation)},
                   {"tied_head", options.tied_head}});
    add_line("form", fmt::format("{}{}, {} head", options.decoder_only ? "decoder-only, " : "",
                                 name_of(block.activation), options.tied_head ? "tied" : "untied"));

    const sy::ModelSummary summary = sy::summarize(options);
    add_count("switch_layers", "Switch layers", summary.switch_layers);
    text += '\n';
    add_count("parameters", "parameters", summary.parameters);
    // A flag that changes a size describes another model than the one in the files.
    if (std::ranges::fold_left(named.parameters | std::views::values, Index{0}, std::plus()) ==
        summary.parameters) {
      for (const auto& [type, count] : named.parameters) {
        result["stored_parameters"][type] = count;
        add_line("  stored as " + type, with_commas(count));
      }
    }
    add_count("active_parameters", "active parameters", summary.active_parameters);
    add_count("flops_per_input_token", "FLOPs per input token", summary.flops_per_input_token);
    add_count("flops_per_output_token", "FLOPs per output token", summary.flops_per_output_token);
    for (const sy::DType dtype :
         {sy::DType::float32, sy::DType::bfloat16, sy::DType::int8, sy::DType::int4}) {
      add_bytes(result["memory_bytes"], std::string(name_of(dtype)),
                fmt::format("weights in {}", name_of(dtype)), static_cast<double>(summary.bytes_as(dtype)));
    }
  }

  void describe_step(const sy::ModelOptions& options) {
    note_if_dense(expert_parallel, options);
    const auto layout =
        sy::ParallelLayout::of(ranks.value_or(sy::checked_product(expert_parallel, model_parallel)),
                               expert_parallel, model_parallel);
    const sy::OptimizerOptions optimizer =
        sy::usual_optimizer(sy::Stage::pretraining, rule, options.block.d_model);
    const sy::StepCost cost = sy::step_cost(options, optimizer, step, layout);
    text +=
        fmt::format("\nEstimate for a training step of {} x ({} + {}) tokens in {} with {}", step.batch_size,
                    step.input_length, step.target_length, name_of(step.dtype), name_of(rule));
    text += layout.ranks() == 1 ? ":\n"
                                : fmt::format(",\nfor each of {} data x {} expert x {} model ranks:\n",
                                              layout.data, layout.expert, layout.model);
    Json figures = {
        {"data_parallel", layout.data}, {"expert_parallel", layout.expert}, {"model_parallel", layout.model}};
    add_bytes(figures, "memory_bytes", "memory", cost.memory());
    add_bytes(figures, "weight_bytes", "  weights", cost.weights);
    add_bytes(figures, "gradient_bytes", "  gradients", cost.gradients);
    add_bytes(figures, "optimizer_bytes", "  optimizer state", cost.optimizer);
    add_bytes(figures, "activation_bytes", "  activations", cost.activations);
    if (layout.ranks() > 1) {
      add_bytes(figures, "gradient_sum_bytes", "gradients all-reduced", cost.gradient_sums);
      add_bytes(figures, "model_sum_bytes", "activations all-reduced", cost.model_sums);
      add_bytes(figures, "token_bytes_sent", "tokens sent all-to-all", cost.tokens_sent);
    }
    result["training_step_per_rank"] = figures;
  }

  [[nodiscard]] sy::ModelContents named_model() const {
    if (preset_name) return {sy::preset(*preset_name)};
    sy::require(!name.empty(), "info", "name a model with --model, or a shape with --preset");
    const std::optional<sy::ModelOptions> preset =
        std::filesystem::is_directory(name) ? std::nullopt : sy::find_preset(name);
    return preset ? sy::ModelContents{*preset} : sy::read_model_contents(sy::find_model(name));
  }

  void run() {
    if (launcher::offers_mpi()) {
      ParallelFlags().start();
      if (!ranks && launcher::processes() > 1) ranks = launcher::processes();
    }
    const sy::ModelContents named = named_model();
    const sy::ModelOptions options = form.reshaped(named.options);
    describe_shapes(options, named);
    describe_step(options);
    print(result, text);
  }
};

}  // namespace

void add_info(CLI::App& app) {
  std::string names;
  for (const sy::Preset& preset : sy::presets()) names += " " + preset.name;
  add_command<InfoCommand>(
      app, "info", "Give a model's shapes, parameters, FLOPs and memory, without allocating it",
      "  switchyard info --model google-t5/t5-small\n"
      "  switchyard info --preset switch-c-2048 --expert-parallel 2048 --batch-size 2048 --dtype bfloat16\n\n"
      "Presets:" +
          names);
}

}  // namespace cli
