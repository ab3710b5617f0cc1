#include <numeric>
#include <set>

#include <switchyard/training/pairs_dataset.hpp>
#include <switchyard/training/text_dataset.hpp>

#include "support/catch.hpp"
#include "support/temporary_folder.hpp"

namespace switchyard::test::data {

std::string replaced(std::string_view text, char letter, std::string_view by) {
  std::string result;
  for (const char c : text) result += c == letter ? std::string(by) : std::string(1, c);
  return result;
}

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

TEST_CASE("span corruption turns 568 tokens into 512 inputs and 114 targets") {
  const SpanCorruption corruption;
  REQUIRE(corruption.raw_length(512) == 568);
  List<Token> tokens(568);
  std::iota(tokens.begin(), tokens.end(), 2);
  Batch batch;
  corruption.add_to(batch, tokens, 32099, RandomStream(GENERATE(1U, 2U, 3U)));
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
    SpanCorruption{}.add_to(batch, tokens, 99, RandomStream(1).at(length));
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
    CHECK(std::equal(asked.begin(), asked.end(), seen.begin(), seen.end()));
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
  const Corpus corpus = Corpus::from_files({folder.write("a.txt", saved), folder.write("b.txt", saved)});
  CHECK(corpus.read({0, corpus.size()}) == clean + clean);
  CHECK(corpus.read({8000, 40000}) == (clean + clean).substr(8000, 32000));
  CHECK(corpus.fingerprint() == Corpus::from_text(clean + clean).fingerprint());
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

TEST_CASE("pairs read the same in every format, however they were saved") {
  const List<TextPair> expected{{"a, b", "say \"hi\""}, {"two\nlines", "é;7"}};
  const auto [name, clean] = GENERATE(table<std::string, std::string>({
      {"p.jsonl",
       "{\"input\": \"a, b\", \"target\": \"say \\\"hi\\\"\"}\n\n{\"id\": 2, \"Target\": \"é;7\", \"INPUT\": "
       "\"two\\nlines\"}\n"},
      {"p.csv", "input,target\n\"a, b\",\"say \"\"hi\"\"\"\n\n,\n\"two\nlines\",é;7\n"},
      {"P.CSV", "My pairs;;\n\nId; Target ;INPUT\n1;\"say \"\"hi\"\"\";a, b\n2;\"é;7\";\"two\nlines\"\n"},
      {"p.csv", "\"a, b\",\"say \"\"hi\"\"\",\n\"two\nlines\",é;7,\n"},
      {"p.tsv", "a, b\t\"say \"\"hi\"\"\"\n\"two\nlines\"\té;7\n"},
  }));
  const TemporaryFolder folder;
  for (const std::string& saved :
       {clean, replaced(clean, '\n', "\r\n"), "\xEF\xBB\xBF" + clean, clean.substr(0, clean.size() - 1)}) {
    INFO(saved);
    CHECK(read_pairs(folder.write(name, saved)).pairs == expected);
  }
}

TEST_CASE("a TSV file's own quotation marks are kept, and columns can be named") {
  const TemporaryFolder folder;
  CHECK(read_pairs(folder.write("p.tsv", "\"Hi,\" he said\tSalut\n5\" disk\tdisque\n")).pairs ==
        List<TextPair>{{"\"Hi,\" he said", "Salut"}, {"5\" disk", "disque"}});
  CHECK(read_pairs(folder.write("p.csv", "fr,en\noui,yes\n"), {{"en"}, {"fr"}}).pairs ==
        List<TextPair>{{"yes", "oui"}});
}

TEST_CASE("a bad row is reported with its file and line") {
  const TemporaryFolder folder;
  const auto read = [&](const std::string& name, const std::string& text) {
    return read_pairs(folder.write(name, text));
  };
  CHECK_THROWS_WITH(read("p.csv", "input,target\n\"a\nb\",c\n\nd,e,f\n"),
                    names("p.csv, line 5: expected 2 fields"));
  CHECK_THROWS_WITH(read("p.csv", "input,target\na,b\n\"c,d\ne,f\n"),
                    names("p.csv, line 3: a quotation mark"));
  CHECK_THROWS_WITH(read("p.csv", "a,b\ncaf\xE9,b\n"), names("p.csv, line 2: this is not UTF-8"));
  CHECK_THROWS_WITH(read("p.csv", "input,target\n"), names("no rows"));
  CHECK_THROWS_WITH(read("p.tsv", "a\tb\r\nc\r\n"),
                    names("p.tsv, line 2: expected 2 fields separated by tabs, got 1"));
  CHECK_THROWS_WITH(read("p.jsonl", "\n{\"input\": \"a\"}\n"),
                    names("p.jsonl, line 2: there is no key \"target\""));
  CHECK_THROWS_WITH(read("p.jsonl", "{\"input\": \"a\", \"target\": null}\n"),
                    names("line 1: \"target\" must be text"));
  CHECK_THROWS_WITH(read("p.jsonl", "{\"input\": \"a\",\n"),
                    names("line 1: expected one JSON object a line"));
  CHECK_THROWS_WITH(read("p.csv", "input,note,target,id\nc,d,2\n"), names("line 2: expected 4 fields"));
  CHECK_THROWS_WITH(read("p.csv", "question,answer,source\na,b,c\n"),
                    names("line 1: either \"source\" or \"question\""));
  CHECK_THROWS_WITH(read("p.tsv", "chat\tcat\nquestion\tanswer\noui\tyes\n"),
                    names("line 2: this could be a pair"));
  CHECK_THROWS_WITH(read("p.tsv", "a\t\"b\nc\td\ne\tf\"\n"), names("line 1: a quotation mark opens a field"));
  CHECK_THROWS_WITH(read("p.csv", "a,b\n" + std::string(16 << 20, 'c')),
                    names("line 2: a line may have at most"));
  CHECK_THROWS_WITH(read("p.jsonl", std::string(1'000'000, '[')), names("line 1: expected one JSON object"));
  CHECK_THROWS_WITH(read("p.xlsx", "a,b\n"), names("extension"));
}

TEST_CASE("pairs that are too long are cut, keep their end token, and are counted") {
  const List<TextPair> pairs{{"abc", "de"}, {"abcd", "de"}, {"abcd", "def"}, {"", ""}};
  const PairsDataset made = pairs_dataset(pairs, Tokenizer::bytes(), {4, 3});
  CHECK(made.truncated == 2);
  Batch batch;
  made.dataset.add(2, {}, batch);
  CHECK(batch.inputs.ids == Tokenizer::bytes().encode("abc"));
  CHECK(batch.labels == Tokenizer::bytes().encode("de"));
}

}  // namespace switchyard::test::data
