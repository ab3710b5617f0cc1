// A file's bytes, read from the disk only when they are touched.
#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>

#include <sys/mman.h>
#include <sys/stat.h>

#include <switchyard/core/tensor.hpp>
#include <switchyard/io/files/descriptor.hpp>

namespace switchyard {

/// A read-only mapping, which counts against neither RLIMIT_DATA nor the kernel's commit limit. Copies share
/// it. The file may be renamed over or deleted meanwhile, but writing to it changes the bytes.
class MappedFile {
 public:
  /// Watching keeps a descriptor open, and a process has too few of those for every file of a corpus.
  enum class Watch : std::uint8_t { no, yes };

  explicit MappedFile(const std::filesystem::path& path, Watch watch = Watch::no)
      : mapping_(std::make_shared<const Mapping>(path, watch)) {}

  /// The path that was opened.
  [[nodiscard]] const std::string& name() const { return mapping_->name; }
  [[nodiscard]] Index size() const { return std::ssize(text()); }
  [[nodiscard]] std::string_view text() const { return mapping_->text; }
  [[nodiscard]] std::span<const std::byte> bytes() const { return std::as_bytes(std::span(text())); }
  /// Keeps the bytes mapped, as for Tensor::shared().
  [[nodiscard]] std::shared_ptr<const WatchedFile> keeper() const { return mapping_; }
  /// Refuses if a watched file has been written to since it was mapped.
  void require_unchanged() const { mapping_->require_unchanged(); }

 private:
  struct Mapping final : WatchedFile {
    Mapping(const std::filesystem::path& path, Watch watch) : name(path.string()) {
      file.emplace(path, O_RDONLY | O_NONBLOCK);  // else a pipe would wait for its writer
      opened = status();
      require(!S_ISDIR(opened.st_mode), name, "expected a file, got a directory");
      require(S_ISREG(opened.st_mode), name, "expected a regular file, got a pipe or a device");
      if (const auto size = static_cast<std::size_t>(opened.st_size); size > 0) {
        void* start = ::mmap(nullptr, size, PROT_READ, MAP_PRIVATE, file->number(), 0);
        detail::require_done(start != MAP_FAILED, path, "map");
        text = {static_cast<const char*>(start), size};
      }
      if (watch == Watch::no) file.reset();
    }
    ~Mapping() override {
      if (!text.empty()) ::munmap(const_cast<char*>(text.data()), text.size());
    }

    [[nodiscard]] struct stat status() const {
      struct stat found{};
      if (::fstat(file->number(), &found) != 0) detail::require_done(false, name, "read");
      return found;
    }

    /// The time of the last status change is of no use: a new link or a new name moves it too.
    void require_unchanged() const override {
      if (!file) return;
      const struct stat now = status();
      require(now.st_size == opened.st_size && now.st_mtim.tv_sec == opened.st_mtim.tv_sec &&
                  now.st_mtim.tv_nsec == opened.st_mtim.tv_nsec,
              name, "the file was changed while it was in use. To replace a model that is in use, ",
              "write a new file and rename it over the old one");
    }

    std::optional<detail::Descriptor> file;
    struct stat opened{};
    std::string name;
    std::string_view text;
  };

  std::shared_ptr<const Mapping> mapping_;
};

/// Of a file or a header that is parsed whole: JSON, a pickle or a tokenizer's. It is safetensors' limit.
inline constexpr Index most_header_bytes = 100'000'000;

namespace detail {

inline MappedFile small_enough_to_parse(MappedFile file) {
  require(file.size() <= most_header_bytes, file.name(), file.size(), " bytes exceed the limit of ",
          most_header_bytes);
  return file;
}

/// Maps a file of a model, unless it is one of the things that a failed download leaves in its place.
inline MappedFile map_download(const std::filesystem::path& path) {
  MappedFile file(path, MappedFile::Watch::yes);
  require(file.size() > 0, file.name(), "the file is empty");
  require(!file.text().starts_with("version https://git-lfs"), file.name(),
          "this is a Git LFS pointer, not the file itself: run `git lfs pull` in its folder");
  return file;
}

}  // namespace detail
}  // namespace switchyard
