// Temporary matrices from a stack that keeps its memory.
#pragma once

#include <algorithm>
#include <mutex>

#include <switchyard/core/basics/list.hpp>
#include <switchyard/core/machine/memory.hpp>
#include <switchyard/core/matrix.hpp>

namespace switchyard {

/// One block for each depth of the stack. Blocks only grow, so a step that has run once allocates no more.
struct ScratchStack {
  List<detail::Memory> blocks;
  Index depth = 0;
  std::recursive_mutex turn;  ///< Held by the thread that has any of the blocks.
};

/// Hands out uninitialised memory, and takes all of it back at the end of its scope.
class Scratch {
 public:
  explicit Scratch(ScratchStack& stack) : turn_(stack.turn), stack_(stack), start_(stack.depth) {}
  Scratch(const Scratch&) = delete;
  Scratch& operator=(const Scratch&) = delete;
  [[gnu::noinline]] ~Scratch() { stack_.depth = start_; }

  /// Room is made for `most_rows`, where a later step may need more.
  template <class T>
  MatrixView<T> matrix(Index rows, Index cols, Index most_rows = 0) {
    // NOLINTNEXTLINE(bugprone-sizeof-expression): T may well be a pointer
    return {reinterpret_cast<T*>(take(std::max(rows, most_rows), cols, sizeof(T))), rows, cols};
  }

  template <class T>
  T* array(Index size) {
    return matrix<T>(1, size).data;
  }

 private:
  [[gnu::noinline]] std::byte* take(Index rows, Index cols, Index element_bytes) {
    if (stack_.depth == stack_.blocks.size()) stack_.blocks.emplace_back();
    detail::Memory& block = stack_.blocks[stack_.depth++];
    block.reserve(rows, cols, element_bytes);
    return block.data();
  }

  std::lock_guard<std::recursive_mutex> turn_;
  ScratchStack& stack_;
  Index start_;
};

}  // namespace switchyard
