#include <algorithm>
#include <filesystem>
#include <fstream>
#include <string>
#include <vector>

#include "support/catch.hpp"

namespace switchyard::test {
namespace {

TEST_CASE("each folder includes only from itself and the folders before it") {
  const std::vector<std::string> order{"core",   "kernels", "routing",  "layers",
                                       "models", "io",      "training", "parallel"};
  const auto level = [&](const std::filesystem::path& header) {
    return std::find(order.begin(), order.end(), header.begin()->string()) - order.begin();
  };
  const std::filesystem::path root = SWITCHYARD_SOURCE_DIR "/include/switchyard";
  const std::string ours = "#include <switchyard/";
  int includes = 0;
  for (const auto& entry : std::filesystem::recursive_directory_iterator(root)) {
    if (!entry.is_regular_file()) continue;
    const std::filesystem::path header = entry.path().lexically_relative(root);
    INFO(header);
    if (header.has_parent_path()) CHECK(level(header) < std::ssize(order));
    std::ifstream text(entry.path());
    for (std::string line; std::getline(text, line);) {
      INFO(line);
      if (line.starts_with("#include \"")) FAIL_CHECK("write includes as <switchyard/folder/name.hpp>");
      if (!line.starts_with(ours)) continue;
      CHECK(level(line.substr(ours.size())) <= level(header));
      ++includes;
    }
  }
  CHECK(includes > 0);
}

}  // namespace
}  // namespace switchyard::test
