#include <switchyard/training/pairs_dataset.hpp>

#include "read_text.hpp"
#include "training/data/replaced.hpp"

namespace switchyard::test::pairs {

TEST_CASE("a CSV file without a header may have semicolons or tabs, unless commas would serve too") {
  const std::string separator = GENERATE(";", "\t");
  const auto pairs_in = [&](const std::string& text) {
    return read("p.csv", replaced(text, '|', separator)).pairs;
  };
  CHECK(pairs_in("Hello, my world|Hallo Welt\ngood night|gute Nacht\n") ==
        Pairs{{"Hello, my world", "Hallo Welt"}, {"good night", "gute Nacht"}});
  CHECK(pairs_in("\"one|two\",three four\n\"five|six\",seven eight\n") ==
        Pairs{{"one" + separator + "two", "three four"}, {"five" + separator + "six", "seven eight"}});
  CHECK_THROWS_WITH(pairs_in("Paris|2,1\nBerlin|3,6\n"), names("either could separate"));
  CHECK_THROWS_WITH(pairs_in("Hello, world|Hallo Welt\n"), names("header"));
}

TEST_CASE("pairs read the same in every format, however they were saved") {
  const List<TextPair> expected{{"a, b", "say \"hi\""}, {"two\nlines", "é;7"}};
  const auto [name, clean] = GENERATE(table<std::string, std::string>({
      {"p.jsonl",
       "{\"input\": \"a, b\", \"target\": \"say \\\"hi\\\"\"}\n\n{\"id\": 2, \"Target\": \"é;7\", \"INPUT\": "
       "\"two\\nlines\"}\n"},
      {"p.json", R"([{"input": "a, b", "target": "say \"hi\""},)"
                 "\n {\n"
                 R"("input": "two\nlines", "target": "é;7"}])"
                 "\n"},
      {"p.csv",
       "Target Text,source_text\n\"say \"\"hi\"\"\",\"a, b\"\nTarget Text,source_text\né;7,\"two\nlines\"\n"},
      {"p.csv", "\"input\", \"target\"\n\"a, b\", \"say \"\"hi\"\"\"\n\"two\nlines\", é;7\n"},
      {"p.csv", "input,target,n\n\"a, b\",\"say \"\"hi\"\"\",1\n\"two\nlines\",é;7,2\n,,3\n"},
      {"p.csv", "input,target\n\"a, b\",\"say \"\"hi\"\"\"\n\n,\n\"two\nlines\",é;7\n"},
      {"P.CSV", "My pairs;;\n\nId; Target ;INPUT\n1;\"say \"\"hi\"\"\";a, b\n2;\"é;7\";\"two\nlines\"\n"},
      {"p.csv", "\"a, b\",\"say \"\"hi\"\"\",\n\"two\nlines\",é;7,\n"},
      {"p.tsv", "a, b\t\"say \"\"hi\"\"\"\n\"two\nlines\"\té;7\n"},
  }));
  const TemporaryFolder folder;
  for (const std::string& saved : {clean, replaced(clean, '\n', "\r\n"), replaced(clean, '\n', "\r"),
                                   "\xEF\xBB\xBF" + clean, clean.substr(0, clean.size() - 1)}) {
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
  CHECK_THROWS_WITH(read("p.csv", "input,target\n\"a\nb\",c\n\nd,e,f\n"),
                    names("p.csv, line 5: expected 2 fields"));
  CHECK_THROWS_WITH(read("p.csv", "input,target\na,b\n\"c,d\ne,f\n"),
                    names("p.csv, line 3: a quotation mark"));
  CHECK_THROWS_WITH(read("p.csv", "a,b\ncaf\xE9,b\n"), names("p.csv, line 2: this is not UTF-8"));
  CHECK_THROWS_WITH(read("p.csv", "input,target\n"), names("no rows"));
  CHECK_THROWS_WITH(read("p.tsv", "a\tb\r\nc\r\n"),
                    names("p.tsv, line 2: expected 2 fields separated by tabs, got 1"));
  CHECK_THROWS_WITH(read("p.jsonl", "\n{\"input\": 1, \"target\": 2}\n{\"input\": \"a\"}\n"),
                    names("p.jsonl, line 3: there is no key \"target\""));
  CHECK_THROWS_WITH(read("p.jsonl", "{\"input\": \"a\", \"target\": null}\n"),
                    names("line 1: \"target\" must be text"));
  CHECK_THROWS_WITH(read("p.jsonl", "{\"input\": \"a\",\n"),
                    names("line 1: expected one JSON object a line"));
  CHECK_THROWS_WITH(read("p.csv", "input,note,target,id\nc,d,2\n"), names("line 2: expected 4 fields"));
  CHECK_THROWS_WITH(read("p.csv", "question,answer,source\na,b,c\n"),
                    names("line 1: the input may be spread over \"question\", \"source\""));
  CHECK_THROWS_WITH(read("p.tsv", "chat\tcat\nquestion\tanswer\noui\tyes\n"),
                    names("line 2: this could be a pair"));
  CHECK_THROWS_WITH(read("p.tsv", "a\t\"b\nc\td\ne\tf\"\n"), names("line 1: a quotation mark opens a field"));
  CHECK_THROWS_WITH(read("p.csv", "a,b\n" + std::string(16 << 20, 'c')),
                    names("line 2: a line may have at most"));
  CHECK_THROWS_WITH(read("p.jsonl", std::string(1'000'000, '[')), names("line 1: expected one JSON object"));
  CHECK_THROWS_WITH(read("p.csv", "My pairs,\na,b\nc,d\n"), names("line 1: this could be a title"));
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

TEST_CASE("fields keep their spaces, and numbers their spelling") {
  CHECK(read("p.csv", " input , target\n a ,\t  b\n , \n").pairs == Pairs{{" a ", "\t  b"}});
  CHECK(read("p.csv", "input, target\na, b\nc,   d\n").pairs == Pairs{{"a", "b"}, {"c", "  d"}});
  CHECK(read("p.tsv", "input\ttarget\n a \t  b\n").pairs == Pairs{{" a ", "  b"}});
  const std::string number =
      GENERATE("2.50", "1e3", "-0", "1E+999", "123456789012345678901234567890", "true");
  const std::string row =
      R"({"score": [NaN, 1], "y": -Infinity, "input": "NaN \" 1.0\\", "target": )" + number + "}";
  CHECK(read("p.jsonl", row).pairs == Pairs{{R"(NaN " 1.0\)", number}});
  CHECK(read("p.json", "[" + row + "]").pairs == Pairs{{R"(NaN " 1.0\)", number}});
}

TEST_CASE("a file of pairs that cannot fit in memory is refused before it is read") {
  const TemporaryFolder folder;
  const std::filesystem::path file = folder.write("p.tsv", "a\tb\n");
  std::filesystem::resize_file(file, static_cast<std::uintmax_t>(detail::allowed_memory()));  // all a hole
  CHECK_THROWS_WITH(read_pairs(file), names("out of memory") && names("p.tsv"));
}

TEST_CASE("other formats are named by their contents") {
  const std::string name = GENERATE("p.csv", "p.jsonl", "p.dat");
  CHECK_THROWS_WITH(read(name, "PAR1\x15\x04"), names("Parquet") && names("to_json"));
  CHECK_THROWS_WITH(read(name, {"ARROW1\0\0", 8}), names("Arrow"));
  CHECK_THROWS_WITH(read(name, "PK\x03\x04"), names(".xlsx"));
  CHECK_THROWS_WITH(read(name, "\x1F\x8B\x08"), names("gzip"));
  CHECK(read("p.csv", "PAR1,a gene\n").pairs.size() == 1);
}

}  // namespace switchyard::test::pairs
