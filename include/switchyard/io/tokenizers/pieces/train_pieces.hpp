// Trains a SentencePiece unigram model with T5's special ids.
#pragma once

#include <algorithm>
#include <span>
#include <string>
#include <string_view>
#include <unordered_map>

#include <sentencepiece_trainer.h>

#include <switchyard/core/basics/list.hpp>
#include <switchyard/io/files/utf8.hpp>

namespace switchyard::detail {

/// Lines spread evenly over the texts, about `most_bytes` in all, so that a large corpus costs no more.
class LineSample : public sentencepiece::SentenceIterator {
 public:
  static constexpr std::size_t most_bytes = 8'000'000;

  explicit LineSample(std::span<const std::string_view> texts) {
    std::size_t total = 0;
    for (const std::string_view text : texts) total += text.size();
    const double share = static_cast<double>(most_bytes) / static_cast<double>(std::max(total, most_bytes));
    double allowance = 0;
    for (std::string_view text : texts) {
      while (!text.empty()) {
        const std::string_view line = first_line(text);
        text.remove_prefix(line.size());
        const bool is_due = allowance >= 0;
        allowance += (share - (is_due ? 1 : 0)) * static_cast<double>(line.size());
        if (is_due && line.find_first_not_of(" \t\r\n") != std::string_view::npos) {
          lines_.push_back(valid_utf8(line));
        }
      }
    }
    // SentencePiece ends the process if every line normalises to nothing, as control characters do.
    if (!lines_.empty()) lines_.emplace_back(".");
  }

  [[nodiscard]] bool done() const override { return next_ == lines_.size(); }
  void Next() override { ++next_; }
  [[nodiscard]] const std::string& value() const override { return lines_[next_]; }
  [[nodiscard]] sentencepiece::util::Status status() const override { return {}; }

 private:
  /// SentencePiece skips a line of over 4192 bytes, so a long one is cut, at a space if it has one.
  static std::string_view first_line(std::string_view text) {
    constexpr std::size_t longest = 1024;  // U+FFFD can triple it
    const std::string_view start = text.substr(0, longest);
    std::size_t last = start.find('\n');
    if (last == std::string_view::npos && text.size() > longest) last = start.rfind(' ');
    return last == std::string_view::npos ? start : start.substr(0, last + 1);
  }

  List<std::string> lines_;
  Index next_ = 0;
};

/// The contents of a spiece.model with at most `pieces` pieces.
inline std::string train_pieces(std::span<const std::string_view> texts, Index pieces) {
  constexpr std::string_view operation = "Tokenizer::train";
  constexpr Index most_pieces = 1'000'000;  // the candidates that SentencePiece starts from
  require(pieces > 3 && pieces <= most_pieces, operation, "the number of pieces must be from 4 to ",
          most_pieces, ", got ", pieces);
  LineSample sample(texts);
  require(!sample.done(), operation, "the text is empty");
  const std::unordered_map<std::string, std::string> settings{
      {"model_type", "unigram"},
      {"vocab_size", std::to_string(pieces)},
      {"hard_vocab_limit", "false"},
      {"pad_id", "0"},
      {"eos_id", "1"},
      {"unk_id", "2"},
      {"bos_id", "-1"},
      {"character_coverage", "0.99995"},
      {"num_threads", "4"},   // fixed, since the order of the sums depends on it
      {"minloglevel", "2"}};  // or it prints pages. SentencePiece keeps this level for the whole process
  std::string model;
  const auto status = sentencepiece::SentencePieceTrainer::Train(settings, &sample, &model);
  const std::string problem = status.ToString();
  require(
      status.ok(), operation, "cannot make ", pieces, " pieces from this text: ",
      !problem.contains("required_chars") ? problem : "each of its characters needs one, so ask for more");
  return model;
}

}  // namespace switchyard::detail
