// One training step, for every job: pre-training, fine-tuning, distillation and capacity sweeps.
#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <set>
#include <span>
#include <string>
#include <utility>
#include <variant>

#include <switchyard/core/basics/timing.hpp>
#include <switchyard/kernels/convert.hpp>
#include <switchyard/models/encoder_decoder.hpp>
#include <switchyard/training/data/hold_out.hpp>
#include <switchyard/training/optimizer.hpp>
#include <switchyard/training/runs/evaluate.hpp>

namespace switchyard {

struct TrainerOptions {
  OptimizerOptions optimizer{};
  Index batch_size = 16;   ///< Sequences in one call, over all processes.
  Index accumulation = 1;  ///< Calls in one step. Each has its own capacity and balancing loss.
  std::uint64_t seed = 0;  ///< Of new weights, the order of the data, and all noise.
  double initial_scale = Initialization{}.scale;
  bool freeze_experts = false;
  bool freeze_routers = false;
  double bias_rate =
      usual_bias_rate;  ///< How far each step moves the selection biases, if the model has any.

  [[nodiscard]] bool trains(const Parameter& parameter) const {
    return !(freeze_experts && parameter.expert >= 0) && !(freeze_routers && parameter.is_router());
  }
};

struct StepReport {
  Index step = 0;            ///< Counting from 1.
  double loss = 0;           ///< The objective, without the router's losses.
  double balance_loss = 0;   ///< Unweighted, summed over layers.
  double gradient_norm = 0;  ///< Before clipping.
  double learning_rate = 0;
  Index tokens = 0;  ///< Real tokens through the encoder and the decoder.
  double seconds = 0;
  ModelRouting routing{};
};

/// A loss of your own: writes `weight` times its gradient into `d_logits`, and returns its value.
template <class Scalar, class Pass = ModelPass<Scalar>>
using OwnLoss =
    std::function<double(const Pass& pass, double weight, MatrixView<RealOf<Scalar>> d_logits, Context&)>;

/// Gives a batch's soft labels, which stay valid until the next call.
template <class Scalar>
using Teacher = std::function<SoftLabels<Scalar>(const Batch&, Context&)>;

/// Empty: the cross-entropy against the labels.
template <class Scalar, class Pass = ModelPass<Scalar>>
using Objective = std::variant<std::monostate, Teacher<Scalar>, OwnLoss<Scalar, Pass>>;

/// With Scalar = bfloat16 this is the paper's selective precision: activations and matrices are bfloat16,
/// while routers, sums, gradients and the master weights are float32.
template <ActivationScalar Scalar, TrainableModel Model = EncoderDecoder<Scalar>>
class Trainer {
 public:
  using Real = RealOf<Scalar>;
  using Options = Model::Options;
  using Weights = Model::Weights;

  /// From new weights.
  Trainer(const Options& model, const TrainerOptions& options, Context& context)
      : Trainer(model, Weights::declare(model), options, context) {}

  /// From the whole model's weights, in any stored type. Those without values are initialised. A process
  /// copies only its own share, and a frozen weight is not copied at all.
  Trainer(const Options& model, Weights weights, const TrainerOptions& options, Context& context)
      : options_(suited_to(model, validated(options))),
        context_(context),
        frozen_fingerprint_(fingerprint_of_frozen(weights)),
        new_weights_(names_without_values(weights)),
        unchecked_start_(RandomStream(fingerprint_of(weights))
                             .bits(new_weights_.empty() ? 0 : static_cast<Index>(options.seed))),
        master_(master_weights(std::move(weights))),
        model_(model, working_weights(model), Partition::of(context)),
        gradients_(
            model_.zero_gradients([&](const Parameter& parameter) { return options.trains(parameter); })),
        optimizer_(options_.optimizer, gradients_, Weights::declare(model), Partition::of(context),
                   new_weights_) {
    refresh_working_weights();
  }
  Trainer(const Trainer&) = delete;
  Trainer& operator=(const Trainer&) = delete;
  ~Trainer() = default;

  Objective<Scalar, typename Model::Pass> objective{};

  /// Trains on the next examples. Each pass through the data has its own order and noise.
  StepReport step(const Dataset& data) {
    require(data.size > 0, "Trainer", "the dataset is empty");
    if (batches_.empty()) {
      detail::require_same_data(data, options_.batch_size, static_cast<Index>(options_.seed), context_);
      detail::require_memory_for_batches(model_, data, options_.batch_size, options_.accumulation,
                                         Keep::activations, context_);
    }
    const Stopwatch watch;
    const RandomStream random = RandomStream(options_.seed).at("data");
    const Range own = own_sequences(options_.batch_size, context_);
    batches_.resize(options_.accumulation);
    for (Index call = 0; call < batches_.size(); ++call) {
      batches_[call].clear(call * options_.batch_size + own.begin);
      for (Index s = own.begin; s < own.end; ++s) {
        const Index drawn = examples_seen() + call * options_.batch_size + s;
        data.add(shuffled(drawn % data.size, data.size, random.at(drawn / data.size)),
                 random.at("noise").at(drawn), batches_[call]);
      }
    }
    StepReport report = step(batches_);
    report.seconds = watch.seconds();
    return report;
  }

  /// Trains on batches of your own, each weighted by its share of the labels. Number their sequences on
  /// from one another with Batch::clear(), or they will share their dropout masks.
  /// A loss that is not finite is an error, and leaves the weights as they were. So is a change to the file
  /// that frozen weights are mapped from.
  StepReport step(std::span<const Batch> batches) {
    if (unchecked_start_) context_.group(&Team::all).require_same(*unchecked_start_, "the starting weights");
    unchecked_start_.reset();
    const Stopwatch watch;
    StepReport report{.step = steps() + 1, .learning_rate = options_.optimizer.schedule.at(steps() + 1)};
    Index labels = 0;
    for (const Batch& batch : batches) {
      labels += count_labels(batch.labels);
      report.tokens += batch.tokens();
    }
    labels = context_.group().total(labels);
    report.tokens = context_.group().total(report.tokens);
    require(labels > 0, "Trainer", "step ", report.step, " has no labels to learn from");
    require_unchanged(master());
    replace_gradients(gradients_, context_, [&] {
      for (const Batch& batch : batches) accumulate(batch, labels, report);
    });
    require_unchanged(master());
    const WorkingCopies copies(*this);
    report.gradient_norm = optimizer_.step(master(), gradients_, context_, copies);
    balance_selection_biases(report.routing, copies);
    report.seconds = watch.seconds();
    return report;
  }

  [[nodiscard]] Index steps() const { return optimizer_.steps(); }
  [[nodiscard]] Index examples_seen() const { return steps() * options_.batch_size * options_.accumulation; }
  [[nodiscard]] const TrainerOptions& options() const { return options_; }
  /// Of the weights that restore() leaves as they were given.
  [[nodiscard]] std::uint64_t frozen_fingerprint() const { return frozen_fingerprint_; }
  [[nodiscard]] Context& context() const { return context_; }
  /// The model as it now stands, for evaluation and generation. A copy keeps these weights.
  [[nodiscard]] const Model& model() const { return model_; }
  /// The master weights: the ones to save.
  [[nodiscard]] const Weights& weights() const { return rounds ? master_ : model_.weights(); }
  void set_model_options(Options options) { model_.set_options(std::move(options)); }

  /// Calls `body(parameter, name, piece, values)` for each of the whole model's optimizer moments, in the
  /// same order on every process. `values` is null for an expert that is owned elsewhere.
  void for_each_moment(FunctionRef<void(const Parameter&, const std::string&, const Piece&, Tensor*)> body) {
    const std::map<std::string, Tensor*> own = optimizer_.moments();
    const Weights whole = Weights::declare(model_.options());
    for_each_parameter(whole, [&](const Parameter& parameter, const Tensor& tensor) {
      if (!options_.trains(parameter) || !parameter.has_gradient()) return;
      for (const Moment& moment :
           options_.optimizer.moments_for(piece_of(parameter, tensor.shape(), Partition::of(context_)))) {
        const std::string name = parameter.path.str() + "." + moment.name;
        body(parameter, name, moment.piece, own.contains(name) ? own.at(name) : nullptr);
      }
    });
  }

  /// Continues from step `steps`. `read(name, piece, values)` fills each trained weight and each moment.
  void restore(Index steps, FunctionRef<void(const std::string&, const Piece&, MatrixView<Real>)> read) {
    const List<Tensor*> tensors = tensors_of(master());
    Index i = 0;
    const Weights whole = Weights::declare(model_.options());
    for_each_piece(whole, Partition::of(context_), [&](const Parameter& parameter, const Piece& piece) {
      Tensor& tensor = *tensors[i++];
      if (options_.trains(parameter)) read(parameter.path.str(), piece, tensor.edit<Real>());
    });
    for_each_moment([&](const Parameter&, const std::string& name, const Piece& piece, Tensor* values) {
      if (values != nullptr) read(name, piece, values->edit<Real>());
    });
    optimizer_.set_steps(steps);
    refresh_working_weights();
  }

 private:
  static constexpr bool rounds = !std::same_as<Scalar, Real>;

  static TrainerOptions validated(const TrainerOptions& options) {
    options.optimizer.validate();
    require_positive(options.batch_size, "Trainer", "the batch size");
    require_positive(options.accumulation, "Trainer", "the number of accumulated batches");
    require_not_negative(options.bias_rate, "Trainer", "the bias rate");
    checked_product(options.batch_size, options.accumulation);
    return options;
  }

  static TrainerOptions suited_to(const Options& model, TrainerOptions options) {
    if constexpr (requires { model.upcycled; }) options.optimizer.has_new_routers |= model.upcycled;
    return options;
  }

  static std::set<std::string> names_without_values(const Weights& whole) {
    std::set<std::string> names;
    for_each_parameter(whole, [&](const Parameter& parameter, const Tensor& tensor) {
      if (!tensor.has_values()) names.insert(parameter.path.str());
    });
    return names;
  }

  [[nodiscard]] std::uint64_t fingerprint_of_frozen(const Weights& whole) const {
    require_unchanged(whole);
    return fingerprint_of(whole, [&](const Parameter& parameter) { return !options_.trains(parameter); });
  }

  [[nodiscard]] Weights master_weights(Weights whole) const {
    double values = 0;
    for_each_piece(whole, Partition::of(context_), [&](const Parameter& parameter, const Piece& piece) {
      if (options_.trains(parameter)) values += options_.optimizer.values_for(piece);
    });
    detail::require_memory(values * sizeof(Real), "the weights, their gradients and the optimizer's state");
    Weights own = initialized<Real>(std::move(whole), {options_.seed, options_.initial_scale}, context_,
                                    Partition::of(context_));
    for_each_parameter(own, [&](const Parameter& parameter, Tensor& tensor) {
      const bool is_ready = tensor.is_writable() && tensor.dtype() == dtype_of<Real>();
      if (options_.trains(parameter) && !is_ready)
        tensor = convert(parameter, tensor, dtype_of<Real>(), context_);
    });
    require_unchanged(own);
    return own;
  }

  /// What the model computes with. Where that is the master weights themselves, they move into it.
  Weights working_weights(const Options& model) {
    require_weights(master_, share_of(Weights::declare(model), Partition::of(context_)), "Trainer");
    if constexpr (!rounds) return std::move(master_);
    for_each_parameter(master_, [&](const Parameter& parameter, Tensor& tensor) {
      if (!options_.trains(parameter)) tensor = Tensor::shared(std::move(tensor));
    });
    Weights working = share_of(Weights::declare(model), Partition::of(context_));
    const List<Tensor*> masters = tensors_of(master_);
    Index i = 0;
    for_each_parameter(working, [&](const Parameter& parameter, Tensor& tensor) {
      const Tensor& master = *masters[i++];
      const DType dtype = stored_type(parameter, dtype_of<Scalar>());
      tensor = options_.trains(parameter) ? Tensor::zeros(master.rows(), master.cols(), dtype) : master;
    });
    return working;
  }

  [[nodiscard]] Weights& master() { return rounds ? master_ : model_.weights(); }

  /// Brings the model's copy of a trained weight up to date, by its number.
  struct WorkingCopies {
    explicit WorkingCopies(Trainer& trainer) : isa(trainer.context_.isa()) {
      if constexpr (rounds) {
        masters = tensors_of(trainer.master_);
        copies = tensors_of(trainer.model_.weights());
      }
    }

    void operator()(Index i) const {
      if (!rounds || !copies[i]->is_writable()) return;  // frozen
      const MatrixView<const Real> from = masters[i]->template values<Real>();
      if (copies[i]->dtype() == dtype_of<Real>()) return copy<Real>(from, copies[i]->template edit<Real>());
      kernels::scale_row(isa, from.data, 1, copies[i]->template edit<Scalar>().data, masters[i]->size());
    }

    InstructionSet isa;
    List<Tensor*> masters;
    List<Tensor*> copies;
  };

  void refresh_working_weights() {
    const WorkingCopies refresh(*this);
    context_.parallel_for(refresh.copies.size(), [&](Index i, Index /*worker*/) { refresh(i); });
  }

  /// The layers' statistics are in the order in which their parameters are visited.
  void balance_selection_biases(const ModelRouting& routing, const WorkingCopies& refresh) {
    Index layer = 0;
    Index number = -1;
    for_each_parameter(master(), [&](const Parameter& parameter, Tensor& tensor) {
      ++number;
      if (parameter.role != Role::selection_bias || !options_.trains(parameter)) return;
      balance_selection_bias(tensor, routing.layers[layer++].statistics, options_.bias_rate);
      refresh(number);
    });
  }

  void accumulate(const Batch& batch, Index all_labels, StepReport& report) {
    const Mode mode = training(options_.seed, report.step);
    const double weight =
        as_double(context_.group().total(count_labels(batch.labels))) / as_double(all_labels);
    const auto* own_loss = std::get_if<OwnLoss<Scalar, typename Model::Pass>>(&objective);
    std::optional<SoftLabels<Scalar>> soft;
    if (const auto* teacher = std::get_if<Teacher<Scalar>>(&objective))
      soft.emplace((*teacher)(batch, context_));
    const Losses losses = own_loss != nullptr
                              ? model_.forward(batch, mode, pass_, context_)
                              : model_.loss_and_gradients(batch, mode, pass_, gradients_, context_, weight,
                                                          soft ? &*soft : nullptr);
    if (!is_finite(losses.total)) {
      require_unchanged(master());
      throw NotFinite(concat("Trainer: the loss of step ", report.step, " is not finite"));
    }
    report.loss +=
        weight * (own_loss != nullptr ? backward_from(*own_loss, weight) : losses.cross_entropy.mean());
    report.balance_loss += weight * losses.balance;
    report.routing.add(pass_);
  }

  /// Returns the loss's value.
  double backward_from(const OwnLoss<Scalar, typename Model::Pass>& own_loss, double weight) {
    Scratch scratch = context_.scratch();
    const auto d_logits = scratch.matrix<Real>(pass_.logits.rows(), pass_.logits.cols());
    const double value = own_loss(pass_, weight, d_logits, context_);
    model_.backward_from(pass_, d_logits, gradients_, context_, weight);
    return value;
  }

  TrainerOptions options_;
  Context& context_;
  std::uint64_t frozen_fingerprint_;
  std::set<std::string> new_weights_;
  std::optional<std::uint64_t> unchecked_start_;  // a digest, until the ranks have compared theirs
  Weights master_;                                // empty unless the model has rounded copies
  Model model_;
  Weights gradients_;
  Optimizer<Real> optimizer_;
  Model::Pass pass_;
  List<Batch> batches_;
};

}  // namespace switchyard
