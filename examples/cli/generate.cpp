// switchyard generate
#include "answerer.hpp"
#include "generation_flags.hpp"
#include "model_flags.hpp"
#include "parallel_flags.hpp"
#include "prompt_lines.hpp"
#include "routing_flags.hpp"

namespace cli {
namespace {

struct GenerateCommand : Command {
  ModelFlags source;
  std::string prompt;
  CLI::Option* prompt_given = nullptr;
  GenerationFlags generation;
  CapacityFlags capacity;
  ParallelFlags parallel;
  Index batch_size = 16;
  bool json_lines = false;

  void add_options(CLI::App& app) {
    prompt_given = app.add_option("PROMPT", prompt, "Without it, each line of standard input is a prompt");
    source.add_to(app)->required();
    source.add_dtype_to(app);
    source.add_pack_to(app);
    app.add_option("--batch-size", batch_size, "The most lines of standard input to take at a time");
    capacity.add_to(app);
    app.add_flag("--jsonl", json_lines, "Print each answer as a line of JSON, as it comes");
    generation.add_to(app);
    parallel.add_to(app);
  }

  void run() {
    sy::Context context(context_options(parallel.start()));
    sy::require_positive(batch_size, "generate", "--batch-size");
    sy::require(!json || !json_lines, "generate", "choose either --json or --jsonl");
    sy::GenerationChoice choice = generation.choose(source.folder());
    choice.options.capacity = capacity.get();
    sy::EncoderDecoder<float> model = source.open(context);
    const sy::ModelOptions options = model.options();
    sy::require(!capacity.get() ||
                    options.switch_layers(options.decoder_only ? sy::Side::decoder : sy::Side::encoder) > 0,
                capacity.slots ? "--capacity" : "--capacity-factor", "has no effect, since ",
                options.has_switch_layers() ? "the model's encoder" : "the model", " is dense");
    const sy::Tokenizer tokenizer = source.tokenizer_for(options);
    model = source.prepared(std::move(model), expected_work(choice.options), context);
    if (!parallel.ranks->is_first()) return help_first_rank(model, choice.options, context);
    note_if_dense(parallel.expert, options);
    note_chat_template(tokenizer);
    note_settings(choice);
    if (options.tokens.end >= options.vocabulary)
      note(fmt::format("The model's eos_token_id, {}, is outside the vocabulary, so it ends no answer",
                       options.tokens.end));
    if (*prompt_given && flags->count("--batch-size") > 0) note("--batch-size has no effect on one PROMPT");

    Answerer answerer(model, tokenizer, std::move(choice), form(), context);
    try {
      if (*prompt_given) {
        answerer.add(prompt, "PROMPT");
        answerer.answer_waiting();
      } else {
        answer_lines(answerer);
      }
    } catch (const std::exception& error) {
      answerer.finish(error.what());
      throw;
    }
    answerer.finish();
    if (context.group(&sy::Team::all).size() > 1)
      sy::generate_across(model, {}, {}, context);  // lets the others go
  }

  /// A token is about three bytes. Standard input counts as 16 full batches.
  [[nodiscard]] sy::Workload expected_work(const sy::GenerateOptions& options) const {
    const double steps = sy::as_double(options.most_after(0));
    if (*prompt_given) return {.tokens = static_cast<double>(prompt.size()) / 3 + steps, .calls = steps};
    return {.tokens = 16 * sy::as_double(batch_size) * 2 * steps, .calls = 16 * steps};
  }

  static void help_first_rank(const sy::EncoderDecoder<float>& model, const sy::GenerateOptions& options,
                              sy::Context& context) {
    while (!sy::generate_across(model, {}, options, context).tokens.empty()) continue;
  }

  [[nodiscard]] AnswerForm form() const {
    if (json || json_lines) return json ? AnswerForm::json : AnswerForm::json_lines;
    return *prompt_given ? AnswerForm::text : AnswerForm::text_lines;
  }

  /// Past its first line, a batch takes only those that have arrived already.
  void answer_lines(Answerer& answerer) const {
    PromptLines lines;
    while (true) {
      try {
        while (answerer.waiting() < batch_size) {
          std::optional<std::string> line = lines.next(answerer.waiting() == 0);
          if (!line) break;
          answerer.add(std::move(*line), lines.place());
        }
      } catch (const sy::Error&) {
        answerer.answer_waiting();
        throw;
      }
      if (answerer.waiting() == 0) return;
      answerer.answer_waiting();
    }
  }
};

}  // namespace

void add_generate(CLI::App& app) {
  add_command<GenerateCommand>(
      app, "generate", "Generate text from a T5 or Switch model, or a decoder-only MoE",
      "  switchyard generate --model google-t5/t5-small \"translate English to German: Good morning.\"\n"
      "  switchyard generate --model google/switch-base-8 --dtype int8 \"A <extra_id_0> walks into a bar.\"\n"
      "  switchyard generate --model ibm-granite/granite-3.1-1b-a400m-instruct \"The capital of Peru is\"\n"
      "  switchyard generate --model run --beams 4 --jsonl < prompts.txt");
}

}  // namespace cli
