// Counts calls to operator new on all threads. Link the target allocation_counter.
#pragma once

#include <cstdint>

namespace switchyard::test {

std::int64_t allocations_made();
std::int64_t bytes_in_use();

template <class Body>
std::int64_t allocations_in(const Body& body) {
  const std::int64_t before = allocations_made();
  body();
  return allocations_made() - before;
}

}  // namespace switchyard::test
