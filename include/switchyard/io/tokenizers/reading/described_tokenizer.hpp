// Builds a tokenizer from a tokenizer.json and its settings, step for step as transformers runs it.
#pragma once

#include <memory>
#include <string>
#include <utility>

#include <switchyard/io/tokenizers/parts.hpp>
#include <switchyard/io/tokenizers/reading/class_steps.hpp>
#include <switchyard/io/tokenizers/reading/description.hpp>
#include <switchyard/io/tokenizers/reading/frame.hpp>
#include <switchyard/io/tokenizers/words/byte_pair_model.hpp>

namespace switchyard::detail {

/// Whether the decoder of tokenizer.json drops the first space. Its other steps undo those of encoding.
inline bool drops_first_space(const JsonObject& steps) {
  bool drops = false;
  bool is_one_text = false;
  for (const JsonObject& step : steps_of(steps, "decoder", "decoders")) {
    const auto type = step.get<std::string>("type");
    if (type == "Metaspace") {
      drops = prepend_scheme_of(step) != "never";
    } else if (type == "Strip") {
      const auto start = step.get<Index>("start");
      require(step.get<std::string>("content") == " " && start <= 1 && step.get<Index>("stop") == 0 &&
                  is_one_text,
              step.source(), "Strip may only take one space from the start, after Fuse");
      drops = start == 1;
    } else if (type == "Replace") {
      require(step.object("pattern").get<std::string>("String", "") == piece_space &&
                  step.get<std::string>("content") == " ",
              step.source(), "Replace may only turn U+2581 into a space");
    } else if (type == "ByteLevel" || type == "Fuse") {
      is_one_text = true;
    } else if (type != "ByteFallback") {
      step.refuse("type", "ByteLevel, Metaspace, Replace, ByteFallback, Fuse or Strip");
    }
  }
  return drops;
}

/// A prepend_scheme of first marks each word that comes from the original text's first character. That is the
/// first word alone, unless a normalizer has dropped that character, or has made several words of it.
inline void require_known_start(const JsonObject& steps) {
  const auto splitters = steps_of(steps, "pre_tokenizer", "pretokenizers");
  const auto marker = std::ranges::find_if(splitters, [](const JsonObject& step) {
    return step.at("type") == "Metaspace" && prepend_scheme_of(step) == "first";
  });
  if (marker == splitters.end()) return;
  for (const JsonObject& step : steps_of(steps, "normalizer", "normalizers")) {
    require(marker == splitters.begin(), steps.source(),
            "a normalizer and another pre_tokenizer are not supported before a prepend_scheme of first");
    if (step.at("type") != "Replace") continue;
    const auto replaced = step.object("pattern").get<std::string>("String", "");
    const auto content = step.get<std::string>("content");
    const bool is_one_character = !replaced.empty() && first_character(replaced).size == replaced.size();
    require(
        (is_one_character && !content.empty()) || content.starts_with(' ') ||
            content.starts_with(piece_space),
        steps.source(),
        "a Replace by nothing, or of several characters, is not supported before a prepend_scheme of first");
  }
}

/// The tokenizers library numbers the added tokens beyond the vocabulary in the order of the file.
inline void require_added_in_order(const JsonObject& steps, Token next_id) {
  if (!steps.has("added_tokens")) return;
  const Token first = next_id;
  for (const nlohmann::json& token : array_at(steps, "added_tokens")) {
    const auto id = JsonObject(token, steps.source()).get<Index>("id");
    require(id < first || id == next_id++, steps.source(), "the added token with id ", id,
            " is out of order: transformers would give it another id");
  }
}

inline Spellings spellings_of(const JsonObject& steps, const EncodingSteps& encoding,
                              const TokenTable& tokens, const JsonObject& config) {
  Spellings spellings{List<std::string>(tokens.size()), drops_first_space(steps)};
  const bool is_byte_level = encoding.splitter.is_byte_level();
  for (Token id = 0; id < tokens.vocabulary().size(); ++id) {
    const std::string& piece = tokens.vocabulary()[id];
    spellings.bytes[id] = is_byte_level ? byte_alphabet.bytes_of(piece) : with_spaces_and_bytes(piece);
  }
  for (const auto& [id, token] : tokens.added()) {
    // In a byte-level vocabulary, a piece such as é is one byte, even if it is an added token too.
    if (is_byte_level && id < tokens.vocabulary().size()) continue;
    spellings.bytes[id] =
        is_byte_level ? encoding.text_of(token) : with_spaces_and_bytes(encoding.text_of(token));
  }
  spellings.tidies_spaces =
      config.get<bool>("clean_up_tokenization_spaces", false) &&
      (steps.at("model").at("type") != "BPE" ||
       config.get<bool>("clean_up_tokenization_spaces_for_bpe_even_though_it_will_corrupt_output", false));
  return spellings;
}

inline Token id_of_unknown_piece(const List<ScoredPiece>& pieces, const TokenizerSettings& settings) {
  const std::string name = settings.named("unk_token").value_or(AddedToken{"<unk>"}).content;
  const auto found = std::ranges::find(pieces, name, &ScoredPiece::text);
  require(found != pieces.end(), settings.config().source(), "the unk_token ", name,
          " is not among the pieces");
  return found - pieces.begin();
}

/// Sets the model of `encoding`. A unigram model's `options` gain the unk_id where they lack it.
inline std::shared_ptr<const Vocabulary> read_model(const Description& description, nlohmann::json& options,
                                                    const TokenizerSettings& settings,
                                                    EncodingSteps& encoding) {
  const JsonObject model(options, description.source() + ": model");
  if (model.at("type") == "BPE") {
    auto vocabulary = BytePairModel::read_vocabulary(description.vocab(), description.source());
    encoding.model =
        std::make_shared<const BytePairModel>(vocabulary, description.merges(), description.merges_source(),
                                              model, encoding.splitter.is_byte_level());
    return vocabulary;
  }
  if (model.at("type") != "Unigram") model.refuse("type", "BPE or Unigram");
  if (model.get<bool>("byte_fallback", false)) model.refuse("byte_fallback", "false in a Unigram model");
  require(!encoding.splitter.is_byte_level(), model.source(),
          "a Unigram model after ByteLevel is not supported");
  const List<ScoredPiece> pieces = scored_pieces(description.vocab(), description.source());
  const Token unknown =
      model.has("unk_id") ? model.get<Index>("unk_id") : id_of_unknown_piece(pieces, settings);
  if (unknown < 0 || unknown >= pieces.size()) model.refuse("unk_id", "the id of a piece");
  options["unk_id"] = unknown;
  const auto words = unigram_word_model(pieces, unknown, description.source());
  encoding.model = words;
  return words->vocabulary();
}

/// That of the model, for a tokenizer whose settings name none.
inline std::optional<Token> unknown_id_of(const JsonObject& model, const Vocabulary& vocabulary) {
  if (model.at("type") == "Unigram") return model.get<Index>("unk_id");
  return model.has("unk_token") ? vocabulary.find(model.get<std::string>("unk_token")) : std::nullopt;
}

/// `is_from_file` is false for a description that was made from other files.
inline TokenizerParts described_tokenizer(const Description& description, bool is_from_file,
                                          TokenizerClass kind, TokenizerSettings settings) {
  const JsonObject written = description.steps();
  settings.fill_in(usual_special_tokens(kind));
  if (written.has("padding")) settings.fill_in({{"pad_token", written.object("padding").at("pad_token")}});
  nlohmann::json steps = written.values();
  steps.update(steps_of_class(kind, written, settings.config()));
  if (steps["model"]["type"] != written.at("model").at("type"))
    written.object("model").refuse(
        "type", concat(steps["model"]["type"].get<std::string>(), " for a ", name_of(kind)));

  const JsonObject early_steps(steps, description.source());
  EncodingSteps encoding{nullptr, Normalizer(early_steps), WordSplitter(early_steps)};
  require_known_start(early_steps);
  TokenTable tokens(read_model(description, steps["model"], settings, encoding));
  if (kind == TokenizerClass::as_written) {
    add_listed_tokens(tokens_listed_in(written), tokens);
    require_added_in_order(written, tokens.vocabulary().size());
  }
  add_listed_tokens(settings.listed(tokens_listed_in(written)), tokens);
  add_special_tokens(settings, tokens, kind == TokenizerClass::qwen2);

  // What is saved has the steps in force, so that its ids do not depend on the model beside it.
  steps["version"] = "1.0";
  steps["post_processor"] = frame_of_class(kind, written, is_from_file, settings, tokens);
  steps["added_tokens"] = nlohmann::json::array();
  for (const auto& [id, token] : tokens.added())
    steps["added_tokens"].emplace_back(json_of(token))["id"] = id;
  const JsonObject in_force(std::move(steps), description.source());

  SpecialIds special = special_ids_of(settings, tokens);
  if (const auto unknown = unknown_id_of(in_force.object("model"), tokens.vocabulary()))
    special.unknown = unknown;
  read_frame(in_force, tokens.size(), special);
  Spellings spellings = spellings_of(in_force, encoding, tokens, settings.config());
  // transformers' T5Tokenizer always has id 2 for unknown text, which in MADLAD is the end token.
  const bool fits_its_class = kind != TokenizerClass::t5 || special.unknown == 2;
  SavedTokenizer saved{
      config_to_save(settings, tokens, name_of(fits_its_class ? kind : TokenizerClass::as_written))};
  saved.other_files[tokenizer_file::description] = description.text_with(in_force.values());
  return {tokens, std::move(special), std::move(encoding), std::move(spellings), std::move(saved)};
}

}  // namespace switchyard::detail
