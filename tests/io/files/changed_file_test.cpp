#include <chrono>
#include <filesystem>
#include <fstream>

#include <switchyard/io/model_folder.hpp>

#include "io/io_support.hpp"

namespace io_test {

TEST_CASE("mapped weights notice a file that is written to, through copies and shares too") {
  const SavedModel saved;
  const auto file = saved.path() / "model.safetensors";
  // File times are too coarse to tell two writes apart that follow at once.
  std::filesystem::last_write_time(file, std::filesystem::last_write_time(file) - std::chrono::hours(1));
  const auto model = load_model(saved.path());
  Context context;
  const ModelWeights owned = converted(model.weights(), DType::float32, context);
  const Tensor part = cut(model.weights().embedding, {{11, 6}, {0, 2}, {0, 6}});
  CHECK_NOTHROW(require_unchanged(model.weights()));

  SECTION("with the same size") { std::fstream(file).seekp(-1, std::ios::end).put('x'); }
  SECTION("cut short") { std::filesystem::resize_file(file, 0); }
  SECTION("under another name") {
    std::filesystem::rename(file, saved.path() / "moved");
    std::fstream(saved.path() / "moved").seekp(-1, std::ios::end).put('x');
  }
  const std::string refusal = "model.safetensors: the file was changed";
  CHECK_THROWS_WITH(require_unchanged(model.weights()), names(refusal));
  CHECK_THROWS_WITH(part.require_unchanged(), names(refusal));
  CHECK_THROWS_WITH(converted(model.weights(), DType::bfloat16, context), names(refusal));
  CHECK_THROWS_WITH(quantize(part, context), names(refusal));
  CHECK_NOTHROW(require_unchanged(owned));
}

TEST_CASE("links, renames and deletion leave mapped weights good") {
  const SavedModel saved;
  const auto file = saved.path() / "model.safetensors";
  const auto model = load_model(saved.path());
  std::filesystem::create_hard_link(file, saved.path() / "link");
  CHECK_NOTHROW(require_unchanged(model.weights()));
  saved.write("model.safetensors", "other");
  std::filesystem::remove(saved.path() / "link");
  CHECK_NOTHROW(require_unchanged(model.weights()));
  CHECK(all_values(model.weights()) == all_values(saved.model.weights()));
}

TEST_CASE("only watched files use up descriptors") {
  const TemporaryFolder folder;
  const auto path = folder.write("text", "words");
  const ScopedLimit limit(RLIMIT_NOFILE, 64);
  List<MappedFile> files;
  for (int i = 0; i < 100; ++i) files.emplace_back(path);
  CHECK(files.back().text() == "words");
}

}  // namespace io_test
