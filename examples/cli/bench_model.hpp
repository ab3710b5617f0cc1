// switchyard bench --model
#pragma once

#include <switchyard/models/time_model.hpp>

#include "launcher.hpp"
#include "model_flags.hpp"

namespace cli {

struct ModelBench {
  ModelFlags trained;
  sy::TimedGeneration work;

  /// Of the flags that `app` has by now, only --dtype and --repeats go with a model.
  void add_to(CLI::App& app) {
    const std::string group = "A whole model";
    CLI::Option* model =
        app.add_option("--model", trained.name, "A model folder, or a name in the Hugging Face cache")
            ->group(group);
    for (CLI::Option* other : app.get_options()) {
      const std::string name = other->get_name();
      if (other != model && other != app.get_help_ptr() && name != "--dtype" && name != "--repeats")
        model->excludes(other);
    }
    app.add_option("--prompt", work.prompt, "Tokens in each prompt")->group(group)->needs(model);
    app.add_option("--generate", work.generate, "Tokens to generate after the first")
        ->group(group)
        ->needs(model);
    app.add_option("--batch", work.batch, "Prompts at once")->group(group)->needs(model);
    trained.add_pack_to(app)->group(group)->needs(model);
  }

  void run(const Command& command) const {
    launcher::require_one_process("bench --model");
    sy::require(trained.dtype != sy::DType::float64, "bench", "float64 is for a layer alone");
    sy::Context context(command.context_options());
    const sy::Stopwatch watch;
    const sy::EncoderDecoder<float> model = trained.prepared(trained.open(context), {}, context);
    const double opening = watch.seconds();
    const sy::ModelTimes times = sy::time_model(model, work, context);
    const double prompt_rate = sy::as_double(work.batch * work.prompt) / times.prompt;
    const double generation_rate = sy::as_double(work.batch * work.generate) / times.generation;
    command.print({{"prompt_tokens_per_second", prompt_rate},
                   {"generated_tokens_per_second", generation_rate},
                   {"opening_seconds", opening},
                   {"prompt", work.prompt},
                   {"generate", work.generate},
                   {"batch", work.batch},
                   {"dtype", ModelFlags::type_name(model)},
                   {"packed", sy::is_packed(model.weights())},
                   {"threads", context.threads()},
                   {"instruction_set", name_of(context.isa())}},
                  fmt::format("{} {}, opened in {:.2f} s, {} threads with {}\n"
                              "prompt      {} x {:<6}{:>10.1f} tokens/s\n"
                              "generating  {} x {:<6}{:>10.1f} tokens/s\n",
                              trained.name, ModelFlags::form_of(model), opening, context.threads(),
                              name_of(context.isa()), work.batch, work.prompt, prompt_rate, work.batch,
                              work.generate, generation_rate));
  }
};

}  // namespace cli
