// Float tokens times bfloat16 weights that are read in place, with the processor's bfloat16 instructions.
#pragma once

#include <memory>
#include <utility>

#include <switchyard/core/tensor.hpp>
#include <switchyard/kernels/matmul/inner_product.hpp>

namespace switchyard::kernels {
namespace detail {

/// A workspace has the tokens as words, room for a product, and then the sums [rows, summed_outputs].
template <class Pairs>
class PairKernel final : public WeightKernel {
 public:
  /// A block of a weight keeps its kernel, and may end in half a pair.
  [[nodiscard]] bool serves(const Tensor& weight, DotProducts dot_products) const override {
    return dot_products.bfloat16 && Pairs::are_words(weight.view());
  }

  [[nodiscard]] Index workspace(const Tensor& weight, Index rows) const override {
    return product_workspace + rows * (summed_outputs + stride_for(weight.cols()));
  }

  [[nodiscard]] Shape form_of_token(Index width, DotProducts /*dot_products*/) const override {
    return {1, stride_for(width)};
  }

  void prepare(InstructionSet isa, DotProducts /*dot_products*/, const TensorView& x,
               float* workspace) const override {
    Pairs::pack(isa, {x}, true, Panels<float>::row_major(workspace, stride_for(x.cols)), nullptr);
  }

  void multiply(InstructionSet isa, DotProducts /*dot_products*/, const Tensor& weight, Index rows,
                Range outputs, float* workspace, MatrixView<float> place, Receiver receive) const override {
    const MatrixView<float> words{workspace, rows, weight.cols() / 2, stride_for(weight.cols())};
    float* const room = words.row(rows);
    for (Index first = outputs.begin; first < outputs.end; first += summed_outputs) {
      const Range summed = run_from(first, summed_outputs, outputs.end);
      const MatrixView<float> sums{room + product_workspace, place.rows > 0 ? 0 : rows, summed.size()};
      inner_product<Pairs>(isa, TensorView::of(words), Pairs::in_rows(weight.view().slice(summed)),
                           place.rows > 0 ? place.block({0, rows}, summed) : sums, Write::replace, room);
      receive(summed, sums, nullptr);
    }
  }

 private:
  static constexpr Index summed_outputs = 1024;

  static Index stride_for(Index cols) { return round_up(cols / 2, 16); }
};

}  // namespace detail

/// A read-only weight for which float tokens are rounded to bfloat16, where the processor is then faster.
/// It must be of that type, with whole pairs in its rows. Any other weight comes back as it is.
template <class Pairs = Bfloat16Words>
Tensor rounding_tokens(Tensor weight) {
  if (weight.packed() != nullptr || !Pairs::are_words(weight.view())) return weight;
  static constexpr detail::PairKernel<Pairs> kernel{};
  const auto keeper = std::make_shared<const Tensor>(std::move(weight));
  TensorView values = keeper->view();
  values.kernel = &kernel;
  return Tensor::shared(values, keeper, keeper->origin());
}

}  // namespace switchyard::kernels
