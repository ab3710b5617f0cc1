// EncoderBlock and DecoderBlock: one T5 block with its weights, for xtensor or Eigen data.
#pragma once

#include <utility>

#include <switchyard/core/interop.hpp>
#include <switchyard/core/module.hpp>
#include <switchyard/models/blocks/block.hpp>

namespace switchyard {

/// A block on its own has its own position biases, and a Switch layer if the options name experts.
template <Side Of>
struct LoneBlockWeights : BlockWeights {
  std::uint64_t noise_seed = 0;  ///< As in SwitchWeights.

  static LoneBlockWeights declare(const BlockOptions& options) {
    require(Of == Side::decoder || !options.cross_attention, "EncoderBlock",
            "for cross-attention, use DecoderBlock");
    return {BlockWeights::declare(completed(options), options.experts.has_value(), true)};
  }

  /// A DecoderBlock is causal, and has cross-attention.
  static BlockOptions completed(const BlockOptions& options) {
    return Of == Side::decoder ? options.on(Of) : options;
  }
};

template <class Scalar>
struct LoneBlockPass {
  BlockPass<Scalar> block;
  TokenLayout layout;
  Positions<RealOf<Scalar>> positions;
  Matrix<Scalar> memory;
  TokenLayout memory_layout;
  ModuleId filled_by = ModuleId::none;

  /// Empty for a dense block.
  [[nodiscard]] const RoutingStatistics& routing() const { return block.sparse.routing; }
  [[nodiscard]] BlockInputs<Scalar> inputs() const { return {&layout, &positions, memory, &memory_layout}; }
};

namespace detail {

template <class Scalar, Side side>
class LoneBlock : public Module<Scalar, BlockOptions, LoneBlockWeights<side>> {
 public:
  using Module<Scalar, BlockOptions, LoneBlockWeights<side>>::Module;
  using Pass = LoneBlockPass<Scalar>;

 protected:
  static constexpr std::string_view name = side == Side::encoder ? "EncoderBlock" : "DecoderBlock";

  /// The four projections of attention count as a second network, of twice their width.
  template <class Data>
  CallContext context_for(const Data& tokens, Context* given) const {
    const BlockOptions& options = this->options();
    Index rows = 0;
    if constexpr (std::convertible_to<const Data&, MatrixView<const Scalar>>) {
      rows = MatrixView<const Scalar>(tokens).rows;
    } else {
      rows = static_cast<Index>(tokens.size()) / options.d_model;
    }
    return {given,
            feed_forward_cost(rows, 1, options.d_model, options.d_ff + 2 * options.heads * options.d_kv)};
  }

  template <class Data>
  auto run_forward(const Data& x, const Mode& mode, const CallOptions& call, Pass started,
                   Context& context) const {
    this->require_share_of(context);
    const TokenRows<Scalar> rows(x, name);
    rows.require_width(this->options().d_model, name);
    auto y = result_like<Data>(rows);
    WithOutput<Pass, decltype(y)> pass{std::move(started), std::move(y)};
    pass.layout = rows.layout(call.mask, call.length, name);
    pass.filled_by = this->id();
    const BlockOptions options = LoneBlockWeights<side>::completed(this->options());
    copy(rows.view(), rows_of(pass.y));
    positions_forward<Scalar>(this->weights().position_bias, options, pass.layout, nullptr, pass.positions,
                              context);
    block_forward(this->weights(), options, pass.inputs(), mode.for_seed(this->weights().noise_seed),
                  rows_of(pass.y), pass.block, context);
    return pass;
  }

  template <class Data>
  auto run_backward(const Pass& pass, const Data& dy, BlockWeights& gradients, MatrixView<Scalar> d_memory,
                    Context& context) const {
    this->require_own(pass.filled_by, gradients, name);
    const TokenRows<Scalar> rows(dy, name);
    rows.require_layout(pass.layout, name, "dy's [batch, length]");
    const BlockOptions options = LoneBlockWeights<side>::completed(this->options());
    require_shape(rows.view().shape(), {pass.layout.rows(), this->options().d_model}, name, "dy");
    auto dx = result_like<Data>(rows);
    copy_without_padding(rows.view(), pass.layout, rows_of(dx), context);
    Matrix<RealOf<Scalar>> d_bias(pass.positions.bias.rows(), pass.positions.bias.cols());
    block_backward(this->weights(), options, pass.inputs(), pass.block, rows_of(dx), gradients, d_bias,
                   d_memory, context);
    positions_backward<RealOf<Scalar>>(options, d_bias, gradients.position_bias);
    return dx;
  }
};

}  // namespace detail

template <class Scalar>
class EncoderBlock : public detail::LoneBlock<Scalar, Side::encoder> {
 public:
  using detail::LoneBlock<Scalar, Side::encoder>::LoneBlock;

  /// Returns a pass whose `y` is of the same kind as `x`: xtensor [batch, length, d] or Eigen [tokens, d].
  template <class Data>
  [[nodiscard]] auto forward(const Data& x, const Mode& mode = evaluation,
                             const CallOptions& call = {}) const {
    return this->run_forward(x, mode, call, {}, *this->context_for(x, call.context));
  }

  /// Adds to `gradients`, the router's weighted losses included, and returns dx.
  template <class Data>
  auto backward(const LoneBlockPass<Scalar>& pass, const Data& dy, BlockWeights& gradients,
                OptionalContext context = {}) const {
    return this->run_backward(pass, dy, gradients, {}, *this->context_for(dy, context));
  }
};

template <class Data>
struct DecoderInputGradients {
  Data dx;
  Data d_memory;
};

template <class Scalar>
class DecoderBlock : public detail::LoneBlock<Scalar, Side::decoder> {
 public:
  using detail::LoneBlock<Scalar, Side::decoder>::LoneBlock;

  /// As EncoderBlock's, but causal, and attending to `memory`, the encoder's output for the same sequences.
  template <class Data, class Memory>
  [[nodiscard]] auto forward(const Data& x, const Memory& memory, const Mode& mode = evaluation,
                             const CallOptions& call = {}, const Mask& memory_mask = {}) const {
    const detail::CallContext context = this->context_for(x, call.context);
    const detail::TokenRows<Scalar> rows(memory, this->name);
    const Index sequences =
        detail::TokenRows<Scalar>(x, this->name).layout(call.mask, call.length, this->name).sequences();
    LoneBlockPass<Scalar> pass;
    pass.memory_layout = rows.layout(
        memory_mask, SequenceData<Memory> ? 0 : rows.view().rows / std::max<Index>(sequences, 1), this->name);
    copy_without_padding(rows.view(), pass.memory_layout,
                         pass.memory.reuse_as(rows.view().rows, rows.view().cols), *context);
    return this->run_forward(x, mode, call, std::move(pass), *context);
  }

  /// Adds to `gradients`, and returns the gradients of `x` and of `memory`.
  template <class Data>
  auto backward(const LoneBlockPass<Scalar>& pass, const Data& dy, BlockWeights& gradients,
                OptionalContext context = {}) const {
    auto d_memory = detail::result_of_kind<Scalar, Data>(pass.memory_layout.sequences(),
                                                         pass.memory_layout.longest(), pass.memory.cols());
    fill(detail::rows_of(d_memory), Scalar(0));
    auto dx =
        this->run_backward(pass, dy, gradients, detail::rows_of(d_memory), *this->context_for(dy, context));
    return DecoderInputGradients<decltype(dx)>{std::move(dx), std::move(d_memory)};
  }
};

}  // namespace switchyard
