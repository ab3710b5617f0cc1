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
      (GENERATE(true, false) ? Tokenizer::bytes() : train_tokenizer(corpus, 50)).for_decoder();
  const List<Token> whole = tokenizer.encode(text + "\n");
  REQUIRE(std::ranges::count(whole, tokenizer.end_id()) > 0);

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
  const PairsDataset made = continuations_dataset(pairs, Tokenizer::bytes(), {.end = 7}, {3, 3});
  Batch batch;
  for (const Index i : {0, 1}) made.dataset.add(i, {}, batch);
  CHECK(batch.decoder_inputs.ids == List<Token>{100, 101, 102, 103, 7, 100, 101, 102, 104, 105, 7});
  constexpr Token no = ignored_label;
  CHECK(batch.labels == List<Token>{no, 102, 103, 7, no, no, no, 104, 105, 7, no});
  CHECK(made.truncated == 1);
  CHECK_THROWS_WITH(continuations_dataset(pairs, Tokenizer::bytes(), {.end = no_token}),
                    names("eos_token_id"));
}

}  // namespace
}  // namespace switchyard::test
