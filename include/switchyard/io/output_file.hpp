// Writes a file so that a reader sees either the old one or all of the new one.
#pragma once

#include <cerrno>
#include <cstdio>
#include <filesystem>
#include <span>
#include <string_view>
#include <system_error>

#include <switchyard/io/descriptor.hpp>

namespace switchyard {

/// Writes to "<path>.partial", which commit() renames. Whoever has the old file mapped keeps its bytes.
/// Without a commit(), the old file stays and the partial one is removed.
class OutputFile {
 public:
  explicit OutputFile(const std::filesystem::path& path)
      : path_(replaceable(path)), partial_(partial_name(path)), file_(partial_, flags) {}
  OutputFile(const OutputFile&) = delete;
  OutputFile& operator=(const OutputFile&) = delete;
  ~OutputFile() {
    if (!committed_) ::unlink(partial_.c_str());
  }

  static std::filesystem::path partial_name(const std::filesystem::path& path) {
    return path.string() + ".partial";
  }

  void write(std::span<const std::byte> bytes) {
    detail::write_at(file_, size_, bytes, path_);
    size_ += std::ssize(bytes);
  }
  void write(std::string_view text) { write(std::as_bytes(std::span(text))); }

  /// On return, the contents and the name are both on the disk.
  void commit() {
    detail::require_done(::fsync(file_.number()) == 0, path_, "write");
    detail::require_done(std::rename(partial_.c_str(), path_.c_str()) == 0, path_, "replace");
    committed_ = true;
    const detail::Descriptor folder(path_.parent_path() / ".", O_RDONLY);
    // EINVAL: this file system does not sync folders.
    detail::require_done(::fsync(folder.number()) == 0 || errno == EINVAL, path_, "sync its folder");
  }

 private:
  static constexpr int flags = O_WRONLY | O_CREAT | O_TRUNC | O_NOFOLLOW;

  static const std::filesystem::path& replaceable(const std::filesystem::path& path) {
    std::error_code ignored;
    const auto status = std::filesystem::status(path, ignored);
    require(!exists(status) || is_regular_file(status), path.string(),
            "cannot replace a directory, a pipe or a device by a file");
    return path;
  }

  std::filesystem::path path_;
  std::filesystem::path partial_;
  detail::Descriptor file_;
  Index size_ = 0;
  bool committed_ = false;
};

inline void write_file(const std::filesystem::path& path, std::string_view contents) {
  OutputFile file(path);
  file.write(contents);
  file.commit();
}

/// Makes the folder and those above it, where they are missing.
inline void make_folder(const std::filesystem::path& folder) {
  std::error_code error;
  std::filesystem::create_directories(folder, error);
  require(!error, folder.string(), "cannot make this folder: ", error.message());
}

}  // namespace switchyard
