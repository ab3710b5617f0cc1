#include <csignal>
#include <cstdlib>
#include <fstream>
#include <optional>

#include <switchyard/io/files/mapped_file.hpp>
#include <switchyard/io/files/output_file.hpp>
#include <switchyard/io/hub.hpp>

#include "io/io_support.hpp"

namespace io_test {

TEST_CASE("a mapped file gives its bytes, also after it is replaced") {
  const TemporaryFolder folder;
  const MappedFile file(folder.write("a", "first"));
  folder.write("a", "2");
  CHECK(file.text() == "first");
  CHECK(file.bytes().size() == 5);
  CHECK(MappedFile(folder.write("empty", "")).text().empty());
}

TEST_CASE("what cannot be mapped is named") {
  const TemporaryFolder folder;
  CHECK_THROWS_WITH(MappedFile(folder.path() / "absent"), names("absent") && names("No such file"));
  CHECK_THROWS_WITH(MappedFile(folder.path()), names("directory"));
  REQUIRE(mkfifo((folder.path() / "queue").c_str(), 0600) == 0);
  CHECK_THROWS_WITH(MappedFile(folder.path() / "queue"), names("pipe"));
  CHECK_THROWS_WITH(write_file(folder.path() / "queue", "x"), names("cannot replace"));
}

#ifdef __linux__
TEST_CASE("a mapping does not count against the data limit") {
  const TemporaryFolder folder;
  const auto path = folder.write("sparse", "x");
  std::filesystem::resize_file(path, std::uintmax_t{64} << 30);
  // Two more gigabytes than are in use, which under a sanitizer are very many.
  std::ifstream status("/proc/self/status");
  rlim_t kilobytes = 0;
  for (std::string word; status >> word;) {
    if (word == "VmData:") status >> kilobytes;
  }
  const ScopedLimit limit(RLIMIT_DATA, kilobytes * 1024 + (rlim_t{2} << 30));
  const MappedFile file(path);
  CHECK(file.text().front() == 'x');
  CHECK(file.text().back() == '\0');
}
#endif

TEST_CASE("a write that fails names the file and leaves the old one") {
  const TemporaryFolder folder;
  const auto path = folder.write("state.safetensors", "old");
  const Tensor large = Tensor::zeros(100, 100);
  std::string message;
  const auto handler = std::signal(SIGXFSZ, SIG_IGN);
  try {
    const ScopedLimit limit(RLIMIT_FSIZE, 1000);
    write_tensors(path, {{"large", &large}});
  } catch (const Error& error) {
    message = error.what();
  }
  std::signal(SIGXFSZ, handler);
  CHECK_THAT(message, names("state.safetensors: cannot write"));
  CHECK(contents_of(path) == "old");
  CHECK(std::distance(std::filesystem::directory_iterator(folder.path()), {}) == 1);
  CHECK_THROWS_WITH(write_file(folder.path() / "absent/file", "x"),
                    names("absent/file") && names("cannot create"));
}

/// Sets an environment variable for a scope.
class ScopedVariable {
 public:
  ScopedVariable(const char* name, const std::string& value) : name_(name) {
    if (const char* before = std::getenv(name)) before_ = before;
    setenv(name, value.c_str(), 1);
  }
  ScopedVariable(const ScopedVariable&) = delete;
  ScopedVariable& operator=(const ScopedVariable&) = delete;
  ~ScopedVariable() { before_ ? setenv(name_, before_->c_str(), 1) : unsetenv(name_); }

 private:
  const char* name_;
  std::optional<std::string> before_;
};

TEST_CASE("the cache is where huggingface_hub's variables say") {
  const ScopedVariable home("HOME", "/h");
  const ScopedVariable cleared[] = {
      {"XDG_CACHE_HOME", ""}, {"HF_HOME", ""}, {"HUGGINGFACE_HUB_CACHE", ""}, {"HF_HUB_CACHE", ""}};
  CHECK(hub_cache() == "/h/.cache/huggingface/hub");
  const ScopedVariable xdg("XDG_CACHE_HOME", "/x");
  CHECK(hub_cache() == "/x/huggingface/hub");
  const ScopedVariable root("HF_HOME", "~/hf");
  CHECK(hub_cache() == "/h/hf/hub");
  const ScopedVariable cache("HF_HUB_CACHE", "/c");
  CHECK(hub_cache() == "/c");
}

TEST_CASE("a model is found by folder, or by name through the cache's links") {
  const SavedModel saved;
  const TemporaryFolder cache;
  const ScopedVariable variable("HF_HUB_CACHE", cache.path().string());
  const auto snapshot = cache.path() / "models--owner--tiny/snapshots/abc";
  cache.write("models--owner--tiny/refs/main", "abc");
  make_folder(snapshot);
  CHECK_THROWS_WITH(find_model("owner/tiny"), names("hf download owner/tiny"));

  for (const std::string name : {"config.json", "model.safetensors"}) {
    cache.write("models--owner--tiny/blobs/" + name, contents_of(saved.path() / name));
    std::filesystem::create_symlink("../../blobs/" + name, snapshot / name);
  }
  CHECK(find_model("owner/tiny") == snapshot);
  CHECK(all_values(load_model(snapshot).weights()) == all_values(saved.model.weights()));
  CHECK(find_model(saved.path().string()) == saved.path());
  CHECK_THROWS_WITH(find_model("owner/other"), names("hf download owner/other"));
  make_folder(cache.path() / "models--owner--pinned/snapshots/def");
  CHECK_THROWS_WITH(find_model("owner/pinned"),
                    names("other revisions than main") && names("pinned/snapshots"));
  cache.write("models--owner--tuned/refs/main", "abc");
  cache.write("models--owner--tuned/snapshots/abc/adapter_config.json",
              R"({"base_model_name_or_path": "owner/tiny"})");
  CHECK_THROWS_WITH(find_model("owner/tuned"), names("adapter without its base model, owner/tiny"));
  CHECK_THROWS_WITH(find_model("./absent"), names("no such folder") && !names("download"));
  CHECK_THROWS_WITH(find_model((saved.path() / "config.json").string()), names("got a file"));
}

}  // namespace io_test
