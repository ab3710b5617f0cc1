// Times a whole model as generate() runs it, on prompts of random tokens.
#pragma once

#include <optional>

#include <switchyard/core/basics/timing.hpp>
#include <switchyard/models/generate.hpp>

namespace switchyard {

struct TimedGeneration {
  Index prompt = 512;   ///< Tokens in each prompt.
  Index generate = 64;  ///< Decoding steps that follow the first new token.
  Index batch = 1;
  Index repeats = 3;
};

/// Medians, in seconds.
struct ModelTimes {
  double prompt = 0;  ///< Up to the first new token.
  double generation = 0;
};

/// The search is greedy, and no text may end early. A first run, which is not timed, warms the buffers.
template <GeneratingModel Model>
ModelTimes time_model(const Model& model, const TimedGeneration& work, Context& context) {
  require_positive(work.prompt, "time_model", "the prompt's length");
  require_positive(work.generate, "time_model", "the number of tokens to generate");
  require_positive(work.batch, "time_model", "the batch size");
  require_positive(work.repeats, "time_model", "the number of repeats");
  require_sequence_length(work.prompt, "the prompt");
  require_sequence_length(work.generate, "the generated text");
  detail::require_memory(as_double(work.batch) * as_double(work.prompt) * sizeof(Token), "the prompts");

  List<double> prompt_seconds;
  List<double> generation_seconds;
  for (Index run = 0; run <= work.repeats; ++run) {
    TokenSequences prompts;
    List<Token> ids(work.prompt);
    for (Index p = 0; p < work.batch; ++p) {
      for (Index i = 0; i < ids.size(); ++i)
        ids[i] = RandomStream(0).at(run).at(p).below(model.options().vocabulary, i);
      prompts.add(ids);
    }
    const Stopwatch watch;
    std::optional<double> first_token;
    const GenerateOptions options{.max_new_tokens = work.generate + 1,
                                  .on_token =
                                      [&](Index, Token) {
                                        if (!first_token) first_token = watch.seconds();
                                      },
                                  .min_new_tokens = work.generate + 1};
    const Index made = generate(model, prompts, options, context).tokens[0].size();
    require(made > work.generate, "time_model", "the model has positions for only ", made - 1,
            " steps after this prompt");
    if (run == 0) continue;
    prompt_seconds.push_back(first_token.value_or(0));
    generation_seconds.push_back(watch.seconds() - prompt_seconds.back());
  }
  return {median(prompt_seconds), median(generation_seconds)};
}

}  // namespace switchyard
