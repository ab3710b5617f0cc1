// switchyard generate
#include "answerer.hpp"
#include "generation_flags.hpp"
#include "model_flags.hpp"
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
  }

  void run() const {
    sy::require_positive(batch_size, "generate", "--batch-size");
    sy::require(!json || !json_lines, "generate", "choose either --json or --jsonl");
    sy::GenerationChoice choice = generation.choose(source.folder());
    choice.options.capacity = capacity.get();
    sy::Context context(context_options());
    sy::EncoderDecoder<float> model = source.load(context);
    sy::require(!capacity.get() || model.options().switch_layers(sy::Side::encoder) > 0,
                capacity.slots ? "--capacity" : "--capacity-factor", "has no effect, since ",
                model.options().has_switch_layers() ? "the model's encoder" : "the model", " is dense");
    const sy::Tokenizer tokenizer = source.tokenizer();
    source.pack_if_asked(model, context);
    note_settings(choice);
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
      app, "generate", "Generate text from a Switch or T5 model",
      "  switchyard generate --model google-t5/t5-small \"translate English to German: Good morning.\"\n"
      "  switchyard generate --model google/switch-base-8 --dtype int8 \"A <extra_id_0> walks into a bar.\"\n"
      "  switchyard generate --model run --beams 4 --jsonl < prompts.txt");
}

}  // namespace cli
