// switchyard sweep
#include <switchyard/training/sweep_report.hpp>

#include "data_flags.hpp"
#include "interrupt.hpp"
#include "launcher.hpp"
#include "model_flags.hpp"
#include "optimizer_flags.hpp"
#include "output_flags.hpp"
#include "progress.hpp"
#include "routing_flags.hpp"
#include "table.hpp"

namespace cli {
namespace {

std::string sweep_table(const Json& rows) {
  const auto seeds = [](const Json& row) {
    return plain(row["seeds"]) +
           (row["diverged"] == 0 ? "" : " (and " + plain(row["diverged"]) + " diverged)");
  };
  sy::List<Column> columns = capacity_columns();
  columns.insert(
      columns.begin(),
      {column("setting", "setting"), {"seeds", seeds}, column("held-out loss", "heldout_loss", 4)});
  columns.insert(
      columns.end(),
      {column("busiest", "busiest_expert", 2, "x"), column("tokens/s", "tokens_per_second", 0),
       column("fixed-shape", "fixed_shape_tokens_per_second", 0),
       column("in steps", "speed_up_in_steps", 2, "x"), column("in time", "speed_up_in_time", 2, "x")});
  return table(columns, rows) + "The last two are speed-ups to the first row's final loss.\n";
}

/// `word` stands for an unset number.
template <class Number>
sy::List<std::optional<Number>> numbers_or(const char* word, const std::vector<std::string>& given,
                                           const char* what) {
  sy::List<std::optional<Number>> numbers;
  for (const std::string& text : given)
    numbers.push_back(text == word ? std::nullopt : std::optional(parse_number<Number>(text, what, word)));
  return numbers;
}

struct SweepCommand : Command {
  DataFlags data;
  NewModelFlags model;
  RoutingFlags routing;
  sy::SweepGrid grid;
  sy::SweepOptions sweep;
  std::optional<Index> evaluate_every;
  std::vector<std::string> experts;
  std::vector<std::string> factors{"1.25"};
  std::vector<std::string> balance_weights{sy::shortest_decimal(sy::RoutingOptions{}.balance_weight)};
  OptimizerFlags optimizer{.decay = sy::Schedule::Decay::linear};

  void add_options(CLI::App& app) {
    data.add_text_to(app)->required();
    app.add_option("--out", sweep.run.folder,
                   "Folder for the runs and the report. The same command resumes there")
        ->required();
    const std::string lists = "Lists to combine";
    const auto vary = [&]<class T>(const std::string& flag, std::vector<T>& values, const std::string& help) {
      return app.add_option(flag, values, help)->delimiter(',')->group(lists);
    };
    vary("--experts", experts, "Experts in each Switch layer, or 'dense' (default: the preset's)")
        ->default_str("");
    vary("--factors", factors, "Capacity factors, or 'dropless'");
    vary("--top-k", grid.top_ks, "Experts for each token");
    vary("--balance-weight", balance_weights,
         "Weights of the balancing loss, or 'bias' for a selection bias in its place");
    add_choice(app, "--precision", grid.precisions,
               {sy::Precision::float32, sy::Precision::selective, sy::Precision::bfloat16},
               "'selective' is bfloat16 with a float32 router")
        ->delimiter(',')
        ->default_str("[float32]")
        ->group(lists);
    vary("--init-scale", grid.initial_scales, "s in the weights' variance, s / fan-in");
    app.add_flag("--equal-slots", grid.equal_slots,
                 "Divide each factor by top-k, so that slots are equal, as in the paper");

    app.add_option("--seeds", sweep.seeds, "Runs of each setting");
    app.add_option("--seed", sweep.training.seed, "The first seed");
    app.add_option("--steps", sweep.run.steps, "Steps in each run");
    app.add_option("--batch-size", sweep.training.batch_size, "Sequences in a batch");
    app.add_option("--eval-every", evaluate_every,
                   "Steps between held-out evaluations (default: a fortieth of them)");
    app.add_option("--eval-examples", sweep.run.evaluation_examples,
                   "The most held-out examples to evaluate on");
    optimizer.add_to(app);
    model.add_to(app);
    model.add_family_to(app);
    routing.add_to(app, true, {"top_k", "balance_weight"});
  }

  [[nodiscard]] sy::List<sy::Setting> settings() {
    grid.experts = experts.empty() ? sy::List{sweep.model.block.experts}
                                   : numbers_or<Index>("dense", experts, "experts");
    grid.balance_weights = numbers_or<double>("bias", balance_weights, "balance weight");
    grid.capacities = parse_factors(factors);
    return grid.settings();
  }

  void run() {
    launcher::require_one_process("sweep");
    require_no_run_in(sweep.run.folder);
    sy::require(
        !routing.given.selection_bias || !std::ranges::contains(balance_weights, "bias"), "--selection-bias",
        "gives every setting a bias, so --balance-weight bias could not be told from 0: leave one out");
    sweep.model = model.options();
    routing.apply_to_new(sweep.model.block.routing,
                         std::ranges::all_of(grid.top_ks, [](Index k) { return k == 1; }));
    const sy::List<sy::Setting> all = settings();
    if (std::ranges::none_of(all, [](const sy::Setting& setting) { return setting.experts.has_value(); }))
      note("Every setting is dense, so nothing about routing applies to these runs");
    for (const sy::Setting& setting : all) say_if_looking_ahead(setting.applied_to(sweep.model));
    const std::optional<std::filesystem::path> checkpoint = sy::latest_checkpoint_of_sweep(sweep.run.folder);
    sweep.training.optimizer =
        optimizer.options(sy::Stage::pretraining, sweep.model.block.d_model, sweep.run.steps, checkpoint);

    sy::Corpus corpus = data.corpus();
    const sy::Tokenizer tokenizer = model.tokenizer_for(corpus, checkpoint);
    model.record_in(sweep.run);
    sweep.model = sy::for_tokenizer(sweep.model, tokenizer);
    sweep.run.tokenizer = tokenizer;
    sweep.run.evaluate_every = evaluate_every.value_or(std::max<Index>(1, sweep.run.steps / 40));
    const sy::DataSplit split = sy::hold_out(
        data.text_dataset(std::move(corpus), data.text_length(), sweep.model, tokenizer, DataUse::training));
    const double passes = static_cast<double>(sweep.run.steps) *
                          static_cast<double>(sweep.training.batch_size) /
                          static_cast<double>(split.training.size);
    note(fmt::format("{} x {}, each for {:.2f} passes over the text", counted(all.size(), "setting"),
                     counted(sweep.seeds, "seed"), passes));

    const sy::List<sy::SettingResult> results = train_all(all, split);
    if (results.empty()) {
      print({{"finished", false}}, "Stopped. The same command goes on from here\n");
      exit_status = interrupted_status();
      return;
    }
    for (const sy::SettingResult& result : results) {
      for (const sy::SeedResult& seed : result.runs) {
        if (seed.began_with_look_ahead)
          say_it_began_with_look_ahead(fmt::format("{}, seed {},", result.label, seed.seed));
      }
      for (const std::string& error : result.divergences) note(result.label + ": " + error);
    }
    const Json rows = sy::to_json(results);
    print({{"finished", true}, {"steps", sweep.run.steps}, {"passes", passes}, {"settings", rows}},
          sweep_table(rows));
    sy::write_sweep_report(sweep.run.folder, results);
    note(fmt::format("The table and the plots are in {}", sweep.run.folder.string()));
  }

  sy::List<sy::SettingResult> train_all(const sy::List<sy::Setting>& all, const sy::DataSplit& split) {
    sy::require_positive(sweep.run.steps, "sweep", "--steps");
    sy::require_positive(sweep.seeds, "sweep", "--seeds");
    sy::Context context(context_options());
    Progress progress(sweep.run.steps, sy::checked_product(all.size(), sweep.seeds));
    std::string label;
    Index earlier_runs = 0;
    sweep.on_run = [&](Index setting, Index seed) {
      label = fmt::format("{}, run {}/{}", sy::label_among(all[setting], all), seed + 1, sweep.seeds);
      earlier_runs = seed * all.size() + setting;
    };
    sweep.run.on_step = [&](const sy::StepReport& report) { progress.show(label, report, earlier_runs); };
    sweep.run.stop = watch_for_interrupts();
    return sy::run_sweep(all, sweep, split, context);
  }
};

}  // namespace

void add_sweep(CLI::App& app) {
  add_command<SweepCommand>(
      app, "sweep", "Train every combination of some settings over several seeds, and compare them",
      "  switchyard sweep --text book.txt --out sweep --experts dense,2,8,32 --seeds 3\n"
      "  switchyard sweep --text book.txt --out sweep --top-k 1,2 --factors 1,1.25,2 --equal-slots\n"
      "  switchyard sweep --text book.txt --out sweep --precision float32,selective,bfloat16");
}

}  // namespace cli
