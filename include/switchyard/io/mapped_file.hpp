// A file's bytes, read from the disk only when they are touched.
#pragma once

#include <cstddef>
#include <filesystem>
#include <memory>
#include <span>
#include <string>
#include <string_view>

#include <sys/mman.h>
#include <sys/stat.h>

#include <switchyard/io/descriptor.hpp>

namespace switchyard {

/// A read-only mapping, which counts against neither RLIMIT_DATA nor the kernel's commit limit. Copies share
/// it. The file may be renamed over or deleted meanwhile, but not cut short.
class MappedFile {
 public:
  explicit MappedFile(const std::filesystem::path& path) {
    const detail::Descriptor file(path, O_RDONLY | O_NONBLOCK);  // else a pipe would wait for its writer
    struct stat status {};
    detail::require_done(::fstat(file.number(), &status) == 0, path, "read");
    require(!S_ISDIR(status.st_mode), path.string(), "expected a file, got a directory");
    require(S_ISREG(status.st_mode), path.string(), "expected a regular file, got a pipe or a device");
    const auto mapping = std::make_shared<Mapping>(path.string());
    if (const auto size = static_cast<std::size_t>(status.st_size); size > 0) {
      void* start = ::mmap(nullptr, size, PROT_READ, MAP_PRIVATE, file.number(), 0);
      detail::require_done(start != MAP_FAILED, path, "map");
      mapping->text = {static_cast<const char*>(start), size};
    }
    mapping_ = mapping;
  }

  /// The path that was opened.
  [[nodiscard]] const std::string& name() const { return mapping_->name; }
  [[nodiscard]] Index size() const { return std::ssize(text()); }
  [[nodiscard]] std::string_view text() const { return mapping_->text; }
  [[nodiscard]] std::span<const std::byte> bytes() const { return std::as_bytes(std::span(text())); }
  /// Keeps the bytes mapped, as for Tensor::shared().
  [[nodiscard]] std::shared_ptr<const void> keeper() const { return mapping_; }

 private:
  struct Mapping {
    explicit Mapping(std::string path) : name(std::move(path)) {}
    Mapping(const Mapping&) = delete;
    Mapping& operator=(const Mapping&) = delete;
    ~Mapping() {
      if (!text.empty()) ::munmap(const_cast<char*>(text.data()), text.size());
    }

    std::string name;
    std::string_view text;
  };

  std::shared_ptr<const Mapping> mapping_;
};

namespace detail {

/// Maps a file of a model, unless it is one of the things that a failed download leaves in its place.
inline MappedFile map_download(const std::filesystem::path& path) {
  MappedFile file(path);
  require(file.size() > 0, file.name(), "the file is empty");
  require(!file.text().starts_with("version https://git-lfs"), file.name(),
          "this is a Git LFS pointer, not the file itself: run `git lfs pull` in its folder");
  return file;
}

}  // namespace detail
}  // namespace switchyard
