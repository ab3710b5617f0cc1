// std::vector with the signed indices that the rest of the library uses.
#pragma once

#include <cstddef>
#include <vector>

#include <switchyard/core/basics/size.hpp>

namespace switchyard {

template <class T>
class List : public std::vector<T> {
  using Base = std::vector<T>;

 public:
  List() = default;
  List(std::initializer_list<T> values) : Base(values) {}
  List(Base values) : Base(std::move(values)) {}  // NOLINT(google-explicit-constructor)
  explicit List(Index count) : Base(unsigned_size(count)) {}
  List(Index count, const T& value) : Base(unsigned_size(count), value) {}

  [[nodiscard]] Index size() const { return static_cast<Index>(Base::size()); }
  T& operator[](Index i) { return Base::operator[](static_cast<std::size_t>(i)); }
  const T& operator[](Index i) const { return Base::operator[](static_cast<std::size_t>(i)); }
  void resize(Index count) { Base::resize(unsigned_size(count)); }
  void reserve(Index count) { Base::reserve(unsigned_size(count)); }
  /// `count` copies of `value`, in the storage already held if it is large enough.
  [[gnu::noinline]] void reset(Index count, const T& value = T{}) {
    Base::assign(unsigned_size(count), value);
  }

 private:
  static std::size_t unsigned_size(Index count) { return static_cast<std::size_t>(count); }
};

}  // namespace switchyard
