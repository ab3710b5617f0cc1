#include <switchyard/training/pairs_dataset.hpp>

#include "replaced.hpp"
#include "support/catch.hpp"
#include "support/temporary_folder.hpp"

namespace switchyard::test::pairs {

using Pairs = List<TextPair>;
using Names = List<std::string>;

PairsFile read(const std::string& name, const std::string& text, const PairColumns& columns = {}) {
  const TemporaryFolder folder;
  return read_pairs(folder.write(name, text), columns);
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

TEST_CASE("a column of text is not left out unasked") {
  const auto [name, text, column] = GENERATE(table<std::string, std::string, std::string>({
      {"p.csv", "instruction,input,output\nadd,,2\nadd,1 1,2\n", "instruction"},
      {"p.csv", "question,context,answer\nwho,7,me\n", "context"},
      {"p.tsv", "prefix\tinput_text\ttarget_text\nfix\ta\tb\nfix\tc\td\n", "prefix"},
      {"p.csv", "step,input,target\ncopy:,a,b\ncopy:,c,d\n", "step"},
      {"p.csv", "input,second,target\nred,boat,x\nblue,kite,y\n", "second"},
      {"p.csv", "input,背景,target\na,今天下雨,x\nb,明天晴,y\n", "背景"},
      {"p.csv", "input,category,target\na,one that is a whole sentence,x\n", "category"},
      {"p.csv", "input,target,\na,b,some more words\n", "column 3"},
      {"p.jsonl",
       R"({"prompt": "a", "response": "b"})"
       "\n"
       R"({"system": "Be brief", "prompt": "c", "response": "d"})",
       "system"},
      {"p.jsonl", R"({"input": "a", "target": "b", "options": ["x", "y"]})", "options"},
      {"p.jsonl", R"({"input": "a", "target": "b", "more": {"story": "It was late"}})", "more.story"},
  }));
  CHECK_THROWS_WITH(read(name, text), names('"' + column + '"') && names("PairColumns::input"));
}

TEST_CASE("ids, scores and tags are left out, and named") {
  const PairsFile file = read("p.csv",
                              ",id,question,answer,score,source,category,seen,link,mood,label,context\n"
                              "0,first,a,b,0.5,the web,open qa,2024-01-02 10:00,https://a.example/x,calm,1,\n"
                              "1,q-2,c,d,NaN,the web,maths,True,ab12f,calm,0,\n");
  CHECK(file.pairs == Pairs{{"a", "b"}, {"c", "d"}});
  CHECK(file.input_columns == Names{"question"});
  CHECK(file.target_columns == Names{"answer"});
  CHECK(file.unused_columns ==
        Names{"column 1", "id", "score", "source", "category", "seen", "link", "mood", "label", "context"});
  CHECK(read("p.csv", "instruction,input,output\na,,b\n").input_columns == Names{"instruction"});
}

TEST_CASE("named columns are joined in their order, without the empty ones") {
  const std::string rows = R"({"a": "1", "b": "2", "c": {"d": "3", "e": "x"}, "rest": "left out now"}
{"a": "", "b": "4", "c": {"d": null, "e": "y"}}
{"a": "5", "c": {"e": "z"}})";
  const PairsFile file = read("p.jsonl", rows, {{"B", "a"}, {"c.d", "c.e"}});
  CHECK(file.pairs == Pairs{{"2 1", "3 x"}, {"4", "y"}, {"5", "z"}});
  CHECK(file.unused_columns == Names{"rest"});
  CHECK_THROWS_WITH(read("p.jsonl", rows, {{"a", "f"}, {"b"}}), names("no column \"f\"") && names("\"c.d\""));
  CHECK_THROWS_WITH(read("p.csv", "question,context,answer\na,b,c\n", {{}, {"answer"}}),
                    names("\"context\""));
  CHECK_THROWS_WITH(read("p.csv", "input,output,answer\na,b,c\n"), names("could be the target"));
  CHECK_THROWS_WITH(read("p.csv", "a,a,target\n1,2,3\n", {{"a"}}), names("two columns are called \"a\""));
  CHECK_THROWS_WITH(read("p.jsonl", R"({"input": "a", "input": "b", "target": "c"})"), names("twice"));
  CHECK(read("p.csv", "\"x, y\",target\na,b\n", {{"x", " y"}}).pairs == Pairs{{"a", "b"}});
}

TEST_CASE("a header with unknown names does not become a pair") {
  const std::string header =
      GENERATE("target,english", "gloss,input", "Question:,Answer:", "en,de", "English sentence,Yours", "0,1",
               "Frage,Antwort", "lhs_a,rhs_b", "问题,答案", "My pairs,\nen,de");
  INFO(header);
  const std::string text = header + "\nwhat is it?,red\nwhere is it?,here\n";
  CHECK_THROWS_WITH(read("p.csv", text), names("looks like a header"));
  CHECK_THROWS_WITH(read("p.csv", replaced(text, ',', ";")), names("looks like a header"));
  CHECK_THROWS_WITH(read("p.tsv", replaced(text, ',', "\t")), names("looks like a header"));
}

TEST_CASE("a first row like the others is a pair") {
  const std::string text =
      GENERATE("cat,chat\ndog,chien\nbird,oiseau\n", "0,1\n1,2\n2,3\n",
               "Go.,Va !\nI see.,Je vois.\nI won!,Gagné !\n", "good,yes\nbad,no\nfine,yes\n");
  CHECK(read("p.csv", text).pairs.size() == 3);
}

TEST_CASE("fields keep their spaces, and numbers their spelling") {
  CHECK(read("p.csv", " input , target\n a ,\t  b\n , \n").pairs == Pairs{{" a ", "\t  b"}});
  CHECK(read("p.csv", "input, target\na, b\nc,   d\n").pairs == Pairs{{"a", "b"}, {"c", "  d"}});
  CHECK(read("p.tsv", "input\ttarget\n a \t  b\n").pairs == Pairs{{" a ", "  b"}});
  const std::string number =
      GENERATE("2.50", "1e3", "-0", "1E+999", "123456789012345678901234567890", "true");
  const std::string row =
      R"({"x": [NaN, 1], "y": -Infinity, "input": "NaN \" 1.0\\", "target": )" + number + "}";
  CHECK(read("p.jsonl", row).pairs == Pairs{{R"(NaN " 1.0\)", number}});
  CHECK(read("p.json", "[" + row + "]").pairs == Pairs{{R"(NaN " 1.0\)", number}});
}

TEST_CASE("a bad value in a JSON array is reported with its line") {
  const auto with = [](const std::string& row) {
    return read("p.json",
                "[\n"
                R"({"input": "a", "target": "b", "x": [{}]},)"
                "\n" +
                    row + "\n]");
  };
  CHECK_THROWS_WITH(with(R"({"input": "a", "target": NaN})"),
                    names("line 3: \"target\" must be text, got NaN"));
  CHECK_THROWS_WITH(with(R"({"input": ["a"], "target": 1})"),
                    names("line 3: \"input\" must be text, got a list"));
  CHECK_THROWS_WITH(with(R"({"input": "a", "target": 1.2.3})"), names("line 3: "));
  CHECK_THROWS_WITH(with(R"({"input": "a" "target": 1})"), names("line 3: expected"));
  CHECK_THROWS_WITH(read("p.json", "[]"), names("no rows"));
}

TEST_CASE("a JSON array may be one line of any length") {
  std::string text = "[";
  for (int i = 0; i < 17; ++i) text += R"({"input": ")" + std::string(1'000'000, 'a') + R"(", "target": 1},)";
  text.back() = ']';
  CHECK(read("p.json", text).pairs.size() == 17);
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
