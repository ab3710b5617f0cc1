// The places of a row's few largest values.
#pragma once

#include <algorithm>
#include <numeric>

#include <switchyard/core/basics/size.hpp>

namespace switchyard::kernels {

/// Orders places by their values, largest first. Ties go to the lowest place.
template <class Real>
auto larger_in(const Real* values) {
  return [values](Index a, Index b) { return values[a] != values[b] ? values[a] > values[b] : a < b; };
}

/// Writes the first `count` places in that order. `count` is from 1 to `size`.
template <class Real, class Place>
void find_largest(const Real* values, Index size, Place* places, Index count) {
  Place* const end = places + count;  // of a heap with the smallest in front
  std::iota(places, end, 0);
  std::make_heap(places, end, larger_in(values));
  constexpr Index run = 32;  // most have no candidate, which a vectorised loop finds out
  for (Index first = count; first < size; first += run) {
    if (first + run <= size) {
      int candidates = 0;
      for (Index i = 0; i < run; ++i) candidates += values[first + i] > values[places[0]] ? 1 : 0;
      if (candidates == 0) continue;
    }
    for (Index place = first; place < std::min(first + run, size); ++place) {
      if (values[place] <= values[places[0]]) continue;
      std::pop_heap(places, end, larger_in(values));
      end[-1] = place;
      std::push_heap(places, end, larger_in(values));
    }
  }
  std::sort_heap(places, end, larger_in(values));
}

template <class Real>
Index place_of_largest(const Real* values, Index size) {
  Index place = 0;
  find_largest(values, size, &place, 1);
  return place;
}

}  // namespace switchyard::kernels
