#include <switchyard/io/tokenizer.hpp>

#include "io/io_support.hpp"

namespace io_test {

TEST_CASE("a tokenizer that is trained for a decoder gives any text back as it is") {
  std::string text;
  for (int i = 0; i < 50; ++i) text += "if мир:\n        return router\n\n";
  const List<std::string_view> texts{text};
  const Tokenizer tokenizer = Tokenizer::train_for_decoder(texts, 1000);
  CHECK(tokenizer.end_id() == tokenizer.size() - 1);
  CHECK(tokenizer.encode("if мир:\n        return router\n").size() == 7);
  CHECK(tokenizer.encode("Z\t") == List<Token>{'Z', '\t'});
  for (const std::string& any : {text, std::string("  cafe\u0301 ﬁ\r\n\t🙂▁ <unk> "), std::string(2, '\0')})
    CHECK(tokenizer.decode(tokenizer.encode(any)) == any);

  const TemporaryFolder folder;
  tokenizer.save(folder.path());
  CHECK(Tokenizer::from_folder(folder.path()).encode(text) == tokenizer.encode(text));
  CHECK(Tokenizer::train_for_decoder(texts, 1000).encode(text) == tokenizer.encode(text));
}

TEST_CASE("a decoder's tokenizer has the commonest pairs that fit, whatever the text") {
  const auto trained = [](std::string_view text, Index pieces) {
    return Tokenizer::train_for_decoder({&text, 1}, pieces);
  };
  CHECK(trained("ab,ab,ab,cd,cd,ef", 259).encode("abcdef") == List<Token>{256, 257, 'e', 'f'});
  CHECK(trained("ab", 257).size() == 257);
  for (const std::string& text :
       {std::string("a"), std::string(" \n"), std::string("\xFF\x01"), std::string(99'999, 'a')})
    CHECK(trained(text, 300).decode(trained(text, 300).encode("a b\n")) == "a b\n");
  CHECK_THROWS_WITH(trained("", 300), names("the text is empty"));
  CHECK_THROWS_WITH(trained("abc", 256), names("at least 257") && names("got 256"));
}

TEST_CASE("each merge is the one that counting all pairs anew would choose") {
  using Learner = detail::MergeLearner;
  const RandomStream random(GENERATE(1U, 2U, 3U));
  std::map<std::string, Index> counts;
  for (Index i = 0; i < 60; ++i) {
    std::string word;
    for (Index j = 0; j <= i % 12; ++j) word += "aab\xFF"[random.at(i).below(4, j)];
    counts[word] += 1 + random.below(5, i);
  }
  List<std::pair<List<Learner::Symbol>, Index>> words;
  for (const auto& [text, count] : counts) {
    words.push_back({{}, count});
    for (const char byte : text) words.back().first.push_back(static_cast<unsigned char>(byte));
  }

  Learner learner(counts);
  for (Learner::Symbol merged = 256;; ++merged) {
    std::map<Learner::Pair, Index> pairs;
    for (const auto& [symbols, count] : words) {
      for (Index i = 1; i < symbols.size(); ++i) pairs[{symbols[i - 1], symbols[i]}] += count;
    }
    if (pairs.empty()) break;
    const Learner::Pair best =
        std::ranges::max_element(pairs, {}, [](const auto& entry) { return entry.second; })->first;
    REQUIRE((learner.merge_next() == best));
    for (auto& [symbols, count] : words) {
      for (Index i = 1; i < symbols.size(); ++i) {
        if (Learner::Pair(symbols[i - 1], symbols[i]) != best) continue;
        symbols[i - 1] = merged;
        symbols.erase(symbols.begin() + i);
      }
    }
  }
  CHECK_FALSE(learner.merge_next().has_value());
}

}  // namespace io_test
