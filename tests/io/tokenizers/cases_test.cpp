// Each kind of tokenizer against what transformers makes of the same files.
#include "io/tokenizers/cases.hpp"

#include <switchyard/io/hub.hpp>

#include "io/io_support.hpp"

namespace io_test {
namespace {

void check_against_transformers(const Tokenizer& tokenizer, const std::filesystem::path& folder) {
  INFO(folder);
  const JsonObject expected = JsonObject::read(folder / "expected.json");
  CHECK(tokenizer.size() == expected.get<Index>("size"));
  CHECK(tokenizer.end_id() == expected.find<Index>("end"));
  CHECK(tokenizer.pad_id() == expected.find<Index>("pad"));
  CHECK(tokenizer.has_chat_template() == expected.get<bool>("has_chat_template"));
  for (const json& result : expected.at("results")) {
    const auto text = result["text"].get<std::string>();
    INFO(text);
    const List<Token> ids = result["ids"].get<std::vector<Token>>();
    CHECK(tokenizer.encode(text) == ids);
    CHECK(tokenizer.decode(ids) == result["decoded"].get<std::string>());
  }
}

List<std::string> names_of_cases() {
  List<std::string> found;
  for (const auto& entry : std::filesystem::directory_iterator(tokenizer_cases))
    found.push_back(entry.path().filename());
  REQUIRE(found.size() >= 20);
  return found;
}

TEST_CASE("every kind of tokenizer gives transformers' ids and text, and so does its copy beside any model") {
  const TemporaryFolder saved;  // each replaces the one before
  for (const std::string& name : names_of_cases()) {
    check_against_transformers(tokenizer_case(name), tokenizer_cases / name);
    tokenizer_case(name).save(saved.path());
    for (const char* model_type : {"t5", "granitemoe", "olmoe"}) {
      saved.write("config.json", json{{"model_type", model_type}}.dump());
      check_against_transformers(Tokenizer::from_folder(saved.path()), tokenizer_cases / name);
    }
  }
}

// published_test.py makes the folders, runs this, and opens what it saves.
TEST_CASE("published tokenizers give transformers' ids and text", "[.][published]") {
  for (const auto& entry :
       std::filesystem::directory_iterator(detail::environment("SWITCHYARD_TOKENIZERS"))) {
    const Tokenizer tokenizer = Tokenizer::from_folder(entry);
    check_against_transformers(tokenizer, entry);
    tokenizer.save(entry.path() / "saved");
  }
}

TEST_CASE("a text's ids are its bare ids between the opening and the closing") {
  const auto [name, opening, closing] =
      GENERATE(table<std::string, List<Token>, List<Token>>({{"granite", {}, {}},
                                                             {"mixtral", {1}, {}},
                                                             {"codet5", {1}, {2}},
                                                             {"madlad", {}, {2}},
                                                             {"byt5", {}, {1}}}));
  const Tokenizer tokenizer = tokenizer_case(name);
  CHECK(tokenizer.opening() == opening);
  CHECK(tokenizer.closing() == closing);
  const List<Token> ids = tokenizer.encode("one <unk> expert");
  CHECK(tokenizer.encode_bare("one <unk> expert") ==
        std::vector(ids.begin() + opening.size(), ids.end() - closing.size()));
}

TEST_CASE("a text that is cut before a space gives the whole text's ids") {
  const std::string_view text = "The router sends <tool> each  token to one word expert";
  for (const std::string& name : names_of_cases()) {
    const Tokenizer tokenizer = tokenizer_case(name);
    for (const char* rest : {" router", " to one", " expert"}) {
      INFO(name << " before" << rest);
      List<Token> ids = plain_ids(tokenizer, text.substr(0, text.find(rest)));
      tokenizer.append_bare(text.substr(text.find(rest)), ids, true);
      CHECK(ids == plain_ids(tokenizer, text));
    }
  }
}

TEST_CASE("a text that continues another gets no space in front") {
  const Tokenizer tokenizer = tokenizer_case(GENERATE("gpt2", "mixtral", "mixtral_prepend", "llama", "mt5"));
  const List<Token> prompt = plain_ids(tokenizer, "one");
  List<Token> ids;
  tokenizer.append_bare("rout", ids, true);
  CHECK(tokenizer.decode_after(prompt, ids) == "rout");
  CHECK(tokenizer.decode_after(prompt, plain_ids(tokenizer, "rout")) == " rout");
}

TEST_CASE("raw text has added tokens, but no special ones") {
  const Tokenizer qwen = tokenizer_case("qwen");
  CHECK(plain_ids(qwen, "<tool>") == List<Token>{qwen.size() - 1});
  CHECK(qwen.decode(plain_ids(qwen, "<|user|><|endoftext|>"), false) == "<|user|><|endoftext|>");
  const Tokenizer mt5 = tokenizer_case("mt5");
  CHECK(mt5.encode_bare("<extra_id_1>") == List<Token>{mt5.sentinel(1)});
  CHECK(mt5.decode(plain_ids(mt5, "one <extra_id_1> </s>"), false) == "one <extra_id_1> </s>");
  CHECK(mt5.decode(mt5.encode("one <extra_id_1> expert"), false) == "one expert");
}

TEST_CASE("sentinels are found wherever a tokenizer keeps them") {
  const Tokenizer tokenizer = tokenizer_case(GENERATE("mt5", "codet5", "ul2", "t5_added", "t5_added_older"));
  REQUIRE(tokenizer.sentinels() == 12);
  CHECK(tokenizer.encode_bare("<extra_id_0>") == List<Token>{tokenizer.sentinel(0)});
  CHECK(tokenizer.encode_bare("<extra_id_11>") == List<Token>{tokenizer.sentinel(11)});
}

TEST_CASE("ByT5's spans are marked by its last bytes, as in its pre-training") {
  const Tokenizer tokenizer = tokenizer_case(GENERATE("byt5", "byt5_saved", "byt5_saved_older"));
  CHECK(tokenizer.is_bytes());
  CHECK(tokenizer.encode_bare("<extra_id_0><extra_id_1>") == List<Token>{259, 260});
  CHECK(tokenizer.sentinel(0) == 258);
  CHECK(tokenizer.sentinel(99) == 159);
}

TEST_CASE("streamed text only grows, apart from an unfinished character") {
  const Tokenizer tokenizer = tokenizer_case(GENERATE("granite", "mixtral", "mixtral_prepend", "byt5"));
  const std::string answer = " sends  ☃🚂 to one";
  const List<Token> prompt = tokenizer.encode("The router");
  List<Token> ids;
  tokenizer.append_bare(answer, ids, true);
  CHECK(tokenizer.decode_after(prompt, ids) == answer);
  for (std::size_t count = 0; count < std::span(ids).size(); ++count) {
    std::string text = tokenizer.decode_after(prompt, std::span(ids).first(count));
    if (text.ends_with("\uFFFD")) text.resize(text.size() - 3);
    CHECK(answer.starts_with(text));
  }
}

TEST_CASE("what a tokenizer cannot spell is reported with its own unknown id") {
  const Tokenizer tokenizer = tokenizer_case(GENERATE("madlad", "without_byte_fallback"));
  CHECK(tokenizer.unknown_id() == 0);
  CHECK(tokenizer.unknown_runs("one ☃☃ <unk> to🚂") == List<std::string>{"☃☃", "🚂"});
}

TEST_CASE("bytes that are not UTF-8 are read as U+FFFD") {
  const Tokenizer tokenizer = tokenizer_case(GENERATE("granite", "qwen", "mixtral", "t5_added"));
  CHECK(tokenizer.encode("a\xFF b\xE2\x82<left>\xF0") == tokenizer.encode("a\uFFFD b\uFFFD<left>\uFFFD"));
}

TEST_CASE("a long run of anything is encoded, and comes back") {
  const Tokenizer tokenizer = tokenizer_case(GENERATE("qwen", "deepseek", "olmoe", "mixtral"));
  const std::string unit = GENERATE("the", " ", "1", "\u0323\u0307");
  std::string text = "q";
  while (text.size() < 100'000) text += unit;
  CHECK(tokenizer.decode(tokenizer.encode(text)).size() == text.size());
}

TEST_CASE("a long run of unknown characters is one token, and loses nothing around it") {
  const Tokenizer tokenizer = tokenizer_case("t5_added");
  std::string run;
  while (run.size() < 10'000) run += "☃";
  CHECK(tokenizer.encode("one" + run + "to" + run + " expert") == tokenizer.encode("one☃to☃ expert"));
}

TEST_CASE("a tokenizer.json is read with its settings, or alone") {
  const CopiedTokenizer copy("mixtral");
  check_against_transformers(Tokenizer::from_file(copy.path() / "tokenizer.json"), copy.path());
  std::filesystem::remove(copy.path() / "tokenizer_config.json");
  const Tokenizer alone = Tokenizer::from_file(copy.path() / "tokenizer.json");
  CHECK(alone.encode("one </s>") == tokenizer_case("mixtral").encode("one </s>"));
  CHECK_FALSE(alone.end_id().has_value());
}

TEST_CASE("mT5's own class, which transformers 5 lacks, reads as T5's") {
  const CopiedTokenizer copy("mt5");
  patch_json(copy.path() / "tokenizer_config.json", {{"tokenizer_class", "MT5Tokenizer"}});
  check_against_transformers(copy.read(), copy.path());
}

TEST_CASE("files from Windows give the same tokenizer") {
  const CopiedTokenizer copy("gpt2");
  std::filesystem::remove(copy.path() / "config.json");
  for (const char* name : {"merges.txt", "vocab.json", "tokenizer_config.json"}) {
    std::string contents = "\xEF\xBB\xBF";
    for (const char letter : contents_of(copy.path() / name))
      contents += letter == '\n' ? "\r\n" : std::string{letter};
    copy.write(name, contents + "\r\n");
  }
  check_against_transformers(copy.read(), copy.path());
  std::filesystem::remove(copy.path() / "tokenizer_config.json");
  CHECK(Tokenizer::is_in(copy.path()));
}

TEST_CASE("saving keeps chat templates and settings, and no other tokenizer's") {
  const CopiedTokenizer copy("qwen");
  const auto saved_config = [&](const Tokenizer& tokenizer) {
    tokenizer.save(copy.path());
    return JsonObject::read(copy.path() / "tokenizer_config.json").values();
  };
  CHECK(saved_config(copy.read())["chat_template"] ==
        contents_of(tokenizer_cases / "qwen/chat_template.jinja"));
  CHECK(saved_config(tokenizer_case("granite"))["padding_side"] == "left");
  saved_config(tokenizer_case("mixtral"));
  CHECK_FALSE(copy.read().has_chat_template());
  copy.write("additional_chat_templates/tools.jinja", "{{ tools }}");
  CHECK(saved_config(copy.read())["chat_template"] ==
        json::parse(R"([{"name": "tools", "template": "{{ tools }}"}])"));
}

}  // namespace
}  // namespace io_test
