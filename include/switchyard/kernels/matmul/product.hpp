// One matrix product on one thread, for operands of any stored type.
#pragma once

#include <switchyard/core/context.hpp>
#include <switchyard/kernels/matmul/inner_product.hpp>
#include <switchyard/kernels/matmul/outer_product.hpp>
#include <switchyard/kernels/matmul/prepared_tokens.hpp>
#include <switchyard/kernels/operand.hpp>
#include <switchyard/kernels/rows/sums.hpp>

namespace switchyard::kernels {

/// With more rows in one forward product, the tokens would no longer stay in the cache.
inline constexpr Index most_forward_rows = 192;

/// Multiplies into results of type Result, with a workspace for each worker of a context. With `Tokens` of
/// bfloat16, a product with a bfloat16 b takes that type's own instructions, and rounds a float a for them.
template <class Result, class Tokens = Result>
class Multiplier {
 public:
  using Real = RealOf<Result>;

  /// A bfloat16 result is summed in float first, in blocks of this size.
  static constexpr Shape summed_block{96, 512};

  /// `kernel_workspace` is the most that workspace_for() gives for the weights to come.
  Multiplier(Context& context, Scratch& scratch, Index kernel_workspace = 0)
      : isa_(context.isa()),
        dot_products_(context.dot_products()),
        workspaces_(scratch.matrix<Real>(context.threads(),
                                         std::max(kernel_workspace, product_workspace + summed_values))),
        prepared_(scratch.array<Prepared>(context.threads())) {
    forget_tokens();
  }

  /// From here on, a float b is rounded too.
  void round_both_operands() { rounds_both_ = true; }

  /// A worker prepares tokens for a weight's kernel only once. So call this before tokens that lie where
  /// others did.
  void forget_tokens(Index worker) const { prepared_[worker] = {}; }
  void forget_tokens() const { std::fill_n(prepared_, workspaces_.rows, Prepared{}); }

  static Index workspace_for(const Tensor& weight, Index rows) {
    require(std::same_as<Real, float> || weight.packed() == nullptr, "packed weights",
            "they serve float and bfloat16 tokens, and not double");
    const WeightKernel* kernel = std::same_as<Real, float> ? weight.kernel() : nullptr;
    return kernel == nullptr ? 0 : kernel->workspace(weight, std::min(rows, most_forward_rows));
  }

  /// y[:, outputs] (+)= x · W[outputs]ᵀ, for a weight in any format and at most `most_forward_rows` rows.
  /// `finished` is told of each run of outputs, while that is still in the cache.
  void forward(const TensorView& x, const Tensor& weight, Range outputs, MatrixView<Result> y, Write write,
               Index worker, FunctionRef<void(Range outputs)> finished) const {
    const WeightKernel* kernel = std::same_as<Real, float> ? weight.kernel_with(dot_products_) : nullptr;
    if (kernel == nullptr) {
      forget_tokens(worker);
      (*this)({x}, {weight.view().slice(outputs), true}, y.block({0, y.rows}, outputs), write, worker);
      return finished(outputs);
    }
    if constexpr (std::same_as<Real, float>) {
      const Prepared wanted{x.data, x.rows, kernel};
      if (std::exchange(prepared_[worker], wanted) != wanted)
        kernel->prepare(isa_, dot_products_, x, workspaces_.row(worker));
    }
    forward_prepared(weight, outputs, y, write, worker, finished);
  }

  /// Gives a worker these tokens for forward_prepared().
  void pick(const PreparedTokens& all, std::span<const Index> chosen, Index worker) const {
    forget_tokens(worker);
    if constexpr (std::same_as<Real, float>) all.pick(chosen, workspaces_.row(worker));
  }

  /// As forward(), for the tokens that the worker has in the form of this weight's kernel.
  void forward_prepared(const Tensor& weight, Range outputs, MatrixView<Result> y, Write write, Index worker,
                        FunctionRef<void(Range outputs)> finished) const {
    if constexpr (std::same_as<Real, float>) {
      MatrixView<float> place;
      if constexpr (std::same_as<Result, float>) place = write == Write::add ? place : y;
      weight.kernel()->multiply(isa_, dot_products_, weight, y.rows, outputs, workspaces_.row(worker), place,
                                [&](Range part, MatrixView<const float> sums, const std::byte* scales) {
                                  scale_columns(isa_, sums, scales, y.block({0, y.rows}, part), write);
                                  finished(part);
                                });
    }
  }

  /// c (+)= a · b
  void operator()(const Operand& a, const Operand& b, MatrixView<Result> c, Write write, Index worker) const {
    Real* workspace = workspaces_.row(worker);
    if constexpr (std::same_as<Result, Real>) {
      multiply(a, b, c, write, workspace);
    } else {
      for (Index i0 = 0; i0 < c.rows; i0 += summed_block.rows) {
        for (Index j0 = 0; j0 < c.cols; j0 += summed_block.cols) {
          const Range down = run_from(i0, summed_block.rows, c.rows);
          const Range across = run_from(j0, summed_block.cols, c.cols);
          const Range deep{0, a.cols()};
          const MatrixView<Real> sums{workspace + product_workspace, down.size(), across.size()};
          multiply(a.block(down, deep), b.block(deep, across), sums, Write::replace, workspace);
          scale_columns(isa_, sums, nullptr, c.block(down, across), write);
        }
      }
    }
  }

 private:
  /// The tokens that a worker's workspace holds, and the kernel that they are for.
  struct alignas(switchyard::detail::cache_line) Prepared {
    const std::byte* tokens = nullptr;
    Index rows = 0;
    const WeightKernel* kernel = nullptr;

    bool operator==(const Prepared&) const = default;
  };

  static constexpr Index summed_values =
      std::same_as<Result, Real> ? 0 : summed_block.rows * summed_block.cols;

  /// The choice ignores the number of rows, so that a token's result is the same in any batch.
  void multiply(const Operand& a, const Operand& b, MatrixView<Real> c, Write write, Real* workspace) const {
    constexpr Index shortest_inner = 192;  // below this, adding up the lanes costs more than packing
    [[maybe_unused]] const bool is_inner = !a.is_transposed && b.is_transposed && a.cols() >= shortest_inner;
    if constexpr (std::same_as<std::remove_const_t<Tokens>, bfloat16>) {
      using Pairs = Bfloat16Words;
      if (dot_products_.bfloat16 && (b.stored.dtype == DType::bfloat16 || rounds_both_)) {
        if (is_inner && Pairs::are_words(a.stored) && Pairs::are_words(b.stored))
          return inner_product<Pairs>(isa_, Pairs::in_rows(a.stored), Pairs::in_rows(b.stored), c, write,
                                      workspace);
        return outer_product<Pairs>(isa_, a, b, c, write, workspace);
      }
    }
    if constexpr (std::same_as<Real, float>) {
      if (is_inner) return inner_product(isa_, a.stored, b.stored, c, write, workspace);
    }
    outer_product(isa_, a, b, c, write, workspace);
  }

  InstructionSet isa_;
  DotProducts dot_products_;
  bool rounds_both_ = false;
  MatrixView<Real> workspaces_;
  Prepared* prepared_;
};

}  // namespace switchyard::kernels
