#include <set>

#include <switchyard/training/runs/evaluate.hpp>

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

TEST_CASE("the split of format version 1 holds out every twentieth example, under another fingerprint") {
  const DataSplit split = hold_out(numbered_examples(65));
  CHECK(examples_in(split.periodic->heldout) == List<Token>{19, 39, 59});
  CHECK(examples_in(split.periodic->training).back() == 64);
  CHECK(split.periodic->training.fingerprint != split.training.fingerprint);
}

}  // namespace
}  // namespace switchyard::test
