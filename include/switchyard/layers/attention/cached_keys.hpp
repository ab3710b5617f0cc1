// The keys and values of one attention sublayer, as they are kept while texts are generated. Each head's lie
// together, since a decoding step streams them from memory head by head.
#pragma once

#include <algorithm>
#include <cstring>
#include <numeric>

#include <switchyard/kernels/rows/sums.hpp>
#include <switchyard/layers/attention/key_values.hpp>

namespace switchyard {

/// What one token leaves in a sublayer's cache.
struct KeyForm {
  Index heads = 1;
  Index d_kv = 1;
  DType dtype = DType::float32;

  [[nodiscard]] Index bytes() const { return 2 * heads * d_kv * size_of(dtype); }
};

class CachedKeys {
 public:
  CachedKeys() = default;
  /// The system gives memory only to the rows that are written. A process with no texts has no rows, but
  /// still attends.
  CachedKeys(const KeyForm& form, Index rows)
      : room_(rows),
        heads_(form.heads),
        all_(Tensor::unset(checked_product(2 * heads_, std::max<Index>(rows, 1)), form.d_kv, form.dtype)) {}

  /// A copy of all of `projected`.
  template <class Scalar>
  CachedKeys(const KeyForm& form, const KeyValues<Scalar>& projected, Context& context)
      : CachedKeys(form, projected.keys.rows()) {
    rows_ = projected.rows;
    write(projected, [](Index row) { return row; }, context);
  }

  [[nodiscard]] KeyRows& rows() { return rows_; }
  [[nodiscard]] SeenKeys view() const {
    const auto heads_from = [&](Index first) {
      return Heads{all_.view().slice({first, first + room_}), heads_, 2 * room_ * all_.cols()};
    };
    return {heads_from(0), heads_from(room_), rows_};
  }

  /// Puts the keys and values of new tokens into the last rows of their texts, and returns all.
  template <class Scalar>
  SeenKeys append(const KeyValues<Scalar>& latest, Context& context) {
    require(latest.rows.of_sequence.size() == rows_.of_sequence.size(), "KeyValueCache",
            "expected a sequence for each of ", rows_.of_sequence.size(), " texts, got ",
            latest.rows.of_sequence.size());
    Scratch scratch = context.scratch();
    auto* places = scratch.array<Index>(latest.keys.rows());
    for (Index text = 0; text < rows_.of_sequence.size(); ++text) {
      const Range from = latest.rows.of_sequence[text];
      std::iota(places + from.begin, places + from.end, rows_.of_sequence[text].end - from.size());
    }
    write(latest, [&](Index row) { return places[row]; }, context);
    return view();
  }

  /// `other` has the same form, and may be this cache.
  void copy_rows(const CachedKeys& other, Range from, Index first) {
    with_type(all_.dtype(), [&]<class T>(std::type_identity<T>) {
      for (Index part = 0; part < 2 * heads_ && from.size() > 0; ++part) {
        std::memcpy(static_cast<void*>(all_.edit<T>().row(part * room_ + first)),
                    other.all_.view().row(part * other.room_ + from.begin),
                    static_cast<std::size_t>(from.size() * all_.cols()) * sizeof(T));
      }
    });
  }

 private:
  template <class Scalar>
  void write(const KeyValues<Scalar>& latest, FunctionRef<Index(Index row)> place_of, Context& context) {
    const Index rows = latest.keys.rows();
    require_shape(latest.keys.shape(), {rows, heads_ * all_.cols()}, "KeyValueCache", "keys");
    with_key_type<Scalar>(all_.dtype(), [&]<class T>(T) {
      context.for_each_row(rows, 2 * heads_ * all_.cols(), [&, all = all_.edit<T>()](Index row) {
        const Index place = place_of(row);
        for (Index part = 0; part < 2 * heads_; ++part) kernels::prefetch_row(all, part * room_ + place);
        for (Index part = 0; part < 2 * heads_; ++part) {
          const Matrix<Scalar>& source = part % 2 == 0 ? latest.keys : latest.values;
          kernels::scale_row(context.isa(), &source(row, part / 2 * all.cols), 1,
                             all.row(part * room_ + place), all.cols);
        }
      });
    });
  }

  Index room_ = 0;
  Index heads_ = 0;
  Tensor all_;  // [heads, keys and then values, room_, d_kv]
  KeyRows rows_;
};

}  // namespace switchyard
