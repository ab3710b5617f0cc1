// Batched feed-forward networks, E(x) = W_o σ(W_i x), each on its own run of rows.
#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <span>
#include <string_view>

#include <switchyard/core/context.hpp>
#include <switchyard/core/parameters.hpp>
#include <switchyard/kernels/grouped_products.hpp>
#include <switchyard/kernels/rows/activation.hpp>
#include <switchyard/kernels/rows/partial_sums.hpp>

namespace switchyard {

/// GELU is the tanh form. The last two are gated: W_o (σ(W_i x) ⊙ W_linear x), where SwiGLU's σ is SiLU.
enum class Activation : std::uint8_t { relu, gelu, gated_gelu, swiglu };

constexpr std::string_view name_of(Activation activation) {
  constexpr std::array names{"relu", "gelu", "gated-gelu", "swiglu"};
  return names[static_cast<std::size_t>(activation)];
}

constexpr std::array<Activation, 4> choices_for(Activation /*kind*/) {
  return {Activation::relu, Activation::gelu, Activation::gated_gelu, Activation::swiglu};
}

constexpr bool is_gated(Activation activation) {
  return activation == Activation::gated_gelu || activation == Activation::swiglu;
}

struct FeedForwardWeights {
  Tensor wi{};         ///< [d_ff, d_model]
  Tensor wi_linear{};  ///< [d_ff, d_model] when gated, else none
  Tensor wo{};         ///< [d_model, d_ff]

  static FeedForwardWeights declare(Index d_model, Index d_ff, Activation activation) {
    return {Tensor::declared(d_ff, d_model),
            is_gated(activation) ? Tensor::declared(d_ff, d_model) : Tensor(),
            Tensor::declared(d_model, d_ff)};
  }

  static void visit(auto& self, const Path& path, const auto& visitor, Index expert = -1, Index experts = 0) {
    const auto named = [&](std::string_view name, Split split) {
      return Parameter{path.child(name), Role::projection, expert, experts, split};
    };
    visitor(named(self.wi_linear.exists() ? "wi_0.weight" : "wi.weight", Split::rows), self.wi);
    visitor(named("wi_1.weight", Split::rows), self.wi_linear);
    visitor(named("wo.weight", Split::cols), self.wo);
  }
};

/// About what the products cost, in multiply-adds, if the rows spread over the experts.
inline double feed_forward_cost(Index rows, Index experts, Index d_model, Index d_ff) {
  const Index busy = std::clamp<Index>(rows, 1, experts);
  return 2 * as_double(busy) * kernels::ProductSize{ceil_div(rows, busy), d_ff, d_model}.cost();
}

struct ExpertOptions {
  Activation activation = Activation::relu;
  double dropout = 0;  ///< On the hidden activations.

  Index most_rows = 0;  ///< Room is made for this many rows, so that later calls need not allocate.
};

/// All [rows, d_ff].
template <class Scalar>
struct ExpertsPass {
  Matrix<Scalar> before;  ///< W_i x. ReLU does without.
  Matrix<Scalar> linear;  ///< W_linear x, when gated.
  Matrix<Scalar> hidden;  ///< What W_o reads, after dropout.
  List<RandomStream> streams;
  Activation activation = Activation::relu;
  double dropout = 0;
  Index most_rows = 0;
  Index first_unit = 0;  ///< Of d_ff, where processes share it.

  [[nodiscard]] kernels::Noise noise(Index row, Index unit) const {
    return kernels::dropout(dropout, dropout > 0 ? streams[row] : RandomStream(), first_unit + unit);
  }
};

namespace detail {

constexpr kernels::SmoothRamp ramp_of(Activation activation) {
  return activation == Activation::swiglu ? kernels::silu : kernels::gelu;
}

/// Picks one of the three matrices from each expert.
template <class Weights>
auto each(std::span<Weights> experts, Tensor FeedForwardWeights::* matrix) {
  return [=](Index e) -> auto& { return experts.data()[e].*matrix; };
}

inline void require_experts(Index experts, kernels::Offsets offsets, std::string_view what) {
  require(experts > 0 && experts == kernels::groups_in(offsets), "experts", "the offsets describe ",
          kernels::groups_in(offsets), " experts, got ", what, " for ", experts);
}

/// All [rows, d_ff], as in ExpertsPass. `before` may be the same memory as `hidden`, and for ReLU it must be.
template <class Scalar>
struct HiddenRows {
  MatrixView<Scalar> hidden;
  MatrixView<Scalar> before{};
  MatrixView<Scalar> linear{};
};

/// to = from · Wᵀ, with one of the three matrices of each row's expert.
template <class Scalar>
using ExpertProduct =
    FunctionRef<void(Tensor FeedForwardWeights::*, In<Scalar> from, Out<Scalar> to, kernels::Epilogue)>;

/// y = W_o (noise ⊙ σ(W_i x)). `y` may be the same memory as `x`.
template <class Scalar>
void feed(Activation activation, In<Scalar> x, const HiddenRows<Scalar>& h, Out<Scalar> y, InstructionSet isa,
          FunctionRef<kernels::Noise(Index row, Index unit)> noise, ExpertProduct<Scalar> multiply) {
  const bool gated = is_gated(activation);
  const auto activate = [&](Range rows, Range cols) {
    if (activation == Activation::relu) {
      kernels::relu_rows(isa, h.hidden.block(rows, cols));
    } else {
      for (Index i = rows.begin, j = cols.begin; i < rows.end; ++i) {
        kernels::ramp_row<Scalar>(isa, ramp_of(activation), &h.before(i, j),
                                  gated ? &h.linear(i, j) : nullptr, &h.hidden(i, j), cols.size());
      }
    }
    for (Index i = rows.begin, j = cols.begin; i < rows.end; ++i) {
      const kernels::Noise dropout = noise(i, j);
      if (dropout.rate == 0) return;
      kernels::noisy_row(isa, &h.hidden(i, j), dropout, &h.hidden(i, j), cols.size());
    }
  };
  // The matrices go in the order in which they lie in memory, so that each fetches the start of the next.
  multiply(&FeedForwardWeights::wi, x, h.before, gated ? kernels::Epilogue() : activate);
  if (gated) multiply(&FeedForwardWeights::wi_linear, x, h.linear, activate);
  multiply(&FeedForwardWeights::wo, h.hidden, y, {});
}

}  // namespace detail

/// Expert e computes rows offsets[e] to offsets[e + 1] of y from the same rows of x. Dropout needs
/// `stream_of`.
template <ActivationScalar Scalar>
void experts_forward(std::span<const FeedForwardWeights> experts, const ExpertOptions& options, In<Scalar> x,
                     kernels::Offsets offsets, MatrixView<Scalar> y, ExpertsPass<Scalar>& pass,
                     Context& context, FunctionRef<RandomStream(Index row)> stream_of = {}) {
  detail::require_experts(std::ssize(experts), offsets, "weights");
  require_fraction(options.dropout, "experts", "dropout");
  require(options.dropout == 0 || static_cast<bool>(stream_of), "experts", "dropout needs stream_of");
  pass.activation = options.activation;
  pass.dropout = options.dropout;
  pass.most_rows = options.most_rows;
  if (pass.dropout > 0) {
    pass.first_unit = context.group(&Team::model).total_before(experts[0].wi.rows());
    pass.streams.reserve(options.most_rows);
    pass.streams.resize(x.rows);
    for (Index row = 0; row < x.rows; ++row) pass.streams[row] = stream_of(row);
  }

  const auto sized = [&](Matrix<Scalar>& m) {
    return m.reuse_as(x.rows, experts[0].wi.rows(), options.most_rows);
  };
  detail::HiddenRows<Scalar> h{sized(pass.hidden)};
  h.before = options.activation == Activation::relu ? h.hidden : sized(pass.before);
  if (is_gated(options.activation)) h.linear = sized(pass.linear);
  detail::feed<Scalar>(
      options.activation, x, h, y, context.isa(),
      [&](Index row, Index unit) { return pass.noise(row, unit); },
      [&](auto matrix, In<Scalar> from, Out<Scalar> to, kernels::Epilogue epilogue) {
        kernels::grouped_forward(from, offsets, detail::each(experts, matrix), to, context,
                                 kernels::Write::replace, epilogue);
      });
  kernels::sum_over_model(y, context);
}

/// Adds to `gradients` and writes `dx`, which may be the same memory as `dy`. `x` is the forward pass's.
template <ActivationScalar Scalar>
void experts_backward(std::span<const FeedForwardWeights> experts, const ExpertsPass<Scalar>& pass,
                      In<Scalar> x, kernels::Offsets offsets, In<Scalar> dy,
                      std::span<FeedForwardWeights> gradients, Out<Scalar> dx, Context& context) {
  using detail::each, kernels::grouped_input_gradient, kernels::grouped_weight_gradient, kernels::Write;
  detail::require_experts(std::ssize(experts), offsets, "weights");
  detail::require_experts(std::ssize(gradients), offsets, "gradients");
  require_unpacked(experts[0], "backward");
  require(pass.hidden.rows() == x.rows, "experts", "backward needs a pass that forward has filled");
  const bool gated = is_gated(pass.activation);
  Scratch scratch = context.scratch();
  const auto like_hidden = [&] {
    return scratch.matrix<Scalar>(pass.hidden.rows(), pass.hidden.cols(), pass.most_rows);
  };
  const MatrixView<Scalar> d_before = like_hidden();
  const MatrixView<Scalar> d_linear = gated ? like_hidden() : MatrixView<Scalar>{};

  const auto deactivate = [&](Range rows, Range cols) {
    for (Index i = rows.begin, j = cols.begin; i < rows.end; ++i) {
      if (pass.activation == Activation::relu) {
        kernels::relu_backward_row(context.isa(), &pass.hidden(i, j), pass.dropout, &d_before(i, j),
                                   cols.size());
      } else {
        kernels::ramp_backward_row(context.isa(), detail::ramp_of(pass.activation), &pass.before(i, j),
                                   gated ? &pass.linear(i, j) : nullptr, pass.noise(i, j), &d_before(i, j),
                                   gated ? &d_linear(i, j) : nullptr, cols.size());
      }
    }
  };
  grouped_weight_gradient(dy, pass.hidden.view(), offsets, each(gradients, &FeedForwardWeights::wo), context);
  grouped_input_gradient(dy, offsets, each(experts, &FeedForwardWeights::wo), d_before, context,
                         Write::replace, deactivate);
  grouped_weight_gradient(d_before, x, offsets, each(gradients, &FeedForwardWeights::wi), context);
  grouped_input_gradient(d_before, offsets, each(experts, &FeedForwardWeights::wi), dx, context);
  if (gated) {
    grouped_weight_gradient(d_linear, x, offsets, each(gradients, &FeedForwardWeights::wi_linear), context);
    grouped_input_gradient(d_linear, offsets, each(experts, &FeedForwardWeights::wi_linear), dx, context,
                           Write::add);
  }
  kernels::sum_over_model(dx, context);
}

SWITCHYARD_COMPILED_FOR_TOKENS(experts_forward);
SWITCHYARD_COMPILED_FOR_TOKENS(experts_backward);

}  // namespace switchyard
