// A file that one process at a time holds, for as long as it needs it.
#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <utility>

#include <sys/file.h>
#include <sys/stat.h>

#include <switchyard/io/files/descriptor.hpp>

namespace switchyard::detail {

enum class IfHeld : std::uint8_t { wait, refuse };

/// Makes the file, locks it, and removes it at the end unless it has been renamed. The system drops the lock
/// of a process that is killed, and the next one takes its file over.
class LockedFile {
 public:
  LockedFile(std::filesystem::path path, IfHeld if_held) : path_(std::move(path)) {
    // The last holder may remove or rename the file while we wait for it.
    do {
      file_.emplace(path_, O_WRONLY | O_CREAT | O_NOFOLLOW);
      const int how = if_held == IfHeld::wait ? LOCK_EX : LOCK_EX | LOCK_NB;
      while (::flock(file_->number(), how) != 0) {
        require(errno != EWOULDBLOCK, path_.parent_path().string(), "another run is writing to this folder");
        if (errno != EINTR) break;  // this file system has no locks
      }
    } while (!has_its_name());
  }
  LockedFile(const LockedFile&) = delete;
  LockedFile& operator=(const LockedFile&) = delete;
  ~LockedFile() {
    if (has_its_name()) ::unlink(path_.c_str());
  }

  [[nodiscard]] const std::filesystem::path& path() const { return path_; }
  [[nodiscard]] const Descriptor& descriptor() const { return *file_; }

 private:
  [[nodiscard]] bool has_its_name() const {
    struct stat held{};
    struct stat named{};
    return ::fstat(file_->number(), &held) == 0 && ::lstat(path_.c_str(), &named) == 0 &&
           held.st_ino == named.st_ino;
  }

  std::filesystem::path path_;
  std::optional<Descriptor> file_;
};

}  // namespace switchyard::detail
