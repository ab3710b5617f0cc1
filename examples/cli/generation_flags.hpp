// The flags that override a model's generation settings.
#pragma once

#include <algorithm>
#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include <switchyard/io/generate_options.hpp>

#include "flags.hpp"

namespace cli {

class GenerationFlags {
 public:
  void add_to(CLI::App& app) {
    app.add_flag("--ignore-model-settings", ignores_model_, "Use none of the model's own settings")
        ->group(group);
    add<Index>(app, "--max-new-tokens", "max_new_tokens", "The most tokens to generate for a prompt (64)");
    add<Index>(app, "--min-new-tokens", "min_new_tokens", "The fewest tokens before the end of a text (0)");
    CLI::Option* greedy =
        app.add_flag("--greedy", is_greedy_, "Take the likeliest token at each step")->group(group);
    add<Index>(app, "--beams", "num_beams", "Width of the beam search (1)")->excludes(greedy);
    beam_flags_ = {add<double>(app, "--length-penalty", "length_penalty",
                               "A beam scores its log-probability over its length to this power (1)"),
                   add_early_stopping_to(app)};
    sampling_flags_ = {app.add_flag("--sample")
                           ->description("Draw tokens at random. Each of the next three implies it")
                           ->group(group),
                       add<double>(app, "--temperature", "temperature", "Divides the logits (1)"),
                       add<Index>(app, "--top-k", "top_k",
                                  "Draw from the k likeliest tokens (0: all; 50 if the model samples)"),
                       add<double>(app, "--top-p", "top_p",
                                   "Draw from the likeliest tokens that add up to this probability (1)")};
    for (CLI::Option* flag : sampling_flags_) flag->excludes(greedy);
    app.add_option("--seed", seed_, "Of the draws (0)")->group(group);
    add<double>(app, "--repetition-penalty", "repetition_penalty",
                "Above 1, makes a token less likely to return (1)");
    add<Index>(app, "--no-repeat-ngram-size", "no_repeat_ngram_size",
               "No run of this many tokens comes twice (0: off)");
    add_ids(app, "--forced-bos-token-id", "forced_bos_token_id", "The first token's id");
    add_ids(app, "--forced-eos-token-id", "forced_eos_token_id", "The last token's id at the limit");
    add_ids(app, "--suppress-tokens", "suppress_tokens", "Ids that never come, as [5,6]");
    add_ids(app, "--begin-suppress-tokens", "begin_suppress_tokens", "Ids that never come first, as [5,6]");
    add_ids(app, "--bad-words-ids", "bad_words_ids", "Runs of ids that never come, as [[5,6],[7]]");
  }

  /// Refuses a flag that would have no effect.
  [[nodiscard]] sy::GenerationChoice choose(const std::filesystem::path& folder) const {
    nlohmann::json overrides = overrides_;
    if (is_greedy_) overrides.update({{"num_beams", 1}, {"do_sample", false}});
    if (const CLI::Option* flag = first_given(sampling_flags_)) {
      sy::require(overrides.value("num_beams", Index{1}) <= 1, flag->get_name(),
                  "cannot go with --beams: choose either sampling or beams");
      overrides["do_sample"] = true;
    }
    if (const CLI::Option* flag = first_given(beam_flags_)) {
      nlohmann::json others = overrides;
      for (const char* key : {"length_penalty", "early_stopping"}) others.erase(key);
      sy::require(choose(folder, others).options.beams > 1, flag->get_name(),
                  "has no effect without a beam search: add --beams");
    }
    sy::GenerationChoice choice = choose(folder, overrides);
    sy::GenerateOptions& options = choice.options;
    if (seed_ && !options.sampling) note("--seed has no effect without sampling: add --sample");
    if (seed_ && options.sampling) options.sampling->seed = *seed_;
    sy::require(!overrides.contains("min_new_tokens") || options.min_new_tokens <= options.most_after(0),
                "--min-new-tokens", "exceeds the limit of ", options.most_after(0),
                ": raise --max-new-tokens");
    return choice;
  }

 private:
  static constexpr const char* group =
      "Generation (a flag wins, then the model's own setting, then the default)";

  [[nodiscard]] sy::GenerationChoice choose(const std::filesystem::path& folder,
                                            const nlohmann::json& overrides) const {
    return ignores_model_ ? sy::GenerationChoice{sy::generate_options_from(overrides)}
                          : sy::choose_generation(folder, overrides);
  }

  static const CLI::Option* first_given(const std::vector<CLI::Option*>& flags) {
    const auto found = std::ranges::find_if(flags, [](const CLI::Option* flag) { return flag->count() > 0; });
    return found == flags.end() ? nullptr : *found;
  }

  template <class Value>
  CLI::Option* add(CLI::App& app, const std::string& flag, const char* key, const std::string& help) {
    return app
        .add_option_function<Value>(
            flag, [this, key](const Value& value) { overrides_[key] = value; }, help)
        ->group(group);
  }

  CLI::Option* add_early_stopping_to(CLI::App& app) {
    const auto set = [this](const std::string& word) {
      overrides_["early_stopping"] = word == "never" ? nlohmann::json(word) : nlohmann::json(word == "true");
    };
    return app
        .add_option_function<std::string>("--early-stopping", set,
                                          "Stop as soon as there is a finished text for each beam (false)")
        ->check(CLI::IsMember({"true", "false", "never"}))
        ->group(group);
  }

  /// The value is JSON, as in generation_config.json.
  void add_ids(CLI::App& app, const std::string& flag, const char* key, const std::string& help) {
    const auto set = [this, flag, key](const std::string& text) {
      overrides_[key] = sy::JsonObject::parse("{\"ids\":" + text + "}", flag).values()["ids"];
    };
    app.add_option_function<std::string>(flag, set, help + " (null: off)")->type_name("JSON")->group(group);
  }

  nlohmann::json overrides_ = nlohmann::json::object();
  bool ignores_model_ = false;
  bool is_greedy_ = false;
  std::optional<std::uint64_t> seed_;
  std::vector<CLI::Option*> beam_flags_;
  std::vector<CLI::Option*> sampling_flags_;
};

inline void note_settings(const sy::GenerationChoice& choice) {
  if (!choice.applied.empty()) note(fmt::format("Applied from {}: {}", choice.file, choice.applied.dump()));
  if (!choice.unapplied.empty())
    note(fmt::format("These settings of {} are not applied: {}", choice.file, choice.unapplied.dump()));
  if (!choice.superseded.empty()) {
    note(fmt::format("These settings of config.json are not applied, since {} takes its place: {}",
                     choice.file, choice.superseded.dump()));
  }
}

}  // namespace cli
