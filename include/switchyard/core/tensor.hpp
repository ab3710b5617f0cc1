// Weights and their gradients: row-major matrices whose element type is known at run time.
#pragma once

#include <cstddef>
#include <cstdint>
#include <cstring>
#include <memory>
#include <string>
#include <utility>

#include <switchyard/core/basics/packed_weight.hpp>
#include <switchyard/core/basics/scalar.hpp>
#include <switchyard/core/basics/size.hpp>
#include <switchyard/core/basics/tensor_view.hpp>
#include <switchyard/core/machine/memory.hpp>
#include <switchyard/core/matrix.hpp>

namespace switchyard {

/// A file whose bytes are read in place, so that whoever writes to it changes them.
class WatchedFile {
 public:
  WatchedFile() = default;
  WatchedFile(const WatchedFile&) = delete;
  WatchedFile& operator=(const WatchedFile&) = delete;
  virtual ~WatchedFile() = default;

  /// Refuses, by the file's name, if it has been written to since it was opened.
  virtual void require_unchanged() const = 0;
};

/// Where a mapped tensor lies.
struct Origin {
  std::shared_ptr<const WatchedFile> file;
  std::string source;  ///< "file: the tensor's name there", to start a message.
};

/// A weight [out, in] or a gradient, over memory that is its own, a mapped file's or the caller's.
/// A copy has values of its own if the tensor has. Otherwise it views the same memory.
class Tensor {
 public:
  /// No tensor: an option that is switched off.
  Tensor() = default;

  /// A shape without values, to be initialised, loaded or only counted.
  [[gnu::noinline]] static Tensor declared(Index rows, Index cols) {
    checked_product(rows, cols);
    return Tensor({nullptr, DType::float32, rows, cols});
  }

  [[gnu::noinline]] static Tensor zeros(Index rows, Index cols, DType dtype = DType::float32) {
    require(dtype != DType::int8, "Tensor::zeros", "an int8 tensor is made by quantize()");
    Tensor tensor = unset(rows, cols, dtype);
    tensor.clear();
    return tensor;
  }

  /// Memory of its own, all of which the caller is about to write.
  static Tensor unset(Index rows, Index cols, DType dtype) {
    Tensor tensor({nullptr, dtype, rows, cols});
    tensor.is_writable_ = tensor.zeros_.sees_every_write = true;
    tensor.allocate();
    return tensor;
  }

  /// The caller's memory, which must outlive the tensor. A view of const values gives a read-only tensor.
  template <class T>
  static Tensor borrow(MatrixView<T> values) {
    require(values.stride == values.cols, "Tensor::borrow", "rows must be contiguous, got ", values.cols,
            " columns with a stride of ", values.stride);
    Tensor tensor(TensorView::of(values));
    tensor.is_writable_ = !std::is_const_v<T>;
    return tensor;
  }

  /// Read-only memory that `keeper` holds on to. For part of a mapped file, it holds on to `origin` too.
  static Tensor shared(TensorView values, std::shared_ptr<const void> keeper,
                       const Origin* origin = nullptr) {
    Tensor tensor(values);
    tensor.keeper_ = std::move(keeper);
    tensor.origin_ = origin;
    return tensor;
  }

  /// A read-only block of `whole`, which lives for as long as the block or any copy of it.
  [[gnu::noinline]] static Tensor shared(Tensor whole, Range rows, Range cols) {
    const auto keeper = std::make_shared<const Tensor>(std::move(whole));
    return shared(keeper->view().block(rows, cols), keeper, keeper->origin());
  }

  /// The same for all of it, so that copies cost nothing.
  static Tensor shared(Tensor whole) {
    const Shape shape = whole.shape();
    return whole.view_.data != nullptr ? shared(std::move(whole), {0, shape.rows}, {0, shape.cols}) : whole;
  }

  /// For inference only: it has no view(). `values` holds on to `origin`.
  static Tensor packed(std::shared_ptr<const PackedWeight> values, DType dtype, Shape shape,
                       const Origin* origin = nullptr) {
    Tensor tensor({nullptr, dtype, shape.rows, shape.cols});
    tensor.origin_ = origin;
    tensor.packed_ = values.get();
    tensor.keeper_ = std::move(values);
    return tensor;
  }

  [[gnu::noinline]] Tensor(const Tensor& other)
      : view_(other.view_),
        keeper_(other.keeper_),
        origin_(other.origin_),
        packed_(other.packed_),
        is_writable_(other.is_writable_),
        zeros_(other.zeros_) {
    if (other.memory_.data() == nullptr) return;
    allocate();
    std::memcpy(memory_.data(), other.view_.data, static_cast<std::size_t>(bytes()));
  }
  Tensor(Tensor&& other) noexcept { swap(other); }
  [[gnu::noinline]] Tensor& operator=(Tensor other) noexcept {
    swap(other);
    return *this;
  }
  [[gnu::noinline]] ~Tensor() = default;

  [[nodiscard]] bool exists() const { return view_.rows > 0; }
  [[nodiscard]] bool has_values() const { return view_.data != nullptr || packed_ != nullptr; }
  [[nodiscard]] bool is_writable() const { return is_writable_; }
  [[nodiscard]] DType dtype() const { return view_.dtype; }
  [[nodiscard]] Shape shape() const { return view_.shape(); }
  [[nodiscard]] Index rows() const { return view_.rows; }
  [[nodiscard]] Index cols() const { return view_.cols; }
  [[nodiscard]] Index size() const { return rows() * cols(); }
  [[nodiscard]] Index bytes() const {
    return packed_ != nullptr ? std::ssize(packed_->bytes()) : checked_product(size(), size_of(dtype()));
  }

  /// Null unless the values lie in a mapped file.
  [[nodiscard]] const Origin* origin() const { return origin_; }
  void require_unchanged() const {
    if (origin_ != nullptr) origin_->file->require_unchanged();
  }

  /// Null unless the values are packed.
  [[nodiscard]] const PackedWeight* packed() const { return packed_; }
  /// Null where the general products serve.
  [[nodiscard]] const WeightKernel* kernel() const {
    return packed_ != nullptr ? &packed_->kernel() : view_.kernel;
  }
  /// Null if the weight has no kernel, or one that does not serve with these instructions.
  [[nodiscard]] const WeightKernel* kernel_with(DotProducts dot_products) const {
    return kernel() != nullptr && kernel()->serves(*this, dot_products) ? kernel() : nullptr;
  }

  [[nodiscard, gnu::noinline]] const TensorView& view() const {
    require(packed_ == nullptr, "Tensor",
            "packed weights are for inference only: unpacked(weights, context) makes plain ones");
    require(has_values(), "Tensor", "a tensor of shape ", shape(), " has no values: initialise or load it");
    return view_;
  }
  /// One element, slowly.
  double operator()(Index i, Index j) const {
    if (packed_ == nullptr) return view()(i, j);
    float value = 0;
    packed_->read(i, {j, j + 1}, &value);
    return value;
  }

  /// The values, which must be stored as T.
  template <class T>
  [[nodiscard]] MatrixView<const T> values() const {
    require(dtype() == dtype_of<T>(), "Tensor", "expected ", name_of(dtype_of<T>()), " values, got ",
            name_of(dtype()));
    require(reinterpret_cast<std::uintptr_t>(view().data) % alignof(T) == 0, "Tensor",
            "these values are not aligned: read them through view(), or convert() them");
    return view_.as<T>();
  }

  /// The values for writing. The view stays good for as long as the tensor lives.
  template <class T>
  [[nodiscard]] MatrixView<T> edit() {
    if (zeros_.are_due) clear();
    zeros_ = {};
    return writable<T>();
  }

  /// True only if nothing can have written since the last clear(), as for an idle expert's gradient.
  [[nodiscard]] bool is_known_zero() const { return zeros_.are_known; }

  /// Sets every value to zero. It is free where they are known to be zero already.
  void clear() {
    zeros_.are_due = false;
    if (!has_values() || is_known_zero()) return;
    require(is_writable(), "Tensor::clear", "these values are read-only");
    std::memset(const_cast<std::byte*>(view_.data), 0, static_cast<std::size_t>(bytes()));
    zeros_.are_known = zeros_.sees_every_write;
  }

 private:
  friend class Gradient;

  /// What Gradient needs to skip work.
  struct LazyZeros {
    bool sees_every_write = false;  ///< False where someone else may hold a pointer to the values.
    bool are_known = false;
    bool are_due = false;  ///< A clear() has been put off.
  };

  explicit Tensor(TensorView view) : view_(view) {}

  template <class T>
  MatrixView<T> writable() {
    const MatrixView<const T> readable = values<T>();
    require(is_writable(), "Tensor", "these values are read-only: convert() makes a writable copy");
    return {const_cast<T*>(readable.data), rows(), cols()};
  }

  void allocate() {
    memory_ = detail::Memory(checked_product(checked_product(rows(), cols()), size_of(dtype())));
    view_.data = memory_.data();
  }

  [[gnu::noinline]] void swap(Tensor& other) noexcept {
    std::swap(view_, other.view_);
    std::swap(memory_, other.memory_);
    std::swap(keeper_, other.keeper_);
    std::swap(origin_, other.origin_);
    std::swap(packed_, other.packed_);
    std::swap(is_writable_, other.is_writable_);
    std::swap(zeros_, other.zeros_);
  }

  TensorView view_;
  detail::Memory memory_;
  std::shared_ptr<const void> keeper_;
  const Origin* origin_ = nullptr;
  const PackedWeight* packed_ = nullptr;
  bool is_writable_ = false;
  LazyZeros zeros_;
};

}  // namespace switchyard
