#include <switchyard/training/next_token_dataset.hpp>
#include <switchyard/training/pairs_dataset.hpp>

#include "support/catch.hpp"

namespace switchyard::test {
namespace {

TEST_CASE("windows of next-token text have the ids of the whole text, each once") {
  const List<std::string> words{"the ",   "train ", "leaves,", "  ",           "\n\n",
                                "yard\n", "é",      "</s>",    "<|endoftext|>"};
  std::string text;
  for (Index i = 0; i < 9000; ++i) text += words[RandomStream(1).below(words.size(), i)];
  const Corpus corpus = Corpus::from_text(text + "\n");
  const Tokenizer tokenizer =
      GENERATE_REF(Tokenizer::bytes(), train_tokenizer(corpus, 50), train_decoder_tokenizer(corpus, 285))
          .for_decoder();
  const List<Token> whole = tokenizer.encode(text + "\n");
  REQUIRE(std::ranges::contains(whole, tokenizer.end_id()));
  REQUIRE(whole.size() % 100 != 1);  // a last lone token makes no window

  const Dataset data = next_token_dataset(corpus, tokenizer, 100);
  Batch batch;
  for (Index i = 0; i < data.size; ++i) data.add(i, {}, batch);
  CHECK(batch.decoder_inputs.layout.rows_of(data.size - 2).size() == 100);
  CHECK(batch.decoder_inputs.ids == whole);
  CHECK(count_labels(batch.labels) == whole.size() - data.size);
}

TEST_CASE("a last token that could predict nothing makes no window") {
  CHECK(next_token_dataset(Corpus::from_text("abcd"), Tokenizer::bytes(), 2).size == 2);  // and a line's end
  CHECK_THROWS_WITH(next_token_dataset(Corpus::from_text("abcd"), Tokenizer::bytes(), 1), names("from 2"));
}

TEST_CASE("a pair is one text for a decoder-only model, and only its target is learnt") {
  const List<TextPair> pairs{{"ab", "cd"}, {"abcd", "efgh"}};
  ModelOptions model{.tokens = {.end = 7}};
  const PairsDataset made = continuations_dataset(pairs, Tokenizer::bytes(), model, {3, 3});
  Batch batch;
  for (const Index i : {0, 1}) made.dataset.add(i, {}, batch);
  // The second keeps "bcd" and "efg", and does not teach that a text ends there.
  CHECK(batch.decoder_inputs.ids == List<Token>{100, 101, 102, 103, 7, 101, 102, 103, 104, 105, 106});
  constexpr Token no = ignored_label;
  CHECK(batch.labels == List<Token>{no, 102, 103, 7, no, no, no, 104, 105, 106, no});
  CHECK(made.truncated == 1);

  model.max_positions = 8;
  CHECK_THROWS_WITH(continuations_dataset(pairs, Tokenizer::bytes(), model), names("pair 2"));
  model.tokens.end = no_token;
  CHECK_THROWS_WITH(continuations_dataset(pairs, Tokenizer::bytes(), model), names("eos_token_id"));
}

TEST_CASE("a target gets no space of its own from a tokenizer that puts one before each text") {
  const List<std::string_view> texts(50, "the king is here and the queen is there");
  const Tokenizer tokenizer = Tokenizer::train(texts, 30).for_decoder();
  const List<TextPair> pairs{{"the king", " is here"}, {"the qu", "een"}};
  const PairsDataset made = continuations_dataset(pairs, tokenizer, {.tokens = {.end = 1}});
  for (const Index i : {0, 1}) {
    Batch batch;
    made.dataset.add(i, {}, batch);
    CHECK(tokenizer.decode(batch.decoder_inputs.ids) == pairs[i].input + pairs[i].target);
  }
}

}  // namespace
}  // namespace switchyard::test
