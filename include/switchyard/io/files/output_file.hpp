// Writes a file so that a reader sees either the old one or all of the new one.
#pragma once

#include <cerrno>
#include <cstdio>
#include <filesystem>
#include <span>
#include <string_view>
#include <system_error>

#include <switchyard/io/files/descriptor.hpp>
#include <switchyard/io/files/locked_file.hpp>

namespace switchyard {

/// Writes to "<path>.partial", which commit() renames. Whoever has the old file mapped keeps its bytes.
/// Without a commit(), the old file stays and the partial one is removed. Two writers of one path take turns.
class OutputFile {
 public:
  explicit OutputFile(const std::filesystem::path& path)
      : path_(replaceable(path)), partial_(unshared(partial_name(path)), detail::IfHeld::wait) {
    detail::require_done(::ftruncate(partial_.descriptor().number(), 0) == 0, path_, "write");
  }

  static std::filesystem::path partial_name(const std::filesystem::path& path) {
    return path.string() + ".partial";
  }

  void write(std::span<const std::byte> bytes) {
    detail::write_at(partial_.descriptor(), size_, bytes, path_);
    size_ += std::ssize(bytes);
  }
  void write(std::string_view text) { write(std::as_bytes(std::span(text))); }

  /// On return, the contents and the name are both on the disk.
  void commit() {
    detail::require_done(::fsync(partial_.descriptor().number()) == 0, path_, "write");
    detail::require_done(std::rename(partial_.path().c_str(), path_.c_str()) == 0, path_, "replace");
    detail::sync_folder(path_.parent_path());
  }

 private:
  /// A process that was killed may have left a second name of a whole file here, which must keep its bytes.
  static std::filesystem::path unshared(std::filesystem::path partial) {
    std::error_code absent;
    if (hard_link_count(partial, absent) > 1 && !absent) remove(partial, absent);
    return partial;
  }

  static std::filesystem::path replaceable(std::filesystem::path path) {
    std::error_code ignored;
    const auto status = std::filesystem::status(path, ignored);
    require(!exists(status) || is_regular_file(status), path.string(),
            "cannot replace a directory, a pipe or a device by a file");
    return path;
  }

  std::filesystem::path path_;
  detail::LockedFile partial_;
  Index size_ = 0;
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

/// As make_folder(), and tries a write, so that long work is not done for a folder that cannot take it.
inline void make_writable_folder(const std::filesystem::path& folder) {
  make_folder(folder);
  try {
    OutputFile(folder / ".trial").write("trial");
  } catch (const Error& error) {
    fail(folder.string(), "cannot write to this folder (", error.what(), ")");
  }
}

}  // namespace switchyard
