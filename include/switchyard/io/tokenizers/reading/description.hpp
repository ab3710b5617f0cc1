// A tokenizer.json: read from that file, or made from the older files that stand for it.
#pragma once

#include <filesystem>
#include <string>
#include <string_view>
#include <utility>

#include <switchyard/io/files/utf8.hpp>
#include <switchyard/io/tokenizers/file_names.hpp>
#include <switchyard/io/tokenizers/pieces/from_json.hpp>

namespace switchyard::detail {

/// The vocabulary and the merges are large, so they are never copied out of the file's JSON.
class Description {
 public:
  explicit Description(JsonObject file) : file_(std::move(file)), merges_source_(file_.source()) {}

  static Description read(const std::filesystem::path& path) { return Description(JsonObject::read(path)); }

  static Description from_vocabulary_and_merges(const std::filesystem::path& folder) {
    const JsonObject vocabulary = JsonObject::read(folder / tokenizer_file::vocabulary);
    const MappedFile merges = small_enough_to_parse(map_download(folder / tokenizer_file::merges));
    nlohmann::json file;
    file["model"]["vocab"] = vocabulary.values();
    file["model"]["merges"] = merges_in(merges.text());
    Description description({std::move(file), vocabulary.source()});
    description.merges_source_ = merges.name();
    return description;
  }

  /// As transformers converts it: the pieces, the sentinels from the last to the first, and the replacements.
  static Description from_pieces(const sentencepiece::SentencePieceProcessor& pieces, Index sentinels,
                                 const std::string& source) {
    namespace spec = piece_model;
    const std::string serialized = pieces.serialized_model_proto();
    const ProtoMessage model(serialized);
    require(ProtoMessage(model.bytes(spec::trainer_spec)).integer(spec::model_type, spec::unigram) ==
                spec::unigram,
            source, "only a unigram model may have added tokens, or other special ids than T5's");
    nlohmann::json file;
    nlohmann::json& vocab = file["model"]["vocab"];
    for (int id = 0; id < pieces.GetPieceSize(); ++id) {
      const std::string& piece = pieces.IdToPiece(id);
      require(utf8_prefix_size(piece) == piece.size(), source, "piece ", id, " is not valid UTF-8");
      vocab.push_back(nlohmann::json::array({piece, pieces.GetScore(id)}));
    }
    for (Index i = sentinels - 1; i >= 0; --i)
      vocab.push_back(nlohmann::json::array({sentinel_name(i), 0.0}));
    const std::string map =
        to_base64(ProtoMessage(model.bytes(spec::normalizer_spec)).bytes(spec::replacements));
    file["normalizer"] = {{"type", "Precompiled"}, {"precompiled_charsmap", map}};
    return Description({std::move(file), source});
  }

  [[nodiscard]] const std::string& source() const { return file_.source(); }
  [[nodiscard]] const std::string& merges_source() const { return merges_source_; }
  [[nodiscard]] const nlohmann::json& vocab() const { return large_part("vocab"); }
  [[nodiscard]] const nlohmann::json& merges() const { return large_part("merges"); }

  /// Everything but those two. Early files do not give the model's type.
  [[nodiscard]] JsonObject steps() const {
    nlohmann::json steps;
    for (const auto& item : file_.values().items()) {
      if (item.key() != "model") steps[item.key()] = item.value();
    }
    steps["model"]["type"] = vocab().is_array() ? "Unigram" : "BPE";
    for (const auto& item : file_.at("model").items()) {
      if (item.key() != "vocab" && item.key() != "merges") steps["model"][item.key()] = item.value();
    }
    return {std::move(steps), source()};
  }

  /// The text of a tokenizer.json with this vocabulary and these merges, and other steps.
  [[nodiscard]] std::string text_with(nlohmann::json steps) const {
    const nlohmann::json model = steps.at("model");
    steps.erase("model");
    const auto unclosed = [](const nlohmann::json& object) {
      std::string text = object.dump();
      text.pop_back();
      return text;
    };
    return unclosed(steps) + ",\n\"model\":" + unclosed(model) + ",\n\"vocab\":" + vocab().dump() +
           (model.at("type") == "BPE" ? ",\n\"merges\":" + merges().dump() : "") + "}}\n";
  }

 private:
  [[nodiscard]] const nlohmann::json& large_part(const char* key) const {
    require(file_.at("model").contains(key), source(), "the model lacks its ", key);
    return file_.at("model")[key];
  }

  /// One to a line. No piece has white space, so any that an editor has left at a line's end is dropped.
  static nlohmann::json merges_in(std::string_view text) {
    if (text.starts_with("\xEF\xBB\xBF")) text.remove_prefix(3);
    nlohmann::json merges = nlohmann::json::array();
    while (!text.empty()) {
      std::string_view line = text.substr(0, text.find_first_of("\r\n"));
      text.remove_prefix(std::min(line.size() + 1, text.size()));
      line = line.substr(0, line.find_last_not_of(" \t") + 1);
      if (!line.empty() && !line.starts_with("#version")) merges.push_back(line);
    }
    return merges;
  }

  JsonObject file_;
  std::string merges_source_;
};

}  // namespace switchyard::detail
