// A folder with a T5Tokenizer. It is a plain one if it can be, and is otherwise built as transformers builds
// it.
#pragma once

#include <algorithm>
#include <filesystem>
#include <memory>
#include <optional>
#include <string>
#include <utility>

#include <switchyard/io/tokenizers/reading/described_tokenizer.hpp>
#include <switchyard/io/tokenizers/reading/plain_t5.hpp>

namespace switchyard::detail {

/// The model that tokenizer.json stands for, if it is of T5's kind. transformers prefers that file, and
/// saving it leaves an older spiece.model where it is. So the `stored` model counts only if it has the same
/// pieces.
inline std::shared_ptr<const SentencePieceModel> t5_model_of(
    const Description& description, std::shared_ptr<const SentencePieceModel> stored) {
  const JsonObject steps = description.steps();
  const JsonObject model = steps.object("model");
  if (model.at("type") != "Unigram") model.refuse("type", "Unigram for a T5Tokenizer");
  List<ScoredPiece> pieces = scored_pieces(description.vocab(), description.source());
  const auto is_sentinel = [](const ScoredPiece& piece) { return piece.text.starts_with(sentinel_start); };
  while (!pieces.empty() && is_sentinel(pieces.back())) pieces.pop_back();
  if (std::ranges::any_of(pieces, is_sentinel)) return nullptr;

  int id = 0;
  const auto is_stored = [&](const ScoredPiece& piece) {
    return piece.text == stored->pieces().IdToPiece(id++);
  };
  if (stored && pieces.size() == stored->pieces().GetPieceSize() && std::ranges::all_of(pieces, is_stored))
    return stored;
  if (model.get<bool>("byte_fallback", false)) model.refuse("byte_fallback", "false");
  const bool is_like_t5 =
      steps.has("normalizer") && pieces.size() > unknown_token && pieces[unknown_token].text == "<unk>";
  return is_like_t5 ? t5_text_model(pieces, steps) : nullptr;
}

/// Whether the files mention no tokens but those of `plain`, each with its id and its role.
inline bool has_only_tokens_of(const TokenTable& plain, const ListedTokens& listed,
                               const TokenizerSettings& settings) {
  const auto is_known = [&](const AddedToken& token) { return plain.was_added(token.content); };
  const auto has_its_id = [&](const auto& entry) {
    return is_known(entry.second.token) && plain.find(entry.second.token.content) == entry.first;
  };
  const auto is_known_role = [&](const char* key) {
    return is_known(settings.named(key).value_or(AddedToken{"</s>"}));
  };
  const SpecialIds special = special_ids_of(settings, plain);
  return special.pad == pad_token && special.end == end_token && special.unknown == unknown_token &&
         std::ranges::all_of(listed, has_its_id) &&
         std::ranges::all_of(TokenizerSettings::role_keys, is_known_role) &&
         std::ranges::all_of(settings.extra(), is_known) &&
         std::ranges::all_of(settings.model_specific(), is_known);
}

inline TokenizerParts t5_in(const std::filesystem::path& folder, TokenizerSettings settings) {
  settings.fill_in(usual_special_tokens(TokenizerClass::t5));
  const Index sentinels = settings.sentinels(t5_sentinels);
  const std::filesystem::path pieces_path = folder / tokenizer_file::pieces;
  std::shared_ptr<const SentencePieceModel> stored;
  if (is_present(pieces_path))
    stored = std::make_shared<const SentencePieceModel>(
        small_enough_to_parse(map_download(pieces_path)).text(), pieces_path.string());
  std::optional<Description> description;
  if (is_present(folder / tokenizer_file::description))
    description = Description::read(folder / tokenizer_file::description);
  require(stored || description, folder.string(),
          "no tokenizer: a T5Tokenizer needs spiece.model or tokenizer.json");

  if (const auto model = description ? t5_model_of(*description, stored) : stored;
      model && has_t5_ids(model->pieces())) {
    const TokenTable tokens = with_t5_tokens(model->vocabulary(), sentinels);
    const bool has_sentinel_pieces = sentinels == 0 && !tokens.sentinels().empty();
    const ListedTokens listed =
        settings.listed(description ? tokens_listed_in(description->steps()) : ListedTokens{});
    if (!has_sentinel_pieces && has_only_tokens_of(tokens, listed, settings))
      return plain_t5(model, tokens, settings);
  }

  nlohmann::json extra = sentinel_names(sentinels);
  if (!description) {
    // From spiece.model, transformers takes the control symbols for the further special tokens.
    const sentencepiece::SentencePieceProcessor& pieces = stored->pieces();
    for (int id = 0; id < pieces.GetPieceSize(); ++id) {
      if (pieces.IsControl(id)) extra.push_back(pieces.IdToPiece(id));
    }
  }
  settings.fill_in({{TokenizerSettings::extra_key, extra}});
  if (description) return described_tokenizer(*description, true, TokenizerClass::t5, std::move(settings));
  return described_tokenizer(Description::from_pieces(stored->pieces(), sentinels, pieces_path.string()),
                             false, TokenizerClass::t5, std::move(settings));
}

}  // namespace switchyard::detail
