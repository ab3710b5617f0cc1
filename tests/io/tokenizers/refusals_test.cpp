// Whatever would give other ids than transformers' is refused by name.
#include "io/io_support.hpp"
#include "io/tokenizers/cases.hpp"

namespace io_test {
namespace {

TEST_CASE("a step of tokenizer.json that we lack is refused") {
  const auto [patch, cause] = GENERATE(table<std::string, std::string>({
      {R"({"normalizer": {"type": "Lowercase"}})", "Lowercase"},
      {R"({"normalizer": {"type": "Strip", "strip_left": true}})", "strip_left"},
      {R"({"normalizer": {"type": "Precompiled", "precompiled_charsmap": "AAQAAAAg"}})", "a whole table"},
      {R"({"pre_tokenizer": {"type": "Punctuation"}})", "Punctuation"},
      {R"({"pre_tokenizer": {"type": "Split", "behavior": "Contiguous"}})", "Contiguous"},
      {R"({"pre_tokenizer": {"type": "Metaspace", "replacement": "_"}})", "replacement"},
      {R"({"pre_tokenizer": {"pretokenizers": [{"type": "ByteLevel", "add_prefix_space": false}, {"type": "Digits"}]}})",
       "after ByteLevel"},
      {R"({"model": {"type": "WordPiece"}})", "WordPiece"},
      {R"({"model": {"dropout": 0.1}})", "dropout"},
      {R"({"model": {"end_of_word_suffix": "</w>"}})", "end_of_word_suffix"},
      {R"({"model": {"unk_token": "[UNK]"}})", "[UNK]"},
      {R"({"model": {"vocab": {"far": 9000}}})", "far has 9000"},
      {R"({"model": {"merges": ["a b c"]}})", "a merge of two pieces"},
      {R"({"model": {"merges": [["z", "z"]]}})", "needs zz"},
      {R"({"model": {"merges": null}})", "lacks its merges"},
      {R"({"added_tokens": [{"id": 9000, "content": "<far>"}]})", "<far> with id 9000"},
      {R"({"post_processor": {"type": "BertProcessing"}})", "BertProcessing"},
      {R"({"post_processor": {"type": "RobertaProcessing", "cls": ["<s>", 9000]}})", "got 9000"},
      {R"({"post_processor": {"type": "TemplateProcessing", "single": []}})", "the text once"},
      {R"({"decoder": {"type": "CTC"}})", "CTC"},
  }));
  const CopiedTokenizer copy("granite");
  patch_json(copy.path() / "tokenizer.json", json::parse(patch));
  CHECK_THROWS_WITH(copy.read(), names("tokenizer.json") && names(cause));
}

TEST_CASE("settings that we cannot follow are refused") {
  const auto [name, file, patch, cause] = GENERATE(table<std::string, std::string, std::string, std::string>({
      {"qwen", "tokenizer_config.json", R"({"auto_map": {"AutoTokenizer": ["own.Tokenizer", null]}})",
       "auto_map"},
      {"qwen", "tokenizer_config.json", R"({"fix_mistral_regex": true})", "fix_mistral_regex"},
      {"qwen", "tokenizer_config.json", R"({"image_token": "<image>"})", "<image> has no id"},
      {"qwen", "tokenizer_config.json", R"({"tokenizer_class": "T5Tokenizer"})", "Unigram for a T5Tokenizer"},
      {"t5_added", "tokenizer_config.json", R"({"tokenizer_class": "GPT2Tokenizer"})",
       "BPE for a GPT2Tokenizer"},
      {"qwen", "tokenizer_config.json", R"({"fast_tokenizer_files": ["tokenizer.4.0.json"]})",
       "fast_tokenizer_files"},
      {"mixtral", "tokenizer.json",
       R"({"normalizer": {"type": "Replace", "pattern": {"String": "#"}, "content": ""}})",
       "Replace by nothing"},
      {"mixtral", "tokenizer.json",
       R"({"normalizer": {"type": "Replace", "pattern": {"String": "``"}, "content": "'"}})",
       "of several characters"},
      {"mixtral", "tokenizer.json",
       R"({"normalizer": {"type": "NFKC"}, "pre_tokenizer": {"type": "Sequence", "pretokenizers": [
           {"type": "Digits", "individual_digits": true},
           {"type": "Metaspace", "replacement": "▁", "prepend_scheme": "first"}]}})",
       "another pre_tokenizer"},
      {"mixtral", "tokenizer.json",
       R"({"decoder": {"type": "Strip", "content": " ", "start": 1, "stop": 0}})", "after Fuse"},
      {"qwen", "config.json", R"({"model_type": "sidings"})", "sidings"},
      {"gpt2", "tokenizer_config.json", R"({"tokenizer_class": "LlamaTokenizer"})", "needs tokenizer.json"},
      {"byt5", "tokenizer_config.json", R"({"eos_token": {"single_word": true}})", "single_word"},
      {"byt5", "tokenizer_config.json", R"({"pad_token": "[PAD]"})", "pad_token"},
  }));
  const CopiedTokenizer copy(name);
  patch_json(copy.path() / file, json::parse(patch));
  CHECK_THROWS_WITH(copy.read(), names(cause));
}

TEST_CASE("further special tokens under the newer key of special_tokens_map.json join the config's") {
  const CopiedTokenizer copy("gpt2");
  patch_json(
      copy.path() / "tokenizer_config.json",
      {{"added_tokens_decoder", nullptr}, {"add_prefix_space", false}, {"extra_special_tokens", {"<W>"}}});
  copy.write("special_tokens_map.json", R"({"extra_special_tokens": ["<X>", "<W>"]})");
  const Tokenizer tokenizer = copy.read();
  CHECK(tokenizer.encode_bare("<W><X>") == List<Token>{tokenizer.size() - 2, tokenizer.size() - 1});
}

TEST_CASE("added tokens that the tokenizers library would number otherwise are refused") {
  const CopiedTokenizer copy("granite");
  const Token next = copy.read().size();
  json added = json::parse(contents_of(copy.path() / "tokenizer.json"))["added_tokens"];
  added.push_back({{"id", next + GENERATE(0, 1)}, {"content", "<X>"}});
  added.push_back({{"id", next}, {"content", "<Y>"}});
  patch_json(copy.path() / "tokenizer.json", {{"added_tokens", added}});
  CHECK_THROWS_WITH(copy.read(), names("is out of order"));
}

TEST_CASE("a letter in a circle is part of a word") {
  const detail::TokenFinder finder({{7, {.content = "ab", .single_word = true}}}, false);
  const auto [text, expected] =
      GENERATE(table<std::string, int>({{"Ⓐab", 0}, {"abⓩ", 0}, {"🆉ab", 0}, {"©ab", 1}}));
  int found = 0;
  finder.split({text}, detail::SpecialText::recognised, [](detail::Stretch) {}, [&](Token) { ++found; });
  CHECK(found == expected);
}

TEST_CASE("a tokenizer that lacks a file is refused") {
  const CopiedTokenizer copy("gpt2");
  copy.write("merges.txt", "#version: 0.2\nz z\n");
  CHECK_THROWS_WITH(copy.read(), names("merges.txt: the merge \"z z\""));
  std::filesystem::rename(copy.path() / "merges.txt", copy.path() / "other");
  CHECK_THROWS_WITH(copy.read(), names("merges.txt"));
  std::filesystem::rename(copy.path() / "other", copy.path() / "tokenizer.model");
  CHECK_THROWS_WITH(copy.read(), names("tokenizer.model is not read"));
}

TEST_CASE("a tokenizer's file that is too large is refused unread") {
  const auto [tokenizer, file] = GENERATE(table<std::string, std::string>({{"gpt2", "merges.txt"},
                                                                           {"gpt2", "vocab.json"},
                                                                           {"gpt2", "chat_template.jinja"},
                                                                           {"ul2", "spiece.model"}}));
  const CopiedTokenizer copy(tokenizer);
  copy.write(file, "");
  std::filesystem::resize_file(copy.path() / file, most_header_bytes + 1);
  CHECK_THROWS_WITH(copy.read(), names(file) && names("exceed the limit of 100000000"));
}

TEST_CASE("a table of replacements that points outside itself is refused before SentencePiece follows it") {
  const TemporaryFolder folder;
  std::string model = contents_of(tokenizer_cases / "ul2/spiece.model");
  const detail::ProtoMessage normalizer(
      detail::ProtoMessage(model).bytes(detail::piece_model::normalizer_spec));
  const auto table =
      static_cast<std::size_t>(normalizer.bytes(detail::piece_model::replacements).data() - model.data());
  model[table + 7] = '\x7F';  // the offset of the root's children
  CHECK_THROWS_WITH(Tokenizer::from_file(folder.write("own.model", model)), names("own.model: its table"));
}

TEST_CASE("a piece with a zero byte is refused before SentencePiece cuts it there") {
  namespace spec = detail::piece_model;
  const TemporaryFolder folder;
  const std::string piece = GENERATE(std::string("\0z", 2), std::string("q\0z", 3));
  const std::string model =
      contents_of(tokenizer_cases / "ul2/spiece.model") + spec::serialized_piece(piece, -1, spec::normal);
  CHECK_THROWS_WITH(Tokenizer::from_file(folder.write("own.model", model)), names("holds a zero byte"));
}

TEST_CASE("a regular expression that PCRE2 might read in another way is refused") {
  const std::string expression =
      GENERATE(R"(\w+)", R"(\h)", R"(\p{Han})", R"([\S])", "[a[b]]", "[a-z&&b]", "a{1,3}+", "a{,3}", "(?m:.)",
               "(*ANY)a", "(?i:ss)", R"((?i:[\p{Lu}]))", "(?i:é)", "a*", "(a", "a\\");
  CHECK_THROWS_WITH(detail::Pattern::regex(expression, "rules"), names("rules: ") && names(expression));
}

TEST_CASE("matches that need a step back, or that start with a look ahead, are found") {
  const auto [expression, text] = GENERATE(
      table<std::string, std::string>({{R"(\P{L}+\P{N})", ".."}, {R"(\P{Lu}+\D)", "ab"}, {"(?=a)b?a", "a"}}));
  std::size_t matched = 0;
  detail::Pattern::regex(expression, "rules").for_each_match(text, [&](std::size_t begin, std::size_t end) {
    matched += end - begin;
  });
  CHECK(matched == text.size());
}

TEST_CASE("a match that is too long for the compiled pattern's stack is still found") {
  const std::string text(100'000, 'a');
  List<std::size_t> ends;
  detail::Pattern::regex("(?:a|bc)+", "rules").for_each_match(text, [&](std::size_t, std::size_t end) {
    ends.push_back(end);
  });
  CHECK(ends == List<std::size_t>{text.size()});
}

}  // namespace
}  // namespace io_test
