// Tokens that are put into a kernel's form just once, though several products take each of them.
#pragma once

#include <algorithm>
#include <span>

#include <switchyard/core/context.hpp>
#include <switchyard/core/tensor.hpp>
#include <switchyard/kernels/simd/targets.hpp>

namespace switchyard::kernels {

class PreparedTokens {
 public:
  /// Takes room for x [tokens, in] in the form of this weight's kernel, for as long as `scratch` lasts. It
  /// suits no weight if there is no such kernel, or if x is so narrow that most of that form would be
  /// padding.
  PreparedTokens(const TensorView& x, const Tensor& weight, Context& context, Scratch& scratch)
      : x_(x), dot_products_(context.dot_products()) {
    const WeightKernel* kernel = weight.kernel_with(dot_products_);
    if (kernel == nullptr || weight.cols() != x.cols) return;
    form_ = kernel->form_of_token(x.cols, dot_products_);
    if (form_.rows * form_.cols > 2 * x.cols) return;
    kernel_ = kernel;
    tokens_ = scratch.matrix<float>(x.rows, form_.rows * form_.cols);
  }

  /// Call it before pick().
  void prepare(Context& context) const {
    context.for_each_row(tokens_.rows, x_.cols, [&](Index i) {
      kernel_->prepare(context.isa(), dot_products_, x_.slice({i, i + 1}), tokens_.row(i));
    });
  }

  [[nodiscard]] bool suit(const Tensor& weight) const {
    return kernel_ != nullptr && weight.kernel_with(dot_products_) == kernel_ && weight.cols() == x_.cols;
  }

  /// Fills a workspace as WeightKernel::prepare() would for these tokens.
  void pick(std::span<const Index> chosen, float* workspace) const {
    const Index count = std::ssize(chosen);
    for (Index i = 0; i < count; ++i) {
      if (i + 2 < count) prefetch_row(tokens_, chosen.data()[i + 2]);
      for (Index block = 0; block < form_.rows; ++block)
        std::copy_n(&tokens_(chosen.data()[i], block * form_.cols), form_.cols,
                    workspace + (block * count + i) * form_.cols);
    }
  }

 private:
  TensorView x_;
  DotProducts dot_products_;
  const WeightKernel* kernel_ = nullptr;
  Shape form_{};
  MatrixView<float> tokens_{};
};

}  // namespace switchyard::kernels
