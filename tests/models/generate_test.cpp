#include <map>
#include <set>
#include <thread>

#include <switchyard/kernels/packed.hpp>
#include <switchyard/models/decoding/repeat_counter.hpp>
#include <switchyard/models/generate.hpp>
#include <switchyard/models/presets.hpp>
#include <switchyard/models/summary.hpp>

#include "support/catch.hpp"
#include "support/values.hpp"

namespace switchyard::test::generation {

template <class Scalar = float>
EncoderDecoder<Scalar> storyteller(const RoutingOptions& routing = {}) {
  const ModelOptions options{
      40,
      {.d_model = 16, .d_ff = 24, .heads = 2, .d_kv = 6, .experts = 4, .routing = routing},
      {2},
      {3},
      false};
  return {options, random_weights<Scalar>(ModelWeights::declare(options), 5)};
}

const List<List<Token>> prompt_ids{
    {5, 9, 2, 7, 7, 7, 7, 7, 1}, {1}, {30, 31, 1}, {8, 8, 8, 8, 8, 8, 3, 4, 12, 1}};

TokenSequences prompts_of(const List<List<Token>>& ids) {
  TokenSequences prompts;
  for (const List<Token>& prompt : ids) prompts.add(prompt);
  return prompts;
}

TEST_CASE("cached decoding gives the logits of a whole forward pass, through forks and a growing cache") {
  const auto model = storyteller<double>({.capacity = dropless()});
  Context context;
  const TokenSequences prompts = prompts_of({prompt_ids[0], prompt_ids[2]});
  detail::Decoding<double> decoding(model.weights(), model.options(), prompts, 3, context);
  struct Text {
    Index prompt;
    List<Token> labels;
  };
  List<Text> texts{{0, {}}, {2, {}}};
  for (Index step = 0; step < 70; ++step) {
    List<Token> latest;
    Batch batch;
    for (Text& text : texts) {
      latest.push_back(text.labels.empty() ? pad_token : text.labels.back());
      text.labels.push_back(2 + (7 * step + latest.size()) % 38);
      batch.add(prompt_ids[text.prompt], text.labels);
    }
    const MatrixView<double> logits = decoding.step(latest);
    ModelPass<double> whole;
    model.forward(batch, evaluation, whole, context);
    for (Index h = 0; h < texts.size(); ++h) {
      const Index last = (h + 1) * (step + 1);
      REQUIRE(difference(logits.slice({h, h + 1}), whole.logits.view().slice({last - 1, last})) < 1e-10);
    }
    const List<Index> parents = step % 3 == 0   ? List<Index>{1, 0, 1}
                                : step % 3 == 1 ? List<Index>{2, 2, 1}
                                                : List<Index>{2, 0};
    decoding.select(parents);
    List<Text> children;
    for (const Index parent : parents) children.push_back(texts[parent]);
    texts = children;
  }
}

TEST_CASE("narrow packed weights get a narrow cache, which moves the logits only by its rounding") {
  Context context({.dot_products = false});
  const auto plain = storyteller<float>({.capacity = dropless()});
  const ModelWeights narrow = packed(plain.weights(), DType::bfloat16, context);
  const ModelWeights wide = packed(narrow, DType::float32, context);
  const TokenSequences prompts = prompts_of({prompt_ids[0], prompt_ids[2]});
  detail::Decoding<float> got(narrow, plain.options(), prompts, 2, context);
  detail::Decoding<float> expected(wide, plain.options(), prompts, 2, context);
  List<double> errors;
  for (Token token = 2; token < 38; ++token) {
    errors.push_back(difference(got.step(List<Token>{token, 3}), expected.step(List<Token>{token, 3})));
  }
  // A rare step sends a token to another expert.
  std::ranges::sort(errors);
  CHECK(errors[0] > 1e-5);
  CHECK(errors[errors.size() / 2] < 0.05);
}

TEST_CASE("the likeliest tokens are those of a full sort, with ties to the lowest id") {
  const Index vocabulary = GENERATE(1, 33, 1000);
  List<float> logits(vocabulary);
  for (Index i = 0; i < vocabulary; ++i) logits[i] = static_cast<float>(RandomStream(3).below(200, i));
  List<Token> sorted(vocabulary);
  std::ranges::iota(sorted, 0);
  std::ranges::sort(sorted, {}, [&](Token token) { return std::pair(-logits[token], token); });
  const Index count = GENERATE(1, 8, 2000);
  sorted.resize(std::min(count, vocabulary));
  CHECK(detail::likeliest(logits.data(), vocabulary, count) == sorted);
}

TEST_CASE("top-p reaches far into a flat vocabulary, and no further than its share") {
  List<float> logits(4096);
  logits[4000] = std::log(4095.0F);  // half of the mass
  CHECK(sample(logits.data(), 4096, {.top_p = 0.4}, 0.999) == 4000);
  CHECK(sample(logits.data(), 4096, {.top_p = 0.75}, 0.66) == 4000);
  CHECK(sample(logits.data(), 4096, {.top_p = 0.75}, 1 - 1e-9) == 2047);
}

TEST_CASE("a prompt's text does not depend on its neighbours") {
  const auto model = storyteller({.capacity = GENERATE(factor(0.5), slots(1))});
  const GenerateOptions options =
      GENERATE(GenerateOptions{.max_new_tokens = 12}, GenerateOptions{.max_new_tokens = 12, .beams = 3},
               GenerateOptions{.max_new_tokens = 12, .sampling = Sampling{.seed = 4}});
  Context context;
  const Generated together = generate(model, prompts_of(prompt_ids), options, context);
  for (Index p = 0; p < prompt_ids.size(); ++p)
    CHECK(together.tokens[p] == generate(model, prompt_ids[p], options));
  CHECK(together.tokens[0] != together.tokens[2]);
}

TEST_CASE("generation honours a model's slots, lifts its factor, and takes the caller's capacity first") {
  Context context;
  const auto dropped = [&](const Capacity& own, const std::optional<Capacity>& asked) {
    return generate(storyteller({.capacity = own}), prompts_of({prompt_ids[0]}),
                    {.max_new_tokens = 2, .capacity = asked}, context)
        .dropped_from_prompts();
  };
  CHECK(dropped(slots(1), {}) >= 9 - 4);
  CHECK(dropped(slots(1), dropless()) == 0);
  CHECK(dropped(factor(0.1), {}) == 0);
  CHECK(dropped(dropless(), factor(0.1)) >= 9 - 4);
}

TEST_CASE("streamed tokens are the result's") {
  List<List<Token>> streamed(prompt_ids.size());
  const GenerateOptions options{.max_new_tokens = 9,
                                .beams = GENERATE(1, 2),
                                .on_token = [&](Index p, Token token) { streamed[p].push_back(token); }};
  Context context;
  CHECK(generate(storyteller(), prompts_of(prompt_ids), options, context).tokens == streamed);
}

TEST_CASE("sampling follows the tempered and truncated probabilities") {
  const std::array logits{std::log(0.1), std::log(0.4), std::log(0.2), std::log(0.3)};
  const auto shares = [&](const Sampling& sampling) {
    Values counts(4);
    for (int i = 0; i < 10000; ++i)
      counts[static_cast<std::size_t>(sample(logits.data(), 4, sampling, (i + 0.5) / 10000))] += 1e-4;
    return counts;
  };
  CHECK(difference(shares({}), {0.1, 0.4, 0.2, 0.3}) < 2e-4);
  CHECK(difference(shares({.temperature = 0.5}), {1 / 30.0, 16 / 30.0, 4 / 30.0, 9 / 30.0}) < 2e-4);
  CHECK(difference(shares({.top_k = 3}), {0, 4 / 9.0, 2 / 9.0, 3 / 9.0}) < 2e-4);
  CHECK(difference(shares({.top_p = 0.6}), {0, 4 / 7.0, 0, 3 / 7.0}) < 2e-4);
  CHECK(difference(shares({.top_k = 2, .top_p = 0.55}), {0, 1, 0, 0}) < 2e-4);
}

TEST_CASE("a seed fixes the samples, and equal prompts get different ones") {
  const auto model = storyteller();
  Context context;
  const auto samples = [&](std::uint64_t seed) {
    return generate(model, prompts_of({prompt_ids[0], prompt_ids[0]}),
                    {.max_new_tokens = 10, .sampling = Sampling{.seed = seed}}, context)
        .tokens;
  };
  CHECK(samples(1) == samples(1));
  CHECK(samples(1) != samples(2));
  CHECK(samples(1)[0] != samples(1)[1]);
}

TEST_CASE("repeats are counted, and still differ where there is no room to count them") {
  RepeatCounter counter(2);
  List<Index> variants;
  for (const char* prompt : {"a", "a", "b", "c", "a", "c", "b"})
    variants.push_back(counter.next_variant(prompt));
  CHECK(variants == List<Index>{0, 1, 0, 3, 2, 5, 1});
}

TEST_CASE("a text that is cut at the limit says so, even when its end is forced") {
  const auto model = storyteller();
  Context context;
  GenerateOptions options{.max_new_tokens = 4, .beams = GENERATE(1, 3)};
  const auto check_ending = [&](Index length, bool has_end, FinishReason reason) {
    const Generated generated = generate(model, prompts_of({prompt_ids[0]}), options, context);
    CHECK(generated.tokens[0].size() == length);
    CHECK((generated.tokens[0].back() == end_token) == has_end);
    CHECK(generated.finish_reasons == List<FinishReason>{reason});
  };
  options.min_new_tokens = 4;
  check_ending(4, false, FinishReason::length);
  options.forced_last_token = end_token;
  check_ending(4, true, FinishReason::length);
  options.forced_first_token = end_token;
  check_ending(1, true, FinishReason::stop);
  options.forced_last_token.reset();
  options.max_new_tokens = 1;
  check_ending(1, true, FinishReason::stop);
}

TEST_CASE("no method takes a banned token, and running out of tokens is an error") {
  GenerateOptions options = GENERATE(GenerateOptions{}, GenerateOptions{.beams = 3},
                                     GenerateOptions{.sampling = Sampling{.temperature = 1e300}});
  options.no_repeat_ngram_size = 1;
  // The start token and the end are ruled out, which leaves 38.
  options.min_new_tokens = options.max_new_tokens = 38;
  List<Token> tokens = generate(storyteller(), prompt_ids[0], options);
  std::ranges::sort(tokens);
  List<Token> each_once(38);
  std::ranges::iota(each_once, 2);
  CHECK(tokens == each_once);
  options.min_new_tokens = options.max_new_tokens = 39;
  CHECK_THROWS_WITH(generate(storyteller(), prompt_ids[0], options), names("every token is banned"));
}

TEST_CASE("several threads generate from one model at once") {
  const auto model = storyteller();
  List<List<Token>> texts(prompt_ids.size());
  {
    std::vector<std::jthread> threads;
    threads.reserve(static_cast<std::size_t>(texts.size()));
    for (Index p = 0; p < texts.size(); ++p)
      threads.emplace_back([&, p] { texts[p] = generate(model, prompt_ids[p], {.beams = 2}); });
  }
  for (Index p = 0; p < texts.size(); ++p) CHECK(texts[p] == generate(model, prompt_ids[p], {.beams = 2}));
}

TEST_CASE("bad generation options and broken weights are named") {
  auto model = storyteller();
  CHECK_THROWS_WITH(generate(model, prompt_ids[0], {.max_new_tokens = 0}), names("max_new_tokens"));
  CHECK_THROWS_WITH(generate(model, prompt_ids[0], {.beams = 0}), names("beams"));
  CHECK_THROWS_WITH(generate(model, prompt_ids[0], {.beams = 2, .sampling = Sampling{}}),
                    names("either sampling or beams"));
  CHECK_THROWS_WITH(generate(model, prompt_ids[0], {.sampling = Sampling{.temperature = 0}}),
                    names("temperature"));
  CHECK_THROWS_WITH(generate(model, prompt_ids[0], {.sampling = Sampling{.top_p = 1.5}}), names("top_p"));
  CHECK_THROWS_WITH(generate(model, prompt_ids[0], {.repetition_penalty = 0}), names("repetition_penalty"));
  CHECK_THROWS_WITH(generate(model, prompt_ids[0], {.forced_first_token = 40}), names("forced token 40"));
  CHECK_THROWS_WITH(generate(model, prompt_ids[0], {.banned_sequences = {{3, -1}}}),
                    names("banned token -1"));
  CHECK_THROWS_WITH(generate(model, List<Token>(65'537, 2)), names("at most 65536 tokens, got 65537"));
  CHECK_THROWS_WITH(generate(model, List<Token>{40}), names("outside the vocabulary"));
  model.weights().head().edit<float>()(17, 0) = not_a_number;
  CHECK_THROWS_WITH(generate(model, prompt_ids[0]), names("not finite"));
}

TEST_CASE("the presets have the published parameter counts") {
  CHECK(summarize(preset("google/switch-base-8")).parameters == 619'339'008);
  CHECK(summarize(preset("switch-base-128")).parameters == 7'415'217'408);
  CHECK(summarize(preset("switch-large-128")).parameters == 26'309'291'008);
  CHECK(summarize(preset("switch-xxl-128")).parameters / 1'000'000'000 == 394);
  CHECK(summarize(preset("switch-c-2048")).parameters == 1'571'327'875'360);
  CHECK_THROWS_WITH(preset("huge"), names("choose from micro, tiny, small"));

  // T5-Base has 222,903,552 parameters, and each of the 12 routers adds 8 · 768.
  const ModelSummary base = summarize(preset("switch-base-8"));
  CHECK(base.active_parameters == 222'903'552 + 12 * 8 * 768);
  CHECK(base.flops_per_output_token ==
        2 * (12 * (6 * 768 * 768 + 2 * 768 * 3072) + 6 * 8 * 768 + 32128 * 768));
  CHECK(base.bytes_as(DType::float32) == 4 * base.parameters);
}

}  // namespace switchyard::test::generation
