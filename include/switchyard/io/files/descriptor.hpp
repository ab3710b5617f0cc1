// An open POSIX file, and errors that name it.
#pragma once

#include <algorithm>
#include <cerrno>
#include <filesystem>
#include <span>
#include <string>
#include <string_view>
#include <system_error>
#include <utility>

#include <fcntl.h>
#include <unistd.h>

#include <switchyard/core/basics/size.hpp>

namespace switchyard::detail {

/// For the result of a system call: "file: cannot <action>: <what errno says>".
inline void require_done(bool done, const std::filesystem::path& file, std::string_view action) {
  const int cause = errno;
  if (!done) fail(file.string(), "cannot ", action, ": ", std::generic_category().message(cause));
}

class Descriptor {
 public:
  Descriptor(const std::filesystem::path& path, int flags)
      : number_(::open(path.c_str(), flags | O_CLOEXEC, 0666)) {
    require_done(number_ >= 0, path, (flags & O_CREAT) != 0 ? "create" : "open");
    if (number_ > STDERR_FILENO) return;
    // A standard stream is closed, and whatever the program prints there would land in this file.
    const int higher = ::fcntl(number_, F_DUPFD_CLOEXEC, STDERR_FILENO + 1);
    ::close(std::exchange(number_, higher));
    require_done(number_ >= 0, path, "open");
  }
  Descriptor(const Descriptor&) = delete;
  Descriptor& operator=(const Descriptor&) = delete;
  ~Descriptor() { ::close(number_); }

  [[nodiscard]] int number() const { return number_; }

 private:
  int number_;
};

/// Writes all of `bytes`, from `offset` on. `path` is for the message.
inline void write_at(const Descriptor& file, Index offset, std::span<const std::byte> bytes,
                     const std::filesystem::path& path) {
  constexpr std::size_t most_at_once = std::size_t{1} << 30;  // some systems refuse 2 GiB
  while (!bytes.empty()) {
    const auto written = ::pwrite(file.number(), bytes.data(), std::min(bytes.size(), most_at_once), offset);
    if (written < 0 && errno == EINTR) continue;
    require_done(written > 0, path, "write");
    bytes = bytes.subspan(static_cast<std::size_t>(written));
    offset += written;
  }
}

/// Calls `body(bytes)` with one stretch of the file after another, so that memory stays flat.
void for_each_stretch(const std::filesystem::path& path, const auto& body) {
  const Descriptor file(path, O_RDONLY | O_NONBLOCK);
  std::string stretch(std::size_t{1} << 18, '\0');
  while (const auto count = ::read(file.number(), stretch.data(), stretch.size())) {
    if (count < 0 && errno == EINTR) continue;
    require_done(count > 0, path, "read");
    body(std::string_view(stretch.data(), static_cast<std::size_t>(count)));
  }
}

/// On return, the names in the folder are on the disk.
inline void sync_folder(const std::filesystem::path& folder) {
  // EINVAL: this file system does not sync folders.
  require_done(::fsync(Descriptor(folder / ".", O_RDONLY).number()) == 0 || errno == EINVAL, folder, "sync");
}

/// Whether anything has this name, be it only a link that leads nowhere: opening it then says what is wrong.
inline bool is_present(const std::filesystem::path& path) {
  std::error_code ignored;
  return std::filesystem::exists(std::filesystem::symlink_status(path, ignored));
}

inline bool is_folder(const std::filesystem::path& path) {
  std::error_code ignored;
  return std::filesystem::is_directory(path, ignored);
}

inline void require_model_folder(const std::filesystem::path& path) {
  require(is_folder(path), path.string(),
          is_present(path)
              ? "expected a model's folder, got a file"
              : "there is no such folder. For a model in the Hugging Face cache, pass sy::find_model(name)");
}

}  // namespace switchyard::detail
