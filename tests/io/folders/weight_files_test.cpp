#include <filesystem>
#include <functional>
#include <string>

#include <switchyard/io/model_folder.hpp>

#include "io/io_support.hpp"

namespace io_test {

/// Writes each tensor under the name that `spell` gives it, and leaves out those that get none.
void write_renamed(const SafetensorsFile& from, const std::filesystem::path& to,
                   const std::function<std::string(const std::string&)>& spell) {
  SafetensorsWriter writer;
  for (const auto& [name, stored] : from.tensors()) {
    if (!spell(name).empty()) writer.add(spell(name), stored.matrix().view(), stored.shape);
  }
  writer.write(to);
}

TEST_CASE("a wrapper's prefix is stripped, and errors keep the file's names") {
  const SavedModel saved(GENERATE(tiny_switch(), tiny_t5()));
  const auto file = saved.path() / "model.safetensors";
  const std::string prefix =
      GENERATE("module.", "_orig_mod.", "model.", "model._orig_mod.module.", "t5.", "module.net.");
  write_renamed(SafetensorsFile(file), file, [&](const std::string& name) { return prefix + name; });
  CHECK(saved.loads_the_same());
  CHECK_THAT(read_model_notes(saved.path()).at(0),
             names("prefix (" + prefix.substr(0, 3)) || names("_orig_mod., model., module."));
  saved.patch_config({{"vocab_size", 12}});
  CHECK_THROWS_WITH(saved.options(), names("model.safetensors: " + prefix + "shared.weight"));
}

TEST_CASE("wrappers around single blocks are stripped, in shards too") {
  const SavedModel saved;
  const SafetensorsFile whole(saved.path() / "model.safetensors");
  std::filesystem::remove(saved.path() / "model.safetensors");
  json places;
  for (const bool is_encoder : {true, false}) {
    const std::string shard = is_encoder ? "one" : "two";
    write_renamed(whole, saved.path() / shard, [&](std::string name) {
      if (name.starts_with("encoder.") != is_encoder) return std::string();
      if (const auto place = name.find(".layer."); place != std::string::npos) {
        name.insert(place, is_encoder ? "._orig_mod" : "._checkpoint_wrapped_module");
      }
      places["module." + name] = shard;
      return "module." + name;
    });
  }
  saved.write("model.safetensors.index.json", json{{"weight_map", places}}.dump());
  CHECK(saved.loads_the_same());
}

TEST_CASE("two tensors that differ only in a wrapper's prefix must be equal") {
  const SavedModel saved;
  saved.set_tensor("module.shared.weight", saved.model.weights().embedding);
  CHECK(saved.loads_the_same());
  saved.set_tensor("module.shared.weight", Tensor::zeros(11, 6));
  CHECK_THROWS_WITH(saved.options(), names("differs from") && names("module.shared.weight"));
}

TEST_CASE("a folder's one training checkpoint is read, and several are named") {
  const auto source = reference_files / "cases/formats/torch_bin/model";
  const TemporaryFolder folder;
  const std::string name = GENERATE("best.pt", "best.pth", "epoch=1.ckpt");
  std::filesystem::copy(source / "pytorch_model.bin", folder.path() / name);
  CHECK_THROWS_WITH(load_model(folder.path()), names(name) && names("no config.json"));

  std::filesystem::copy(source / "config.json", folder.path());
  folder.write("optimizer.pt", "");
  CHECK(all_values(load_model(folder.path()).weights()) == all_values(load_model(source).weights()));
  CHECK_THAT(read_model_notes(folder.path()).at(0), names(name));

  folder.write(name, contents_of(reference_files / "brought/state_dict.bin"));
  CHECK_THAT(map_weight_files(folder.path(), {json::object(), "config"}).notes.at(0),
             names("Took state_dict from the training checkpoint"));
  folder.write("last.ckpt", "");
  CHECK_THROWS_WITH(load_model(folder.path()), names("no weights") && names(name + ", last.ckpt"));
}

}  // namespace io_test
