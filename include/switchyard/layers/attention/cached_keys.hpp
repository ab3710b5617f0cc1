// The keys and values of one attention sublayer, as they are kept while texts are generated. Each head's lie
// together, since a decoding step streams them from memory head by head.
#pragma once

#include <algorithm>
#include <cstring>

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
    write(projected, {0, room_}, 0, context);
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
    for (Index text = 0; text < rows_.of_sequence.size(); ++text) {
      const Range from = latest.rows.of_sequence[text];
      write(latest, from, rows_.of_sequence[text].end - from.size(), context);
    }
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
  void write(const KeyValues<Scalar>& latest, Range from, Index first, Context& context) {
    require_shape(latest.keys.shape(), {latest.keys.rows(), heads_ * all_.cols()}, "KeyValueCache", "keys");
    if (from.size() == 0) return;
    with_key_type<Scalar>(all_.dtype(), [&]<class T>(T) {
      context.for_each_row(2 * heads_, from.size() * all_.cols(), [&, all = all_.edit<T>()](Index part) {
        const Matrix<Scalar>& source = part % 2 == 0 ? latest.keys : latest.values;
        for (Index i = 0; i < from.size(); ++i)
          kernels::scale_row(context.isa(), &source(from.begin + i, part / 2 * all.cols), 1,
                             all.row(part * room_ + first + i), all.cols);
      });
    });
  }

  Index room_ = 0;
  Index heads_ = 0;
  Tensor all_;  // [heads, keys and then values, room_, d_kv]
  KeyRows rows_;
};

}  // namespace switchyard
