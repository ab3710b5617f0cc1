// A model's loss and routing on a dataset.
#pragma once

#include <algorithm>
#include <limits>

#include <switchyard/models/model.hpp>
#include <switchyard/training/data/dataset.hpp>
#include <switchyard/training/runs/batch_memory.hpp>

namespace switchyard {

/// The routing of all Switch layers, over any number of calls.
struct ModelRouting {
  List<LayerRouting> layers;

  void add(const auto& pass) {
    Index i = 0;
    pass.for_each_switch_layer([&](const LayerRouting& layer) {
      if (i == layers.size()) layers.push_back({layer.side, layer.block});
      layers[i++].statistics += layer.statistics;
    });
  }
  void for_each_switch_layer(const auto& body) const { std::ranges::for_each(layers, body); }

  /// In the layer where it is largest. Pooling the layers would hide one that has collapsed.
  [[nodiscard]] double busiest_share() const {
    double most = 0;
    for (const LayerRouting& layer : layers) most = std::max(most, layer.statistics.busiest_share());
    return most;
  }

  /// All layers together. Its balancing loss means nothing: that is a sum over layers.
  [[nodiscard]] RoutingStatistics pooled() const {
    RoutingStatistics all;
    for (const LayerRouting& layer : layers) all += layer.statistics;
    return all;
  }
};

struct Evaluation {
  CrossEntropy cross_entropy{};
  ModelRouting routing{};

  Evaluation& operator+=(const Evaluation& other) {
    cross_entropy += other.cross_entropy;
    routing.add(other.routing);
    return *this;
  }
};

/// The sequences of one call that this process takes.
inline Range own_sequences(Index sequences, Context& context) {
  return Part{context.group().rank(), context.group().size()}.of(sequences);
}

/// At least `size` examples. One that comes again has new noise, such as other spans.
inline Dataset repeated(Dataset data, Index size) {
  require_positive(data.size, "evaluate", "the number of held-out examples");
  data.add = [add = data.add, own = data.size](Index i, RandomStream noise, Batch& batch) {
    add(i % own, noise, batch);
  };
  data.size = std::max(data.size, size);
  return data;
}

/// Drops depend on the size of the group. So this gives held-out examples that fill whole batches: at most
/// `most`, but one batch at least, for which a very small set is repeated.
inline std::pair<Dataset, Index> in_whole_batches(Dataset data, Index batch_size, Index most) {
  require_positive(batch_size, "evaluate", "the batch size");
  require_positive(most, "evaluate", "the number of held-out examples");
  data = repeated(std::move(data), batch_size);
  return {data, std::max(batch_size, std::min(most, data.size) / batch_size * batch_size)};
}

namespace detail {

/// Processes with other data would compute a mixture, or wait for each other for ever.
inline void require_same_data(const Dataset& data, Index batch_size, Index choice, Context& context) {
  context.group(&Team::all)
      .require_same(RandomStream(data.fingerprint).at(data.size).at(batch_size).bits(choice),
                    "the data, the tokenizer, or how examples are drawn");
}

/// The i-th of `count` examples. Each comes from a random place in its stretch of the data, since equal steps
/// may meet only one class.
inline Index evaluated_example(const Dataset& data, Index count, Index i, RandomStream noise) {
  if (data.evaluation_order == EvaluationOrder::mixed) i = shuffled(i, count, noise.at("order"));
  const Range stretch = even_part(data.size, count, i);
  if (data.evaluation_order == EvaluationOrder::equal_steps) return stretch.begin;
  return stretch.begin + noise.at("place").below(stretch.size(), i);
}

}  // namespace detail

/// Runs up to `most` examples, `batch_size` to a call. The examples and their noise are the same every time.
template <TrainableModel Model>
Evaluation evaluate(const Model& model, const Dataset& data, Index batch_size, Context& context,
                    Index most = std::numeric_limits<Index>::max(),
                    FunctionRef<void(const Evaluation&)> on_call = {}) {
  require_positive(batch_size, "evaluate", "the batch size");
  const Index count = std::min(most, data.size);
  detail::require_same_data(data, batch_size, count, context);
  detail::require_memory_for_batches(model, data, std::clamp<Index>(count, 0, batch_size), 1, Keep::results,
                                     context);
  const RandomStream noise = RandomStream(0).at("evaluation");
  Evaluation result;
  typename Model::Pass pass;
  Batch batch;
  for (Index first = 0; first < count; first += batch_size) {
    const Range own = own_sequences(std::min(batch_size, count - first), context);
    batch.clear(own.begin);
    for (Index i = first + own.begin; i < first + own.end; ++i) {
      const Index example = detail::evaluated_example(data, count, i, noise);
      data.add(example, noise.at(example), batch);
    }
    require_unchanged(model.weights());
    Evaluation call{model.loss(batch, pass, context).cross_entropy};
    call.routing.add(pass);
    if (on_call) on_call(call);
    result += call;
  }
  require_unchanged(model.weights());
  return result;
}

}  // namespace switchyard
