// Row-major matrices whose element type is known at run time: weights and their gradients.
#pragma once

#include <cstddef>
#include <cstdint>
#include <cstring>
#include <memory>
#include <optional>
#include <string>
#include <utility>

#include <switchyard/core/basics/scalar.hpp>
#include <switchyard/core/basics/size.hpp>
#include <switchyard/core/machine/memory.hpp>
#include <switchyard/core/matrix.hpp>

namespace switchyard {

/// What kernels read. Nothing needs to be aligned, since a mapped file promises no alignment.
struct TensorView {
  const std::byte* data = nullptr;
  DType dtype = DType::float32;
  Index rows = 0;
  Index cols = 0;
  Index stride = cols;                    ///< Elements from one row to the next.
  const std::byte* row_scales = nullptr;  ///< int8 only: one float32 a row; value = scale · stored.

  template <class T>
  static TensorView of(MatrixView<T> view) {
    return {reinterpret_cast<const std::byte*>(view.data), dtype_of<T>(), view.rows, view.cols, view.stride};
  }

  [[nodiscard]] Shape shape() const { return {rows, cols}; }
  [[nodiscard]] Index row_bytes() const { return stride * size_of(dtype); }
  [[nodiscard]] const std::byte* row(Index i) const { return data + i * row_bytes(); }
  [[nodiscard]] float scale(Index i) const {
    float value = 1;
    if (row_scales != nullptr) std::memcpy(&value, row_scales + i * Index{sizeof value}, sizeof value);
    return value;
  }
  [[nodiscard]] TensorView block(Range down, Range across) const {
    if (down.size() == 0) return {data, dtype, 0, across.size(), stride};
    const std::byte* scales =
        row_scales == nullptr ? nullptr : row_scales + down.begin * Index{sizeof(float)};
    return {
        row(down.begin) + across.begin * size_of(dtype), dtype, down.size(), across.size(), stride, scales};
  }
  [[nodiscard]] TensorView slice(Range down) const { return block(down, {0, cols}); }

  /// One element, slowly.
  double operator()(Index i, Index j) const {
    return with_type(dtype, [&]<class T>(std::type_identity<T>) {
      T stored{};
      std::memcpy(static_cast<void*>(&stored), row(i) + j * Index{sizeof stored}, sizeof stored);
      return static_cast<double>(static_cast<RealOf<T>>(stored) * scale(i));
    });
  }
};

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
/// A copy has values of its own, unless the memory is shared or the caller's: then it views the same.
class Tensor {
 public:
  /// No tensor: an option that is switched off.
  Tensor() = default;

  /// A shape without values, to be initialised, loaded or only counted.
  static Tensor declared(Index rows, Index cols) {
    checked_product(rows, cols);
    return {{nullptr, DType::float32, rows, cols}, State::read_only};
  }

  static Tensor zeros(Index rows, Index cols, DType dtype = DType::float32) {
    require(dtype != DType::int8, "Tensor::zeros", "an int8 tensor is made by quantize()");
    Tensor tensor({nullptr, dtype, rows, cols}, State::written);
    tensor.allocate();
    tensor.clear();
    return tensor;
  }

  /// The caller's memory, which must outlive the tensor. A view of const values gives a read-only tensor.
  template <class T>
  static Tensor borrow(MatrixView<T> values) {
    require(values.stride == values.cols, "Tensor::borrow", "rows must be contiguous, got ", values.cols,
            " columns with a stride of ", values.stride);
    return {TensorView::of(values), std::is_const_v<T> ? State::read_only : State::exposed};
  }

  /// Read-only memory that `keeper` holds on to. For part of a mapped file, it holds on to `origin` too.
  static Tensor shared(TensorView values, std::shared_ptr<const void> keeper,
                       const Origin* origin = nullptr) {
    Tensor tensor(values, State::read_only);
    tensor.keeper_ = std::move(keeper);
    tensor.origin_ = origin;
    return tensor;
  }

  /// A read-only block of `whole`, which lives for as long as the block or any copy of it.
  static Tensor shared(Tensor whole, Range rows, Range cols) {
    const auto keeper = std::make_shared<const Tensor>(std::move(whole));
    return shared(keeper->view().block(rows, cols), keeper, keeper->origin());
  }

  /// Follows this tensor's values, and must not outlive it. A copy of the loan keeps them as they are.
  [[nodiscard]] Tensor lend() const {
    if (!is_copied_whole() && !is_writable()) return *this;
    return {view_, State::lent};
  }

  Tensor(const Tensor& other)
      : view_(other.view_), keeper_(other.keeper_), origin_(other.origin_), state_(other.state_) {
    if (!other.is_copied_whole()) return;
    if (state_ == State::lent) state_ = State::written;
    allocate();
    std::memcpy(memory_.data(), other.view_.data, static_cast<std::size_t>(bytes()));
  }
  Tensor(Tensor&& other) noexcept { swap(other); }
  Tensor& operator=(Tensor other) noexcept {
    swap(other);
    return *this;
  }
  ~Tensor() = default;

  [[nodiscard]] bool exists() const { return view_.rows > 0; }
  [[nodiscard]] bool has_values() const { return view_.data != nullptr; }
  [[nodiscard]] bool is_writable() const { return state_ != State::read_only && state_ != State::lent; }
  [[nodiscard]] DType dtype() const { return view_.dtype; }
  [[nodiscard]] Shape shape() const { return view_.shape(); }
  [[nodiscard]] Index rows() const { return view_.rows; }
  [[nodiscard]] Index cols() const { return view_.cols; }
  [[nodiscard]] Index size() const { return rows() * cols(); }
  [[nodiscard]] Index bytes() const { return checked_product(size(), size_of(dtype())); }

  /// Null unless the values lie in a mapped file.
  [[nodiscard]] const Origin* origin() const { return origin_; }
  void require_unchanged() const {
    if (origin_ != nullptr) origin_->file->require_unchanged();
  }

  [[nodiscard]] const TensorView& view() const {
    require(has_values(), "Tensor", "a tensor of shape ", shape(), " has no values: initialise or load it");
    return view_;
  }
  double operator()(Index i, Index j) const { return view()(i, j); }

  /// The values, which must be stored as T.
  template <class T>
  [[nodiscard]] MatrixView<const T> values() const {
    require(dtype() == dtype_of<T>(), "Tensor", "expected ", name_of(dtype_of<T>()), " values, got ",
            name_of(dtype()));
    require(reinterpret_cast<std::uintptr_t>(view().data) % alignof(T) == 0, "Tensor",
            "these values are not aligned: read them through view(), or convert() them");
    return {reinterpret_cast<const T*>(view_.data), rows(), cols(), view_.stride};
  }

  /// The values for writing. The view stays good for as long as the tensor lives.
  template <class T>
  [[nodiscard]] MatrixView<T> edit() {
    const MatrixView<T> writable = edit_now<T>();
    state_ = State::exposed;
    return writable;
  }

  /// As edit(), for a view that is dropped before the next clear().
  template <class T>
  [[nodiscard]] MatrixView<T> edit_now() {
    const MatrixView<const T> readable = values<T>();
    require(is_writable(), "Tensor", "these values are read-only: convert() makes a writable copy");
    if (is_stale_) clear();
    if (state_ == State::zero) state_ = State::written;
    return {const_cast<T*>(readable.data), rows(), cols()};
  }

  /// For a first contribution, which must set every value: the values of a tensor that counts as zero,
  /// without the cost of clearing them. Any other tensor gives nothing, and is added to through edit_now().
  template <class T>
  [[nodiscard]] std::optional<MatrixView<T>> replace_now() {
    if (!std::exchange(is_stale_, false) && !is_known_zero()) return std::nullopt;
    return edit_now<T>();
  }

  /// A clear() that is put off until the next write, or until settle(). See replace_gradients().
  void make_stale() { is_stale_ = has_values(); }
  void settle() {
    if (is_stale_) clear();
  }

  /// True only if nothing can have written since the last clear(), as for an idle expert's gradient.
  [[nodiscard]] bool is_known_zero() const { return state_ == State::zero; }

  /// Sets every value to zero. It is free where they are known to be zero already.
  void clear() {
    is_stale_ = false;
    if (!has_values() || is_known_zero()) return;
    require(is_writable(), "Tensor::clear", "these values are read-only");
    std::memset(const_cast<std::byte*>(view_.data), 0, static_cast<std::size_t>(bytes()));
    if (state_ == State::written) state_ = State::zero;
  }

 private:
  enum class State : std::uint8_t {
    read_only,
    lent,
    zero,
    written,
    exposed,  ///< The caller may hold a pointer, so nothing is ever known about the values.
  };

  Tensor(TensorView view, State state) : view_(view), state_(state) {}

  [[nodiscard]] bool is_copied_whole() const { return memory_.data() != nullptr || state_ == State::lent; }

  void allocate() {
    memory_ = detail::Memory(checked_product(checked_product(rows(), cols()), size_of(dtype())));
    view_.data = memory_.data();
  }

  void swap(Tensor& other) noexcept {
    std::swap(view_, other.view_);
    std::swap(memory_, other.memory_);
    std::swap(keeper_, other.keeper_);
    std::swap(origin_, other.origin_);
    std::swap(state_, other.state_);
    std::swap(is_stale_, other.is_stale_);
  }

  TensorView view_;
  detail::Memory memory_;
  std::shared_ptr<const void> keeper_;
  const Origin* origin_ = nullptr;
  State state_ = State::read_only;
  bool is_stale_ = false;
};

}  // namespace switchyard
