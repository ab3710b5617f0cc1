// Flags that several commands share. Each is optional, and overrides a preset or a checkpoint when given.
#pragma once

#include <charconv>
#include <filesystem>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include <switchyard/io/hub.hpp>
#include <switchyard/io/model_folder.hpp>
#include <switchyard/io/tokenizer.hpp>
#include <switchyard/models/presets.hpp>
#include <switchyard/training/pairs_dataset.hpp>
#include <switchyard/training/run.hpp>
#include <switchyard/training/text_dataset.hpp>

#include "command.hpp"

namespace cli {

template <class Value, class Target>
void override_with(const std::optional<Value>& flag, Target& target) {
  if (flag) target = *flag;
}

/// A flag whose value is the name_of() one of `choices`.
template <class Choice, class Target>
CLI::Option* add_choice(CLI::App& app, const std::string& flag, Target& target,
                        std::initializer_list<Choice> choices, const std::string& help) {
  std::vector<std::string> names;
  std::map<std::string, Choice> by_name;
  for (const Choice choice : choices) by_name[names.emplace_back(name_of(choice))] = choice;
  const auto choose = [&target, by_name](const std::string& name) { target = by_name.at(name); };
  return app.add_option_function<std::string>(flag, choose, help)->check(CLI::IsMember(names));
}

/// For a flag that takes a number or one other word.
template <class Number>
Number parse_number(const std::string& text, const std::string& what, const std::string& other_word) {
  Number value = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), value);
  sy::require(error == std::errc() && end == text.data() + text.size(), what, "expected a number or '",
              other_word, "', got '", text, "'");
  return value;
}

inline sy::Capacity parse_factor(const std::string& text) {
  return text == "dropless" ? sy::dropless()
                            : sy::factor(parse_number<double>(text, "capacity factor", "dropless"));
}

inline sy::List<sy::Capacity> parse_factors(const std::vector<std::string>& words) {
  sy::List<sy::Capacity> capacities;
  for (const std::string& word : words) capacities.push_back(parse_factor(word));
  return capacities;
}

struct CapacityFlags {
  std::optional<std::string> factor;
  std::optional<Index> slots;

  void add_to(CLI::App& app) {
    CLI::Option* first = app.add_option("--capacity-factor", factor, "Slots for each token, or 'dropless'");
    app.add_option("--capacity", slots, "Slots for each expert, instead of a factor")->excludes(first);
  }
  [[nodiscard]] std::optional<sy::Capacity> get() const {
    if (slots) return sy::slots(*slots);
    return factor ? std::optional(parse_factor(*factor)) : std::nullopt;
  }
  void apply(sy::RoutingOptions& routing) const {
    if (!get()) return;
    routing.capacity = get();
    routing.evaluation_capacity.reset();
  }
};

/// Everything about routing but the capacity.
struct RoutingFlags {
  std::optional<std::string> group;
  std::optional<std::string> priority;
  std::optional<Index> top_k;
  std::optional<Index> reroute_rounds;
  bool renormalize = false;
  std::optional<double> balance_weight;
  std::optional<double> z_weight;
  std::optional<double> jitter;

  void add_to(CLI::App& app, bool for_training) {
    add(app, "--top-k", top_k, "Experts for each token");
    add_order_to(app);
    if (!for_training) return;
    add(app, "--balance-weight", balance_weight, "Weight of the balancing loss (0.01)");
    add_regularizers_to(app);
  }

  void add_order_to(CLI::App& app) {
    add(app, "--group", group, "The tokens that compete for slots")
        ->check(CLI::IsMember({"batch", "sequence"}));
    add(app, "--priority", priority, "Who is served first, in the encoder")
        ->check(CLI::IsMember({"position", "probability"}));
    app.add_flag("--renormalize", renormalize, "Divide a token's gates by their sum")->group("Routing");
    add(app, "--reroute-rounds", reroute_rounds, "Further choices that an overflowed token may try");
  }

  void add_regularizers_to(CLI::App& app) {
    add(app, "--z-weight", z_weight, "Weight of the router z-loss (0)");
    add(app, "--jitter", jitter, "Noise on the router's input (0.01)");
  }

  static CLI::Option* add(CLI::App& app, const std::string& flag, auto& value, const std::string& help) {
    return app.add_option(flag, value, help)->group("Routing");
  }

  void apply(sy::RoutingOptions& routing) const {
    if (group) routing.group = *group == "batch" ? sy::Group::batch : sy::Group::sequence;
    if (priority)
      routing.priority = *priority == "position" ? sy::Priority::position : sy::Priority::probability;
    routing.renormalize = routing.renormalize || renormalize;
    override_with(top_k, routing.top_k);
    override_with(reroute_rounds, routing.reroute_rounds);
    override_with(balance_weight, routing.balance_weight);
    override_with(z_weight, routing.z_weight);
    override_with(jitter, routing.jitter);
  }
};

struct ShapeFlags {
  std::optional<Index> d_model;
  std::optional<Index> d_ff;
  std::optional<Index> heads;
  std::optional<Index> d_kv;
  std::optional<Index> blocks;
  std::optional<Index> experts;
  std::optional<sy::Activation> activation;

  void add_experts_to(CLI::App& app) {
    app.add_option("--experts", experts, "Experts in each Switch layer")->group("Shape");
  }

  void add_sizes_to(CLI::App& app) {
    const auto add = [&](const std::string& flag, auto& value, const std::string& help) {
      app.add_option(flag, value, help)->group("Shape");
    };

    add("--d-model", d_model, "Width of a token");
    add("--d-ff", d_ff, "Hidden width of an expert (with --d-model: four times that)");
    add("--heads", heads, "Attention heads");
    add("--d-kv", d_kv, "Width of a head (with --d-model: that over the heads)");
    add("--blocks", blocks, "Blocks in the encoder, and in the decoder. Every second one is sparse");
    add_choice(app, "--activation", activation,
               {sy::Activation::relu, sy::Activation::gelu, sy::Activation::gated_gelu}, "Of the experts")
        ->group("Shape");
  }
  [[nodiscard]] bool any() const {
    return d_model || d_ff || heads || d_kv || blocks || experts || activation;
  }
  void apply(sy::ModelOptions& model) const {
    sy::BlockOptions& block = model.block;
    override_with(heads, block.heads);
    if (d_model) {
      sy::require_positive(*d_model, "model", "d_model");
      block.d_model = *d_model;
      block.d_ff = sy::checked_product(4, *d_model);
      block.d_kv = std::max<Index>(1, *d_model / std::max<Index>(1, block.heads));
    }
    override_with(d_ff, block.d_ff);
    override_with(d_kv, block.d_kv);
    override_with(experts, block.experts);
    override_with(activation, block.activation);
    if (blocks) model.encoder = model.decoder = {*blocks};
  }
};

/// "bytes", a SentencePiece model, or a folder with a tokenizer.
inline sy::Tokenizer open_tokenizer(const std::string& name) {
  if (name == "bytes") return sy::Tokenizer::bytes();
  return std::filesystem::is_directory(name) ? sy::Tokenizer::from_folder(name)
                                             : sy::Tokenizer::from_file(name);
}

/// A model that is trained from new weights, and its tokenizer.
struct NewModelFlags {
  std::string preset = "tiny";
  std::string tokenizer_name = "bytes";
  std::optional<Index> pieces;
  ShapeFlags shape;

  void add_to(CLI::App& app) {
    app.add_option("--preset", preset,
                   "The model's shape: micro, tiny, small, or a published one such as switch-base-8");
    CLI::Option* given = app.add_option("--tokenizer", tokenizer_name, "'bytes' or a SentencePiece model");
    app.add_option("--vocab-size", pieces, "Train a SentencePiece model with this many pieces on the text")
        ->excludes(given);
    shape.add_sizes_to(app);
  }

  [[nodiscard]] sy::ModelOptions options() const {
    sy::ModelOptions model = sy::preset(preset);
    shape.apply(model);
    model.validate();
    return model;
  }

  /// A tokenizer is trained only once: after that, it comes from the checkpoint.
  [[nodiscard]] sy::Tokenizer tokenizer_for(const sy::Corpus& corpus,
                                            const std::optional<std::filesystem::path>& checkpoint) const {
    if (!pieces) return open_tokenizer(tokenizer_name);
    if (checkpoint) {
      sy::require(
          sy::read_checkpoint_notes(*checkpoint).at("recipe").value("vocab_size", Index{0}) == *pieces,
          checkpoint->string(), "cannot resume: it has another vocab_size");
      return sy::Tokenizer::from_folder(*checkpoint);
    }
    note(fmt::format("Training a tokenizer of {} pieces", *pieces));
    return sy::train_tokenizer(corpus, *pieces);
  }

  void record_in(sy::RunOptions& run) const { run.recipe["vocab_size"] = pieces.value_or(0); }
};

/// A saved model. Activations are float32 whatever the weights' type.
struct ModelFlags {
  std::string name;
  std::optional<sy::DType> dtype;
  std::optional<std::string> tokenizer_name;

  CLI::Option* add_to(CLI::App& app, const std::string& flag = "--model") {
    CLI::Option* option = app.add_option(flag, name, "A model folder, or a name in the Hugging Face cache");
    app.add_option("--tokenizer", tokenizer_name,
                   "'bytes' or a SentencePiece model (default: the model's own)");
    return option;
  }
  void add_dtype_to(CLI::App& app) {
    add_choice(app, "--dtype", dtype,
               {sy::DType::float32, sy::DType::bfloat16, sy::DType::float16, sy::DType::int8},
               "Type of the weights (default: mapped as stored)");
  }

  [[nodiscard]] std::filesystem::path folder() const { return sy::find_model(name); }
  template <class Scalar = float>
  [[nodiscard]] sy::EncoderDecoder<Scalar> load() const {
    return sy::load_model<Scalar>(folder(), {dtype});
  }
  [[nodiscard]] sy::Tokenizer tokenizer() const {
    return tokenizer_name ? open_tokenizer(*tokenizer_name) : sy::Tokenizer::from_folder(folder());
  }
  [[nodiscard]] std::optional<sy::Tokenizer> tokenizer_if_any() const {
    const bool has_one =
        tokenizer_name || exists(folder() / "spiece.model") || exists(folder() / "tokenizer_config.json");
    return has_one ? std::optional(tokenizer()) : std::nullopt;
  }
};

struct OutputFlags {
  std::string folder;
  bool overwrite = false;
  bool resume = false;

  CLI::Option* add_to(CLI::App& app) {
    app.add_option("--out", folder, "Folder for the result")->required();
    return app.add_flag("--overwrite", overwrite, "Replace a run or a model that is already there");
  }
  [[nodiscard]] sy::IfExists if_exists() const {
    return resume ? sy::IfExists::resume : overwrite ? sy::IfExists::overwrite : sy::IfExists::refuse;
  }
  /// Overwriting would delete the source before there is anything to take its place.
  void require_apart_from(const std::filesystem::path& source) const {
    std::error_code absent;
    sy::require(!std::filesystem::equivalent(folder, source, absent) &&
                    !(overwrite && std::filesystem::equivalent(folder, source / "..", absent) &&
                      exists(source / sy::RunFolder::state_file)),
                folder, "holds the model that is being read: choose another folder");
  }
};

/// Text for span corruption, or pairs.
struct DataFlags {
  std::vector<std::string> text;
  std::optional<std::string> pairs;
  std::optional<Index> input_length;
  Index target_length = sy::PairLengths{}.target;
  std::optional<std::string> input_column;
  std::optional<std::string> target_column;

  CLI::Option* add_text_to(CLI::App& app) {
    CLI::Option* option = app.add_option("--text", text, "Text files, for span corruption")->default_str("");
    app.add_option("--input-length", input_length, "The most tokens in an input");
    return option;
  }
  CLI::Option* add_pairs_to(CLI::App& app) {
    CLI::Option* option =
        app.add_option("--data", pairs, "Pairs of an input and a target: .jsonl, .tsv or .csv");
    app.add_option("--target-length", target_length, "The most tokens in a pair's target")->needs(option);
    app.add_option("--input-column", input_column, "The name of the inputs' column or key (default: input)")
        ->needs(option);
    app.add_option("--target-column", target_column,
                   "The name of the targets' column or key (default: target)")
        ->needs(option);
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

  /// `notes` gets what the user should know of the pairs.
  [[nodiscard]] sy::Dataset dataset(const sy::Tokenizer& tokenizer, Json& notes) const {
    sy::require(pairs || !text.empty(), "data", "give text with --text, or pairs with --data");
    if (!pairs) return sy::span_corruption_dataset(corpus(), tokenizer, text_length());
    sy::PairColumns columns;
    if (input_column) columns.input = {*input_column};
    if (target_column) columns.target = {*target_column};
    const sy::PairsFile file = sy::read_pairs(*pairs, columns);
    const sy::PairLengths most{input_length.value_or(sy::PairLengths{}.input), target_length};
    const sy::PairsDataset read = sy::pairs_dataset(file.pairs, tokenizer, most);
    notes["pairs"] = file.pairs.size();
    notes["truncated_pairs"] = read.truncated;
    note(fmt::format("{} pairs{}, {} of them truncated to {} input and {} target tokens", file.pairs.size(),
                     file.has_names ? "" : " (no header, so the first row is one)", read.truncated,
                     most.input, most.target));
    if (file.title_lines > 0) note(fmt::format("{} lines above the header were skipped", file.title_lines));
    const auto blank = std::ranges::count_if(
        file.pairs, [](const sy::TextPair& pair) { return pair.input.empty() || pair.target.empty(); });
    if (blank > 0) note(fmt::format("{} pairs have an empty input or target", blank));
    return read.dataset;
  }
};

}  // namespace cli
