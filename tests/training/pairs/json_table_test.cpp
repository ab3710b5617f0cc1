#include "read_text.hpp"

namespace switchyard::test::pairs {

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
  CHECK_THROWS_WITH(with(R"({"input": ["a", "b"], "target": 1})"),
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

TEST_CASE("NaN is an empty cell among joined columns") {
  const std::string row = R"({"a": "x", "b": NaN, "c": Infinity, "target": "y"})";
  CHECK(read("p.jsonl", row, {{"b", "a"}}).pairs == Pairs{{"x", "y"}});
  CHECK_THROWS_WITH(read("p.jsonl", row, {{"a", "c"}}), names("got Infinity"));
}

TEST_CASE("a list gives its only item, or the one that is named") {
  const std::string one = R"({"question": "a", "answers": {"text": ["b"]}})"
                          "\n";
  const std::string three = R"({"answers": {"text": [2.50, ["c"], "d"]}, "question": "e"})";
  CHECK(read("p.jsonl", one, {{}, {"answers.text"}}).pairs == Pairs{{"a", "b"}});
  CHECK(read("p.jsonl", one + three, {{}, {"Answers.text.0"}}).pairs == Pairs{{"a", "b"}, {"e", "2.50"}});
  CHECK(read("p.jsonl", three, {{"answers.text.2", "question"}, {"answers.text.0"}}).pairs ==
        Pairs{{"d e", "2.50"}});
  CHECK_THROWS_WITH(read("p.jsonl", one + three, {{}, {"answers.text"}}),
                    names("line 2") && names("\"answers.text.0\""));
  CHECK_THROWS_WITH(read("p.jsonl", one + three, {{}, {"answers.text.2"}}), names("line 1: there is no key"));
  for (const std::string list : {"[]", "[null]", "[NaN]", R"([["a"]])", R"([{"a": "b"}])"})
    CHECK_THROWS_WITH(read("p.jsonl", R"({"input": "a", "target": )" + list + "}"), names("got a list"));
}

}  // namespace switchyard::test::pairs
