// switchyard train, finetune and distill: three ways to set up one run.
#include <switchyard/training/jobs.hpp>

#include "data_flags.hpp"
#include "interrupt.hpp"
#include "model_flags.hpp"
#include "optimizer_flags.hpp"
#include "output_flags.hpp"
#include "parallel_flags.hpp"
#include "progress.hpp"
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
  ParallelFlags parallel;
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
    capacity.add_layers_to(app);
    const auto add = [&](const std::string& flag, auto& value, const std::string& help) {
      return app.add_option(flag, value, help)->group("Optimization");
    };
    add("--batch-size", trainer_options.batch_size, "Sequences in a batch, over all ranks");
    add("--accumulate", trainer_options.accumulation, "Batches in a step");
    optimizer.add_to(app);
    add("--dropout", dropout,
        "Outside the experts (default: 0.1 to fine-tune an encoder-decoder, else the model's own)");
    add("--expert-dropout", expert_dropout,
        "Inside the experts (default: 0.4 to fine-tune a Switch model that was not upcycled, else as "
        "--dropout)");
    add("--bias-rate", trainer_options.bias_rate, "How far a step moves each selection bias");
    add_choice(app, "--dtype", dtype, {sy::DType::float32, sy::DType::bfloat16},
               "bfloat16 keeps routers and master weights in float32")
        ->group("Optimization");
    routing.add_to(app, true);
    parallel.add_to(app);
  }

  void start() {
    context.emplace(context_options(parallel.start()));
    for (const std::string& file : data.text) output.require_spares(file);
    if (data.pairs) output.require_spares(*data.pairs);
  }

  [[nodiscard]] std::optional<std::filesystem::path> checkpoint() const {
    return output.resume ? sy::RunFolder::latest_checkpoint(output.folder) : std::nullopt;
  }

  /// Calls `body(Scalar{})`.
  void with_scalar(const auto& body) const {
    dtype == sy::DType::bfloat16 ? body(sy::bfloat16{}) : body(float{});
  }

  /// Runs `job_from(trained)`, where the trained model has the flags' routing and must keep its function.
  void train_from(const ModelFlags& source, const auto& job_from) {
    output.require_apart_from(source.folder());
    with_scalar([&]<class Scalar>(Scalar) {
      sy::EncoderDecoder<Scalar> trained = source.open<Scalar>(*context);
      trained.weights() = sy::unpacked(std::move(trained.weights()), *context);
      run_options.generation_settings = source.generation_settings();
      refuse_expert_flags(*flags, trained.options());
      trained.set_options(capacity.applied_to(trained.options()));
      sy::require(routing.apply_to(trained, checkpoint()), "routing", RoutingFlags::other_gates,
                  ". Leave them out, or add --gate-scale 1 to train on from there");
      const sy::Tokenizer tokenizer = source.tokenizer_for(trained.options());
      const sy::Dataset examples = data.dataset(trained.options(), tokenizer, DataUse::training);
      train(job_from(std::move(trained)), examples, tokenizer);
    });
  }

  template <class Scalar>
  void train(sy::Job<Scalar> job, const sy::Dataset& examples, const sy::Tokenizer& tokenizer) {
    sy::require(flags->count("--bias-rate") == 0 ||
                    (job.model.block.routing.selection_bias && !trainer_options.freeze_routers),
                "--bias-rate", "has no effect without --selection-bias, or with frozen routers");
    if (dropout) job.model.block.attention.dropout.reset();
    override_with(dropout, job.model.block.dropout);
    override_with(expert_dropout, job.model.block.expert_dropout);
    trainer_options.optimizer =
        optimizer.options(job.stage, job.model.block.d_model, run_options.steps, checkpoint());
    if (optimizer.new_weights_rate > 0.0 &&
        optimizer.new_weights_rate <= trainer_options.optimizer.schedule.rate)
      note("--new-weights-rate is not above the learning rate, so all weights take the learning rate");
    sy::DataSplit split = sy::hold_out(examples);
    if (const std::optional<std::filesystem::path> stored = checkpoint())
      split = sy::split_of_run(sy::read_checkpoint_notes(*stored).at("recipe"), split);
    const Index parameters = sy::count_parameters(sy::ModelWeights::declare(job.model));
    note(fmt::format(
        "Training {} parameters on {} examples, with {} held out. Ranks: {}, threads in each: {}", parameters,
        split.training.size, split.heldout.size, context->group(&sy::Team::all).size(), context->threads()));

    note_if_dense(parallel.expert, job.model);
    note_if_transformers_refuses(job.model);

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
      note(fmt::format("{} has no checkpoint, so the run starts at step 0{}", output.folder,
                       sy::RunFolder::has_replaced_run(output.folder)
                           ? ". The run that --overwrite set aside will be kept in replaced-run"
                           : ""));
    const sy::RunResult run = sy::train(std::move(job), trainer_options, split, run_options, *context);
    progress.erase();
    result["parameters"] = parameters;
    report(run);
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
    if (run.first_step >= run_options.steps)
      text =
          fmt::format("{} is at step {} already: raise --steps to train on\n", output.folder, run.last_step);
    if (const sy::List<sy::Point>& heldout = run.history.heldout_loss(); !heldout.empty()) {
      result.update({{"initial_loss", heldout.front().y}, {"heldout_loss", heldout.back().y}});
      if (heldout.size() > 1)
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
    new_model.add_family_to(app);
    app.add_flag("--dense", dense, "No Switch layers")->group("Shape")->excludes("--experts");
    app.add_option("--init-scale", trainer_options.initial_scale, "s in the weights' variance, s / fan-in")
        ->group("Optimization");
  }

  void run() {
    start();
    sy::require(dense || new_model.options().has_switch_layers(), "train",
                "every second block is sparse, so give at least 2 blocks, or --dense");
    sy::ModelOptions model = dense ? new_model.options().dense() : new_model.options();
    refuse_expert_flags(*flags, model);
    model = capacity.applied_to(model);
    routing.apply_to_new(model.block.routing, routing.has("top_k") && routing.given.top_k == 1);
    model.validate();
    say_if_looking_ahead(model);
    if (const std::string type = to_json(model)["model_type"]; type != new_model.family.value_or(type))
      note(fmt::format("A {} cannot have these options, so the model is saved as a {}", *new_model.family,
                       type));
    sy::Corpus corpus = data.corpus();
    const sy::Tokenizer tokenizer = new_model.tokenizer_for(corpus, checkpoint());
    model = sy::for_tokenizer(model, tokenizer);
    new_model.record_in(run_options);
    const sy::Dataset examples =
        data.text_dataset(std::move(corpus), data.text_length(), model, tokenizer, DataUse::training);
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
    train_from(source, [](auto trained) { return sy::finetuning_job(std::move(trained)); });
  }
};

struct DistillCommand : RunCommand {
  static constexpr std::array flags_without_effect{"--expert-dropout", "--balance-weight", "--z-weight",
                                                   "--jitter", "--selection-bias"};

  ModelFlags source;
  double teacher_share = 0.25;

  void add_options(CLI::App& app) {
    source.add_to(app, "--teacher")->required();
    data.add_either_to(app);
    app.add_option("--teacher-share", teacher_share,
                   "Weight of the teacher's probabilities. The labels have the rest");
    RunCommand::add_options(app);
    app.add_option("--new-weights-rate", optimizer.new_weights_rate,
                   "The least rate of the student's new networks (default: that of train, unless "
                   "--learning-rate is given)")
        ->group("Optimization");
    for (const char* flag : flags_without_effect) app.get_option(flag)->group("");  // left out of the help
  }

  void run() {
    start();
    for (const char* flag : flags_without_effect)
      sy::require(flags->count(flag) == 0, flag, "the student is dense, and the teacher is not trained");
    train_from(source, [&](const auto& trained) {
      sy::require(!optimizer.new_weights_rate || sy::summarize(trained.options()).expert_parameters > 0,
                  "--new-weights-rate", "the teacher is dense, so the student has no new weights");
      return sy::distillation_job(trained, teacher_share, *context);
    });
  }
};

}  // namespace

void add_training_commands(CLI::App& app) {
  add_command<TrainCommand>(
      app, "train",
      "Pre-train a Switch model on text by span corruption, or a decoder-only MoE on the next token",
      "  switchyard train --text book.txt --out run\n"
      "  switchyard train --text book.txt --out run --steps 5000 --resume\n"
      "  switchyard train --text a.txt b.txt --out run --preset small --vocab-size 8000\n"
      "  switchyard train --text book.txt --out run --family qwen3_moe --selection-bias --balance-weight 0\n"
      "  mpirun -n 2 --bind-to none switchyard train --text book.txt --out run --expert-parallel 2");
  add_command<FinetuneCommand>(
      app, "finetune", "Fine-tune a model on pairs or text",
      "  switchyard finetune --model t5-small-8 --data pairs.jsonl --out tuned\n"
      "  switchyard finetune --model google/switch-base-8 --data pairs.csv --out tuned --freeze-experts");
  add_command<DistillCommand>(app, "distill",
                              "Train a dense student on a Switch teacher's weights and probabilities",
                              "  switchyard distill --teacher tuned --data pairs.jsonl --out student\n"
                              "  switchyard distill --teacher run --text book.txt --out student");
}

}  // namespace cli
