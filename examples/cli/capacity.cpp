// switchyard capacity
#include <switchyard/models/presets.hpp>
#include <switchyard/training/capacity_report.hpp>
#include <switchyard/training/recipes.hpp>

#include "flags.hpp"
#include "progress.hpp"

namespace cli {
namespace {

sy::Corpus builtin_text() {
  std::string text;
  for (const char* header : {
#include "builtin_text.inc"
       }) {
    text += header;
  }
  return sy::Corpus::from_text(std::move(text));
}

std::string capacity_table(const sy::List<sy::CapacityRun>& runs) {
  constexpr auto row = "{:<10}{:>9}{:>10}{:>10}{:>15}{:>11}{:>13}\n";
  std::string table = fmt::format(row, "factor", "capacity", "dropped", "slot use", "held-out loss",
                                  "tokens/s", "fixed-shape");
  for (const sy::CapacityRun& run : runs) {
    const sy::RoutingStatistics routing = run.heldout.routing.pooled();
    table += fmt::format(
        row, run.capacity.label(), routing.capacity, fmt::format("{:.2f}%", 100 * routing.dropped_share()),
        fmt::format("{:.1f}%", 100 * routing.slot_use()),
        fmt::format("{:.4f}", run.heldout.cross_entropy.mean()), std::llround(run.tokens_per_second),
        std::llround(run.fixed_shape_tokens_per_second));
  }
  return table;
}

struct CapacityCommand : Command {
  DataFlags data;
  std::vector<std::string> factors{"1", "1.25", "2", "dropless"};
  Index batch_tokens = 1024;
  Index steps = 2000;
  std::uint64_t seed = 0;
  std::optional<double> learning_rate;
  std::string out = "capacity-results";
  ModelFlags trained;
  ShapeFlags shape;
  RoutingFlags routing;

  void add_options(CLI::App& app) {
    data.add_text_to(app)->description("Text files (default: the library's own headers)");
    app.add_option("--factors", factors, "Capacity factors, or 'dropless'")->delimiter(',');
    app.add_option("--batch-tokens", batch_tokens, "Input tokens in a batch");
    CLI::Option* steps_flag = app.add_option("--steps", steps, "Training steps at each factor");
    app.add_option("--seed", seed, "Of the weights, the data's order and the noise");
    CLI::Option* rate_flag =
        app.add_option("--learning-rate", learning_rate, "AdamW's highest rate (default: 0.1 / d_model)");
    app.add_option("--out", out, "Folder for the CSV files and the plots");
    trained.add_to(app)
        ->description("Evaluate this trained model at each factor, instead of training")
        ->excludes(steps_flag, rate_flag);
    trained.add_dtype_to(app);
    shape.add_to(app);
    routing.add_to(app, true);
  }

  void run() const {
    sy::SweepOptions sweep{.capacities = {}};
    for (const std::string& factor : factors) sweep.capacities.push_back(parse_factor(factor));
    sy::require(batch_tokens >= 4, "capacity", "--batch-tokens must be at least 4, got ", batch_tokens);
    const Index length = data.input_length.value_or(
        std::min<Index>(batch_tokens, trained.name.empty() ? 64 : data.text_length()));
    const bool has_tokenizer = !trained.name.empty() || trained.tokenizer_name;
    const sy::Tokenizer tokenizer = has_tokenizer ? trained.tokenizer() : sy::Tokenizer::bytes();
    const sy::Dataset examples =
        sy::span_corruption_dataset(data.text.empty() ? builtin_text() : data.corpus(), tokenizer, length);
    const Index batch_size = std::max<Index>(1, batch_tokens / length);

    sy::Context context(context_options());
    Json result = {{"batch_size", batch_size},
                   {"input_length", length},
                   {"instruction_set", name_of(context.isa())},
                   {"threads", context.threads()}};
    const sy::List<sy::CapacityRun> runs =
        trained.name.empty() ? train_each(examples, tokenizer.size(), batch_size, sweep, context, result)
                             : evaluate_each(examples, batch_size, sweep, context);
    for (const sy::CapacityRun& each : runs) result["runs"].push_back(sy::to_json(each));
    print(result, capacity_table(runs));
    sy::write_capacity_report(out, runs);
    note(fmt::format("The table and the plots are in {}", out));
  }

  sy::List<sy::CapacityRun> train_each(const sy::Dataset& examples, Index vocabulary, Index batch_size,
                                       sy::SweepOptions& sweep, sy::Context& context, Json& result) const {
    sy::require(!trained.dtype, "capacity", "--dtype is for a trained model, given with --model");
    sy::require_positive(steps, "capacity", "--steps");
    sy::ModelOptions model = sy::preset("micro");
    model.vocabulary = vocabulary;
    shape.apply(model);
    routing.apply(model.block.routing);
    const Index parameters = sy::count_parameters(sy::ModelWeights::declare(model));
    const sy::DataSplit split = sy::hold_out(examples);
    sy::OptimizerOptions optimizer =
        sy::usual_optimizer(sy::Stage::pretraining, sy::Rule::adamw, model.block.d_model);
    optimizer.schedule = sy::ending_at(steps, learning_rate.value_or(optimizer.schedule.rate));
    sy::make_folder(out);
    result.update(
        {{"steps", steps}, {"seed", seed}, {"experts", *model.block.experts}, {"parameters", parameters}});
    note(fmt::format("Training {} parameters with {} experts at each factor, on {} threads with {}",
                     parameters, *model.block.experts, context.threads(), name_of(context.isa())));

    Progress progress(sy::checked_product(steps, sweep.capacities.size()));
    sweep.on_step = [&](Index run, const sy::StepReport& report) {
      progress.show(fmt::format("{} {}/{}", sweep.capacities[run].label(), report.step, steps),
                    run * steps + report.step, report);
    };
    return sy::sweep_training_capacity(model,
                                       {.optimizer = optimizer, .batch_size = batch_size, .seed = seed},
                                       steps, split, sweep, context);
  }

  sy::List<sy::CapacityRun> evaluate_each(const sy::Dataset& examples, Index batch_size,
                                          const sy::SweepOptions& sweep, sy::Context& context) const {
    sy::require(!shape.any(), "capacity",
                "a trained model has its shape already: leave out --experts, --d-model and the like");
    sy::EncoderDecoder<float> model = trained.load();
    sy::ModelOptions options = model.options();
    routing.apply(options.block.routing);
    model.set_options(options);
    sy::make_folder(out);
    return sy::sweep_evaluation_capacity(std::move(model), examples, batch_size, sweep, context);
  }
};

}  // namespace

void add_capacity(CLI::App& app) {
  add_command<CapacityCommand>(
      app, "capacity",
      "Train a small Switch model at each capacity factor, and compare drops, loss and speed",
      "  switchyard capacity\n"
      "  switchyard capacity --text book.txt --factors 1,1.25,2,dropless --experts 16\n"
      "  switchyard capacity --model run --text other.txt");
}

}  // namespace cli
