#include <switchyard/training/upcycle.hpp>

#include "support/catch.hpp"
#include "support/small_training.hpp"
#include "support/values.hpp"

namespace switchyard::test {
namespace {

TEST_CASE("an upcycled model keeps its function under any top-k, with or without renormalising") {
  Context context;
  const ModelOptions options = small_model().dense();
  const EncoderDecoder<float> dense(options, random_weights<float>(ModelWeights::declare(options), 1));
  const auto loss_of = [&](const EncoderDecoder<float>& model) {
    return evaluate(model, reversals(20), 20, context).cross_entropy.mean();
  };
  EncoderDecoder<float> model = upcycle(dense, {.experts = 6}, context);
  for (const auto& [top_k, renormalize] :
       {std::pair{2, true}, {3, true}, {3, false}, {6, false}, {1, false}}) {
    ModelOptions next = model.options();
    next.block.routing.top_k = top_k;
    next.block.routing.renormalize = renormalize;
    next.block.routing.gate_scale = gate_scale_for(model, next.block.routing).value();
    model.set_options(next);
    CHECK(loss_of(model) == Approx(loss_of(dense)).epsilon(1e-3));
  }

  model.weights().decoder.blocks[1].sparse.router.weight.edit<float>()(0, 0) = 3;  // it has learnt
  CHECK_FALSE(gate_scale_for(model, {.top_k = 2}));
  CHECK(gate_scale_for(model, {.capacity = factor(2)}) == model.options().block.routing.gate_scale);
}

TEST_CASE("experts that began apart keep their gates under top-k, and no scale undoes renormalising") {
  const EncoderDecoder<float> model(small_model());
  CHECK(gate_scale_for(model, {.top_k = 2}) == 1.0);
  CHECK_FALSE(gate_scale_for(model, {.top_k = 2, .renormalize = true}));
}

}  // namespace
}  // namespace switchyard::test
