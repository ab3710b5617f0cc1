#include <future>

#include <switchyard/io/tokenizers/words/word_cache.hpp>

#include "io/io_support.hpp"

namespace io_test {
namespace {

/// An id for each letter but "-".
struct LetterModel final : detail::WordModel {
  mutable std::atomic<Index> calls = 0;

  void append_ids(std::string_view word, List<Token>& ids) const override {
    ++calls;
    std::ranges::copy_if(word, std::back_inserter(ids), [](char letter) { return letter != '-'; });
  }
  void append_unknown_runs(std::string_view /*word*/, List<std::string>& /*runs*/) const override {}
};

TEST_CASE("a repeated word is encoded once") {
  const LetterModel model;
  const detail::WordCache cache;
  List<Token> ids;
  for (const char* word : {"ab", "c", "ab", "ab"}) cache.append_ids(model, word, ids);
  CHECK(ids == List<Token>{'a', 'b', 'c', 'a', 'b', 'a', 'b'});
  CHECK(model.calls == 2);
}

TEST_CASE("threads that share a word cache get the model's ids, for words of any length") {
  const LetterModel model;
  const detail::WordCache cache;
  const auto count_wrong = [&] {
    Index wrong = 0;
    for (Index i = 0; i < 150'000; ++i) {
      // More words than slots, each met twice in a row, with up to 12 ids and up to 35 letters.
      const RandomStream draw = RandomStream(1).at(i / 2);
      std::string word = std::to_string(draw.bits(0)).substr(0, static_cast<std::size_t>(draw.below(13, 1)));
      word.append(static_cast<std::size_t>(draw.below(24, 2)), '-');
      List<Token> found{7};
      List<Token> expected{7};
      cache.append_ids(model, word, found);
      model.append_ids(word, expected);
      wrong += found == expected ? 0 : 1;
    }
    return wrong;
  };
  std::future<Index> other = std::async(std::launch::async, count_wrong);
  CHECK(count_wrong() == 0);
  CHECK(other.get() == 0);
}

}  // namespace
}  // namespace io_test
