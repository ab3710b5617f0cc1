#include "read_text.hpp"

namespace switchyard::test::pairs {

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
                              ",id,question,answer,score,source,category,seen,link,lang,label,context\n"
                              "0,first,a,b,0.5,the web,open qa,2024-01-02 10:00,https://a.example/x,en,1,\n"
                              "1,q-2,c,d,NaN,the web,maths,2024-01-03,ab12f,en,0,\n");
  CHECK(file.pairs == Pairs{{"a", "b"}, {"c", "d"}});
  CHECK(file.input_columns == Names{"question"});
  CHECK(file.target_columns == Names{"answer"});
  CHECK(file.unused_columns ==
        Names{"column 1", "id", "score", "source", "category", "seen", "link", "lang", "label", "context"});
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

TEST_CASE("a column of short values is not taken for bookkeeping") {
  const auto [column, first, second] = GENERATE(table<std::string, std::string, std::string>({
      {"expression", R"("3+9")", R"("3-9")"},
      {"smiles", R"("C1CCCCC1")", R"("C1CCCCC1N")"},
      {"numbers", R"("1 4 7")", R"("1,4,7")"},
      {"context", "[1, 2]", "[2, 3]"},
      {"operands", "[1]", "[2]"},
      {"aspect", R"("food")", R"("service")"},
      {"target_lang", R"("German")", R"("German")"},
      {"language", R"("German")", R"("French")"},
      {"topic", R"("trains in the snow")", R"("boats")"},
      {"user", R"("who is it")", R"("not me")"},
      {"source", R"("1+1")", R"("2+2")"},
  }));
  std::string text;
  for (int i = 0; i < 8; ++i)
    text += concat(R"({"input": "q)", i, R"(", "target": "x", ")", column,
                   "\": ", i % 2 == 0 ? first : second, "}\n");
  CHECK_THROWS_WITH(read("p.jsonl", text), names("PairColumns::input \"input," + column + '"'));
}

TEST_CASE("one column of figures is left out, and several are not") {
  const std::string value = GENERATE("-2.5e3", "15%", "true", "2024-01-02T10:00:00Z", "1/2/2024",
                                     "5733be284776f41900661182", "https://a.example/x");
  CHECK(read("p.csv", "input,x,score,target\na," + value + ",1,b\n").pairs == Pairs{{"a", "b"}});
  CHECK_THROWS_WITH(read("p.csv", "question,A,B,answer\na," + value + ",1,B\n"), names("\"question,A,B\""));
}

TEST_CASE("a column that tells equal inputs apart is not left out, unless it only marks the row") {
  const auto with = [](const std::string& column) {
    return read("p.csv", "input," + column + ",target\nsquare,2,4\nsquare,3,9\n");
  };
  for (const std::string column : {"n", "category"})
    CHECK_THROWS_WITH(with(column), names("tells them apart") && names("\"input," + column + '"'));
  for (const std::string column : {"id", "Unnamed: 0", "score"})
    CHECK(with(column).pairs == Pairs{{"square", "4"}, {"square", "9"}});
  CHECK(read("p.csv", "input,split,target\nhi,a,salut\nhi,b,bonjour\nhi,a,coucou\n").pairs.size() == 3);
}

TEST_CASE("the suggested input does not give the target away") {
  for (const std::string text : {"Do: add 1 1 Reply: two</s>", "Reply: two"}) {
    CHECK_THROWS_WITH(
        read("p.csv", "text,instruction,input,output\n" + text + ",add,1 1,two\n"),
        names("\"instruction,input\"") && names("Leave out \"text\", which would put the target"));
  }
  CHECK_THROWS_WITH(read("p.csv", "text,label,label_text\nfine,1,good\n"), names("Leave out \"label_text\""));
  CHECK_THROWS_WITH(read("p.csv", "question,context,answer\nwho,Ann came late,Ann\n"),
                    names("\"question,context\""));
}

}  // namespace switchyard::test::pairs
