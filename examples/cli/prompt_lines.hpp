// The lines of standard input, each as soon as it is whole.
#pragma once

#include <algorithm>
#include <array>
#include <cerrno>
#include <optional>
#include <string>
#include <system_error>

#include <poll.h>
#include <unistd.h>

#include <switchyard/training/pairs/pairs_file.hpp>

#include "command.hpp"

namespace cli {

/// A line ends with LF, CR or both. Streams cannot tell whether a whole line has arrived, so this polls.
class PromptLines {
 public:
  /// Nothing at the end of the input, or if no whole line has arrived and `waits` is false.
  std::optional<std::string> next(bool waits) {
    while (true) {
      if (follows_cr_ && start_ < text_.size()) {
        if (text_[start_] == '\n') searched_ = ++start_;
        follows_cr_ = false;
      }
      searched_ = std::min(text_.find_first_of("\r\n", searched_), text_.size());
      sy::require(searched_ - start_ <= sy::longest_line, place(lines_ + 1), "a line exceeds the limit of ",
                  sy::longest_line, " bytes");
      if (searched_ < text_.size() || (has_ended_ && start_ < text_.size())) return take_line();
      if (has_ended_ || !read_more(waits)) return std::nullopt;
    }
  }

  /// Of the latest line, for a message.
  [[nodiscard]] std::string place() const { return place(lines_); }

 private:
  static std::string place(Index line) { return fmt::format("standard input, line {}", line); }

  std::string take_line() {
    std::string line = text_.substr(start_, searched_ - start_);
    if (searched_ < text_.size()) follows_cr_ = text_[searched_++] == '\r';
    start_ = searched_;
    ++lines_;
    if (line.starts_with("\xEF\xBB\xBF")) line.erase(0, 3);  // files that were joined each bring their mark
    return line;
  }

  bool read_more(bool waits) {
    pollfd input{.fd = STDIN_FILENO, .events = POLLIN, .revents = 0};
    const int ready = ::poll(&input, 1, waits ? -1 : 0);
    if (ready == 0) return false;
    std::array<char, 65536> block{};
    const auto count = ready < 0 ? -1 : ::read(STDIN_FILENO, block.data(), block.size());
    if (count < 0) {
      const int cause = errno;
      sy::require(cause == EINTR || cause == EAGAIN, "standard input",
                  "cannot be read: ", std::generic_category().message(cause));
      return true;
    }
    has_ended_ = count == 0;
    text_.erase(0, start_).append(block.data(), static_cast<std::size_t>(count));
    searched_ -= start_;
    start_ = 0;
    return true;
  }

  std::string text_;
  std::size_t start_ = 0;     // of the next line
  std::size_t searched_ = 0;  // there is no line end between start_ and here
  bool follows_cr_ = false;
  bool has_ended_ = false;
  Index lines_ = 0;
};

}  // namespace cli
