// switchyard train, finetune and distill: three ways to set up one run.
#include <switchyard/training/jobs.hpp>

#include "data_flags.hpp"
#include "interrupt.hpp"
#include "model_flags.hpp"
#include "optimizer_flags.hpp"
#include "progress.hpp"
#include "ranks.hpp"
#include "routing_flags.hpp"

namespace cli {
namespace {

struct RunCommand : Command {
  OutputFlags output;
  sy::RunOptions run_options;
  sy::TrainerOptions trainer_options;
  sy::DType dtype = sy::DType::float32;
  OptimizerFlags optimizer;
  std::optional<double> dropout;
  std::optional<double> expert_dropout;
  CapacityFlags capacity;
  RoutingFlags routing;
  DataFlags data;
  Index expert_parallel = 1;
  Index model_parallel = 1;
  std::optional<Ranks> ranks;
  std::optional<sy::Context> context;
  Json result;

  void add_options(CLI::App& app) {
    CLI::Option* overwrite = output.add_to(app);
    app.add_flag("--resume", output.resume, "Continue from the folder's checkpoint, with the same settings")
        ->excludes(overwrite);
    app.add_option("--steps", run_options.steps, "Steps in all");
    app.add_option("--seed", trainer_options.seed, "Of new weights, the data's order and the noise");
    app.add_option("--save-every", run_options.save_every, "Steps between checkpoints");
    app.add_option("--eval-every", run_options.evaluate_every, "Steps between held-out evaluations");
    app.add_option("--eval-examples", run_options.evaluation_examples,
                   "The most held-out examples to evaluate on");
    capacity.add_to(app);
    const auto add = [&](const std::string& flag, auto& value, const std::string& help) {
      return app.add_option(flag, value, help)->group("Optimization");
    };
    add("--batch-size", trainer_options.batch_size, "Sequences in a batch, over all ranks");
    add("--accumulate", trainer_options.accumulation, "Batches in a step");
    optimizer.add_to(app);
    add("--dropout", dropout,
        "Outside the experts (default: none in train, 0.1 in finetune, the teacher's in distill)");
    add("--expert-dropout", expert_dropout,
        "Inside the experts (default: 0.4 in finetune, else as --dropout)");
    add_choice(app, "--dtype", dtype, {sy::DType::float32, sy::DType::bfloat16},
               "bfloat16 keeps routers and master weights in float32")
        ->group("Optimization");
    routing.add_to(app, true);
    app.add_option("--expert-parallel", expert_parallel, "Ranks that own different experts")
        ->group("Under mpirun");
    app.add_option("--model-parallel", model_parallel,
                   "Ranks that split the heads and d_ff. The rest is data parallelism")
        ->group("Under mpirun");
  }

  /// Comes first, since only one rank speaks from here on.
  void start() {
    ranks.emplace(expert_parallel, model_parallel);
    context.emplace(context_options(ranks->context_options()));
    is_quiet = !ranks->is_first();
  }

  [[nodiscard]] std::optional<std::filesystem::path> checkpoint() const {
    return output.resume ? sy::RunFolder::latest_checkpoint(output.folder) : std::nullopt;
  }

  /// `model` with the routing that the flags ask for.
  [[nodiscard]] sy::ModelOptions routed(sy::ModelOptions model) const {
    refuse_expert_flags(*flags, model);
    capacity.apply(model.block.routing);
    routing.apply(model.block.routing);
    say_if_looking_ahead(model);
    return model;
  }

  /// A trained model under that routing, with which it must keep its function.
  template <class Scalar>
  [[nodiscard]] sy::EncoderDecoder<Scalar> load_routed(const ModelFlags& source) {
    output.require_apart_from(source.folder());
    sy::EncoderDecoder<Scalar> trained = source.load<Scalar>(*context);
    run_options.generation_settings = source.generation_settings();
    sy::ModelOptions model = routed(trained.options());
    if (checkpoint() && !routing.has("gate_scale")) {
      model.block.routing.gate_scale = sy::gate_scale_of_run(*checkpoint());
    } else if (!routing.fit_gate_scale(trained, model.block.routing)) {
      sy::fail("routing", RoutingFlags::other_gates,
               ". Leave them out, or add --gate-scale 1 to train on from there");
    }
    trained.set_options(model);
    return trained;
  }

  /// Calls `body(Scalar{})`.
  void with_scalar(const auto& body) const {
    dtype == sy::DType::bfloat16 ? body(sy::bfloat16{}) : body(float{});
  }

  template <class Scalar>
  void train(sy::Job<Scalar> job, const sy::Dataset& examples, const sy::Tokenizer& tokenizer) {
    override_with(dropout, job.model.block.dropout);
    override_with(expert_dropout, job.model.block.expert_dropout);
    trainer_options.optimizer = optimizer.options(job.stage, job.model.block.d_model, run_options.steps);
    const sy::DataSplit split = sy::hold_out(examples);
    const Index parameters = sy::count_parameters(sy::ModelWeights::declare(job.model));
    note(fmt::format(
        "Training {} parameters on {} examples, with {} held out. Ranks: {}, threads in each: {}", parameters,
        split.training.size, split.heldout.size, context->group(&sy::Team::all).size(), context->threads()));

    Progress progress(run_options.steps);
    run_options.folder = output.folder;
    run_options.if_exists = output.if_exists();
    run_options.tokenizer = tokenizer;
    run_options.stop = watch_for_interrupts();
    run_options.on_step = [&](const sy::StepReport& report) {
      result["loss"] = report.loss;
      progress.show(fmt::format("step {}/{}", report.step, run_options.steps), report);
    };
    run_options.on_evaluation = [&](Index step, const sy::Evaluation& heldout) {
      progress.erase();
      note(fmt::format("step {}: held-out loss {:.4f}", step, heldout.cross_entropy.mean()));
    };
    if (output.resume && !checkpoint())
      note(fmt::format("{} has no checkpoint, so the run starts at step 0", output.folder));
    const sy::RunResult run = sy::train(std::move(job), trainer_options, split, run_options, *context);
    progress.erase();
    result["parameters"] = parameters;
    if (ranks->is_first()) report(run);
  }

  void report(const sy::RunResult& run) {
    if (run.began_with_look_ahead) say_it_began_with_look_ahead("This run");
    const bool finished = run.last_step >= run_options.steps;
    result.update({{"out", output.folder},
                   {"first_step", run.first_step},
                   {"steps", run.last_step},
                   {"finished", finished}});
    std::string text = fmt::format("{} at step {}, and saved in {}\n", finished ? "Finished" : "Stopped",
                                   run.last_step, output.folder);
    if (const sy::List<sy::Point>& heldout = run.history.heldout_loss(); !heldout.empty()) {
      result.update({{"initial_loss", heldout.front().y}, {"heldout_loss", heldout.back().y}});
      text += fmt::format("Held-out loss: {:.4f} at step {}, {:.4f} at step {}\n", heldout.front().y,
                          heldout.front().x, heldout.back().y, heldout.back().x);
    }
    print(result, finished ? text : text + "The same command with --resume goes on from there\n");
    if (!finished) exit_status = interrupted_status();
  }
};

struct TrainCommand : RunCommand {
  NewModelFlags new_model;
  bool dense = false;

  void add_options(CLI::App& app) {
    data.add_text_to(app)->required();
    RunCommand::add_options(app);
    new_model.shape.add_experts_to(app);
    new_model.add_to(app);
    app.add_flag("--dense", dense, "No Switch layers: a plain T5")->group("Shape")->excludes("--experts");
    app.add_option("--init-scale", trainer_options.initial_scale, "s in the weights' variance, s / fan-in")
        ->group("Optimization");
  }

  void run() {
    start();
    sy::require(dense || new_model.options().has_switch_layers(), "train",
                "every second block is sparse, so give at least 2 blocks, or --dense");
    sy::ModelOptions model = routed(dense ? new_model.options().dense() : new_model.options());
    sy::Corpus corpus = data.corpus();
    const sy::Tokenizer tokenizer = new_model.tokenizer_for(corpus, checkpoint());
    model.vocabulary = tokenizer.size();
    new_model.record_in(run_options);
    const sy::Dataset examples =
        data.text_dataset(std::move(corpus), data.text_length(), tokenizer, DataUse::training);
    with_scalar(
        [&]<class Scalar>(Scalar) { train(sy::pretraining_job<Scalar>(model), examples, tokenizer); });
  }
};

struct FinetuneCommand : RunCommand {
  ModelFlags source;

  void add_options(CLI::App& app) {
    source.add_to(app)->required();
    data.add_either_to(app);
    app.add_flag("--freeze-experts", trainer_options.freeze_experts, "Leave the experts as they are");
    app.add_flag("--freeze-routers", trainer_options.freeze_routers, "Leave the routers as they are");
    RunCommand::add_options(app);
  }

  void run() {
    start();
    with_scalar([&]<class Scalar>(Scalar) {
      sy::EncoderDecoder<Scalar> trained = load_routed<Scalar>(source);
      const sy::Tokenizer tokenizer = source.tokenizer();
      const sy::Dataset examples = data.dataset(tokenizer, DataUse::training);
      train(sy::finetuning_job(std::move(trained)), examples, tokenizer);
    });
  }
};

struct DistillCommand : RunCommand {
  ModelFlags source;
  double teacher_share = 0.25;

  void add_options(CLI::App& app) {
    source.add_to(app, "--teacher")->required();
    data.add_either_to(app);
    app.add_option("--teacher-share", teacher_share,
                   "Weight of the teacher's probabilities. The labels have the rest");
    RunCommand::add_options(app);
  }

  void run() {
    start();
    for (const char* flag : {"--expert-dropout", "--balance-weight", "--z-weight", "--jitter"})
      sy::require(flags->count(flag) == 0, flag, "the student is dense, and the teacher is not trained");
    with_scalar([&]<class Scalar>(Scalar) {
      sy::EncoderDecoder<Scalar> trained = load_routed<Scalar>(source);
      const sy::Tokenizer tokenizer = source.tokenizer();
      const sy::Dataset examples = data.dataset(tokenizer, DataUse::training);
      train(sy::distillation_job(sy::EncoderDecoder<Scalar>(std::move(trained)), teacher_share, *context),
            examples, tokenizer);
    });
  }
};

}  // namespace

void add_training_commands(CLI::App& app) {
  add_command<TrainCommand>(
      app, "train", "Pre-train a Switch model on text, by span corruption",
      "  switchyard train --text book.txt --out run\n"
      "  switchyard train --text book.txt --out run --steps 5000 --resume\n"
      "  switchyard train --text a.txt b.txt --out run --preset small --vocab-size 8000\n"
      "  mpirun -n 2 --bind-to none switchyard train --text book.txt --out run --expert-parallel 2");
  add_command<FinetuneCommand>(
      app, "finetune", "Fine-tune a model on pairs, with dropout 0.4 in the experts and 0.1 elsewhere",
      "  switchyard finetune --model t5-small-8 --data pairs.jsonl --out tuned\n"
      "  switchyard finetune --model google/switch-base-8 --data pairs.csv --out tuned --freeze-experts");
  add_command<DistillCommand>(app, "distill",
                              "Train a dense student on a Switch teacher's weights and probabilities",
                              "  switchyard distill --teacher tuned --data pairs.jsonl --out student\n"
                              "  switchyard distill --teacher run --text book.txt --out student");
}

}  // namespace cli
