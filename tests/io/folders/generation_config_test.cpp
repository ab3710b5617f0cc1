#include <fstream>

#include <switchyard/io/generate_options.hpp>
#include <switchyard/models/generate.hpp>

#include "io/io_support.hpp"

namespace io_test::generation_settings {

GenerationChoice choice_for(const json& own, const json& overrides = json::object()) {
  const TemporaryFolder folder;
  folder.write("generation_config.json", own.dump());
  return choose_generation(folder.path(), overrides);
}

json file_in(const TemporaryFolder& folder, const char* name) {
  return JsonObject::read(folder.path() / name).values();
}

TEST_CASE("a folder's settings give the tokens of transformers") {
  const std::filesystem::path reference = SWITCHYARD_SOURCE_DIR "/tests/reference";
  std::ifstream cases(reference / "generation/expected.jsonl");
  Context context({.threads = 1});
  Index count = 0;
  for (std::string line; std::getline(cases, line); ++count) {
    INFO(line);
    const json given = json::parse(line);
    const TemporaryFolder folder;
    folder.write(given["file"].get<std::string>(), given["settings"].dump());
    TokenSequences prompts;
    for (const json& ids : given["prompts"]) prompts.add(ids.get<std::vector<Token>>());
    const auto model = load_model(reference / given["model"].get<std::string>());
    CHECK(json(generate(model, prompts, read_generate_options(folder.path()), context).tokens) ==
          given["tokens"]);
  }
  CHECK(count >= 120);
}

TEST_CASE("a total length counts the start token, and gives way to a number of new tokens") {
  const GenerateOptions totals = choice_for({{"max_length", 20}, {"min_length", 7}}).options;
  CHECK(totals.max_new_tokens == 19);
  CHECK(totals.min_new_tokens == 6);
  const GenerationChoice both = choice_for({{"max_length", 12}, {"max_new_tokens", 30}});
  CHECK(both.options.max_new_tokens == 30);
  CHECK(both.applied == json{{"max_new_tokens", 30}});
  CHECK(choice_for({{"max_new_tokens", 30}}, {{"max_length", 5}}).options.max_new_tokens == 4);
  CHECK(choice_for({{"min_length", 7}}, {{"min_new_tokens", 0}}).options.min_new_tokens == 0);
  CHECK(choice_for({{"num_beams", 2}}).options.max_new_tokens == 64);
}

TEST_CASE("a model's huge limit is the longest sequence, and its whole numbers may be written as floats") {
  CHECK(choice_for({{"max_length", 100'000}}).options.max_new_tokens == longest_sequence - 1);
  CHECK(choice_for({{"max_new_tokens", 1e30}}).options.max_new_tokens == longest_sequence);
  CHECK_THROWS_WITH(generate_options_from({{"max_new_tokens", 100'000}}), names("max_new_tokens"));
  const GenerateOptions options =
      choice_for({{"max_length", 512.0}, {"do_sample", true}, {"top_k", 0.0}}).options;
  CHECK(options.max_new_tokens == 511);
  CHECK(options.sampling.value().top_k == 0);
  CHECK_THROWS_WITH(choice_for({{"num_beams", 2.5}}), names("num_beams"));
}

TEST_CASE("the defaults that old files spell out are no news") {
  json old = detail::generation_defaults();
  old.update({{"temperature", 1.0},
              {"output_scores", false},
              {"bos_token_id", 0},
              {"suppress_tokens", json::array()}});
  const GenerationChoice choice = choice_for(old);
  CHECK(choice.applied.empty());
  CHECK(choice.unapplied.empty());
  CHECK(choice.options.max_new_tokens == 64);
  CHECK(choice_for(old, {{"do_sample", true}}).options.sampling.value().top_k == 0);
}

TEST_CASE("a model that samples has the top_k of transformers, and the caller's method wins") {
  const json samples = {{"do_sample", true}, {"temperature", 0.5}, {"top_p", 0.9}};
  const Sampling sampling = choice_for(samples).options.sampling.value();
  CHECK(std::tuple(sampling.temperature, sampling.top_k, sampling.top_p) == std::tuple(0.5, 50, 0.9));
  CHECK(choice_for({{"do_sample", true}, {"top_k", 0}}).options.sampling.value().top_k == 0);
  CHECK(choice_for({{"top_k", 50}}, {{"do_sample", true}}).options.sampling.value().top_k == 50);
  CHECK(choice_for(samples, {{"top_k", 0}}).options.sampling.value().top_k == 0);
  CHECK_FALSE(choice_for(samples, {{"do_sample", false}}).options.sampling);
  CHECK_FALSE(choice_for(samples, {{"num_beams", 3}}).options.sampling);
  CHECK(choice_for({{"num_beams", 3}}, {{"do_sample", true}}).options.beams == 1);
}

TEST_CASE("settings that are not implemented, or belong to another method, are named") {
  const json unapplied = {
      {"do_sample", true}, {"temperature", 0.5}, {"num_beam_groups", 2}, {"unheard_of", 1}};
  json own = unapplied;
  own["num_beams"] = 4;
  CHECK(choice_for(own).applied == json{{"num_beams", 4}});
  CHECK(choice_for(own).unapplied == unapplied);
  CHECK(choice_for({{"length_penalty", 2}}).unapplied == json{{"length_penalty", 2}});
  CHECK_THROWS_WITH(generate_options_from({{"length_penalty", 2}}),
                    names("no effect: {\"length_penalty\":2}"));
}

TEST_CASE("a bad setting is refused by its file and name, unless it is overridden") {
  const json bad = {{"max_length", 1},          {"num_beams", 0},          {"repetition_penalty", 0},
                    {"min_new_tokens", "five"}, {"bad_words_ids", {3, 4}}, {"forced_eos_token_id", {1, 2}},
                    {"suppress_tokens", {-1}},  {"do_sample", "yes"}};
  for (const auto& entry : bad.items()) {
    CHECK_THROWS_WITH(choice_for({{entry.key(), entry.value()}}),
                      names("generation_config.json: " + entry.key()));
    CHECK(choice_for({{entry.key(), entry.value()}}, {{entry.key(), nullptr}}).applied.empty());
  }
  CHECK_THROWS_WITH(choice_for({{"num_beams", 2}, {"early_stopping", "always"}}), names("early_stopping"));
}

TEST_CASE("a copy keeps the settings and the further keys of config.json, and nothing stale") {
  const SavedModel source;
  CHECK(read_generation_settings(source.path()).empty());
  const json further = {{"task_specific_params", {{"summarization", {{"num_beams", 4}}}}},
                        {"prefix", "summarize: "},
                        {"n_positions", 512}};
  source.patch_config(further);
  source.patch_config({{"num_beams", 3}, {"torch_dtype", "float16"}, {"transformers_version", "4.20.1"}});
  const bool has_own_file = GENERATE(false, true);
  if (!has_own_file) std::filesystem::remove(source.path() / "generation_config.json");

  const SavedModel dense(tiny_t5());
  const TemporaryFolder copy;
  save_model(copy.path(), dense.model.options(), dense.model.weights(),
             read_generation_settings(source.path()));
  json config = dense.config();
  config.update(further);
  json generation = file_in(dense, "generation_config.json");
  (has_own_file ? config : generation)["num_beams"] = 3;
  CHECK(file_in(copy, "config.json") == config);
  CHECK(file_in(copy, "generation_config.json") == generation);
  for (const auto& folder : {source.path(), copy.path()}) {
    const GenerationChoice choice = choose_generation(folder);
    CHECK(choice.options.beams == (has_own_file ? 1 : 3));
    CHECK((has_own_file ? choice.superseded : choice.applied) == json{{"num_beams", 3}});
    CHECK(choice.unapplied.empty());
  }
}

}  // namespace io_test::generation_settings
