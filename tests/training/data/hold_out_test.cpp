#include <set>

#include <switchyard/training/data/hold_out.hpp>
#include <switchyard/training/runs/evaluate.hpp>
#include <switchyard/training/runs/version_one.hpp>

#include "support/catch.hpp"
#include "support/small_training.hpp"

namespace switchyard::test {
namespace {

/// Each example's input is its number.
Dataset numbered_examples(Index size) {
  return {size, [](Index i, RandomStream, Batch& batch) { batch.add(List<Token>{i}, List<Token>{i}); }, 5};
}

List<Token> examples_in(const Dataset& data) {
  Batch batch;
  for (Index i = 0; i < data.size; ++i) data.add(i, {}, batch);
  return batch.inputs.ids;
}

TEST_CASE("where the data cycles through classes, both sides of the split have them all") {
  const Index classes = GENERATE(2, 4, 5, 10, 20, 40);
  const DataSplit split = hold_out(numbered_examples(8000));
  for (const Dataset* side : {&split.training, &split.heldout}) {
    std::set<Index> found;
    for (const Token example : examples_in(*side)) found.insert(example % classes);
    CHECK(std::ssize(found) == classes);
  }
}

TEST_CASE("an evaluation of some examples meets every class of data that cycles") {
  std::set<Index> met;
  const Dataset cycling{1000, [&](Index i, RandomStream noise, Batch& batch) {
                          if (noise.key() != RandomStream().key())
                            met.insert(i % 5);  // not the estimate of memory
                          reversals(1000).add(i, noise, batch);
                        }};
  Context context;
  evaluate(EncoderDecoder<float>(small_model()), cycling, 10, context, 50);
  CHECK(met.size() == 5);
}

TEST_CASE("held-out batches are mixed, so a text that changes its subject drops no more than in training") {
  // The first half of the data repeats one token, and the second half four others.
  const Dataset two_subjects{4000, [](Index i, RandomStream, Batch& batch) {
                               const List<Token> text(4, i < 2000 ? 2 : 3 + i % 4);
                               batch.add(text, text);
                             }};
  const EncoderDecoder<float> model(small_model());
  Context context;
  const Dataset mixed = hold_out(two_subjects).heldout;
  Dataset in_order = mixed;
  in_order.evaluation_order = EvaluationOrder::as_given;
  const auto evaluated = [&](const Dataset& data, Capacity capacity) {
    ModelOptions options = model.options();
    options.set_capacity(capacity);
    return evaluate(EncoderDecoder<float>(options, model.weights()), data, 40, context, 160);
  };
  CHECK(evaluated(mixed, factor(1.25)).routing.pooled().dropped() <
        evaluated(in_order, factor(1.25)).routing.pooled().dropped());
  CHECK(evaluated(mixed, dropless()).cross_entropy.mean() ==
        Approx(evaluated(in_order, dropless()).cross_entropy.mean()));
}

TEST_CASE("no copy of a held-out example is trained on, and every other copy is") {
  const auto three_times = [](Index different) {
    Dataset data = repeated(numbered_examples(different), 3 * different);
    for (Index i = 0; i < data.size; ++i) data.digests.push_back(static_cast<std::uint64_t>(i % different));
    return data;
  };
  const DataSplit split = hold_out(three_times(100));
  const List<Token> held = examples_in(split.heldout);
  const List<Token> trained = examples_in(split.training);
  CHECK(held == examples_in(hold_out(numbered_examples(100)).heldout));
  for (Token example = 0; example < 100; ++example)
    CHECK(std::ranges::count(trained, example) == (std::ranges::contains(held, example) ? 0 : 3));

  const List<Token> few = examples_in(hold_out(three_times(19)).training);
  CHECK(std::set(few.begin(), few.end()).size() == 19);

  Dataset undigested = three_times(100);
  undigested.digests.clear();
  const Dataset began_on = hold_out(undigested).training;
  const nlohmann::json stored = {{"data", {{"fingerprint", hexadecimal(began_on.fingerprint)}}}};
  CHECK(examples_in(split_of_run(stored, split).training) == examples_in(began_on));
}

TEST_CASE("the split of format version 1 holds out every twentieth example, under another fingerprint") {
  const DataSplit split = hold_out(numbered_examples(65));
  CHECK(examples_in(split.earlier->heldout) == List<Token>{19, 39, 59});
  CHECK(examples_in(split.earlier->training).back() == 64);
  CHECK(split.earlier->training.fingerprint != split.training.fingerprint);
}

}  // namespace
}  // namespace switchyard::test
