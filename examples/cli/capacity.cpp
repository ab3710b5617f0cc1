// switchyard capacity
#include <set>

#include <switchyard/models/summary.hpp>
#include <switchyard/training/recipes.hpp>

#include "capacity_tables.hpp"
#include "data_flags.hpp"
#include "launcher.hpp"
#include "model_flags.hpp"
#include "output_flags.hpp"
#include "parallel_flags.hpp"
#include "progress.hpp"
#include "routing_flags.hpp"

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

struct CapacityCommand : Command {
  DataFlags data;
  std::vector<std::string> factors{"1", "1.25", "2", "dropless"};
  std::optional<sy::Library> like;
  double max_cost = sy::usual_max_cost;
  double max_dropped = sy::DropLimit{}.share;
  Index batch_tokens = 1024;
  std::optional<Index> evaluated;
  Index steps = 2200;
  std::optional<Index> branch_steps;
  bool from_scratch = false;
  Index seeds = 4;
  std::uint64_t seed = 0;
  std::optional<double> learning_rate;
  std::string out = "capacity-results";
  ModelFlags trained;
  ShapeFlags shape;
  RoutingFlags routing;
  std::vector<std::string> logits;
  std::optional<std::string> mask;
  std::vector<sy::Axis> axes;
  ParallelFlags parallel;

  void add_options(CLI::App& app) {
    data.add_text_to(app)->description("Text files (default: the library's own headers)");
    app.get_option("--input-length")
        ->description("The most tokens in an input (default: 64, or 128 with --model)");
    app.add_option("--factors", factors, "Capacity factors, or 'dropless'")->delimiter(',');
    add_choice<sy::Library>(app, "--like", like, choices_for(sy::Library{}),
                            "Count slots by this library's formula");
    app.add_option("--max-cost", max_cost, "Advise the smallest factor that adds at most this loss, in nats");
    app.add_option("--batch-tokens", batch_tokens, "Input tokens in a batch");
    app.add_option("--examples", evaluated,
                   "The most examples to evaluate on (default: 2048 in training, 512 with --model, and four "
                   "batches for a model of over 300 million active parameters)");
    app.add_option("--seed", seed, "The first seed of the weights, the data's order and the noise");
    app.add_option("--out", out, "Folder for the CSV files and the plots");
    CLI::Option* model =
        trained.add_to(app)->description("Evaluate this trained model at each factor, instead of training");
    trained.add_dtype_to(app);
    trained.add_pack_to(app);
    const auto add = [&](const std::string& flag, auto& value, const std::string& help) {
      return app.add_option(flag, value, help)->group("Training")->excludes(model);
    };
    add("--steps", steps, "Steps of each run, its trunk included");
    CLI::Option* branch =
        add("--branch-steps", branch_steps,
            "The last steps, which each factor takes for itself while the rate falls (default: an eighth)");
    app.add_flag("--from-scratch", from_scratch,
                 "No dropless trunk: train at each factor from the first step")
        ->group("Training")
        ->excludes(model, branch);
    add("--seeds", seeds, "Runs of each factor, across which the intervals are taken");
    add("--learning-rate", learning_rate, "AdamW's highest rate (default: 0.1 / d_model)");
    shape.add_experts_to(app);
    shape.add_sizes_to(app);
    routing.add_to(app, true);
    parallel.add_to(app);
    app.get_option("--model-parallel")->needs(model);
    app.get_option("--expert-parallel")
        ->description(
            "Ranks that own different experts. With --logits, give the load of the busiest of that many");
    add_logits_options(app);
  }

  void add_logits_options(CLI::App& app) {
    const std::string group = "Your own model's routing";
    CLI::Option* recorded = app.add_option("--logits", logits,
                                           "Router logits to route instead of training: .npy, .npz or "
                                           "safetensors, with a layer in each array")
                                ->default_str("")
                                ->group(group);
    const std::set<std::string> for_logits{"--logits", "--factors",        "--like",           "--top-k",
                                           "--group",  "--priority",       "--reroute-rounds", "--filling",
                                           "--out",    "--expert-parallel"};
    for (CLI::Option* other : app.get_options()) {
      if (other != app.get_help_ptr() && !for_logits.contains(other->get_name())) recorded->excludes(other);
    }
    app.add_option("--mask", mask, "1 for a real token and 0 for padding, as [batch, length]")
        ->group(group)
        ->needs(recorded);
    add_choice<sy::Axis>(app, "--axes", axes, choices_for(sy::Axis{}),
                         "What the logits' axes are, as in layers,tokens,experts")
        ->delimiter(',')
        ->group(group)
        ->needs(recorded);
    app.add_option(
        "--max-dropped", max_dropped,
        "Find each layer's smallest factor that drops at most this share, with --model or --logits");
  }

  [[nodiscard]] sy::List<sy::Capacity> capacities() const {
    sy::List<sy::Capacity> all = parse_factors(factors, limit().like);
    for (const sy::Capacity& capacity : all)
      sy::require(std::ranges::count(all, capacity) == 1, "--factors", capacity.label(), " is given twice");
    return all;
  }
  [[nodiscard]] sy::DropLimit limit() const { return {max_dropped, like.value_or(sy::Library::megatron)}; }

  /// MaxText groups by sequence.
  [[nodiscard]] sy::RoutingOptions like_library(sy::RoutingOptions options) const {
    if (!like) return options;
    if (like == sy::Library::maxtext) options.group = sy::Group::sequence;
    remarks["like"] = name_of(*like);
    note(fmt::format(
        "Slots are counted by the formula of {}. The groups and the order of filling are as shown here{}",
        name_of(*like),
        like == sy::Library::mesh ? ", where Mesh TensorFlow has groups of about 1,024 tokens" : ""));
    return options;
  }

  void run() {
    const bool is_trained = !trained.name.empty();
    if (!is_trained) launcher::require_one_process("capacity without --model");
    sy::require(is_trained || !logits.empty() || flags->count("--expert-parallel") == 0, "capacity",
                "--expert-parallel needs --model or --logits");
    sy::require_not_negative(max_cost, "capacity", "--max-cost");
    sy::require_fraction(max_dropped, "capacity", "--max-dropped");
    sy::Context context(context_options(is_trained ? parallel.start() : sy::ContextOptions{}));
    require_no_run_in(out);
    logits.empty() ? measure(context) : route_logits(context);
  }

  void route_logits(sy::Context& context) const {
    sy::RoutingOptions options = like_library({});
    routing.apply(options);
    const sy::LogitsFiles files{std::vector<std::filesystem::path>(logits.begin(), logits.end()), mask, axes,
                                routing.has("group")};
    const sy::List<sy::RecordedLayer> layers = sy::read_recorded_layers(files, options, context);
    const auto ranks = flags->count("--expert-parallel") > 0 ? std::optional(parallel.expert) : std::nullopt;
    const sy::LogitsQuestion question{capacities(), options.group, limit(), ranks};
    note_doubts(layers[0], files, options.group);
    Json report = sy::logits_report(layers, question);
    const std::string understood = understood_of(layers, options);
    report.update({{"top_k", options.top_k}, {"understood", understood}});
    print(report, understood + '\n' + logits_text(report, question));
    if (flags->count("--out") > 0) sy::write_logits_report(out, layers, question);
  }

  void measure(sy::Context& context) const {
    const bool is_trained = !trained.name.empty();
    sy::CapacitySweep sweep{.capacities = capacities()};
    sy::require(batch_tokens >= 4, "capacity", "--batch-tokens must be at least 4, got ", batch_tokens);
    const Index length =
        data.input_length.value_or(std::min<Index>(batch_tokens, is_trained ? data.text_length() : 64));
    const sy::Tokenizer tokenizer =
        is_trained || trained.tokenizer_name ? trained.tokenizer() : sy::Tokenizer::bytes();
    const sy::ModelOptions model =
        is_trained ? sy::read_model_options(trained.folder()) : new_model(tokenizer);
    sy::require_same_end(model, tokenizer);
    const sy::Dataset examples =
        data.text_dataset(data.text.empty() ? builtin_text() : data.corpus(), length, model, tokenizer,
                          is_trained ? DataUse::scoring : DataUse::training);
    const Index batch_size = std::max<Index>(1, batch_tokens / length);
    const bool is_large = sy::summarize(model).active_parameters > 300'000'000;
    sweep.evaluation_examples = evaluated.value_or(is_large ? 4 * batch_size : is_trained ? 512 : 2048);

    Json result = {{"batch_size", batch_size},
                   {"input_length", length},
                   {"instruction_set", name_of(context.isa())},
                   {"threads", context.threads()}};
    const sy::CapacityStudy study = is_trained
                                        ? evaluate_each(examples, batch_size, sweep, context, result)
                                        : train_each(examples, model, batch_size, sweep, context, result);
    const sy::CapacityAdvice advice = sy::advise(study.runs, max_cost);
    const sy::CapacityRun& first = study.runs[0];
    const std::string measured = fmt::format(
        "{}{} The dropless loss is {:.2f} nats a token.", plain(result["measured"]),
        data.text.empty() ? " The text is Switchyard's own C++ headers: give yours with --text." : "",
        first.heldout.cross_entropy.mean() - first.cost.mean);
    result.update({{"measured", measured},
                   {"runs", sy::to_json(study.runs)},
                   {"layers", sy::layers_json(study, limit())}});
    if (is_trained)
      result.update({{"max_dropped", max_dropped},
                     {"fillings", sy::to_json(study.fillings)},
                     {"uneven", sy::to_json(study.uneven)}});
    result.update({{"max_cost", max_cost},
                   {"recommended_factor", advice.capacity ? Json(advice.capacity->factor()) : Json()},
                   {"advice", advice.text}});
    print(result, runs_table(result["runs"]) + layers_table(result["layers"], sweep.capacities, max_dropped) +
                      variants_table("other ways to fill slots", sy::to_json(study.fillings)) +
                      variants_table("the same slots", sy::to_json(study.uneven)) +
                      uneven_verdicts(study.uneven) + '\n' + measured + '\n' + advice.text + '\n');
    if (!is_first_rank) return;
    sy::write_capacity_report(out, study, limit());
    note(fmt::format(
        "The table and the plots are in {}. Any that were there before are in its earlier-N folders", out));
  }

  [[nodiscard]] sy::ModelOptions new_model(const sy::Tokenizer& tokenizer) const {
    sy::ModelOptions model = sy::for_tokenizer(sy::preset("micro"), tokenizer);
    shape.apply(model);
    model.block.routing = like_library(model.block.routing);
    routing.apply(model.block.routing);
    return model;
  }

  sy::CapacityStudy train_each(const sy::Dataset& examples, const sy::ModelOptions& model, Index batch_size,
                               sy::CapacitySweep& sweep, sy::Context& context, Json& result) const {
    for (const char* flag : {"--dtype", "--pack", "--max-dropped"})
      sy::require(flags->count(flag) == 0, "capacity", flag, " is for a trained model, given with --model");
    sy::require_positive(steps, "capacity", "--steps");
    sy::require_positive(seeds, "capacity", "--seeds");
    const Index branch = from_scratch ? steps : branch_steps.value_or(sy::ceil_div(steps, 8));
    sy::require(branch >= 1 && branch <= steps, "capacity", "--branch-steps must be from 1 to --steps, got ",
                branch);
    sweep.seeds = seeds;
    sweep.trunk_steps = steps - branch;
    const Index parameters = sy::count_parameters(sy::ModelWeights::declare(model));
    const sy::DataSplit split = sy::hold_out(examples);
    sy::OptimizerOptions optimizer = sy::plain_adamw(model.block.d_model);
    optimizer.schedule = sy::ending_at(steps, learning_rate.value_or(optimizer.schedule.rate));
    if (sweep.trunk_steps > 0) optimizer.schedule.hold = sweep.trunk_steps;
    say_if_looking_ahead(model);
    sy::make_writable_folder(out);
    result.update({{"steps", steps},
                   {"trunk_steps", sweep.trunk_steps},
                   {"seed", seed},
                   {"seeds", seeds},
                   {"experts", *model.block.experts},
                   {"parameters", parameters}});
    result["measured"] = fmt::format(
        "Measured: the held-out loss of a model with {} experts and {} parameters, {}, over {}.{}",
        *model.block.experts, parameters,
        sweep.trunk_steps == 0 ? fmt::format("trained at each factor for {}", counted(steps, "step"))
                               : fmt::format("trained dropless for {} and then at each factor for {}",
                                             counted(sweep.trunk_steps, "step"), branch),
        counted(seeds, "seed"),
        steps < 1000
            ? " So short a run says little about a trained model: raise --steps before you follow the advice."
            : "");
    note(fmt::format("Training {} parameters with {} experts, on {} threads with {}", parameters,
                     *model.block.experts, context.threads(), name_of(context.isa())));

    Progress progress(sy::checked_product(
        seeds, sweep.trunk_steps + sy::checked_product(branch, sweep.with_baseline().size())));
    sweep.on_step = [&](Index run, const sy::StepReport& /*report*/) {
      progress.count(run == sy::CapacitySweep::trunk ? "dropless trunks" : "each factor");
    };
    return {sy::sweep_training_capacity(model,
                                        {.optimizer = optimizer, .batch_size = batch_size, .seed = seed},
                                        steps, split, sweep, context)};
  }

  sy::CapacityStudy evaluate_each(const sy::Dataset& examples, Index batch_size, sy::CapacitySweep& sweep,
                                  sy::Context& context, Json& result) const {
    sy::require(!shape.any(), "capacity",
                "a trained model has its shape already: leave out --experts, --d-model and the like");
    for (const char* flag : {"--jitter", "--balance-weight", "--z-weight"})
      sy::require(flags->count(flag) == 0, "capacity", flag, " is for training, and --model trains nothing");
    sy::EncoderDecoder<float> model = trained.open(context);
    sy::ModelOptions options = model.options();
    refuse_expert_flags(*flags, options);
    options.block.routing = like_library(options.block.routing);
    model.set_options(options);
    if (!routing.apply_to(model)) note(RoutingFlags::other_gates);
    if (flags->count("--seed") > 0)
      note("--seed changes nothing here: a trained model always meets the same batches");
    if (model.options().block.routing.reroute_rounds > 0)
      note("Under rerouting, no factor is sought for each layer. Give --reroute-rounds 0 for that");
    if (is_first_rank) sy::make_writable_folder(out);
    sweep.on_evaluation = [](const std::string& what) { note("Evaluating: " + what); };
    sy::CapacityStudy study = sy::study_trained_model(trained.prepared(std::move(model), {}, context),
                                                      examples, batch_size, sweep, context);
    const sy::CapacityRun& first = study.runs[0];
    result["measured"] = fmt::format(
        "Measured: the trained model's loss at each factor, with no further training, on the same {} of {} "
        "with {} labels in all.",
        first.losses.size() == 1 ? "1 batch" : fmt::format("{} batches", first.losses.size()),
        counted(batch_size, "sequence"), first.heldout.cross_entropy.labels);
    return study;
  }
};

}  // namespace

void add_capacity(CLI::App& app) {
  add_command<CapacityCommand>(
      app, "capacity", "Measure what each capacity factor costs in loss and saves in slots, and advise one",
      "  switchyard capacity\n"
      "  switchyard capacity --text book.txt --factors 1,1.25,2,dropless --experts 16\n"
      "  switchyard capacity --model run --text other.txt\n"
      "  switchyard capacity --logits logits.safetensors --top-k 2 --max-dropped 0.01 --like megatron");
}

}  // namespace cli
