#include <filesystem>
#include <string>

#include <switchyard/io/model_folder.hpp>

#include "io/io_support.hpp"

namespace io_test {

/// A reference model with an adapter that peft saved for it.
struct AdaptedModel : TemporaryFolder {
  explicit AdaptedModel(const std::string& name = "t5")
      : base(reference_files / "cases/model" / name / "model") {
    std::filesystem::copy(base, path());
    std::filesystem::copy(reference_files / "brought" / name, path());
  }

  [[nodiscard]] std::filesystem::path settings() const { return path() / "adapter_config.json"; }
  void set_tensor(const std::string& name, const Tensor& values = {}) const {
    set_tensor_in(path() / "adapter_model.safetensors", "base_model.model." + name, values);
  }

  std::filesystem::path base;
};

TEST_CASE("a LoRA adapter is merged as peft merges it, and other tensors stay mapped") {
  const AdaptedModel adapted(GENERATE("t5", "t5_gated_untied", "switch"));
  const auto model = load_model(adapted.path());
  const auto base = load_model(adapted.base);
  const auto merged = read_tensors(adapted.path() / "merged.safetensors");
  const List<const Tensor*> before = tensors_of(base.weights());
  Index next = 0;
  std::size_t changed = 0;
  for_each_parameter(model.weights(), [&](const Parameter& parameter, const Tensor& tensor) {
    const Tensor& unchanged = *before[next++];
    const bool is_t5 = !model.options().has_switch_layers();
    const auto found =
        merged.find(is_t5 ? detail::t5_names(true).in_file(parameter.path.str()) : parameter.path.str());
    INFO(parameter.path.str());
    if (found == merged.end()) {
      CHECK(values_of(tensor) == values_of(unchanged));
      CHECK(tensor.origin() != nullptr);
      return;
    }
    ++changed;
    CHECK_THAT(values_of(tensor), Catch::Matchers::Approx(values_of(found->second)).epsilon(0).margin(1e-6));
  });
  CHECK(changed == merged.size());
  CHECK_THAT(read_model_notes(adapted.path()).at(0),
             names("LoRA adapter") && names(concat(changed, " tensors")));
  CHECK(read_model_notes(adapted.base).empty());
}

TEST_CASE("an adapter is merged in float32, before any conversion") {
  const AdaptedModel adapted;
  Context context;
  const DType dtype = GENERATE(DType::bfloat16, DType::int8);
  CHECK(all_values(load_model(adapted.path(), {dtype}).weights()) ==
        all_values(converted(load_model(adapted.path()).weights(), dtype, context)));

  const auto narrow = load_model(adapted.base, {dtype});
  const TemporaryFolder other;
  save_model(other.path(), narrow.options(), narrow.weights());
  std::filesystem::copy(reference_files / "brought/t5", other.path());
  CHECK(load_model(other.path()).weights().encoder.blocks[0].dense.wo.dtype() == DType::float32);
}

TEST_CASE("an adapter of any other kind is refused by its setting") {
  const List<std::pair<json, std::string>> cases{
      {{{"peft_type", "IA3"}}, "IA3"},
      {{{"peft_type", "PREFIX_TUNING"}}, "PREFIX_TUNING"},
      {{{"peft_type", nullptr}}, "peft_type is missing"},
      {{{"use_dora", true}}, "use_dora"},
      {{{"bias", "all"}}, "bias"},
      {{{"lora_bias", true}}, "lora_bias"},
      {{{"fan_in_fan_out", true}}, "fan_in_fan_out"},
      {{{"init_lora_weights", "pissa_niter_4"}}, "pissa"},
      {{{"init_lora_weights", "olora"}}, "olora"},
      {{{"layer_replication", {{0, 1}, {0, 2}}}}, "layer_replication"},
      {{{"alora_invocation_tokens", {5}}}, "alora_invocation_tokens"},
      {{{"a_later_variant", 0.5}}, "a_later_variant"},
      {{{"r", 4}}, "has rank 2"},
      {{{"target_modules", {"q"}}}, "target_modules"},
      {{{"alpha_pattern", {{".*q", 1}}}}, "regular expression"},
      {{{"alpha_pattern", {{"q", 1}, {"SelfAttention.q", 2}}}}, "two values"}};
  for (const auto& [patch, cause] : cases) {
    const AdaptedModel adapted;
    patch_json(adapted.settings(), patch);
    CHECK_THROWS_WITH(read_model_options(adapted.path()), names("adapter") && names(cause));
  }
}

TEST_CASE("an adapter's tensors must all fit the model") {
  const AdaptedModel adapted;
  const auto base = load_model(adapted.base);
  const Index width = base.options().block.d_model;
  const std::string query = "encoder.block.0.layer.0.SelfAttention.q";
  const auto add_pair = [&](const std::string& module, Index rows) {
    patch_json(adapted.settings(), {{"target_modules", ".*"}});
    adapted.set_tensor(module + ".lora_A.weight", Tensor::zeros(2, width));
    adapted.set_tensor(module + ".lora_B.weight", Tensor::zeros(rows, 2));
  };
  std::string cause;
  SECTION("half a pair") {
    cause = "lora_B is missing";
    adapted.set_tensor(query + ".lora_B.weight");
  }
  SECTION("another base") {
    cause = "this model needs";
    add_pair(query, 1);
  }
  SECTION("a further block") {
    cause = "no place";
    add_pair("encoder.block.9.layer.0.SelfAttention.q", width);
  }
  SECTION("DoRA's magnitudes") {
    cause = "lora_magnitude_vector";
    adapted.set_tensor(query + ".lora_magnitude_vector", Tensor::zeros(1, width));
  }
  SECTION("a tied head") {
    cause = "tied";
    add_pair("lm_head", base.options().vocabulary);
  }
  SECTION("a tied head that is replaced") {
    cause = "tied";
    adapted.set_tensor("shared.weight", base.weights().embedding);
    CHECK_NOTHROW(load_model(adapted.path()));
    adapted.set_tensor("lm_head.weight", Tensor::zeros(base.options().vocabulary, width));
  }
  SECTION("the embedding") {
    cause = "on an embedding";
    adapted.set_tensor("shared.lora_embedding_A", Tensor::zeros(2, base.options().vocabulary));
  }
  SECTION("no tensors") {
    cause = "no tensors";
    write_tensors(adapted.path() / "adapter_model.safetensors", {});
  }
  CHECK_THROWS_WITH(load_model(adapted.path()), names("adapter") && names(cause));
}

TEST_CASE("half an adapter, or one without its model, is refused") {
  const auto without = [](const List<std::string>& files) {
    const AdaptedModel adapted;
    for (const std::string& name : files) std::filesystem::remove(adapted.path() / name);
    load_model(adapted.path());
  };
  CHECK_THROWS_WITH(without({"adapter_config.json"}), names("half an adapter: adapter_config.json"));
  CHECK_THROWS_WITH(without({"adapter_model.safetensors"}), names("half an adapter: adapter_model"));
  CHECK_THROWS_WITH(without({"model.safetensors"}), names("adapter without its base model, owner/t5"));
  CHECK_THROWS_WITH(without({"model.safetensors", "config.json"}), names("its base model, owner/t5"));
}

TEST_CASE("weights that were saved with their adapter unmerged say so") {
  const SavedModel saved;
  saved.set_tensor("encoder.block.0.layer.0.SelfAttention.q.lora_A.default.weight", Tensor::zeros(2, 6));
  CHECK_THROWS_WITH(saved.options(), names("adapter") && names("merge_and_unload"));
}

TEST_CASE("a folder with any part of an adapter is no place to save a model") {
  const TemporaryFolder folder;
  CHECK_NOTHROW(require_no_adapter(folder.path()));
  const std::string name = GENERATE(from_range(adapter_files));
  folder.write(name, "");
  CHECK_THROWS_WITH(require_no_adapter(folder.path()), names(name));
}

}  // namespace io_test
