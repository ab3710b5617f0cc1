#include <numeric>
#include <set>

#include <switchyard/training/pairs_dataset.hpp>
#include <switchyard/training/text_dataset.hpp>

#include "io/tokenizers/cases.hpp"
#include "support/catch.hpp"
#include "support/temporary_folder.hpp"
#include "training/data/replaced.hpp"

namespace switchyard::test::data {

std::string numbered_lines(int count) {
  std::string text;
  for (int i = 0; i < count; ++i) text += concat("this is line ", i, " of the text\n");
  return text;
}

/// Puts the target's spans back in place of their sentinels.
List<Token> mended(const Batch& batch, Token least_sentinel) {
  List<Token> tokens;
  auto label = batch.labels.begin();
  for (const Token id : batch.inputs.ids) {
    if (id == end_token) break;
    if (id < least_sentinel) {
      tokens.push_back(id);
      continue;
    }
    REQUIRE(*label++ == id);
    while (*label != end_token && *label < least_sentinel) tokens.push_back(*label++);
  }
  return tokens;
}

SpanCorruption::Markers counting_down_from(Token first) {
  SpanCorruption::Markers markers{{}, end_token};
  for (Index i = 0; i < 30; ++i) markers.sentinels.push_back(first - i);
  return markers;
}

TEST_CASE("span corruption turns 568 tokens into 512 inputs and 114 targets") {
  const SpanCorruption corruption;
  REQUIRE(corruption.raw_length(512) == 568);
  List<Token> tokens(568);
  std::ranges::iota(tokens, 2);
  Batch batch;
  corruption.add_to(batch, tokens, counting_down_from(32099), RandomStream(GENERATE(1U, 2U, 3U)));
  CHECK(batch.inputs.ids.size() == 512);
  CHECK(batch.labels.size() == 114);
  CHECK(batch.inputs.ids[0] == 2);
  CHECK(batch.labels[0] == 32099);
  CHECK(batch.inputs.ids[510] == 32099 - 27);
  CHECK(batch.inputs.ids.back() == end_token);
  CHECK(batch.labels.back() == end_token);
  CHECK(mended(batch, 32000) == tokens);
}

TEST_CASE("span corruption loses nothing at any length") {
  for (Index length = 0; length < 60; ++length) {
    const List<Token> tokens(length, 7);
    Batch batch;
    SpanCorruption{}.add_to(batch, tokens, counting_down_from(99), RandomStream(1).at(length));
    CHECK(mended(batch, 50) == tokens);
    CHECK(batch.inputs.ids.size() == SpanCorruption{}.lengths(length).input);
  }
}

TEST_CASE("a shuffle is a permutation, and a split shares no example") {
  for (const Index size : {1, 2, 3, 16, 17, 41, 1000}) {
    std::set<Index> seen;
    Index unmoved = 0;
    for (Index i = 0; i < size; ++i) {
      seen.insert(shuffled(i, size, RandomStream(5)));
      unmoved += shuffled(i, size, RandomStream(5)) == i ? 1 : 0;
    }
    CHECK(std::ssize(seen) == size);
    CHECK(*seen.rbegin() == size - 1);
    CHECK(unmoved < 6);
    if (size == 1) continue;

    std::multiset<Index> asked;
    const DataSplit split = hold_out({size, [&](Index i, RandomStream, Batch&) { asked.insert(i); }});
    Batch unused;
    for (const Dataset* part : {&split.training, &split.heldout}) {
      for (Index i = 0; i < part->size; ++i) part->add(i, {}, unused);
    }
    CHECK(std::ranges::equal(asked, seen));
    CHECK(split.heldout.size == std::max<Index>(1, size / 20));
  }
}

TEST_CASE("a text reads the same however it was saved") {
  const std::string clean =
      std::string(8191, 'x') + "\n\xE9 is not UTF-8\n\n" + numbered_lines(1000);  // a CRLF across two chunks
  const List<std::string> forms{clean, replaced(clean, '\n', "\r\n"), replaced(clean, '\n', "\r"),
                                "\xEF\xBB\xBF" + clean, clean.substr(0, clean.size() - 1)};
  const std::string& saved = forms[GENERATE(0, 1, 2, 3, 4)];
  const TemporaryFolder folder;
  const std::filesystem::path first = folder.write("a.txt", saved);
  const Corpus corpus = Corpus::from_files({first, folder.write("b.txt", replaced(saved, 'x', "y"))});
  const std::string both = clean + replaced(clean, 'x', "y");
  CHECK(corpus.read({0, corpus.size()}) == both);
  CHECK(corpus.read({8000, 40000}) == both.substr(8000, 32000));
  CHECK(corpus.fingerprint() == Corpus::from_text(both).fingerprint());
  CHECK_THROWS_WITH(Corpus::from_files({first, folder.write("copy.txt", clean)}),
                    names("copy.txt: has the same text"));
  CHECK_THROWS_WITH(Corpus::from_files({first, first}), names("give it once"));
  CHECK(corpus.fingerprint() != Corpus::from_text(clean).fingerprint());
}

TEST_CASE("text that cannot be trained on is refused by name") {
  const TemporaryFolder folder;
  const auto open = [&](const std::string& contents) {
    return Corpus::from_files({folder.write("text.txt", contents)});
  };
  CHECK_THROWS_WITH(Corpus::from_files({folder.path() / "absent.txt"}),
                    names("absent.txt: there is no such file"));
  CHECK_THROWS_WITH(Corpus::from_files({folder.path()}), names("not a regular file"));
  CHECK_THROWS_WITH(open(""), names("text.txt: is empty"));
  CHECK_THROWS_WITH(open("\xEF\xBB\xBF \r\n"), names("text.txt: is empty"));
  CHECK_THROWS_WITH(open({"\xFF\xFEh\0i\0", 6}), names("UTF-16"));
  CHECK_THROWS_WITH(open({"\x1F\x8B\x08\0", 4}), names("unpack"));
  CHECK_THROWS_WITH(hold_out(span_corruption_dataset(open("short"), Tokenizer::bytes(), 64)),
                    names("too short"));
  CHECK_THROWS_WITH(span_corruption_dataset(open("short"), Tokenizer::bytes(), 4096), names("sentinels"));
}

TEST_CASE("a text's windows cover it once, in bytes and in pieces") {
  const Corpus corpus = Corpus::from_text(numbered_lines(400));
  const Tokenizer tokenizer = GENERATE(true, false) ? Tokenizer::bytes() : train_tokenizer(corpus, 40);
  const Dataset dataset = span_corruption_dataset(corpus, tokenizer, 200);
  List<Token> found;
  for (Index i = 0; i < dataset.size; ++i) {
    Batch batch;
    dataset.add(i, RandomStream(1).at(i), batch);
    CHECK(batch.inputs.ids.size() <= 200);
    for (const Token token : mended(batch, tokenizer.size() - tokenizer.sentinels())) found.push_back(token);
  }
  List<Token> expected;
  tokenizer.append_plain(numbered_lines(400), expected);
  CHECK(found == expected);
}

TEST_CASE("span corruption uses the tokenizer's own sentinels and end token") {
  const auto [name, sentinel, end] =
      GENERATE(table<std::string, Token, Token>({{"codet5", 523, 2}, {"byt5", 258, 1}}));
  const Corpus corpus = Corpus::from_text(numbered_lines(40));
  const Dataset dataset = span_corruption_dataset(corpus, tokenizer_case(name), 64);
  Batch batch;
  dataset.add(1, RandomStream(1), batch);
  CHECK(batch.labels[0] == sentinel);
  CHECK(std::ranges::count(batch.inputs.ids, sentinel - 1) == 1);
  CHECK(batch.inputs.ids.back() == end);
  CHECK(batch.labels.back() == end);
  CHECK(dataset.fingerprint != span_corruption_dataset(corpus, Tokenizer::bytes(), 64).fingerprint);
}

TEST_CASE("a tokenizer with other ids than T5's is checked against the text") {
  const Corpus corpus = Corpus::from_text("one ☃☃ expert");
  CHECK(unknown_text(corpus, tokenizer_case("madlad")).example == "☃☃");
  CHECK_THROWS_WITH(span_corruption_dataset(corpus, tokenizer_case("madlad"), 64), names("has no sentinels"));
}

TEST_CASE("a file that changes under a corpus is an error, and never other text") {
  namespace fs = std::filesystem;
  const TemporaryFolder folder;
  const std::string text = numbered_lines(1000);
  const fs::path file = folder.write("book.txt", text);
  const auto written = fs::last_write_time(file);
  const Corpus corpus = Corpus::from_files({file});
  std::string other = text;
  other[20'000] = '#';

  SECTION("rewritten to the same length and time") {
    fs::last_write_time(folder.write("book.txt", other), written);
  }
  SECTION("renamed over") { fs::rename(folder.write("new.txt", other), file); }
  SECTION("cut short") { fs::resize_file(file, 10'000); }
  SECTION("removed") { fs::remove(file); }
  CHECK_THROWS_WITH(corpus.read({19'990, 20'010}), names("book.txt: "));

  folder.write("book.txt", text + "and more\n");
  CHECK(corpus.read({0, corpus.size()}) == text);
}

TEST_CASE("text that the tokenizer cannot spell is counted, and refused unless allowed") {
  const Tokenizer tokenizer = train_tokenizer(Corpus::from_text(numbered_lines(400)), 40);
  const Corpus mixed = Corpus::from_text(replaced(numbered_lines(10), '\n', " ঘুড়িগুলো\n"));
  const UnknownText unknown = unknown_text(mixed, tokenizer);
  CHECK(unknown.unknown_tokens == 10);
  CHECK(unknown.character_share() == Approx(9.0 / 29));
  CHECK_THROWS_WITH(span_corruption_dataset(mixed, tokenizer, 32), names("the text are unknown"));
  CHECK(span_corruption_dataset(mixed, tokenizer, 32, {}, IfUnknown::allow).size > 0);
  CHECK(unknown_text(mixed, Tokenizer::bytes()).unknown_tokens == 0);

  CHECK_FALSE(UnknownText{.tokens = 4, .unknown_tokens = 1, .unknown_spaces = 1}.is_large());

  const List<TextPair> pairs{{"this <unk> <unk>", "মেঘ"}, {"line<extra_id_0>", "the"}};
  CHECK_THROWS_WITH(pairs_dataset(pairs, tokenizer), names("the targets are unknown") && names("মেঘ"));
  const PairsDataset made = pairs_dataset(pairs, tokenizer, {}, IfUnknown::allow);
  CHECK(made.unknown_inputs.unknown_tokens == 0);
  CHECK(made.unknown_targets.character_share() == 0.5);

  List<TextPair> mostly_known(20, {"this is", "the text"});
  mostly_known.push_back({"the মেঘ", "line"});
  CHECK(pairs_dataset(mostly_known, tokenizer).unknown_inputs.unknown_tokens == 1);
}

}  // namespace switchyard::test::data
