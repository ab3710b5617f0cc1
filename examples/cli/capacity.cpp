// switchyard capacity
#include <set>

#include <switchyard/io/npy.hpp>
#include <switchyard/models/summary.hpp>
#include <switchyard/training/capacity_report.hpp>
#include <switchyard/training/recipes.hpp>

#include "data_flags.hpp"
#include "launcher.hpp"
#include "model_flags.hpp"
#include "progress.hpp"
#include "routing_flags.hpp"
#include "table.hpp"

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

std::string capacity_table(const Json& runs) {
  sy::List<Column> columns = capacity_columns();
  columns.insert(columns.end(),
                 {column("held-out loss", "heldout_loss", 4), column("tokens/s", "tokens_per_second", 0),
                  column("fixed-shape", "fixed_shape_tokens_per_second", 0)});
  return table(columns, runs);
}

struct CapacityCommand : Command {
  DataFlags data;
  std::vector<std::string> factors{"1", "1.25", "2", "dropless"};
  Index batch_tokens = 1024;
  Index steps = 2000;
  std::optional<Index> evaluated;
  std::uint64_t seed = 0;
  std::optional<double> learning_rate;
  std::string out = "capacity-results";
  CLI::Option* out_flag = nullptr;
  ModelFlags trained;
  ShapeFlags shape;
  RoutingFlags routing;
  std::optional<std::string> logits;
  std::optional<std::string> mask;
  double most_dropped = 0.01;

  void add_options(CLI::App& app) {
    data.add_text_to(app)->description("Text files (default: the library's own headers)");
    app.get_option("--input-length")
        ->description("The most tokens in an input (default: 64, or 128 with --model)");
    app.add_option("--factors", factors, "Capacity factors, or 'dropless'")->delimiter(',');
    app.add_option("--batch-tokens", batch_tokens, "Input tokens in a batch");
    CLI::Option* steps_flag = app.add_option("--steps", steps, "Training steps at each factor");
    app.add_option("--examples", evaluated,
                   "The most examples to evaluate on (default: 512, or 64 for a model of over 300 million "
                   "active parameters)");
    app.add_option("--seed", seed, "Of the weights, the data's order and the noise");
    CLI::Option* rate_flag =
        app.add_option("--learning-rate", learning_rate, "AdamW's highest rate (default: 0.1 / d_model)");
    out_flag = app.add_option("--out", out, "Folder for the CSV files and the plots");
    trained.add_to(app)
        ->description("Evaluate this trained model at each factor, instead of training")
        ->excludes(steps_flag, rate_flag);
    trained.add_dtype_to(app);
    shape.add_experts_to(app);
    shape.add_sizes_to(app);
    routing.add_to(app, true);

    const std::string group = "Your own model's routing";
    CLI::Option* recorded =
        app.add_option("--logits", logits,
                       "Router logits to route instead of training: .npy, [batch, length, experts]")
            ->group(group);
    const std::set<std::string> for_logits{"--logits",   "--factors",        "--top-k",   "--group",
                                           "--priority", "--reroute-rounds", "--filling", "--out"};
    for (CLI::Option* other : app.get_options()) {
      if (other != app.get_help_ptr() && !for_logits.contains(other->get_name())) recorded->excludes(other);
    }
    app.add_option("--mask", mask, "1 for a real token and 0 for padding: .npy, [batch, length]")
        ->group(group)
        ->needs(recorded);
    app.add_option("--max-dropped", most_dropped, "Find the smallest factor that drops at most this share")
        ->group(group)
        ->needs(recorded);
  }

  void route_logits() const {
    sy::Context context(context_options());
    sy::RoutingOptions options;
    routing.apply(options);
    const sy::RecordedRouting recorded = sy::read_router_logits(*logits, mask, context);
    const auto figures_at = [&](const sy::Capacity& capacity) {
      return sy::capacity_figures(capacity, options.group, recorded.at(capacity, options, context));
    };
    Json runs = Json::array();
    for (const sy::Capacity& capacity : parse_factors(factors)) runs.push_back(figures_at(capacity));
    const sy::Capacity smallest = recorded.smallest_factor(most_dropped, options, context);
    const Json found = figures_at(smallest);
    print(
        {{"runs", runs},
         {"max_dropped", most_dropped},
         {"smallest_factor", smallest.factor()},
         {"at_smallest_factor", found}},
        table(capacity_columns(), runs) +
            fmt::format("The smallest factor that drops at most {:g}% is {}, which gives a capacity of {}.\n",
                        100 * most_dropped, smallest.label(), plain(found["capacity"])));
    if (out_flag->count() > 0) sy::write_report(out, {{"capacity.csv", sy::to_csv(runs)}});
  }

  void run() const {
    launcher::require_one_process("capacity");
    if (logits) return route_logits();
    sy::CapacitySweep sweep{.capacities = parse_factors(factors)};
    sy::require(batch_tokens >= 4, "capacity", "--batch-tokens must be at least 4, got ", batch_tokens);
    const Index length = data.input_length.value_or(
        std::min<Index>(batch_tokens, trained.name.empty() ? 64 : data.text_length()));
    const bool has_tokenizer = !trained.name.empty() || trained.tokenizer_name;
    const sy::Tokenizer tokenizer = has_tokenizer ? trained.tokenizer() : sy::Tokenizer::bytes();
    const sy::ModelOptions model =
        trained.name.empty() ? new_model(tokenizer) : sy::read_model_options(trained.folder());
    sy::require_same_end(model, tokenizer);
    sweep.evaluation_examples = evaluated.value_or(
        sy::summarize(model).active_parameters > 300'000'000 ? 64 : sweep.evaluation_examples);
    const sy::Dataset examples =
        data.text_dataset(data.text.empty() ? builtin_text() : data.corpus(), length, model, tokenizer,
                          trained.name.empty() ? DataUse::training : DataUse::scoring);
    const Index batch_size = std::max<Index>(1, batch_tokens / length);

    sy::Context context(context_options());
    Json result = {{"batch_size", batch_size},
                   {"input_length", length},
                   {"instruction_set", name_of(context.isa())},
                   {"threads", context.threads()}};
    const sy::List<sy::CapacityRun> runs =
        trained.name.empty() ? train_each(examples, model, batch_size, sweep, context, result)
                             : evaluate_each(examples, batch_size, sweep, context);
    result["runs"] = sy::to_json(runs);
    print(result, capacity_table(result["runs"]));
    sy::write_capacity_report(out, runs);
    note(fmt::format(
        "The table and the plots are in {}. Any that were there before are in its earlier-N folders", out));
  }

  [[nodiscard]] sy::ModelOptions new_model(const sy::Tokenizer& tokenizer) const {
    sy::ModelOptions model = sy::for_tokenizer(sy::preset("micro"), tokenizer);
    shape.apply(model);
    routing.apply(model.block.routing);
    return model;
  }

  sy::List<sy::CapacityRun> train_each(const sy::Dataset& examples, const sy::ModelOptions& model,
                                       Index batch_size, sy::CapacitySweep& sweep, sy::Context& context,
                                       Json& result) const {
    sy::require(!trained.dtype, "capacity", "--dtype is for a trained model, given with --model");
    sy::require_positive(steps, "capacity", "--steps");
    const Index parameters = sy::count_parameters(sy::ModelWeights::declare(model));
    const sy::DataSplit split = sy::hold_out(examples);
    sy::OptimizerOptions optimizer =
        sy::usual_optimizer(sy::Stage::pretraining, sy::Rule::adamw, model.block.d_model);
    optimizer.schedule = sy::ending_at(steps, learning_rate.value_or(optimizer.schedule.rate));
    say_if_looking_ahead(model);
    sy::make_writable_folder(out);
    result.update(
        {{"steps", steps}, {"seed", seed}, {"experts", *model.block.experts}, {"parameters", parameters}});
    note(fmt::format("Training {} parameters with {} experts at each factor, on {} threads with {}",
                     parameters, *model.block.experts, context.threads(), name_of(context.isa())));

    Progress progress(steps, sweep.capacities.size());
    sweep.on_step = [&](Index run, const sy::StepReport& report) {
      progress.show(fmt::format("factor {}, step {}/{}", sweep.capacities[run].label(), report.step, steps),
                    report, run);
    };
    return sy::sweep_training_capacity(model,
                                       {.optimizer = optimizer, .batch_size = batch_size, .seed = seed},
                                       steps, split, sweep, context);
  }

  sy::List<sy::CapacityRun> evaluate_each(const sy::Dataset& examples, Index batch_size,
                                          const sy::CapacitySweep& sweep, sy::Context& context) const {
    sy::require(!shape.any(), "capacity",
                "a trained model has its shape already: leave out --experts, --d-model and the like");
    sy::EncoderDecoder<float> model = trained.open(context);
    refuse_expert_flags(*flags, model.options());
    if (!routing.apply_to(model, model.options().block.routing)) note(RoutingFlags::other_gates);
    sy::make_writable_folder(out);
    return sy::sweep_evaluation_capacity(trained.prepared(std::move(model), context), examples, batch_size,
                                         sweep, context);
  }
};

}  // namespace

void add_capacity(CLI::App& app) {
  add_command<CapacityCommand>(
      app, "capacity",
      "Train a small Switch model at each capacity factor, and compare drops, loss and speed",
      "  switchyard capacity\n"
      "  switchyard capacity --text book.txt --factors 1,1.25,2,dropless --experts 16\n"
      "  switchyard capacity --model run --text other.txt\n"
      "  switchyard capacity --logits logits.npy --mask mask.npy --group sequence --max-dropped 0.01");
}

}  // namespace cli
