// Aligned, uninitialised storage.
#pragma once

#include <cstddef>
#include <new>
#include <utility>

#ifdef __linux__
#include <sys/mman.h>
#endif

#include <switchyard/core/basics/size.hpp>
#include <switchyard/core/machine/limits.hpp>

namespace switchyard::detail {

inline constexpr Index cache_line = 64;
inline constexpr Index huge_page = Index{2} << 20;

/// Owns bytes that start on a cache line. Large blocks ask for huge pages: streaming an expert's weights
/// through 4 KiB pages misses the TLB on every row.
class Memory {
 public:
  Memory() = default;
  [[gnu::noinline]] explicit Memory(Index bytes) : size_(bytes) {
    if (bytes == 0) return;
    if (bytes > Index{1} << 30) require_memory(static_cast<double>(bytes), "a matrix's values");
    data_ =
        static_cast<std::byte*>(::operator new(static_cast<std::size_t>(bytes), alignment(), std::nothrow));
    require(data_ != nullptr, "allocate", "out of memory for ", bytes, " bytes");
#ifdef MADV_HUGEPAGE
    if (bytes >= huge_page) madvise(data_, static_cast<std::size_t>(bytes), MADV_HUGEPAGE);
#endif
  }
  Memory(const Memory&) = delete;
  Memory& operator=(const Memory&) = delete;
  Memory(Memory&& other) noexcept
      : data_(std::exchange(other.data_, nullptr)), size_(std::exchange(other.size_, 0)) {}
  Memory& operator=(Memory&& other) noexcept {
    std::swap(data_, other.data_);
    std::swap(size_, other.size_);
    return *this;
  }
  [[gnu::noinline]] ~Memory() { ::operator delete(data_, alignment()); }

  /// Makes room for a matrix, if there is too little. The old bytes go first.
  [[gnu::noinline]] void reserve(Index rows, Index cols, Index element_bytes) {
    const Index bytes = checked_product(checked_product(rows, cols), element_bytes);
    if (bytes <= size_) return;
    *this = {};
    *this = Memory(bytes);
  }

  [[nodiscard]] std::byte* data() const { return data_; }
  [[nodiscard]] Index size() const { return size_; }

 private:
  [[nodiscard]] std::align_val_t alignment() const {
    return static_cast<std::align_val_t>(size_ >= huge_page ? huge_page : cache_line);
  }

  std::byte* data_ = nullptr;
  Index size_ = 0;
};

}  // namespace switchyard::detail
