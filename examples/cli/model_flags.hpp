// The flags that name a new or a saved model.
#pragma once

#include <algorithm>
#include <filesystem>
#include <optional>
#include <string>

#include <switchyard/io/hub.hpp>
#include <switchyard/io/model_folder.hpp>
#include <switchyard/io/tokenizer.hpp>
#include <switchyard/models/decoder_only.hpp>
#include <switchyard/models/prepare.hpp>
#include <switchyard/models/presets.hpp>
#include <switchyard/training/jobs.hpp>
#include <switchyard/training/run.hpp>
#include <switchyard/training/text_dataset.hpp>

#include "flags.hpp"

namespace cli {

struct ShapeFlags {
  std::optional<Index> d_model;
  std::optional<Index> d_ff;
  std::optional<Index> heads;
  std::optional<Index> d_kv;
  std::optional<Index> blocks;
  std::optional<Index> experts;
  std::optional<sy::Activation> activation;
  std::optional<Index> kv_heads;
  std::optional<Index> shared_d_ff;
  bool shared_gate = false;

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
    add_choice<sy::Activation>(app, "--activation", activation, choices_for(sy::Activation{}),
                               "Of the experts")
        ->group("Shape");
    add("--kv-heads", kv_heads, "Heads of keys and values, which the others share");
    add("--shared-d-ff", shared_d_ff, "Hidden width of a shared expert, which every token passes through");
    app.add_flag("--shared-gate", shared_gate, "Multiply the shared expert's output by a learned gate")
        ->group("Shape");
  }
  [[nodiscard]] bool any() const {
    return d_model || d_ff || heads || d_kv || blocks || experts || activation || kv_heads || shared_d_ff ||
           shared_gate;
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
    if (blocks && model.decoder_only) {
      model.decoder = sy::decoder_only_options(model.vocabulary, block, *blocks).decoder;
    } else if (blocks) {
      model.encoder = model.decoder = {*blocks};
    }
    apply_form(block);
  }
  void apply_form(sy::BlockOptions& block) const {
    override_with(activation, block.activation);
    override_with(kv_heads, block.attention.kv_heads);
    override_with(shared_d_ff, block.shared_d_ff);
    block.shared_gate = shared_gate || (block.shared_gate && block.shared_d_ff > 0);
  }
};

inline constexpr const char* tokenizer_help =
    "'bytes', a SentencePiece .model file, a tokenizer.json, or a model that has a tokenizer";

inline sy::Tokenizer open_tokenizer(const std::string& name) {
  if (name == "bytes") return sy::Tokenizer::bytes();
  const bool is_file =
      std::filesystem::exists(name) ? !std::filesystem::is_directory(name) : name.ends_with(".model");
  if (is_file) return sy::Tokenizer::from_file(name);
  return sy::Tokenizer::from_folder(sy::find_model(name));
}

inline void note_chat_template(const sy::Tokenizer& tokenizer) {
  if (!tokenizer.has_chat_template()) return;
  remarks["chat_template_applied"] = false;
  note(
      "The model has a chat template, which is not applied: a prompt is plain text, and may spell out the "
      "template's special tokens");
}

/// For a tokenizer that is about to be saved.
inline void note_if_transformers_refuses(const sy::Tokenizer& tokenizer) {
  if (const std::optional<std::string> mismatch = tokenizer.transformers_mismatch())
    note(*mismatch + ". So the tokenizer is saved in a way that transformers refuses");
}

inline void note_if_transformers_refuses(const sy::ModelOptions& model) {
  if (!sy::transformers_can_open(model))
    note(
        "No class in transformers computes this model, so it is saved under a type that transformers "
        "refuses");
}

/// A model that is trained from new weights, and its tokenizer.
struct NewModelFlags {
  std::string preset = "tiny";
  std::string tokenizer_name = "bytes";
  std::optional<Index> pieces;
  std::optional<std::string> family;
  ShapeFlags shape;

  void add_to(CLI::App& app) {
    app.add_option("--preset", preset,
                   "The model's shape: micro, tiny, small, or a published one such as switch-base-8");
    CLI::Option* given = app.add_option("--tokenizer", tokenizer_name, tokenizer_help);
    app.add_option("--vocab-size", pieces, "Train a tokenizer with up to this many pieces on the text")
        ->excludes(given);
    shape.add_sizes_to(app);
  }

  CLI::Option* add_family_to(CLI::App& app) {
    return app
        .add_option("--family", family, "Make a decoder-only model of this family, with the preset's sizes")
        ->check(CLI::IsMember(sy::decoder_families()))
        ->group("Shape");
  }

  [[nodiscard]] sy::ModelOptions options() const { return reshaped(sy::preset(preset)); }

  [[nodiscard]] sy::ModelOptions reshaped(sy::ModelOptions model) const {
    shape.apply(model);
    if (family) {
      model = sy::in_family(*family, model);
      shape.apply_form(model.block);
    }
    model.validate();
    return model;
  }

  /// A tokenizer is trained only once: after that, it comes from the checkpoint.
  [[nodiscard]] sy::Tokenizer tokenizer_for(const sy::Corpus& corpus,
                                            const std::optional<std::filesystem::path>& checkpoint) const {
    if (pieces && checkpoint) return sy::Tokenizer::from_folder(*checkpoint);
    if (pieces) note(fmt::format("Training a tokenizer of {} pieces", *pieces));
    const sy::Tokenizer tokenizer = family ? decoder_tokenizer(corpus) : span_tokenizer(corpus);
    if (pieces) note(fmt::format("The text gave {} pieces", tokenizer.size() - tokenizer.sentinels()));
    if (!tokenizer.decode(tokenizer.encode_bare("a\nb")).contains('\n'))
      note("The tokenizer does not keep line breaks, so the model cannot learn to write one");
    return tokenizer;
  }

  void record_in(sy::RunOptions& run) const { run.identity["vocab_size"] = pieces.value_or(0); }

 private:
  [[nodiscard]] sy::Tokenizer decoder_tokenizer(const sy::Corpus& corpus) const {
    return pieces ? sy::train_decoder_tokenizer(corpus, *pieces)
                  : open_tokenizer(tokenizer_name).for_decoder();
  }
  [[nodiscard]] sy::Tokenizer span_tokenizer(const sy::Corpus& corpus) const {
    return pieces ? sy::train_tokenizer(corpus, *pieces) : open_tokenizer(tokenizer_name);
  }
};

/// A saved model. Activations are float32 whatever the weights' type.
struct ModelFlags {
  std::string name;
  std::optional<sy::DType> dtype;
  std::optional<std::string> tokenizer_name;
  std::optional<bool> pack;

  CLI::Option* add_to(CLI::App& app, const std::string& flag = "--model") {
    CLI::Option* option = app.add_option(flag, name, "A model folder, or a name in the Hugging Face cache");
    app.add_option("--tokenizer", tokenizer_name,
                   std::string(tokenizer_help) + " (default: the model's own)");
    return option;
  }
  void add_dtype_to(CLI::App& app) {
    add_choice(
        app, "--dtype", dtype,
        {sy::DType::float32, sy::DType::bfloat16, sy::DType::float16, sy::DType::int8, sy::DType::int4},
        "Type of the weights; int4 is for the experts, with int8 for the rest (default: mapped as stored)");
  }

  CLI::Option* add_pack_to(CLI::App& app, const std::string& help =
                                              "Copy the weights into the order that multiplies fastest "
                                              "(default: with --dtype or in int8, if the job repays it)") {
    return app.add_flag_function("--pack,!--no-pack", [this](std::int64_t count) { pack = count > 0; }, help);
  }

  [[nodiscard]] std::filesystem::path folder() const { return sy::find_model(name); }

  /// The whole model, mapped as it is stored.
  template <class Scalar = float>
  [[nodiscard]] sy::EncoderDecoder<Scalar> open(sy::Context& context, bool require_finite = false) const {
    return sy::load_model<Scalar>(folder(),
                                  {.context = context, .require_finite = require_finite, .on_note = note});
  }

  /// This process's share of it, in the type and the form that the flags ask for.
  [[nodiscard]] sy::EncoderDecoder<float> prepared(sy::EncoderDecoder<float> whole, const sy::Workload& work,
                                                   sy::Context& context) const {
    if (dtype == sy::DType::int4 && !whole.options().has_switch_layers())
      note("The model is dense, and int4 is for experts: all its matrices become int8");
    sy::EncoderDecoder<float> model = sy::prepared(std::move(whole), {dtype, pack, work}, context);
    if (dtype || pack || sy::is_packed(model.weights())) note("The weights are " + form_of(model));
    return model;
  }

  static std::string_view type_name(const sy::EncoderDecoder<float>& model) {
    const std::optional<sy::DType> type = sy::type_of(model.weights());
    return type ? name_of(*type) : "several types";
  }
  static std::string form_of(const sy::EncoderDecoder<float>& model) {
    return fmt::format("in {}, {}", type_name(model),
                       sy::is_packed(model.weights()) ? "packed" : "not packed");
  }

  [[nodiscard]] nlohmann::json generation_settings() const { return sy::read_generation_settings(folder()); }
  [[nodiscard]] sy::Tokenizer tokenizer() const {
    if (!tokenizer_name && !sy::Tokenizer::is_in(folder())) sy::read_model_options(folder());  // may say more
    return tokenizer_name ? open_tokenizer(*tokenizer_name) : sy::Tokenizer::from_folder(folder());
  }
  [[nodiscard]] sy::Tokenizer tokenizer_for(const sy::ModelOptions& model) const {
    sy::Tokenizer found = tokenizer();
    sy::require_same_end(model, found);
    // A published model pads its vocabulary a little.
    if (tokenizer_name && (found.size() > model.vocabulary || found.size() < model.vocabulary / 10 * 9))
      note(fmt::format(
          "The tokenizer has {} ids and the model has {}, so the model was probably trained with another",
          found.size(), model.vocabulary));
    return found;
  }
  [[nodiscard]] std::optional<sy::Tokenizer> tokenizer_if_any(const sy::ModelOptions& model) const {
    if (tokenizer_name) return tokenizer_for(model);
    return sy::Tokenizer::is_in(folder()) ? std::optional(tokenizer()) : std::nullopt;
  }
};

}  // namespace cli
