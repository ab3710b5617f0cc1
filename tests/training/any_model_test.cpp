#include <switchyard/models/generate.hpp>
#include <switchyard/training/run.hpp>

#include "support/catch.hpp"
#include "support/language_model.hpp"
#include "support/temporary_folder.hpp"
#include "support/values.hpp"

namespace switchyard::test {

inline nlohmann::json to_json(const LanguageOptions& options) {
  return {{"vocabulary", options.vocabulary}, {"top_k", options.block.routing.top_k}};
}

namespace {

/// first, first + 1, …, 8, and the end token.
List<Token> counting_from(Token first) {
  List<Token> tokens(9 - first);
  std::ranges::iota(tokens, first);
  tokens.push_back(LanguageOptions().tokens.end);
  return tokens;
}

TEST_CASE("a model that is not T5 is trained, and continues prompts up to its own end token") {
  const Dataset counts{6,
                       [](Index first, RandomStream, Batch& batch) { batch.add({}, counting_from(first)); }};
  Context context({.threads = 1});
  Trainer<float, LanguageModel> trainer({}, {.optimizer = {AdamW{}, {.rate = 1e-2}}, .batch_size = 6},
                                        context);
  while (trainer.steps() < 150) trainer.step(counts);
  CHECK(evaluate(trainer.model(), counts, 6, context).cross_entropy.mean() <
        0.3);  // only the first is a guess

  TokenSequences prompts;
  prompts.add(List<Token>{10, 0, 1, 2, 3});
  prompts.add(List<Token>{10, 5});
  const Generated generated = generate(trainer.model(), prompts, {.beams = GENERATE(1, 3)}, context);
  CHECK(generated.tokens == List<List<Token>>{counting_from(4), counting_from(6)});
  CHECK(generated.finish_reasons == List<FinishReason>(2, FinishReason::stop));
}

TEST_CASE("a run of a model that is not T5 is saved, and resumes bit for bit") {
  const DataSplit data =
      hold_out({60, [](Index i, RandomStream, Batch& batch) { batch.add({}, counting_from(i % 6)); }});
  const TemporaryFolder folder;
  Context context({.threads = 1});
  const auto run = [&](const char* name, Index steps, const LanguageOptions& options = {}) {
    Trainer<float, LanguageModel> trainer(options, {.optimizer = {AdamW{}, {.rate = 1e-2}}, .batch_size = 6},
                                          context);
    const RunResult result =
        train(trainer, data, {.folder = folder.path() / name, .steps = steps, .if_exists = IfExists::resume});
    return std::pair(result.first_step, fingerprint_of(trainer.weights()));
  };
  const std::uint64_t unbroken = run("whole", 6).second;
  CHECK(run("halves", 3).second != unbroken);
  CHECK(run("halves", 6) == std::pair(Index{3}, unbroken));
  CHECK(fingerprint_of(load_weights(folder.path() / "halves" / "model.safetensors",
                                    LanguageWeights::declare({}))) == unbroken);

  LanguageOptions other;
  other.block.routing.top_k = 1;
  CHECK_THROWS_WITH(run("halves", 7, other), names("model/top_k was 2 and is now 1"));
}

TEST_CASE("a cache gives the logits of a whole pass, in whatever pieces the tokens come") {
  const LanguageModel model(LanguageOptions{});
  Context context;
  const List<Index> ends{3, 4, 41, 42, 70};  // it grows twice
  List<Token> text(ends.back());
  for (Index i = 0; i < text.size(); ++i) text[i] = RandomStream(1).below(12, i);
  LanguageModel::Pass whole;
  model.predict({text, TokenLayout(1, text.size())}, nullptr, evaluation, Keep::results, whole, context);

  KeyValueCache cache(2, model.key_form(), 1, 1);
  LanguageModel::Pass pass;
  Index begin = 0;
  for (const Index end : ends) {
    const TokenSequences piece{std::vector(text.begin() + begin, text.begin() + end),
                               TokenLayout(1, end - begin)};
    model.predict(piece, &cache, evaluation, Keep::results, pass, context);
    CHECK(difference(pass.logits, whole.logits.view().slice({std::exchange(begin, end), end})) < 1e-4);
  }
}

TEST_CASE("a model's special ids replace only those that Batch::add() has put in") {
  Batch batch;
  batch.add({}, List<Token>{2, ignored_label, 6});
  batch.add({}, List<Token>{2, 4});
  batch.decoder_inputs.ids[3] = 8;  // the caller's own start token
  batch.use({.pad = 3, .start = 7});
  CHECK(batch.decoder_inputs.ids == List<Token>{7, 2, 3, 8, 2});

  Batch left_padded{{}, {{0, 0, 2}, {}}, {ignored_label, 2, 4}};
  left_padded.decoder_inputs.layout.add_sequence(3, List<std::uint8_t>{0, 1, 1}.data());
  left_padded.use({.pad = 3, .start = 7});
  CHECK(left_padded.decoder_inputs.ids == List<Token>{0, 7, 2});
}

TEST_CASE("an encoder-decoder reads its own start and padding ids") {
  ModelOptions options{12, {.d_model = 8, .d_ff = 8, .heads = 1}, {1}, {1}};
  options.tokens = {.pad = 3, .start = 7, .end = 5};
  Batch batch;
  batch.add(List<Token>{4}, List<Token>{2, ignored_label, 6});
  Context context;
  ModelPass<float> pass;
  const EncoderDecoder<float> model(options);
  model.forward(batch, evaluation, pass, context);
  CHECK(pass.batch.decoder_inputs.ids == List<Token>{7, 2, 3});
  const float* first = pass.logits.row(0);
  CHECK(generate(model, List<Token>{4}, {.max_new_tokens = 1})[0] ==
        std::max_element(first, first + 12) - first);
  CHECK(generate(model, List<Token>{4}, {.forced_first_token = 5}) == List<Token>{5});
}

}  // namespace
}  // namespace switchyard::test
