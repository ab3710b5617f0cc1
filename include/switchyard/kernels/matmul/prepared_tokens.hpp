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
  /// It holds x [tokens, in] for the kernel of `weight`, for as long as `scratch` lasts. If the weight has no
  /// kernel, it holds nothing.
  PreparedTokens(const TensorView& x, const Tensor& weight, Context& context, Scratch& scratch)
      : dot_products_(context.dot_products()), kernel_(weight.kernel_with(dot_products_)), width_(x.cols) {
    if (kernel_ == nullptr) return;
    form_ = kernel_->form_of_token(x.cols, dot_products_);
    tokens_ = scratch.matrix<float>(x.rows, form_.rows * form_.cols);
    context.for_each_row(x.rows, x.cols, [&](Index i) {
      kernel_->prepare(context.isa(), dot_products_, x.slice({i, i + 1}), tokens_.row(i));
    });
  }

  [[nodiscard]] bool suit(const Tensor& weight) const {
    return kernel_ != nullptr && weight.kernel_with(dot_products_) == kernel_ && weight.cols() == width_;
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
  DotProducts dot_products_;
  const WeightKernel* kernel_;
  Index width_;
  Shape form_{};
  MatrixView<float> tokens_{};
};

}  // namespace switchyard::kernels
