// The flags that name the data.
#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include <switchyard/training/next_token_dataset.hpp>
#include <switchyard/training/pairs_dataset.hpp>
#include <switchyard/training/text_dataset.hpp>

#include "flags.hpp"
#include "model_flags.hpp"

namespace cli {

/// Training refuses text that the tokenizer cannot spell, and scoring only reports it.
enum class DataUse { training, scoring };

/// Text or pairs, in the form that a model learns them in.
struct DataFlags {
  std::vector<std::string> text;
  std::optional<std::string> pairs;
  std::optional<Index> input_length;
  Index target_length = sy::PairLengths{}.target;
  std::vector<std::string> input_columns;
  std::vector<std::string> target_columns;
  bool allow_unknown = false;

  CLI::Option* add_text_to(CLI::App& app) {
    CLI::Option* option =
        app.add_option("--text", text,
                       "Text files, for span corruption or, in a decoder-only model, the next token")
            ->default_str("");
    app.add_option("--input-length", input_length,
                   "The most tokens in an input (default: 128 of text, or 512 of a pair)");
    app.add_flag("--allow-unknown", allow_unknown,
                 "Train even if the tokenizer cannot spell over a tenth of the data. Scoring always goes on");
    return option;
  }
  CLI::Option* add_pairs_to(CLI::App& app) {
    CLI::Option* option =
        app.add_option("--data", pairs, "Pairs of an input and a target: .jsonl, .json, .tsv or .csv");
    app.add_option("--target-length", target_length, "The most tokens in a pair's target")->needs(option);
    const auto add_columns = [&](const char* flag, std::vector<std::string>& names, const char* help) {
      app.add_option(flag, names, help)
          ->delimiter(',')
          ->allow_extra_args(false)
          ->default_str("")
          ->needs(option);
    };
    add_columns(
        "--input-column", input_columns,
        "The inputs' column or key, or several to join, as in instruction,input (default: by usual names)");
    add_columns("--target-column", target_columns,
                "Likewise for the targets. A nested key is translation.de");
    return option;
  }
  void add_either_to(CLI::App& app) {
    CLI::Option* first = add_text_to(app);
    add_pairs_to(app)->excludes(first);
  }

  [[nodiscard]] Index text_length() const { return input_length.value_or(128); }
  [[nodiscard]] sy::Corpus corpus() const {
    return sy::Corpus::from_files(std::vector<std::filesystem::path>(text.begin(), text.end()));
  }

  /// The pairs or the text that the flags name. The user is told what was understood of them.
  [[nodiscard]] sy::Dataset dataset(const sy::ModelOptions& model, const sy::Tokenizer& tokenizer,
                                    DataUse use) const {
    sy::require(pairs || !text.empty(), "data", "give text with --text, or pairs with --data");
    if (pairs && pairs->ends_with(".txt")) note(*pairs + " is read as pairs. For plain text, use --text");
    for (const std::string& file : text) {
      if (file.ends_with(".csv") || file.ends_with(".tsv") || file.ends_with(".jsonl") ||
          file.ends_with(".json"))
        note(file + " is read as plain text. For pairs, use --data");
    }
    return pairs ? pairs_dataset(*pairs, model, tokenizer, use)
                 : text_dataset(corpus(), text_length(), model, tokenizer, use);
  }

  /// The same for a command that needs the corpus first, or has its own.
  [[nodiscard]] sy::Dataset text_dataset(sy::Corpus corpus, Index length, const sy::ModelOptions& model,
                                         const sy::Tokenizer& tokenizer, DataUse use) const {
    if (use == DataUse::training) note_if_transformers_refuses(tokenizer);
    report_unknown(sy::unknown_text(corpus, tokenizer), "text", use);
    model.require_positions(length, "--input-length");
    if (model.decoder_only)
      return sy::next_token_dataset(std::move(corpus), tokenizer, length, sy::IfUnknown::allow);
    return sy::span_corruption_dataset(std::move(corpus), tokenizer, length, {}, sy::IfUnknown::allow);
  }

 private:
  [[nodiscard]] sy::Dataset pairs_dataset(const std::string& path, const sy::ModelOptions& model,
                                          const sy::Tokenizer& tokenizer, DataUse use) const {
    const sy::PairsFile file =
        sy::read_pairs(path, {input_columns, target_columns, "--input-column", "--target-column"});
    const sy::PairLengths most{input_length.value_or(sy::PairLengths{}.input), target_length};
    const sy::PairsDataset read =
        model.decoder_only
            ? sy::continuations_dataset(file.pairs, tokenizer, model, most, sy::IfUnknown::allow)
            : sy::pairs_dataset(file.pairs, tokenizer, most, sy::IfUnknown::allow);
    note_chat_template(tokenizer);
    remarks["pairs"] = file.pairs.size();
    remarks["truncated_pairs"] = read.truncated;
    note(fmt::format("{}{}, {} of them truncated to {} input and {} target tokens",
                     counted(file.pairs.size(), "pair"),
                     file.has_names ? "" : " (no header, so the first row is one)", read.truncated,
                     most.input, most.target));
    report_columns(file);
    if (file.title_lines > 0)
      note(fmt::format("Skipped {} above the header", counted(file.title_lines, "line")));
    const auto blank = std::ranges::count_if(file.pairs, [](const sy::TextPair& pair) {
      return sy::detail::is_blank(pair.input) || sy::detail::is_blank(pair.target);
    });
    if (blank > 0) note(fmt::format("The input or the target is empty in {}", counted(blank, "pair")));
    if (use == DataUse::training) {
      note_repeats(read.dataset);
      note_if_transformers_refuses(tokenizer);
    }
    report_unknown(read.unknown_inputs, "inputs", use);
    report_unknown(read.unknown_targets, "targets", use);
    return read.dataset;
  }

  static void note_repeats(const sy::Dataset& pairs) {
    const Index originals = sy::detail::originals_of(pairs).size();
    const Index repeats = pairs.size - originals;
    remarks["repeated_pairs"] = repeats;
    if (repeats == 0) return;
    note(fmt::format("Once tokenized and truncated, the file has {} of earlier pairs. {}",
                     counted(repeats, "repeat"),
                     originals >= sy::heldout_period
                         ? "A new run trains on no copy of a held-out pair"
                         : "So few differ that none can be spared: held-out pairs may be trained on too"));
  }

  static void report_columns(const sy::PairsFile& file) {
    remarks["input_columns"] = file.input_columns;
    remarks["target_columns"] = file.target_columns;
    remarks["unused_columns"] = file.unused_columns;
    note(fmt::format(
        "Inputs are from {}, and targets from {}{}", sy::quoted_names(file.input_columns),
        sy::quoted_names(file.target_columns),
        file.unused_columns.empty() ? "" : ". Not used: " + sy::quoted_names(file.unused_columns)));
  }

  void report_unknown(const sy::UnknownText& unknown, const std::string& part, DataUse use) const {
    if (use == DataUse::training && !allow_unknown) unknown.require_small("the " + part, "--allow-unknown");
    remarks["unknown"][part] = {{"token_share", unknown.token_share()},
                                {"character_share", unknown.character_share()}};
    if (unknown.unknown_tokens > 0) note(unknown.describe("the " + part));
  }
};

}  // namespace cli
