#include <switchyard/models/decoder_only.hpp>
#include <switchyard/models/generate.hpp>

#include "support/catch.hpp"
#include "support/gradient_check.hpp"
#include "support/small_decoder.hpp"

namespace switchyard::test {
namespace {

DecoderOnly<double> random_decoder(const ModelOptions& options) {
  return {options, random_weights<double>(ModelWeights::declare(options), 3)};
}

Matrix<double> logits_of(const DecoderOnly<double>& model, const List<Token>& text) {
  Batch batch;
  batch.add_continuation({}, text);
  Context context({.threads = 1});
  ModelPass<double> pass;
  model.forward(batch, evaluation, pass, context, Keep::results);
  return pass.logits;
}

ModelOptions dropless_decoder() {
  ModelOptions options = small_decoder();
  options.block.routing.capacity = dropless();
  return options;
}

TEST_CASE("a continuation's labels are its target's tokens, each on the row before") {
  Batch batch;
  batch.add_continuation(List<Token>{2, 3}, List<Token>{4, 5});
  batch.add_continuation({}, List<Token>{6, 7});
  batch.add_continuation({}, {});
  CHECK(batch.size() == 3);
  CHECK(batch.decoder_inputs.ids == List<Token>{2, 3, 4, 5, 6, 7});
  CHECK(batch.labels == List<Token>{ignored_label, 4, 5, ignored_label, 7, ignored_label});
}

TEST_CASE("a decoder-only model's gradients match central differences, with and without its logits") {
  ModelOptions options = small_decoder(GENERATE(QueryKeyNorm::each_head, QueryKeyNorm::all_heads));
  options.tied_head = options.block.attention.norm == QueryKeyNorm::all_heads;
  DecoderOnly<double> model = random_decoder(options);
  Batch batch;
  batch.add_continuation(random_text(3, 1), random_text(6, 2));
  batch.add_continuation({}, random_text(4, 3));
  Context context({.threads = 1});
  ModelPass<double> pass;
  ModelWeights gradients = model.zero_gradients();
  const double total = model.loss_and_gradients(batch, training(1, 0), pass, gradients, context).total;
  CHECK(pass.logits.rows() == 0);
  CHECK(pass.decoder.stack.routing[0].statistics.dropped() > 0);
  CHECK_THROWS_WITH(model.backward(pass, gradients, context), names("forward has kept"));

  ModelWeights in_two_calls = model.zero_gradients();
  CHECK(model.forward(batch, training(1, 0), pass, context).total == Approx(total).epsilon(1e-14));
  model.backward(pass, in_two_calls, context);
  CHECK(difference(gradients, in_two_calls) < 1e-14);
  check_parameter_gradients(model.weights(), gradients,
                            [&] { return model.forward(batch, training(1, 0), pass, context).total; });
}

TEST_CASE(
    "under a window, rotary positions make logits depend on the last tokens alone, wherever they stand") {
  const DecoderOnly<double> model = random_decoder(dropless_decoder());
  const List<Token> text = random_text(200, 1);  // three blocks of queries
  const Matrix<double> whole = logits_of(model, text);
  const auto from_last = [&](Index end, Index count) {
    const Matrix<double> part = logits_of(model, std::vector(text.begin() + end - count, text.begin() + end));
    return difference(part.view().slice({count - 1, count}), whole.view().slice({end - 1, end}));
  };
  for (const Index end : {20, 97, 99, 200}) {
    CHECK(from_last(end, 7) < 1e-12);  // two blocks each reach 3 tokens back
    CHECK(from_last(end, 6) > 1e-6);
  }
}

TEST_CASE("a decoder-only model continues each prompt as whole passes would") {
  ModelOptions options = dropless_decoder();
  options.tokens = {no_token, no_token, no_token};
  options.block.attention.window = GENERATE(std::optional<Index>(4), std::nullopt);
  const DecoderOnly<double> model = random_decoder(options);
  const List<List<Token>> texts{random_text(1, 1), random_text(30, 2), random_text(5, 3)};
  TokenSequences prompts;
  for (const List<Token>& text : texts) prompts.add(text);
  Context context;
  const Generated generated = generate(model, prompts, {.max_new_tokens = 8}, context);
  CHECK(generated.prompt_routing[0].statistics.tokens == 36);
  for (Index p = 0; p < texts.size(); ++p) {
    List<Token> text = texts[p];
    REQUIRE(generated.tokens[p].size() == 8);
    for (const Token token : generated.tokens[p]) {
      const Matrix<double> logits = logits_of(model, text);
      const double* last = logits.row(logits.rows() - 1);
      CHECK(token == std::max_element(last, last + 12) - last);
      text.push_back(token);
    }
  }
}

TEST_CASE("a text stops at any end token, at the model's positions, or at a length that counts the prompt") {
  ModelOptions options = dropless_decoder();
  options.tokens = {.end = 11, .other_ends = {10}};
  options.max_positions = 9;
  const DecoderOnly<double> model = random_decoder(options);
  const Index beams = GENERATE(1, 3);
  TokenSequences prompts;
  prompts.add(random_text(3, 1));
  prompts.add(random_text(6, 2));
  Context context;
  const auto lengths = [&](GenerateOptions how, FinishReason reason) {
    how.beams = beams;
    const Generated generated = generate(model, prompts, how, context);
    CHECK(generated.finish_reasons == List<FinishReason>(2, reason));
    return std::pair(generated.tokens[0].size(), generated.tokens[1].size());
  };
  CHECK(lengths({.forced_first_token = 10}, FinishReason::stop) == std::pair<Index, Index>(1, 1));
  CHECK(lengths({.min_new_tokens = 20}, FinishReason::length) == std::pair<Index, Index>(7, 4));
  constexpr Index by_model = GenerateOptions::by_model;
  GenerateOptions own{
      .max_new_tokens = by_model, .min_new_tokens = by_model, .model_max_length = 7, .model_min_length = 7};
  CHECK(lengths(own, FinishReason::length) == std::pair<Index, Index>(4, 1));
  own.model_max_length = 6;
  CHECK_THROWS_WITH(generate(model, prompts, own, context), names("max_length"));
  own.max_new_tokens = own.min_new_tokens = 3;
  CHECK(lengths(own, FinishReason::length) == std::pair<Index, Index>(3, 3));
  CHECK_THROWS_WITH(generate(model, random_text(10, 1), {.beams = beams}), names("9 positions"));
  CHECK_THROWS_WITH(generate(model, List<Token>{}), names("no token to continue"));
}

TEST_CASE("what would leak later tokens, or suits the other kind of model, is refused") {
  ModelOptions options = small_decoder();
  Batch pairs;
  pairs.add(random_text(2, 1), random_text(2, 2));
  Batch texts;
  texts.add_continuation({}, random_text(2, 1));
  Context context;
  ModelPass<double> pass;
  CHECK_THROWS_WITH(random_decoder(options).loss(pairs, pass, context), names("add_continuation"));
  CHECK_THROWS_WITH(
      random_decoder({12, {.d_model = 4, .d_ff = 4, .heads = 1}, {1}, {1}}).loss(texts, pass, context),
      names("Batch::add()"));
  options.block.routing.priority = Priority::gate;
  CHECK_THROWS_WITH(options.validate(), names("look-ahead"));
  options.block.routing.filling = Filling::look_ahead;
  CHECK(random_decoder(options).options().decoder_looks_ahead());
}

}  // namespace
}  // namespace switchyard::test
