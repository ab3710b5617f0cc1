// The core of attention, softmax(Q Kᵀ + bias) V, for each sequence and head. Where the keys have fewer heads
// than the queries, each serves a run of those. Scores are made for a block of queries at a time and made
// again in the backward pass, so memory is linear in the length.
#pragma once

#include <algorithm>
#include <cstdint>
#include <numeric>

#include <switchyard/core/context.hpp>
#include <switchyard/core/token_layout.hpp>
#include <switchyard/kernels/matmul/product.hpp>
#include <switchyard/kernels/rows/noise.hpp>
#include <switchyard/kernels/rows/one_query.hpp>
#include <switchyard/kernels/rows/softmax.hpp>
#include <switchyard/layers/attention/key_values.hpp>

namespace switchyard {

template <class Real>
struct AttendOptions {
  Index heads = 1;
  /// With a bias or `causal`, a sequence's queries stand at the positions of its last keys.
  bool causal = false;
  MatrixView<const Real> bias{};  ///< From position_bias_forward(), or empty.
  double dropout = 0;             ///< On the probabilities.
  Mode mode{};
  Index window = 0;          ///< Above 0, a causal query sees only this many keys, its own included.
  bool in_bfloat16 = false;  ///< Products round their operands to that, where the processor is then faster.
};

namespace detail {

/// Float queries may meet bfloat16 keys too.
template <class Result>
using AttentionMultiplier =
    kernels::Multiplier<Result, std::conditional_t<std::same_as<Result, double>, double, bfloat16>>;

template <class Scalar>
class Attender {
  using Real = RealOf<Scalar>;
  using Write = kernels::Write;

 public:
  static constexpr Index block_rows = 96;

  Attender(In<Scalar> queries, const TokenLayout& layout, const SeenKeys& seen,
           const AttendOptions<Real>& options, Context& context, Scratch& scratch)
      : queries_(queries),
        layout_(layout),
        seen_(seen),
        options_(options),
        isa_(context.isa()),
        multiply_(context, scratch) {
    require(seen.rows.of_sequence.size() == layout.sequences(), "attention", "expected keys for ",
            layout.sequences(), " sequences, got ", seen.rows.of_sequence.size());
    require(options.heads > 0 && queries.cols % options.heads == 0, "attention", queries.cols,
            " columns do not divide into ", options.heads, " heads");
    require_shape(queries.shape(), {layout.rows(), queries.cols}, "attention", "queries");
    require(seen.keys.first.cols * options.heads == queries.cols && seen.keys.count > 0 &&
                options.heads % seen.keys.count == 0,
            "attention", seen.keys.count, " heads of keys of width ", seen.keys.first.cols, " do not fit ",
            options.heads, " heads of ", queries.cols, " columns in all");
    require(options.window == 0 || options.causal, "attention", "a window needs causal attention");
    if (options.in_bfloat16) multiply_.round_both_operands();
    if (options.mode.noise(options.dropout) > 0)
      first_head_ = context.group(&Team::model).total_before(options.heads);
    for (Index s = 0; s < layout.sequences(); ++s) {
      const Index keys = seen.rows.of_sequence[s].size();
      most_keys_ = std::max(most_keys_, keys);
      most_queries_ = std::max(most_queries_, layout.rows_of(s).size());
      require(!(options.causal || has_bias()) || keys >= layout.rows_of(s).size(), "attention",
              "self-attention needs a key for each query");
    }
    require(!has_bias() || (options.bias.rows == options.heads && most_keys_ <= options.bias.cols / 2 + 1),
            "attention", "a position bias of shape ", options.bias.shape(), " does not cover ", options.heads,
            " heads and ", most_keys_, " keys");
  }

  /// Some queries of one sequence and head, with the keys that any of them can see.
  struct Block {
    Index sequence;
    Index head;
    Range queries;
    Range keys;
    Range features;
    Range key_features;
  };

  /// How many heads of the queries read one of the keys.
  [[nodiscard]] Index sharing() const { return options_.heads / seen_.keys.count; }

  [[nodiscard]] TensorView keys_of(const Block& b) const { return seen_.keys.of(b.head / sharing(), b.keys); }
  [[nodiscard]] TensorView values_of(const Block& b) const {
    return seen_.values.of(b.head / sharing(), b.keys);
  }

  [[nodiscard]] Index most_blocks() const { return ceil_div(most_queries_, block_rows); }

  [[nodiscard]] Block block(Index sequence, Index head, Index number) const {
    const Range all = layout_.rows_of(sequence);
    const Range queries = run_from(std::min(all.end, all.begin + number * block_rows), block_rows, all.end);
    Range keys = seen_.rows.of_sequence[sequence];
    if (options_.causal) keys.end -= all.end - queries.end;
    if (options_.window > 0)
      keys.begin = std::max(keys.begin, keys.end - queries.size() + 1 - options_.window);
    return {sequence,
            head,
            queries,
            keys,
            even_part(queries_.cols, options_.heads, head),
            even_part(queries_.cols, options_.heads, head / sharing())};
  }

  /// A row for each worker, large enough for the scores of any block.
  MatrixView<Real> score_space(Context& context, Scratch& scratch) const {
    return scratch.matrix<Real>(context.threads(),
                                std::min(block_rows, most_queries_) * round_up(most_keys_, 16));
  }

  /// p [queries, keys], before dropout.
  MatrixView<Real> probabilities(const Block& b, Real* space, Index worker) const {
    const MatrixView<Real> p = scores_in(b, space);
    multiply_(kernels::as_is(queries_.block(b.queries, b.features)), {keys_of(b), true}, p, Write::replace,
              worker);
    normalize(b, p);
    return p;
  }

  /// Turns a block's scores into probabilities, with zeros up to the start of the next row.
  void normalize(const Block& b, MatrixView<Real> p) const {
    for (Index i = 0; i < p.rows; ++i) {
      Real* row = p.row(i);
      Index visible = layout_.is_real(b.queries.begin + i) ? visible_keys(b, i) : 0;
      if (options_.window > 0)
        std::fill_n(row, std::max<Index>(visible - options_.window, 0), kernels::hidden_score<Real>);
      if (!seen_.rows.is_real.empty()) visible = hide_padding(b, row, visible);
      const Real* bias = has_bias() ? options_.bias.row(b.head) + bias_column(b, i) : nullptr;
      kernels::softmax_of_visible(isa_, row, bias, visible, p.stride);
    }
  }

  /// For this many heads of the keys.
  [[nodiscard]] Index one_query_space(Index key_heads) const {
    return key_heads * sharing() * (round_up(most_keys_, 16) + round_up(seen_.keys.first.cols, 32));
  }

  /// The whole forward pass of a sequence of one query, for some heads of the keys, which are of type Key.
  /// Each step goes through all heads, which then overlap in the processor where the keys are few.
  template <class Key>
  void forward_one_query(Index sequence, Range key_heads, Real* space, Out<Scalar> mixed) const {
    const Index shared = sharing();
    const Block first = block(sequence, key_heads.begin * shared, 0);
    const MatrixView<Real> p{space, key_heads.size() * shared, first.keys.size(),
                             round_up(first.keys.size(), 16)};
    kernels::HeadRows<Key> keys{keys_of(first).template as<Key>()};
    kernels::HeadRows<Key> values{values_of(first).template as<Key>()};
    const MatrixView<Real> split{p.row(p.rows), p.rows, keys.split_size()};
    const Index width = first.features.size();
    // The last head fetches ahead from `after`.
    const auto for_each_head = [&](kernels::HeadRows<Key> head, Index step, const Key* after,
                                   const auto& body) {
      for (Index h = 0; h < p.rows; h += shared, head.rows.data = head.next) {
        head.next = h + shared < p.rows && p.cols > 0 ? head.rows.data + step : after;
        body(head, Range{h, h + shared});
      }
    };

    keys.template split<Scalar>(isa_, {&queries_(first.queries.begin, first.features.begin), p.rows, width},
                                split);
    for_each_head(keys, seen_.keys.step, values.rows.data, [&](const auto& head, Range own) {
      kernels::score_one_query(isa_, split.slice(own), head, p.slice(own));
    });
    for (Block b = first; b.head < first.head + p.rows; ++b.head) {
      const MatrixView<Real> own = p.slice({b.head - first.head, b.head - first.head + 1});
      normalize(b, own);
      drop(b, own, own);
    }
    std::fill(split.data, split.row(split.rows), Real{0});
    for_each_head(values, seen_.values.step, values.rows.data, [&](const auto& head, Range own) {
      kernels::mix_one_query(isa_, p.slice(own), head, split.slice(own));
    });
    values.template join<Scalar>(isa_, split,
                                 {&mixed(first.queries.begin, first.features.begin), p.rows, width});
  }

  /// to = dropout ⊙ from. A key's number counts real keys only, so padding does not move the mask.
  void drop(const Block& b, MatrixView<Real> from, MatrixView<Real> to) const {
    const double rate = options_.mode.noise(options_.dropout);
    if (rate == 0 && from.data == to.data) return;
    if (from.data != to.data) copy<Real>(from, to);
    for (Index i = 0; i < to.rows && rate > 0; ++i) {
      const RandomStream stream =
          layout_.stream_of(b.queries.begin + i, options_.mode.random).at(first_head_ + b.head);
      for (Index j = 0, real_keys = 0; j < to.cols; ++j) {
        const Index run = real_run(b.keys.begin + j, b.keys.end);
        kernels::noisy_row(isa_, &to(i, j), kernels::dropout(rate, stream, real_keys), &to(i, j), run);
        real_keys += run;
        j += run;
      }
    }
  }

  /// Adds one block's share to the gradients. `d_bias` is this head's row, or null.
  void backward(const Block& b, In<Scalar> d_mixed, MatrixView<Real> d_queries, MatrixView<Real> d_keys,
                MatrixView<Real> d_values, Real* d_bias, Real* p_space, Real* d_space, Index worker) const {
    using kernels::as_is, kernels::transposed;
    const MatrixView<Real> p = probabilities(b, p_space, worker);
    const MatrixView<Real> d = scores_in(b, d_space);
    const auto d_out = d_mixed.block(b.queries, b.features);
    const MatrixView<Real> dropped = options_.mode.noise(options_.dropout) > 0 ? d : p;
    drop(b, p, dropped);
    multiply_(transposed(dropped), as_is(d_out), d_values.block(b.keys, b.key_features), Write::add, worker);

    multiply_(as_is(d_out), {values_of(b), true}, d, Write::replace, worker);
    drop(b, d, d);
    for (Index i = 0; i < d.rows; ++i) {
      kernels::softmax_backward_row(isa_, p.row(i), d.row(i), d.cols);
      if (d_bias != nullptr) kernels::add_row(isa_, d.row(i), d_bias + bias_column(b, i), visible_keys(b, i));
    }
    multiply_(as_is(d), {keys_of(b)}, d_queries.block(b.queries, b.features), Write::replace, worker);
    multiply_(transposed(d), as_is(queries_.block(b.queries, b.features)),
              d_keys.block(b.keys, b.key_features), Write::add, worker);
  }

 private:
  [[nodiscard]] bool has_bias() const { return options_.bias.rows > 0; }

  static MatrixView<Real> scores_in(const Block& b, Real* space) {
    return {space, b.queries.size(), b.keys.size(), round_up(b.keys.size(), 16)};
  }

  /// Of query i, counted from the block's first key.
  [[nodiscard]] Index position(const Block& b, Index i) const {
    return seen_.rows.of_sequence[b.sequence].end - b.keys.begin -
           (layout_.rows_of(b.sequence).end - b.queries.begin - i);
  }
  [[nodiscard]] Index visible_keys(const Block& b, Index i) const {
    return options_.causal ? position(b, i) + 1 : b.keys.size();
  }
  /// Where the biases of query i begin, with that for key 0.
  [[nodiscard]] Index bias_column(const Block& b, Index i) const {
    return options_.bias.cols / 2 - position(b, i);
  }

  /// How many real keys there are in a row, from `key` on.
  [[nodiscard]] Index real_run(Index key, Index end) const {
    if (seen_.rows.is_real.empty()) return end - key;
    const std::uint8_t* first = seen_.rows.is_real.data() + key;
    return std::find(first, first + (end - key), 0) - first;
  }

  /// Returns the number of scores up to the last real key.
  Index hide_padding(const Block& b, Real* scores, Index count) const {
    Index end = 0;
    for (Index j = 0; j < count; ++j) {
      if (seen_.rows.is_real[b.keys.begin + j] != 0) {
        end = j + 1;
      } else {
        scores[j] = kernels::hidden_score<Real>;
      }
    }
    return end;
  }

  MatrixView<const Scalar> queries_;
  const TokenLayout& layout_;
  SeenKeys seen_;
  const AttendOptions<Real>& options_;
  InstructionSet isa_;
  AttentionMultiplier<Real> multiply_;
  Index first_head_ = 0;  // where processes share the heads
  Index most_keys_ = 0;
  Index most_queries_ = 0;
};

}  // namespace detail

/// `queries` and `mixed` are [rows, heads · d_kv]. A query that is padding, or sees no key, gives zeros.
template <ActivationScalar Scalar>
void attend_forward(In<Scalar> queries, const TokenLayout& layout, const SeenKeys& seen,
                    const AttendOptions<RealOf<Scalar>>& options, Out<Scalar> mixed, Context& context) {
  require_shape(mixed.shape(), queries.shape(), "attention", "an output");
  Scratch scratch = context.scratch();
  const detail::Attender<Scalar> attender(queries, layout, seen, options, context, scratch);
  const auto has_one_query = [&](Index sequence) { return layout.rows_of(sequence).size() == 1; };
  Index lone = 0;
  for (Index s = 0; s < layout.sequences(); ++s) lone += has_one_query(s) ? 1 : 0;
  if (lone > 0) {
    // A task's heads fetch ahead for each other, so the tasks are no more than the threads need.
    const Index parts = std::min(seen.keys.count, context.threads() / std::gcd(lone, context.threads()));
    const auto space = scratch.matrix<RealOf<Scalar>>(
        context.threads(), attender.one_query_space(ceil_div(seen.keys.count, parts)));
    with_key_type<Scalar>(seen.keys.first.dtype, [&]<class Key>(Key) {
      context.parallel_for(layout.sequences() * parts, [&](Index task, Index worker) {
        if (!has_one_query(task / parts)) return;
        attender.template forward_one_query<Key>(
            task / parts, even_part(seen.keys.count, parts, task % parts), space.row(worker), mixed);
      });
    });
  }
  if (lone == layout.sequences()) return;

  detail::AttentionMultiplier<Scalar> multiply(context, scratch);
  if (options.in_bfloat16) multiply.round_both_operands();
  const auto space = attender.score_space(context, scratch);
  const Index blocks = attender.most_blocks();
  context.parallel_for(layout.sequences() * options.heads * blocks, [&](Index task, Index worker) {
    const auto b =
        attender.block(task / blocks / options.heads, task / blocks % options.heads, task % blocks);
    if (b.queries.size() == 0 || has_one_query(b.sequence)) return;
    const auto p = attender.probabilities(b, space.row(worker), worker);
    attender.drop(b, p, p);
    multiply(kernels::as_is(p), {attender.values_of(b)}, mixed.block(b.queries, b.features),
             kernels::Write::replace, worker);
  });
}

/// Writes the gradients of the queries, keys and values, and adds to `d_bias` if there is a bias.
template <ActivationScalar Scalar, class Real = RealOf<Scalar>>
void attend_backward(In<Scalar> queries, const TokenLayout& layout, const SeenKeys& seen,
                     const AttendOptions<RealOf<Scalar>>& options, In<Scalar> d_mixed, Out<Real> d_queries,
                     Out<Real> d_keys, Out<Real> d_values, Out<Real> d_bias, Context& context) {
  require_shape(d_mixed.shape(), queries.shape(), "attention", "dy");
  require_shape(d_queries.shape(), queries.shape(), "attention", "d_queries");
  const Shape of_keys{seen.keys.first.rows, seen.keys.count * seen.keys.first.cols};
  require_shape(d_keys.shape(), of_keys, "attention", "d_keys");
  require_shape(d_values.shape(), of_keys, "attention", "d_values");
  require_shape(d_bias.shape(), options.bias.shape(), "attention", "d_bias");
  Scratch scratch = context.scratch();
  const detail::Attender<Scalar> attender(queries, layout, seen, options, context, scratch);
  const auto p_space = attender.score_space(context, scratch);
  const auto d_space = attender.score_space(context, scratch);
  const Index tasks = layout.sequences() * options.heads;
  const MatrixView<Real> bias_shares = scratch.matrix<Real>(tasks, d_bias.cols);  // summed in order below
  fill(bias_shares, 0);
  // The heads that add to the same keys' gradient run on one thread.
  const Index sharing = attender.sharing();
  context.parallel_for(tasks / sharing, [&](Index run, Index worker) {
    const Index sequence = run * sharing / options.heads;
    const Range features = attender.block(sequence, run * sharing % options.heads, 0).key_features;
    fill(d_keys.block(seen.rows.of_sequence[sequence], features), 0);
    fill(d_values.block(seen.rows.of_sequence[sequence], features), 0);
    for (Index task = run * sharing; task < (run + 1) * sharing; ++task) {
      for (Index number = 0; number * attender.block_rows < layout.rows_of(sequence).size(); ++number) {
        attender.backward(attender.block(sequence, task % options.heads, number), d_mixed, d_queries, d_keys,
                          d_values, d_bias.rows > 0 ? bias_shares.row(task) : nullptr, p_space.row(worker),
                          d_space.row(worker), worker);
      }
    }
  });
  for (Index task = 0; task < tasks && d_bias.rows > 0; ++task) {
    kernels::add_row(context.isa(), bias_shares.row(task), d_bias.row(task % options.heads), d_bias.cols);
  }
}

}  // namespace switchyard
