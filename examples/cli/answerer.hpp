// Answers a stream of prompts, batch by batch, in constant memory.
#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <utility>

#include <switchyard/core/basics/timing.hpp>
#include <switchyard/io/generate_options.hpp>
#include <switchyard/models/decoding/repeat_counter.hpp>
#include <switchyard/models/generate.hpp>
#include <switchyard/models/generate_across.hpp>
#include <switchyard/training/data/unknown_text.hpp>
#include <switchyard/training/pairs_dataset.hpp>

#include "answer_printers.hpp"

namespace cli {

enum class AnswerForm : std::uint8_t { text, text_lines, json, json_lines };

/// Gathers prompts into a batch, and prints its answers. It keeps nothing of a batch but counts.
class Answerer {
 public:
  Answerer(const sy::EncoderDecoder<float>& model, const sy::Tokenizer& tokenizer,
           sy::GenerationChoice choice, AnswerForm form, sy::Context& context)
      : model_(model),
        tokenizer_(tokenizer),
        choice_(std::move(choice)),
        form_(form),
        context_(context),
        json_(form == AnswerForm::json) {}

  [[nodiscard]] Index waiting() const { return waiting_.size(); }

  /// A prompt is checked here, so that a bad one does not take its batch with it.
  void add(std::string text, const std::string& place) {
    sy::require(!text.contains('\0') && sy::valid_utf8(text) == text, place, "is not UTF-8 text");
    const sy::ModelOptions& model = model_.options();
    sy::List<sy::Token> ids =
        model.decoder_only ? sy::encode_prompt(tokenizer_, text) : tokenizer_.encode(text);
    if (ids.empty() && model.tokens.start != sy::no_token) ids = {model.tokens.start};
    sy::require(!ids.empty(), place, "is empty, and the model has no bos_token_id to start a text from");
    sy::require_sequence_length(ids.size(), place);
    model.require_positions(ids.size(), place);
    if (model.decoder_only) choice_.options.require_room_after(ids.size(), place);
    const Index vocabulary = model.vocabulary;
    for (const sy::Token id : ids)
      sy::require(id < vocabulary, place, "the token ", id, " is outside the vocabulary of ", vocabulary);
    unknown_.add(text, {ids.begin(), ids.end() - (model.decoder_only ? 0 : 1)}, tokenizer_);
    waiting_.push_back({std::move(text), std::move(ids)});
  }

  void answer_waiting() {
    const sy::List<Prompt> batch = std::exchange(waiting_, {});
    if (batch.empty()) return;
    sy::GenerateOptions options = choice_.options;
    sy::TokenSequences prompts;
    for (const Prompt& prompt : batch) {
      prompts.add(prompt.ids);
      if (options.sampling) options.sampling->variants.push_back(next_variant(prompt.text));
    }
    const auto text_of = [&](Index number, std::span<const sy::Token> tokens) {
      if (!tokens.empty() && model_.options().tokens.is_end(tokens.back()))
        tokens = tokens.first(tokens.size() - 1);
      return model_.options().decoder_only ? tokenizer_.decode_after(batch[number].ids, tokens)
                                           : tokenizer_.decode(tokens);
    };
    TextPrinter printer(text_of, model_.options().tokens, batch.size(), form_ == AnswerForm::text_lines);
    if (is_text()) options.on_token = [&](Index number, sy::Token token) { printer.add(number, token); };
    const sy::Stopwatch watch;
    const sy::Generated generated = sy::generate_across(model_, prompts, options, context_);
    seconds_ += watch.seconds();
    if (is_text()) printer.finish();

    for (Index i = 0; i < batch.size(); ++i) {
      ++answers_;
      if (!is_text()) {
        json_.add({{"prompt", batch[i].text},
                   {"text", text_of(i, generated.tokens[i])},
                   {"input_ids", batch[i].ids},
                   {"tokens", generated.tokens[i]},
                   {"finish_reason", name_of(generated.finish_reasons[i])}});
      } else if (generated.finish_reasons[i] == sy::FinishReason::length && ++cut_ == 1) {
        const Index length = generated.tokens[i].size();
        const bool has_no_position = model_.options().decoder_only &&
                                     model_.options().max_positions == batch[i].ids.size() + length - 1;
        note(fmt::format("The answer{} was cut at the limit of {} tokens. {}",
                         form_ == AnswerForm::text ? "" : fmt::format(" to line {}", answers_), length,
                         has_no_position ? "The model has no more positions" : "--max-new-tokens raises it"));
      }
    }
    dropped_ += generated.dropped_from_prompts();
    if (noted_dropped_ == 0) note_dropped();
  }

  /// After an error, a document that has begun is still closed, and says why it is short.
  void finish(const char* error = nullptr) {
    if (cut_ > 1) note(fmt::format("In all, {} of {} answers were cut at the limit", cut_, answers_));
    note_dropped();
    if (unknown_.unknown_tokens > 0) note(unknown_.describe("the prompts"));
    nlohmann::json unapplied = choice_.superseded;
    unapplied.update(choice_.unapplied);
    Json summary = {{"dropped_tokens", dropped_},
                    {"seconds", seconds_},
                    {"applied_settings", choice_.applied},
                    {"unapplied_settings", unapplied}};
    summary["unknown"]["prompts"] = {{"token_share", unknown_.token_share()},
                                     {"character_share", unknown_.character_share()}};
    if (error != nullptr) summary["error"] = error;
    if (error == nullptr || json_.has_begun()) json_.finish(summary);
  }

 private:
  struct Prompt {
    std::string text;
    sy::List<sy::Token> ids;
  };

  [[nodiscard]] bool is_text() const { return form_ == AnswerForm::text || form_ == AnswerForm::text_lines; }

  Index next_variant(const std::string& prompt) {
    const bool was_full = repeats_.is_full();
    const Index variant = repeats_.next_variant(prompt);
    if (!was_full && repeats_.is_full())
      note(
          "No more prompts are remembered: from here on, a new prompt's sample also depends on its line "
          "number");
    return variant;
  }

  void note_dropped() {
    if (dropped_ == noted_dropped_) return;
    note(
        fmt::format("{}{} prompt tokens were dropped, counting each Switch layer. --capacity-factor dropless "
                    "lifts the capacity",
                    noted_dropped_ > 0 ? "In all, " : "", dropped_));
    noted_dropped_ = dropped_;
  }

  const sy::EncoderDecoder<float>& model_;
  const sy::Tokenizer& tokenizer_;
  sy::GenerationChoice choice_;
  AnswerForm form_;
  sy::Context& context_;
  JsonPrinter json_;
  sy::RepeatCounter repeats_;
  sy::UnknownText unknown_;
  sy::List<Prompt> waiting_;
  Index answers_ = 0;
  Index cut_ = 0;
  Index dropped_ = 0;
  Index noted_dropped_ = 0;
  double seconds_ = 0;
};

}  // namespace cli
