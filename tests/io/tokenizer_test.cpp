#include <future>

#include <switchyard/io/tokenizer.hpp>

#include "io/io_support.hpp"
#include "io/tokenizers/cases.hpp"

namespace io_test {

std::string train_sentences() {
  const List<std::string> words{"the", "router", "sends",  "each", "token",
                                "to",  "one",    "expert", "café", "мир"};
  std::string text;
  for (Index i = 0; i < 3000; ++i) {
    text += words[static_cast<Index>(RandomStream(1).uniform(i) * 10)] + (i % 9 == 8 ? "\r\n" : " ");
  }
  return text;
}

Tokenizer trained_on(std::string_view text, Index pieces = 40) {
  return Tokenizer::train({&text, 1}, pieces);
}

TEST_CASE("the byte tokenizer has ByT5's ids") {
  const Tokenizer tokenizer = Tokenizer::bytes();
  CHECK(tokenizer.size() == 384);
  CHECK(tokenizer.encode("") == List<Token>{1});
  CHECK(tokenizer.encode("é<extra_id_0> <extra_id_124><pad></s>") ==
        List<Token>{198, 172, 383, 35, 259, 0, 1});
  CHECK(plain_ids(tokenizer, "</s>") == List<Token>{63, 50, 118, 65});
  CHECK_THROWS_WITH(tokenizer.sentinel(125), names("no sentinel 125"));
  for (const std::string_view text :
       {"<extra_id_125>", "<extra_id_01>", "<extra_id_-1>", "<extra_id_", "<"}) {
    CHECK(tokenizer.encode(text).size() == std::ssize(text) + 1);
  }
}

TEST_CASE("decoding gives valid UTF-8 and leaves out what is not text") {
  const Tokenizer tokenizer = Tokenizer::bytes();
  const List<Token> ids{0, 100, 382, 198, 172, 258, -100, 384, 198, 1};
  CHECK(tokenizer.decode(ids) == "a<extra_id_1>é\uFFFD\uFFFD");
  CHECK(tokenizer.decode(ids, false) == "aé\uFFFD\uFFFD");
}

TEST_CASE("ids finish a character that their prompt has begun") {
  const List<Token> ids = Tokenizer::bytes().encode("a🙂b");
  CHECK(Tokenizer::bytes().decode_after(std::span(ids).first(3), std::span(ids).subspan(3)) == "🙂b");
}

TEST_CASE("a repair of UTF-8 puts one U+FFFD for each error") {
  CHECK(valid_utf8({"a\0é🙂", 8}) == std::string_view("a\0é🙂", 8));
  CHECK(valid_utf8("\xF0\x9F\x99!\xE2\x82") == "\uFFFD!\uFFFD");
  CHECK(valid_utf8("\xC0\xAF \xED\xA0\x80") == "\uFFFD\uFFFD \uFFFD\uFFFD\uFFFD");
  CHECK(utf8_prefix_size("é\xE9 ") == 2);
}

TEST_CASE("spaces are tidied where the tokenizer's config asks for it") {
  const TemporaryFolder folder;
  Tokenizer::bytes().save(folder.path());
  const List<Token> ids = Tokenizer::bytes().encode("it 's late , is n't it ? l ' eau  .");
  CHECK(Tokenizer::from_folder(folder.path()).decode(ids) == "it 's late , is n't it ? l ' eau  .");
  nlohmann::json config = JsonObject::read(folder.path() / "tokenizer_config.json").values();
  config["clean_up_tokenization_spaces"] = true;
  write_json(folder.path() / "tokenizer_config.json", config);
  Tokenizer::from_folder(folder.path()).save(folder.path());
  CHECK(Tokenizer::from_folder(folder.path()).decode(ids) == "it's late, isn't it? l'eau .");
}

TEST_CASE("a trained tokenizer has T5's special ids and gives the text back") {
  const Tokenizer tokenizer = trained_on(train_sentences());
  CHECK_FALSE(tokenizer.is_bytes());
  CHECK(tokenizer.sentinels() == 100);
  CHECK(tokenizer.size() <= 140);
  CHECK(tokenizer.encode("") == List<Token>{1});
  CHECK(plain_ids(tokenizer, "router").size() == 1);
  CHECK(tokenizer.decode(tokenizer.encode("  the\tcafe\u0301 \n мир ")) == "the café мир");

  const Token the = plain_ids(tokenizer, "the")[0];
  const List<Token> ids = tokenizer.encode("the<extra_id_0>the <extra_id_99> <unk></s>");
  CHECK(ids == List<Token>{the, tokenizer.size() - 1, the, tokenizer.size() - 100, 2, 1, 1});
  CHECK(tokenizer.decode(ids) == "the<extra_id_0> the<extra_id_99><unk>");
  CHECK(tokenizer.decode(ids, false) == "the the");
  for (const Token id : plain_ids(tokenizer, "<pad></s><extra_id_0>\xFF"))
    CHECK((id > 1 && id < tokenizer.sentinel(99)));
}

TEST_CASE("tokenizer training is repeatable, and takes any bytes") {
  const TemporaryFolder folder;
  trained_on(train_sentences()).save(folder.path() / "a");
  trained_on(train_sentences()).save(folder.path() / "b");
  CHECK(contents_of(folder.path() / "a/spiece.model") == contents_of(folder.path() / "b/spiece.model"));

  std::string one_line = train_sentences() + "\xFF\xC3";
  std::ranges::replace(one_line, '\n', ' ');
  const Tokenizer from_one_line = trained_on(one_line);
  CHECK(from_one_line.decode(from_one_line.encode("the router sends мир")) == "the router sends мир");
  CHECK(trained_on("\x01\xFF").encode("\x01") == List<Token>{1});
  CHECK_THROWS_WITH(trained_on(" \r\n"), names("the text is empty"));
  CHECK_THROWS_WITH(trained_on("abcdefgh", 5), names("cannot make 5 pieces") && names("ask for more"));
  CHECK_THROWS_WITH(trained_on("abc", -1), names("got -1"));
}

TEST_CASE("the sample of a large corpus is bounded and reaches its end") {
  const std::string early(4'000'000, 'a');
  const std::string late(4'000'000, 'b');
  const List<std::string_view> texts{early, early, early, late};
  std::map<char, double> bytes;
  for (detail::LineSample sample(texts); !sample.done(); sample.Next()) {
    bytes[sample.value()[0]] += static_cast<double>(sample.value().size());
  }
  CHECK(bytes['a'] == Approx(6e6).margin(2048));
  CHECK(bytes['b'] == Approx(2e6).margin(2048));
}

TEST_CASE("a saved tokenizer replaces the folder's, and serves many threads") {
  const TemporaryFolder folder;
  const std::string text = train_sentences() + "<extra_id_3>";
  for (const Tokenizer& tokenizer : {trained_on(text), Tokenizer::bytes(), trained_on(text, 32)}) {
    tokenizer.save(folder.path());
    const Tokenizer read = Tokenizer::from_folder(folder.path());
    CHECK(read.is_bytes() == tokenizer.is_bytes());
    auto other = std::async(std::launch::async, [&] { return read.encode(text); });
    CHECK(read.encode(text) == tokenizer.encode(text));
    CHECK(other.get() == tokenizer.encode(text));
  }
}

TEST_CASE("the byte tokenizer is saved as the last release saved it") {
  const TemporaryFolder folder;
  const std::filesystem::path released = reference_files / "released/version-1/run";
  (GENERATE(true, false) ? Tokenizer::bytes() : Tokenizer::from_folder(released)).save(folder.path());
  CHECK((contents_of(folder.path() / "tokenizer_config.json") ==
         contents_of(released / "tokenizer_config.json")));
}

TEST_CASE("tokenizer.json stands in for spiece.model") {
  const TemporaryFolder folder;
  folder.write("tokenizer_config.json", R"({"extra_ids": 2})");
  const auto read = [&](const std::string& patch) {
    json tokenizer = json::parse(R"({
        "added_tokens": [{"id": 8, "content": "<extra_id_1>"}, {"id": 9, "content": "<extra_id_0>"}],
        "normalizer": {"type": "Sequence", "normalizers": [{"type": "Precompiled", "precompiled_charsmap": ""}]},
        "model": {"type": "Unigram", "vocab": [["<pad>", 0], ["</s>", 0], ["<unk>", 0], ["▁", -1], ["a", -1],
                  ["b", -1], ["▁a", -1.5], ["bb", -9], ["<extra_id_1>", 0], ["<extra_id_0>", 0]]}})");
    tokenizer.merge_patch(json::parse(patch));
    folder.write("tokenizer.json", tokenizer.dump());
    return Tokenizer::from_folder(folder.path());
  };
  CHECK(read("{}").encode("a  bbc<extra_id_0>") == List<Token>{6, 3, 5, 5, 2, 9, 1});
  CHECK(detail::from_base64("AP9hYg==", "test") == std::string{'\0', '\xFF', 'a', 'b'});
  CHECK_THROWS_WITH(read(R"({"model": {"type": "BPE"}})"), names("tokenizer.json") && names("BPE"));
  CHECK_THROWS_WITH(read(R"({"model": {"vocab": [["a"]]}})"), names("a piece and its score"));
  CHECK_THROWS_WITH(read(R"({"normalizer": {"normalizers": [{"type": "Lowercase"}]}})"), names("Lowercase"));
  CHECK(read(R"({"normalizer": null})").encode("a\tbb") == List<Token>{6, 3, 5, 5, 1});

  SECTION("and wins over one that is left from another tokenizer") {
    const TemporaryFolder other;
    trained_on(train_sentences()).save(other.path());
    folder.write("spiece.model", contents_of(other.path() / "spiece.model"));
    CHECK(read("{}").encode("a  bbc<extra_id_0>") == List<Token>{6, 3, 5, 5, 2, 9, 1});
  }
  SECTION("and its added tokens count beside a spiece.model of the same pieces") {
    read("{}").save(folder.path());
    CHECK(read(R"({"normalizer": null})").encode("a") == List<Token>{6, 1});
    folder.write("tokenizer_config.json", R"({"extra_ids": 2})");
    CHECK(
        read(R"({"normalizer": null, "added_tokens": [{"id": 10, "content": "<sep>"}]})").encode("a<sep>") ==
        List<Token>{6, 10, 1});
  }
}

TEST_CASE("a model that transformers would split differently is saved so that it refuses, and we do not") {
  const auto [setting, cause] = GENERATE(table<std::string, std::string>({
      {"--model_type=unigram", ""},
      {"--user_defined_symbols=<sep>", ""},
      {"--normalization_rule_name=nmt_nfkc_cf", ""},
      {"--model_type=bpe", "BPE"},
      {"--model_type=word", "whole words"},
      {"--add_dummy_prefix=false", "no dummy prefix"},
      {"--remove_extra_whitespaces=false", "handling of spaces"},
      {"--treat_whitespace_as_suffix=true", "ends of pieces"},
      {"--split_by_whitespace=false", "span words"},
      {"--byte_fallback=true", "byte fallback"},
      {"--user_defined_symbols=ou", "user-defined"},
      {"--control_symbols=<sep>", "control symbols"},
      {"--normalization_rule_name=identity", "normalisation"},
      {"--normalization_rule_tsv=short.tsv", ""},
      {"--normalization_rule_tsv=long.tsv", "several characters"},
      {"--pad_piece=[PAD]", "other names"},
  }));
  INFO(setting);
  const TemporaryFolder folder;
  const std::string rules = "9\t20\nA\t20\nA0\t20\n1F642\t65\n";
  folder.write("short.tsv", rules);
  folder.write("long.tsv", rules + "E9 73\t7A\n");
  std::string flag = setting;
  if (flag.ends_with(".tsv")) flag.insert(flag.find('=') + 1, folder.path().string() + '/');
  const std::string text = train_sentences();
  const List<std::string_view> texts{text};
  detail::LineSample sample(texts);
  std::string model;
  REQUIRE(
      sentencepiece::SentencePieceTrainer::Train("--vocab_size=300 --hard_vocab_limit=false --minloglevel=2 "
                                                 "--pad_id=0 --eos_id=1 --unk_id=2 --bos_id=-1 " +
                                                     flag,
                                                 &sample, &model)
          .ok());
  const Tokenizer tokenizer = Tokenizer::from_file(folder.write("own.model", model));
  tokenizer.save(folder.path());
  const JsonObject config = JsonObject::read(folder.path() / "tokenizer_config.json");
  CHECK(config.has("padding_side") == !cause.empty());
  CHECK_THAT(config.get<std::string>("padding_side", ""), names(cause));
  CHECK(Tokenizer::from_folder(folder.path()).encode(text) == tokenizer.encode(text));
}

TEST_CASE("a tokenizer that would give other ids is refused") {
  const TemporaryFolder folder;
  const auto read = [&] { return Tokenizer::from_folder(folder.path()); };
  CHECK_THROWS_WITH(read(), names("no tokenizer"));
  folder.write("spiece.model", lfs_pointer);
  CHECK_THROWS_WITH(read(), names("spiece.model") && names("Git LFS"));
  folder.write("spiece.model", "some text");
  CHECK_THROWS_WITH(read(), names("not a SentencePiece model"));

  const std::string text = train_sentences();
  const List<std::string_view> texts{text};
  detail::LineSample sample(texts);
  std::string usual_ids;
  REQUIRE(sentencepiece::SentencePieceTrainer::Train("--vocab_size=32 --minloglevel=2", &sample, &usual_ids)
              .ok());
  folder.write("spiece.model", usual_ids);
  CHECK_THROWS_WITH(Tokenizer::from_file(folder.path() / "spiece.model"),
                    names("pad_id 0, eos_id 1 and unk_id 2, got -1, 2 and 0"));

  trained_on(text).save(folder.path());
  folder.write("tokenizer_config.json", R"({"extra_ids": 7})");
  CHECK(read().sentinels() == 7);
  folder.write("tokenizer_config.json", R"({"added_tokens_decoder": {"500": {"content": "<sep>"}}})");
  CHECK_THROWS_WITH(read(), names("<sep> with id 500 does not fit"));
  folder.write("tokenizer_config.json", R"({"tokenizer_class": "BertTokenizer"})");
  CHECK_THROWS_WITH(read(), names("tokenizer_class") && names("BertTokenizer"));
  folder.write("tokenizer_config.json", R"({"split_special_tokens": true})");
  CHECK_THROWS_WITH(read(), names("split_special_tokens"));
  folder.write("tokenizer_config.json", R"({"extra_ids": 0})");
  folder.write("added_tokens.json", R"({"{": 500})");
  CHECK_THROWS_WITH(read(), names("added_tokens.json: the token { with id 500"));

  detail::LineSample again(texts);
  std::string merges;
  REQUIRE(sentencepiece::SentencePieceTrainer::Train("--vocab_size=32 --minloglevel=2 --model_type=bpe",
                                                     &again, &merges)
              .ok());
  folder.write("spiece.model", merges);
  CHECK_THROWS_WITH(read(), names("spiece.model: only a unigram model"));
}

}  // namespace io_test
