// A LoRA adapter (Hu et al., arXiv 2106.09685) as peft saves it, and its merge: W + s · B A.
#pragma once

#include <algorithm>
#include <filesystem>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <string_view>

#include <switchyard/io/folders/adapter_files.hpp>
#include <switchyard/io/folders/lora_config.hpp>
#include <switchyard/io/folders/weight_files.hpp>
#include <switchyard/kernels/convert.hpp>
#include <switchyard/kernels/rows/sums.hpp>

namespace switchyard::detail {

/// What an adapter does to one of the model's tensors.
struct Adaptation {
  std::optional<StoredTensor> whole;  ///< Takes the place of W, as for modules_to_save.
  std::optional<StoredTensor> a;      ///< [rank, in]
  std::optional<StoredTensor> b;      ///< [out, rank]
  double scale = 0;

  [[nodiscard]] std::string source() const { return (a ? a : b ? b : whole)->source(); }

  void require_fit(const List<Index>& shape) const {
    const auto require_shape = [](const StoredTensor& tensor, const List<Index>& expected) {
      require(tensor.shape == expected, tensor.source(), "the adapter has shape ", shape_text(tensor.shape),
              ", and this model needs ", shape_text(expected));
    };
    if (whole) require_shape(*whole, shape);
    if (!a) return;
    require(shape.size() == 2, source(), "the adapter is for a matrix, and this model has a vector");
    require_shape(*a, {a->shape[0], shape[1]});
    require_shape(*b, {shape[0], a->shape[0]});
  }

  /// The sum is float32 at least, since a narrower type would round much of a small update away.
  [[nodiscard]] Tensor applied_to(const Tensor& base, Context& context) const {
    Tensor start = whole ? whole->matrix() : base;
    if (!a) return start;
    return start.dtype() == DType::float64 ? merged<double>(start, context) : merged<float>(start, context);
  }

 private:
  template <class Real>
  [[nodiscard]] Tensor merged(const Tensor& start, Context& context) const {
    Tensor sum = convert(start, dtype_of<Real>(), context);
    const Tensor down = convert(a->source(), a->matrix(), dtype_of<Real>(), context);
    const Tensor up = convert(b->source(), b->matrix(), dtype_of<Real>(), context);
    const MatrixView<Real> w = sum.edit<Real>();
    const MatrixView<const Real> rows = down.values<Real>();
    const MatrixView<const Real> factors = up.values<Real>();
    context.for_each_row(w.rows, down.size(), [&](Index i) {
      for (Index k = 0; k < rows.rows; ++k) {
        kernels::scale_row(context.isa(), rows.row(k), static_cast<Real>(scale * factors(i, k)), w.row(i),
                           w.cols, kernels::Write::add);
      }
    });
    return sum;
  }
};

/// By the name of the tensor that each changes.
using Adaptations = std::map<std::string, Adaptation>;

inline StoredTensors adapter_tensors(const std::filesystem::path& folder) {
  const auto [settings, preferred, older] = adapter_files;
  const std::filesystem::path file = folder / (is_present(folder / preferred) ? preferred : older);
  require(is_present(file), (folder / settings).string(), "half an adapter: ", preferred, " is missing");
  std::set<std::string> removed;
  StoredTensors tensors = unwrapped(map_weights(file).tensors, "", {}, removed);
  require(!tensors.empty(), file.string(), "the adapter has no tensors");
  return tensors;
}

inline void add_adapter_tensor(const StoredTensor& tensor, const NameStart& start, Adaptations& all) {
  constexpr std::string_view peft_prefix = "base_model.";  // the "model." behind it is gone already
  const std::string name =
      start.rooted(tensor.name.substr(tensor.name.starts_with(peft_prefix) ? peft_prefix.size() : 0));
  require(!name.contains(".lora_embedding_"), tensor.source(),
          "an adapter on an embedding, which several parts of the model share, is not merged");
  require(tensor.type.dtype && tensor.type.dtype != DType::int8, tensor.source(),
          "expected an adapter of floating-point values, got ", tensor.type.name);

  std::string target = name;
  auto part = &Adaptation::whole;
  for (const auto& [ending, member] : {std::pair{std::string_view(".lora_A.weight"), &Adaptation::a},
                                       {".lora_B.weight", &Adaptation::b},
                                       {".base_layer.weight", &Adaptation::whole}}) {
    if (!name.ends_with(ending)) continue;
    target = name.substr(0, name.size() - ending.size()) + ".weight";
    part = member;
  }
  require(!(all[target].*part), tensor.source(), "the adapter has this tensor under two names");
  all[target].*part = tensor;
}

/// Maps the adapter in `folder`. Without one, the result is empty.
inline Adaptations read_adapter(const std::filesystem::path& folder, const NameStart& start) {
  Adaptations all;
  if (!has_adapter(folder)) return all;
  require(is_present(folder / adapter_files[0]), folder.string(), "half an adapter: ", adapter_files[0],
          " is missing");
  const LoraConfig config(folder / adapter_files[0]);
  for (const auto& entry : adapter_tensors(folder)) add_adapter_tensor(entry.second, start, all);
  for (auto& [target, change] : all) {
    if (!change.a && !change.b) continue;
    require(change.a && change.b, change.source(), "half an adapter: its ", change.a ? "lora_B" : "lora_A",
            " is missing");
    require(change.a->shape.size() == 2 && change.a->size() > 0, change.source(),
            "expected an adapter's matrix, got shape ", shape_text(change.a->shape));
    const std::string module = target.substr(0, target.rfind('.'));
    require(config.may_target(module), change.source(), "the adapter's target_modules leave this tensor out");
    change.scale = config.scale(module, change.a->shape[0]);
  }
  return all;
}

}  // namespace switchyard::detail
