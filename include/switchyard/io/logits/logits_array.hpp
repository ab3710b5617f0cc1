// An array of router logits whose axes have names, and its calls one by one.
#pragma once

#include <algorithm>
#include <array>
#include <optional>
#include <utility>

#include <switchyard/io/logits/named_array.hpp>
#include <switchyard/routing/recorded.hpp>

namespace switchyard {

/// `tokens` is the length of a single sequence, or all sequences one after another.
enum class Axis : std::uint8_t { layers, calls, batch, length, tokens, experts };

constexpr std::string_view name_of(Axis axis) {
  constexpr std::array names{"layers", "calls", "batch", "length", "tokens", "experts"};
  return names[std::to_underlying(axis)];
}

constexpr std::array<Axis, 6> choices_for(Axis /*kind*/) {
  return {Axis::layers, Axis::calls, Axis::batch, Axis::length, Axis::tokens, Axis::experts};
}

inline std::string axes_text(const List<Axis>& axes) {
  return "[" + listed(axes, ", ", [](Axis axis) { return name_of(axis); }) + "]";
}

namespace detail {

class LogitsArray {
 public:
  /// The mask has the logits' axes but the layers and the experts, in their order.
  LogitsArray(NamedArray logits, const List<Axis>& axes, const std::optional<NamedArray>& mask)
      : logits_(std::move(logits)) {
    const std::string& name = logits_.name;
    const auto count = [&](Axis axis) { return std::ranges::count(axes, axis); };
    require(count(Axis::experts) == 1 && count(Axis::tokens) + count(Axis::length) == 1 &&
                std::ranges::all_of(axes, [&](Axis axis) { return count(axis) == 1; }),
            "axes", "expected experts, either tokens or length, and no name twice, got ", axes_text(axes));
    require(axes.size() == logits_.shape.size(), name, "expected logits of shape ", axes_text(axes),
            ", got [", listed(logits_.shape), "]");
    require(logits_.has_floats, name, "expected logits in floating point, got whole numbers");
    List<Index> mask_shape;
    for (Index i = axes.size() - 1, stride = 1, mask_stride = 1; i >= 0; stride *= logits_.shape[i--]) {
      along(axes[i]) = {logits_.shape[i], stride, mask_stride};
      if (axes[i] == Axis::layers || axes[i] == Axis::experts) continue;
      mask_shape.insert(mask_shape.begin(), logits_.shape[i]);
      mask_stride *= logits_.shape[i];
    }
    if (mask) take_mask(*mask, mask_shape, count(Axis::batch) == 0 && count(Axis::tokens) == 1);
  }

  [[nodiscard]] Index size(Axis axis) const { return along(axis).size; }

  [[nodiscard]] TokenLayout layout(Index call) const {
    List<std::uint8_t> is_real(mask_.empty() ? 0 : rows());
    for (Index row = 0; row < is_real.size(); ++row)
      is_real[row] = mask_[place_of(call, row, &Extent::mask_stride)];
    return {size(Axis::batch), size(Axis::length), is_real};
  }

  [[nodiscard]] RecordedRouting routing(Index layer, Index call, Context& context) const {
    Matrix<double> values(rows(), size(Axis::experts));
    context.for_each_row(values.rows(), 16 * values.cols(), [&](Index row) {
      const Index first = layer * along(Axis::layers).stride + place_of(call, row, &Extent::stride);
      for (Index e = 0; e < values.cols(); ++e)
        values(row, e) = logits_.at(first + e * along(Axis::experts).stride);
    });
    return {std::move(values), layout(call), context};
  }

 private:
  struct Extent {
    Index size = 1;
    Index stride = 0;
    Index mask_stride = 0;
  };

  static std::size_t slot_of(Axis axis) {
    return static_cast<std::size_t>(axis == Axis::tokens ? Axis::length : axis);
  }
  [[nodiscard]] Extent& along(Axis axis) { return extents_[slot_of(axis)]; }
  [[nodiscard]] const Extent& along(Axis axis) const { return extents_[slot_of(axis)]; }
  [[nodiscard]] Index rows() const { return size(Axis::batch) * size(Axis::length); }
  [[nodiscard]] Index place_of(Index call, Index row, Index Extent::* stride) const {
    return call * along(Axis::calls).*stride + row / size(Axis::length) * along(Axis::batch).*stride +
           row % size(Axis::length) * along(Axis::length).*stride;
  }

  /// transformers records [batch · length, experts] beside a mask of [batch, length], which then tells the
  /// sequences apart.
  void take_mask(const NamedArray& mask, List<Index> expected, bool may_split_tokens) {
    Extent& tokens = along(Axis::tokens);
    const Index axes = mask.shape.size();
    if (may_split_tokens && tokens.mask_stride == 1 && axes == expected.size() + 1 &&
        mask.shape[axes - 2] * mask.shape.back() == tokens.size) {
      expected.back() = mask.shape[axes - 2];
      expected.push_back(tokens.size = mask.shape.back());
      along(Axis::batch) = {mask.shape[axes - 2], tokens.size * tokens.stride, tokens.size};
    }
    require(mask.shape == expected, mask.name, "expected a mask of shape [", listed(expected),
            "], as the logits have, got [", listed(mask.shape), "]");
    mask_.resize(size(Axis::calls) * rows());
    for (Index i = 0; i < mask_.size(); ++i) {
      // An additive attention mask has 0 for a real token, and would read the wrong way round.
      const double value = mask.at(i);
      require(value == 0 || value == 1, mask.name, "expected 1 for a real token and 0 for padding, got ",
              value);
      mask_[i] = value == 1 ? 1 : 0;
    }
  }

  NamedArray logits_;
  std::array<Extent, 6> extents_{};
  List<std::uint8_t> mask_;
};

}  // namespace detail
}  // namespace switchyard
