// The experts' forward pass where nothing is kept. A task takes a few of one expert's rows from wherever they
// lie, through all its products, to wherever they go. So memory does not grow with the rows.
#pragma once

#include <algorithm>
#include <iterator>
#include <numeric>
#include <optional>
#include <span>

#include <switchyard/layers/experts.hpp>

namespace switchyard {

/// Where the experts' rows come from and go to. A row's input is read before its result is handed over.
template <class Scalar>
struct ExpertTraffic {
  MatrixView<const Scalar> tokens;
  FunctionRef<Range(Index expert)> rows_of;
  FunctionRef<Index(Index row)> token_of;
  bool repeats_tokens = false;  ///< Whether several rows may have one token.
  /// Give one of these two: where an expert's results lie together, or what takes each. Any thread calls
  /// them.
  FunctionRef<MatrixView<Scalar>(Index expert, Range rows)> results_of{};
  FunctionRef<void(Index row, const Scalar* result)> deliver{};
  FunctionRef<RandomStream(Index row)> stream_of;  ///< For dropout.
};

namespace detail {

struct ExpertTask {
  Index expert;
  Range rows;
};

/// Cuts each expert's rows evenly. The largest tasks come first, so that the threads finish together.
inline std::span<const ExpertTask> expert_tasks(Index experts, FunctionRef<Range(Index)> rows_of,
                                                Index most_rows, Scratch& scratch) {
  auto* tasks = scratch.array<ExpertTask>(experts + most_rows / kernels::most_forward_rows);
  // A counting sort: `next` is first how many tasks have each size, and then where the next of them goes.
  Index next[kernels::most_forward_rows + 1] = {};
  const auto for_each_task = [&](FunctionRef<void(const ExpertTask&, Index& place)> body) {
    for (Index e = 0; e < experts; ++e) {
      const Range rows = rows_of(e);
      const Index count = ceil_div(rows.size(), kernels::most_forward_rows);
      for (Index i = 0; i < count; ++i) {
        const Range part = even_part(rows.size(), count, i);
        body({e, {rows.begin + part.begin, rows.begin + part.end}}, next[part.size()]);
      }
    }
  };
  for_each_task([](const ExpertTask&, Index& place) { ++place; });
  std::exclusive_scan(std::rbegin(next), std::rend(next), std::rbegin(next), Index{0});
  for_each_task([&](const ExpertTask& task, Index& place) { tasks[place++] = task; });
  return {tasks, tasks + next[0]};
}

/// Room for one task's rows for each thread.
template <class Scalar>
class ExpertStream {
 public:
  ExpertStream(std::span<const FeedForwardWeights> experts, const ExpertOptions& options,
               const ExpertTraffic<Scalar>& traffic, std::span<const ExpertTask> tasks, Context& context,
               Scratch& scratch)
      : experts_(experts),
        options_(options),
        traffic_(traffic),
        context_(context),
        first_unit_(options.dropout > 0 ? context.group(&Team::model).total_before(experts[0].wi.rows()) : 0),
        room_(std::min(options.most_rows, kernels::most_forward_rows)),
        sources_(scratch.array<Index>(context.threads() * room_)),
        chosen_(scratch.array<Index>(context.threads() * room_)),
        values_(lined_up(scratch, traffic.tokens.cols)),
        hidden_(lined_up(scratch, experts[0].wi.rows())),
        linear_(lined_up(scratch, is_gated(options.activation) ? hidden_.cols : 0)),
        multiply_(context, scratch, kernel_workspace(tasks)) {
    if (traffic.repeats_tokens && std::same_as<RealOf<Scalar>, float>)
      prepared_.emplace(TensorView::of(traffic.tokens), experts[0].wi, context, scratch);
  }

  /// Each task runs on one thread.
  void run_apart(std::span<const ExpertTask> tasks) const {
    if (prepared_ && !tasks.empty()) prepared_->prepare(context_);
    context_.parallel_for(std::ssize(tasks), [&](Index i, Index worker) {
      const ExpertTask& task = tasks.data()[i];
      const FeedForwardWeights& expert = experts_.data()[task.expert];
      const Range own = choose(task, worker * room_);
      const bool is_picked = prepared_ && prepared_->suit(expert.wi) &&
                             (!is_gated(options_.activation) || prepared_->suit(expert.wi_linear));
      if (is_picked) {
        multiply_.pick(*prepared_, {chosen_ + own.begin, chosen_ + own.end}, worker);
      } else {
        multiply_.forget_tokens(worker);
        for (Index row = own.begin; row < own.end; ++row) gather(row, own);
      }
      run(own, traffic_.results_of ? traffic_.results_of(task.expert, task.rows) : values_.slice(own),
          [&](auto matrix, In<Scalar> from, Out<Scalar> to, kernels::Epilogue epilogue) {
            const Tensor& weight = expert.*matrix;
            require_shape(weight.shape(), {to.cols, from.cols}, "experts", "a weight");
            const auto finished = [&](Range cols) {
              if (epilogue) epilogue({0, to.rows}, cols);
            };
            constexpr auto replace = kernels::Write::replace;
            if (is_picked && matrix != &FeedForwardWeights::wo)
              return multiply_.forward_prepared(weight, {0, to.cols}, to, replace, worker, finished);
            multiply_.forward(TensorView::of(from), weight, {0, to.cols}, to, replace, worker, finished);
          });
      for (Index row = own.begin; row < own.end && traffic_.deliver; ++row) hand_over(task.expert, row);
    });
  }

  /// All threads share each product of these tasks, which are fewer than they. Empty ones make up the number,
  /// so that every call needs the same scratch memory.
  void run_together(std::span<const ExpertTask> tasks) const {
    const auto task = [&](Index i) { return i < std::ssize(tasks) ? tasks.data()[i] : ExpertTask{}; };
    Scratch scratch = context_.scratch();
    const auto offsets = scratch.matrix<Index>(1, context_.threads());
    offsets(0, 0) = 0;
    multiply_.forget_tokens();
    for (Index i = 1; i < offsets.cols; ++i) offsets(0, i) = choose(task(i - 1), offsets(0, i - 1)).end;
    const Range all{0, offsets(0, offsets.cols - 1)};
    context_.for_each_row(all.end, values_.cols, [&](Index row) { gather(row, all); });
    run(all, values_.slice(all),
        [&](auto matrix, In<Scalar> from, Out<Scalar> to, kernels::Epilogue epilogue) {
          const auto weight_of = [&](Index i) -> const Tensor& {
            return experts_.data()[task(i).expert].*matrix;
          };
          kernels::grouped_forward(multiply_, TensorView::of(from), {offsets.row(0), offsets.row(1)},
                                   weight_of, to, context_, kernels::Write::replace, epilogue);
        });
    context_.for_each_row(all.end, values_.cols, [&](Index row) {
      hand_over(task(std::upper_bound(offsets.row(0), offsets.row(1), row) - offsets.row(0) - 1).expert, row);
    });
  }

 private:
  /// Each row starts a cache line. Their number is odd, so that the rows fall into different sets.
  MatrixView<Scalar> lined_up(Scratch& scratch, Index cols) const {
    constexpr Index line = cache_line / sizeof(Scalar);
    const auto rows = scratch.matrix<Scalar>(context_.threads() * room_, (ceil_div(cols, line) | 1) * line);
    return rows.block({0, rows.rows}, {0, cols});
  }

  /// The first expert always counts, so that a call with no task needs the same scratch memory.
  [[nodiscard]] Index kernel_workspace(std::span<const ExpertTask> tasks) const {
    Index most = 0;
    const auto count = [&](const FeedForwardWeights& expert) {
      for (const Tensor* weight : {&expert.wi, &expert.wi_linear, &expert.wo})
        most = std::max(most, kernels::Multiplier<Scalar>::workspace_for(*weight, room_));
    };
    count(experts_[0]);
    for (const ExpertTask& task : tasks) count(experts_.data()[task.expert]);
    return most;
  }

  /// Gives a task the room from `first` on.
  [[nodiscard]] Range choose(const ExpertTask& task, Index first) const {
    for (Index i = 0; i < task.rows.size(); ++i) {
      sources_[first + i] = task.rows.begin + i;
      chosen_[first + i] = traffic_.token_of(task.rows.begin + i);
    }
    return {first, first + task.rows.size()};
  }

  void gather(Index row, Range among) const {
    if (row + 2 < among.end) kernels::prefetch_row(traffic_.tokens, chosen_[row + 2]);
    std::copy_n(traffic_.tokens.row(chosen_[row]), values_.cols, values_.row(row));
  }

  void hand_over(Index expert, Index row) const {
    const Index source = sources_[row];
    if (traffic_.deliver) return traffic_.deliver(source, values_.row(row));
    std::copy_n(values_.row(row), values_.cols, traffic_.results_of(expert, {source, source + 1}).data);
  }

  void run(Range own, Out<Scalar> y, ExpertProduct<Scalar> multiply) const {
    const auto noise = [&](Index i, Index unit) {
      const RandomStream stream =
          options_.dropout > 0 ? traffic_.stream_of(sources_[own.begin + i]) : RandomStream();
      return kernels::dropout(options_.dropout, stream, first_unit_ + unit);
    };
    feed<Scalar>(options_.activation, values_.slice(own),
                 {hidden_.slice(own), hidden_.slice(own), linear_.slice(own)}, y, context_.isa(), noise,
                 multiply);
  }

  std::span<const FeedForwardWeights> experts_;
  const ExpertOptions& options_;
  const ExpertTraffic<Scalar>& traffic_;
  Context& context_;
  Index first_unit_;
  Index room_;
  Index* sources_;             // the row that each of these stands for
  Index* chosen_;              // and its token
  MatrixView<Scalar> values_;  // inputs, and then results
  MatrixView<Scalar> hidden_;
  MatrixView<Scalar> linear_;
  kernels::Multiplier<Scalar> multiply_;
  std::optional<kernels::PreparedTokens> prepared_;
};

}  // namespace detail

/// The results of experts_forward(). All experts together have at most
/// `options.most_rows`. Under model parallelism they are this process's part of the sum.
template <ActivationScalar Scalar>
void stream_experts(std::span<const FeedForwardWeights> experts, const ExpertOptions& options,
                    const ExpertTraffic<Scalar>& traffic, Context& context) {
  require_fraction(options.dropout, "experts", "dropout");
  Scratch scratch = context.scratch();
  const auto tasks = detail::expert_tasks(std::ssize(experts), traffic.rows_of, options.most_rows, scratch);
  const detail::ExpertStream<Scalar> stream(experts, options, traffic, tasks, context, scratch);
  const auto left_over = static_cast<std::size_t>(std::ssize(tasks) % context.threads());
  stream.run_apart(tasks.first(tasks.size() - left_over));
  stream.run_together(tasks.last(left_over));
}

}  // namespace switchyard
