// Trains a SentencePiece model.
#pragma once

#include <algorithm>
#include <span>
#include <string>
#include <string_view>
#include <unordered_map>
#include <utility>

#include <sentencepiece_trainer.h>

#include <switchyard/core/basics/list.hpp>
#include <switchyard/io/files/utf8.hpp>

namespace switchyard::detail {

inline constexpr std::string_view training_a_tokenizer = "Tokenizer::train";
inline constexpr Index most_trained_pieces = 1'000'000;  // the candidates that SentencePiece starts from
inline constexpr std::size_t most_sampled_bytes = 8'000'000;

/// SentencePiece skips a line of over 4192 bytes, so a long one is cut, at a space if it has one.
inline std::string_view first_line_to_sample(std::string_view text) {
  constexpr std::size_t longest = 1024;  // U+FFFD can triple it
  const std::string_view start = text.substr(0, longest);
  std::size_t last = start.find('\n');
  if (last == std::string_view::npos && text.size() > longest) last = start.rfind(' ');
  return last == std::string_view::npos ? start : start.substr(0, last + 1);
}

/// Lines spread evenly over the texts, about `most_sampled_bytes` in all, so that a large corpus costs no
/// more.
inline List<std::string> sample_lines(std::span<const std::string_view> texts) {
  std::size_t total = 0;
  for (const std::string_view text : texts) total += text.size();
  const double share =
      static_cast<double>(most_sampled_bytes) / static_cast<double>(std::max(total, most_sampled_bytes));
  List<std::string> lines;
  double allowance = 0;
  for (std::string_view text : texts) {
    while (!text.empty()) {
      const std::string_view line = first_line_to_sample(text);
      text.remove_prefix(line.size());
      const bool is_due = allowance >= 0;
      allowance += (share - (is_due ? 1 : 0)) * static_cast<double>(line.size());
      if (is_due && line.find_first_not_of(" \t\r\n") != std::string_view::npos)
        lines.push_back(valid_utf8(line));
    }
  }
  // SentencePiece ends the process if every line normalises to nothing, as control characters do.
  if (!lines.empty()) lines.emplace_back(".");
  return lines;
}

/// Hands lines to SentencePiece.
class LineSource : public sentencepiece::SentenceIterator {
 public:
  explicit LineSource(List<std::string> lines) : lines_(std::move(lines)) {}

  [[nodiscard]] bool done() const override { return next_ == lines_.size(); }
  void Next() override { ++next_; }
  [[nodiscard]] const std::string& value() const override { return lines_[next_]; }
  [[nodiscard]] sentencepiece::util::Status status() const override { return {}; }

 private:
  List<std::string> lines_;
  Index next_ = 0;
};

/// The contents of a spiece.model with at most `pieces` pieces, and with no BOS.
inline std::string train_on_lines(List<std::string> lines, Index pieces,
                                  std::unordered_map<std::string, std::string> settings) {
  require(!lines.empty(), training_a_tokenizer, "the text is empty");
  settings.insert({{"vocab_size", std::to_string(pieces)},
                   {"hard_vocab_limit", "false"},
                   {"bos_id", "-1"},
                   {"num_threads", "4"},    // fixed, since the order of the sums depends on it
                   {"minloglevel", "2"}});  // or it prints pages. The level holds for the whole process
  LineSource source(std::move(lines));
  std::string model;
  const auto status = sentencepiece::SentencePieceTrainer::Train(settings, &source, &model);
  const std::string problem = status.ToString();
  require(
      status.ok(), training_a_tokenizer, "cannot make ", pieces, " pieces from this text: ",
      !problem.contains("required_chars") ? problem : "each of its characters needs one, so ask for more");
  return model;
}

inline void require_piece_count(Index pieces, Index fewest) {
  require(pieces >= fewest && pieces <= most_trained_pieces, training_a_tokenizer,
          "the number of pieces must be from ", fewest, " to ", most_trained_pieces, ", got ", pieces);
}

/// A unigram model with T5's special ids.
inline std::string train_pieces(std::span<const std::string_view> texts, Index pieces) {
  require_piece_count(pieces, 4);
  return train_on_lines(sample_lines(texts), pieces,
                        {{"model_type", "unigram"},
                         {"pad_id", "0"},
                         {"eos_id", "1"},
                         {"unk_id", "2"},
                         {"character_coverage", "0.99995"}});
}

}  // namespace switchyard::detail
