// How a backward pass writes a gradient.
//
// Zeroing all gradients before each step would cost a pass over memory, and most experts of a large model
// are idle in a small step. So clearing is put off until the first write, which can often replace the values,
// and a gradient that nothing has written to is known to be zero without being read.
#pragma once

#include <optional>
#include <utility>

#include <switchyard/core/tensor.hpp>

namespace switchyard {

/// The views that it gives must be dropped before the next clear().
class Gradient {
 public:
  explicit Gradient(Tensor& tensor) : tensor_(tensor) {}

  template <class T>
  [[nodiscard]] MatrixView<T> to_add_to() const {
    finish_clearing();
    tensor_.zeros_.are_known = false;
    return tensor_.writable<T>();
  }

  /// The values of a gradient that counts as zero, all of which the caller must set. Any other gives nothing.
  template <class T>
  [[nodiscard]] std::optional<MatrixView<T>> to_replace() const {
    if (!std::exchange(tensor_.zeros_.are_due, false) && !tensor_.is_known_zero()) return std::nullopt;
    return to_add_to<T>();
  }

  /// The gradient counts as zero from here on. finish_clearing() must follow before it is read.
  void put_off_clearing() const { tensor_.zeros_.are_due = tensor_.has_values(); }

  void finish_clearing() const {
    if (tensor_.zeros_.are_due) tensor_.clear();
  }

 private:
  Tensor& tensor_;
};

}  // namespace switchyard
