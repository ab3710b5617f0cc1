#include "support/allocations.hpp"

#include <algorithm>
#include <atomic>
#include <cstddef>
#include <cstdlib>
#include <cstring>
#include <new>

#ifdef __APPLE__
#include <malloc/malloc.h>
#define malloc_usable_size malloc_size
#else
#include <malloc.h>
#endif

namespace {

std::atomic<std::int64_t> made = 0;
std::atomic<std::int64_t> in_use = 0;

// The allocator may pad a block by up to its alignment, by where it happens to lie. So each block notes at
// its end the size that was asked for. AddressSanitizer pads nothing, and has to see any overrun.
#ifdef __SANITIZE_ADDRESS__
constexpr std::size_t note_size = 0;
#else
constexpr std::size_t note_size = sizeof(std::size_t);
#endif

char* note_of(void* block) { return static_cast<char*>(block) + malloc_usable_size(block) - note_size; }

std::int64_t size_of(void* block) {
  std::size_t size = malloc_usable_size(block);
  std::memcpy(&size, note_of(block), note_size);
  return static_cast<std::int64_t>(size);
}

void* take(std::size_t size, std::align_val_t alignment = {}) noexcept {
  void* block = nullptr;
  const std::size_t boundary = std::max(static_cast<std::size_t>(alignment), alignof(std::max_align_t));
  if (posix_memalign(&block, boundary, std::max<std::size_t>(size, 1) + note_size) != 0) return nullptr;
  std::memcpy(note_of(block), &size, note_size);
  ++made;
  in_use += size_of(block);
  return block;
}

void* or_throw(void* block) { return block != nullptr ? block : throw std::bad_alloc(); }

void release(void* block) noexcept {
  if (block != nullptr) in_use -= size_of(block);
  std::free(block);
}

}  // namespace

std::int64_t switchyard::test::allocations_made() { return made; }
std::int64_t switchyard::test::bytes_in_use() { return in_use; }

void* operator new(std::size_t size) { return or_throw(take(size)); }
void* operator new(std::size_t size, std::align_val_t alignment) { return or_throw(take(size, alignment)); }
void* operator new(std::size_t size, const std::nothrow_t& /*tag*/) noexcept { return take(size); }
void* operator new(std::size_t size, std::align_val_t alignment, const std::nothrow_t& /*tag*/) noexcept {
  return take(size, alignment);
}
void operator delete(void* block) noexcept { release(block); }
void operator delete(void* block, std::size_t /*size*/) noexcept { release(block); }
void operator delete(void* block, std::align_val_t /*alignment*/) noexcept { release(block); }
void operator delete(void* block, std::size_t /*size*/, std::align_val_t /*alignment*/) noexcept {
  release(block);
}
