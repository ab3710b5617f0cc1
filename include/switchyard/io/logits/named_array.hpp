// An array of numbers from any kind of file.
#pragma once

#include <functional>
#include <string>

#include <switchyard/io/formats/npy_array.hpp>

namespace switchyard::detail {

struct NamedArray {
  std::string name;  ///< The file's, and any of its own.
  List<Index> shape;
  bool has_floats = false;
  std::function<double(Index)> at;  ///< In row-major order.

  static NamedArray of(const NpyArray& array) {
    return {array.name(), array.shape(), array.has_floats(), [array](Index i) { return array[i]; }};
  }
};

}  // namespace switchyard::detail
