// Model shapes by name: three for training on a laptop, and the published checkpoints'.
#pragma once

#include <numeric>
#include <optional>
#include <string>
#include <string_view>

#include <switchyard/models/options.hpp>

namespace switchyard {

struct Preset {
  std::string name;
  ModelOptions options;
};

/// Training replaces the vocabulary with its tokenizer's.
inline List<Preset> presets() {
  const auto shape = [](Index d_model, Index d_ff, Index heads, Index blocks, Index experts) {
    return ModelOptions{
        32128, {.d_model = d_model, .d_ff = d_ff, .heads = heads, .experts = experts}, {blocks}, {blocks}};
  };
  ModelOptions tiny = shape(128, 512, 4, 2, 8);
  tiny.block.d_kv = 32;
  tiny.vocabulary = 384;
  ModelOptions micro = shape(64, 256, 4, 2, 8);
  micro.block.d_kv = 16;
  micro.vocabulary = 384;
  ModelOptions small = shape(256, 1024, 4, 4, 32);
  small.vocabulary = 8192;

  ModelOptions xxl = shape(4096, 10240, 64, 24, 128);
  xxl.block.activation = Activation::gated_gelu;
  xxl.tied_head = false;
  ModelOptions c = shape(2080, 6144, 30, 15, 2048);
  List<Index> every_block(c.encoder.blocks);
  std::ranges::iota(every_block, 0);
  c.encoder.sparse = c.decoder.sparse = every_block;
  c.tied_head = false;

  return {{"micro", micro},
          {"tiny", tiny},
          {"small", small},
          {"switch-base-8", shape(768, 3072, 12, 12, 8)},
          {"switch-base-128", shape(768, 3072, 12, 12, 128)},
          {"switch-large-128", shape(1024, 4096, 16, 24, 128)},
          {"switch-xxl-128", xxl},
          {"switch-c-2048", c}};
}

/// A published name may keep its "google/".
inline std::optional<ModelOptions> find_preset(std::string_view name) {
  for (const Preset& known : presets()) {
    if (name == known.name || (known.name.starts_with("switch-") && name == "google/" + known.name))
      return known.options;
  }
  return std::nullopt;
}

inline ModelOptions preset(std::string_view name) {
  if (const std::optional<ModelOptions> found = find_preset(name)) return *found;
  fail("preset", "there is none called '", name, "': choose from ",
       listed(presets(), ", ", [](const Preset& known) { return known.name; }));
}

}  // namespace switchyard
