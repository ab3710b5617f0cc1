// Damages the JSON of stored models, adapters, layers and runs, and then uses them. Raw bytes would hardly
// ever get past the JSON parser, so the input is a list of edits instead.
#pragma once

#include <cstdlib>
#include <cstring>
#include <filesystem>
#include <fstream>
#include <string_view>

#include <switchyard/io/generate_options.hpp>
#include <switchyard/io/layer_file.hpp>
#include <switchyard/io/model_folder.hpp>
#include <switchyard/models/generate.hpp>

#include "support/temporary_folder.hpp"
#include "training/small_run.hpp"

namespace switchyard::test::fuzz {

namespace fs = std::filesystem;
using nlohmann::json;

class Edits {
 public:
  explicit Edits(std::string_view bytes) : bytes_(bytes) {}

  template <class T>
  const T& one_of(const List<T>& choices) {
    return choices[next<std::uint16_t>() % choices.size()];
  }

  /// Each edit removes a value or sets one. Its place is one of `document`'s or of `further`, both flattened.
  json applied_to(json document, const json& further = json::object()) {
    const json own = document.flatten();
    List<std::pair<std::string, json>> places;
    for (const json* flat : {&own, &further}) {
      for (const auto& item : flat->items()) places.emplace_back(item.key(), item.value());
    }
    for (int edits = next<std::uint8_t>() % 4; edits > 0; --edits) {
      const auto& [name, usual] = one_of(places);
      json::json_pointer place(name);
      if (next<std::uint8_t>() % 8 == 1 && !place.parent_pointer().empty()) place.pop_back();
      const List<json> values{usual,
                              one_of(places).second,
                              nullptr,
                              true,
                              "",
                              json::array(),
                              json::object(),
                              next<std::int8_t>(),
                              next<std::int32_t>(),
                              next<std::int64_t>(),
                              next<float>(),
                              std::numeric_limits<std::int64_t>::max(),
                              1e300};
      try {
        document[place] = one_of(values);
      } catch (const json::exception&) {  // NOLINT(bugprone-empty-catch): an earlier edit took the place away
      }
    }
    return document;
  }

 private:
  /// Zeros follow the input.
  template <class T>
  T next() {
    T value{};
    const std::size_t size = std::min(sizeof value, bytes_.size());
    if (size > 0) std::memcpy(&value, bytes_.data(), size);
    bytes_.remove_prefix(size);
    return value;
  }

  std::string_view bytes_;
};

inline json json_in(const fs::path& file) { return JsonObject::read(file).values(); }

/// One of the reference's small models, with any keys of the others.
inline void use_damaged_model(Edits edits) {
  static const TemporaryFolder folder;
  static const auto [models, all_keys] = [] {
    List<fs::path> found;
    json keys = json::object();
    for (const auto& entry : fs::recursive_directory_iterator(SWITCHYARD_SOURCE_DIR "/tests/reference")) {
      if (entry.path().filename() != "model.safetensors") continue;
      found.push_back(entry.path().parent_path());
      keys.update(json_in(found.back() / "config.json").flatten());
    }
    std::ranges::sort(found);
    const json routing = to_json(RoutingOptions());
    for (const auto& option : routing.items()) keys["/switchyard/routing/" + option.key()] = 2;
    return std::pair(found, keys);
  }();
  static const json generation_keys = json{{"num_beams", 2},
                                           {"do_sample", true},
                                           {"top_k", 3},
                                           {"top_p", 0.5},
                                           {"temperature", 2},
                                           {"min_length", 2},
                                           {"max_length", 5},
                                           {"min_new_tokens", 2},
                                           {"length_penalty", 2},
                                           {"repetition_penalty", 2},
                                           {"no_repeat_ngram_size", 2},
                                           {"forced_bos_token_id", 3},
                                           {"forced_eos_token_id", 3},
                                           {"suppress_tokens", {3}},
                                           {"begin_suppress_tokens", {3}},
                                           {"bad_words_ids", {{3, 4}}},
                                           {"early_stopping", "never"}}
                                          .flatten();

  const fs::path& original = edits.one_of(models);
  fs::remove(folder.path() / "model.safetensors");
  fs::create_symlink(original / "model.safetensors", folder.path() / "model.safetensors");
  for (const auto& [name, further] :
       {std::pair("config.json", &all_keys), {"generation_config.json", &generation_keys}})
    std::ofstream(folder.path() / name) << edits.applied_to(json_in(original / name), *further);

  Context context({.threads = 1});
  const EncoderDecoder<float> model = load_model(folder.path(), {.context = &context});
  GenerateOptions options = read_generate_options(folder.path());
  options.validate();
  if (options.beams > 16 || options.fewest_after(0) > 4) return;  // allowed, but slow
  if (options.most_after(0) > 7) options.max_new_tokens = 4;
  TokenSequences prompts;
  prompts.add(List<Token>{2, 3, 4});
  const Generated generated = generate(model, prompts, options, context);
  for (const Token token : generated.tokens[0]) {
    if (token < 0 || token >= model.options().vocabulary) std::abort();
  }
}

inline void merge_damaged_adapter(Edits edits) {
  static const TemporaryFolder folder;
  const fs::path reference = SWITCHYARD_SOURCE_DIR "/tests/reference";
  const std::string name = edits.one_of(List<std::string>{"t5", "t5_gated_untied", "switch"});
  const fs::path adapter = reference / "brought" / name;
  const fs::path copy = folder.path() / name;
  if (!fs::exists(copy)) {
    fs::copy(reference / "cases/model" / name / "model", copy);
    fs::copy(adapter, copy);
  }
  static const json further =
      json{{"alpha_pattern", {{"q", 4}, {"^encoder\\.wo", 2}}}, {"rank_pattern", {{"q", 2}}}}.flatten();
  std::ofstream(copy / "adapter_config.json")
      << edits.applied_to(json_in(adapter / "adapter_config.json"), further);
  Context context({.threads = 1});
  load_model(copy, {.context = context, .require_finite = true});
}

inline void use_damaged_layer(Edits edits) {
  static const TemporaryFolder folder;
  static const SwitchLayer<float> original(
      {.d_model = 4, .d_ff = 6, .experts = 4, .routing = {.capacity = 1.5}});
  const fs::path file = folder.path() / "layer.safetensors";
  const json settings = edits.applied_to(switchyard::detail::layer_json({original.options()}));
  Context context({.threads = 1});
  save_weights(file, SwitchWeights::declare(original.options()), original.weights(), context,
               {{switchyard::detail::layer_metadata_key, settings.dump()}});
  const SwitchLayer<float> layer = load_layer(file);
  if (layer.options().routing.fixed_shape &&
      layer.options().routing.capacity_in(training(0, 0)).per_expert(5, 4) > 999)
    return;  // allowed, but slow
  SwitchWeights gradients = layer.zero_gradients();
  const Eigen::MatrixXf x = Eigen::MatrixXf::Identity(5, 4);
  layer.backward(layer.forward(x, training(0, 0), {.context = &context}), x, gradients, &context);
}

inline void resume_damaged_run(Edits edits) {
  static const TemporaryFolder folder;
  const fs::path original = folder.path() / "original";
  const fs::path copy = folder.path() / "copy";
  if (!fs::exists(original)) runs::run({.folder = original, .steps = 2, .evaluation_examples = 1});
  fs::remove_all(copy);
  fs::copy(original, copy, fs::copy_options::recursive);
  const fs::path file = copy / "checkpoint-2/training.json";
  const json state = edits.applied_to(json_in(file));
  std::ofstream(file) << state;
  runs::run({.folder = copy, .steps = 3, .evaluation_examples = 1, .if_exists = IfExists::resume});
}

}  // namespace switchyard::test::fuzz
