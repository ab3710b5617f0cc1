// Adafactor (Shazeer and Stern) as the paper sets it: no momentum, and steps relative to each weight's size.
//
//   V = β₂ V + (1 − β₂) (g² + 1e-30), with β₂ = 1 − t^−0.8
//   U = g / sqrt(V)
//   w −= rate · max(1e-3, RMS(w)) · U / max(1, RMS(U))
//
// Where both sides are at least 128, only V's row means R and column means C are kept, and V = R Cᵀ /
// mean(R). Each expert's matrix is a weight of its own. An upcycled model's routers have a higher floor than
// 1e-3.
#pragma once

#include <algorithm>
#include <cmath>
#include <numeric>

#include <switchyard/core/context.hpp>
#include <switchyard/kernels/rows/sums.hpp>
#include <switchyard/kernels/rows/updates.hpp>
#include <switchyard/training/optimizers/trained_tensor.hpp>

namespace switchyard {
namespace detail {

/// One tensor's update, in three stages. Between them, the sums are completed where the tensor is split.
template <class Real>
class AdafactorUpdate {
 public:
  static bool is_factored(Shape whole) { return std::min(whole.rows, whole.cols) >= 128; }

  /// Σ w², then Σ g² for each row and each column of the whole tensor if it is factored.
  static Index sums_for(const TrainedTensor& tensor) {
    const Shape whole = tensor.piece.whole;
    return 1 + (is_factored(whole) ? whole.rows + whole.cols : 0);
  }

  AdafactorUpdate(TrainedTensor& tensor, const UpdateStep& step, InstructionSet isa, Real* sums, Real* scales)
      : tensor_(tensor),
        step_(step),
        isa_(isa),
        g_(tensor.gradient->values<Real>()),
        piece_(tensor.piece),
        sums_(sums),
        scales_(scales),
        beta2_(static_cast<Real>(1 - std::pow(static_cast<double>(step.number), -0.8))),
        fresh_(static_cast<Real>((1 - beta2_) * step.gradient_scale * step.gradient_scale)) {}

  void add_up_squares() {
    std::fill_n(sums_, sums_for(tensor_), Real{0});
    if (is_idle()) return;
    const MatrixView<const Real> w = tensor_.weight->template values<Real>();
    double weight_squares = 0;
    for (Index i = 0; i < g_.rows; ++i) {
      if (is_factored(piece_.whole)) {
        row_sums()[piece_.rows.begin + i] = kernels::add_squares(
            isa_, g_.row(i), w.row(i), col_sums() + piece_.cols.begin, weight_squares, g_.cols);
      } else {
        weight_squares += kernels::dot_rows(isa_, w.row(i), w.row(i), w.cols);
      }
    }
    sums_[0] = static_cast<Real>(weight_squares);
  }

  /// Updates V. Returns this process's part of Σ U².
  Real update_moments() {
    const Real floor = (1 - beta2_) * static_cast<Real>(1e-30);
    if (is_factored(piece_.whole)) {
      const auto blend = [&](MatrixView<Real> means, const Real* sums, Index terms) {
        for (Index i = 0; i < means.cols; ++i) {
          means(0, i) = beta2_ * means(0, i) + fresh_ * sums[i] / static_cast<Real>(terms) + floor;
        }
      };
      blend(tensor_.moment<Real>(0), row_sums(), piece_.whole.cols);
      blend(tensor_.moment<Real>(1), col_sums(), piece_.whole.rows);
    } else {
      kernels::blend_product(isa_, beta2_, fresh_, g_.data, g_.data, floor, tensor_.moment<Real>(0).data,
                             g_.rows * g_.cols);
    }
    double squares = 0;
    for_each_row([&](Index i, Real scale) {
      squares += kernels::squares_of_product(isa_, scale, g_.row(i), scales_, g_.cols);
    });
    return static_cast<Real>(squares);
  }

  void update_weight(Real update_squares) {
    const MatrixView<Real> w = tensor_.weight->template edit<Real>();
    const auto size = static_cast<double>(piece_.whole.rows * piece_.whole.cols);
    const double rate = step_.rate_of(tensor_) * std::max(tensor_.least_size, std::sqrt(sums_[0] / size)) /
                        std::max(1.0, std::sqrt(update_squares / size));
    const auto shrink = static_cast<Real>(step_.shrink(tensor_));
    if (shrink != 1) kernels::scale_row(isa_, w.data, shrink, w.data, w.rows * w.cols);
    for_each_row([&](Index i, Real scale) {
      kernels::blend_product<Real>(isa_, 1, static_cast<Real>(-rate) * scale, g_.row(i), scales_, 0, w.row(i),
                                   w.cols);
    });
    if (step_.on_updated && (shrink != 1 || !is_idle())) step_.on_updated(tensor_.number);
  }

 private:
  /// An expert that no token reached: U is zero, and neither its gradient nor its weight need be read.
  [[nodiscard]] bool is_idle() const { return tensor_.gradient->is_known_zero(); }
  [[nodiscard]] Real* row_sums() const { return sums_ + 1; }
  [[nodiscard]] Real* col_sums() const { return row_sums() + piece_.whole.rows; }

  /// Calls `body(i, scale)` with U[i] = scale · g[i] ⊙ scales_. The two roots stay apart, since R·C may
  /// underflow.
  void for_each_row(const auto& body) {
    if (is_idle()) return;
    const MatrixView<Real> first = tensor_.moment<Real>(0);
    if (!is_factored(piece_.whole)) {
      for (Index i = 0; i < g_.rows; ++i) {
        kernels::inverse_root(isa_, first.row(i), scales_, g_.cols);
        body(i, static_cast<Real>(step_.gradient_scale));
      }
      return;
    }
    kernels::inverse_root(isa_, tensor_.moment<Real>(1).data + piece_.cols.begin, scales_, g_.cols);
    const double mean =
        std::accumulate(first.data, first.data + first.cols, 0.0) / static_cast<double>(first.cols);
    for (Index i = 0; i < g_.rows; ++i) {
      body(i, static_cast<Real>(step_.gradient_scale * std::sqrt(mean / first(0, piece_.rows.begin + i))));
    }
  }

  TrainedTensor& tensor_;
  const UpdateStep& step_;
  InstructionSet isa_;
  MatrixView<const Real> g_;
  Piece piece_;
  Real* sums_;
  Real* scales_;
  Real beta2_;
  Real fresh_;  // the weight of the new g², clipping included
};

}  // namespace detail

struct Adafactor {
  void validate() const {}

  /// R and C are small, and so are kept whole even where the weight is split.
  static List<Moment> moments_for(const Piece& weight) {
    const Shape whole = weight.whole;
    if (!detail::AdafactorUpdate<float>::is_factored(whole)) return {{"second_moment", weight}};
    return {{"row_means", Piece::all({1, whole.rows})}, {"column_means", Piece::all({1, whole.cols})}};
  }

  template <class Real>
  void update(List<TrainedTensor>& tensors, const UpdateStep& step, Context& context) const {
    using Update = detail::AdafactorUpdate<Real>;
    Scratch scratch = context.scratch();
    // The sums of split tensors come first, so that one call completes them all.
    auto* starts = scratch.array<Index>(tensors.size());
    Index split_sums = 0;
    Index all_sums = 0;
    Index widest = 0;
    for (const bool split : {true, false}) {
      for (Index i = 0; i < tensors.size(); ++i) {
        if (tensors[i].is_split() != split) continue;
        starts[i] = std::exchange(all_sums, all_sums + Update::sums_for(tensors[i]));
        widest = std::max(widest, round_up(tensors[i].weight->cols(), 16));
      }
      if (split) split_sums = all_sums;
    }
    auto* sums = scratch.array<Real>(all_sums);
    auto* split_squares = scratch.array<Real>(tensors.size());
    const MatrixView<Real> scales = scratch.matrix<Real>(context.threads(), widest);
    const auto stage = [&](bool split, const auto& body) {
      context.parallel_for(tensors.size(), [&](Index i, Index worker) {
        if (tensors[i].is_split() != split) return;
        body(Update(tensors[i], step, context.isa(), sums + starts[i], scales.row(worker)), i);
      });
    };

    stage(false, [](Update update, Index) {
      update.add_up_squares();
      update.update_weight(update.update_moments());
    });
    if (split_sums == 0) return;
    ProcessGroup& model = context.group(&Team::model);
    std::fill_n(split_squares, tensors.size(), Real{0});
    stage(true, [](Update update, Index) { update.add_up_squares(); });
    model.sum(std::span<Real>(sums, sums + split_sums));
    stage(true, [&](Update update, Index i) { split_squares[i] = update.update_moments(); });
    model.sum(std::span<Real>(split_squares, split_squares + tensors.size()));
    stage(true, [&](Update update, Index i) { update.update_weight(split_squares[i]); });
  }
};

}  // namespace switchyard
