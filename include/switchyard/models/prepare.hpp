// Gives a model's weights the type that is asked for, in the form that ends a job soonest.
#pragma once

#include <optional>
#include <utility>

#include <switchyard/kernels/matmul/pair_kernel.hpp>
#include <switchyard/kernels/packed.hpp>
#include <switchyard/models/summary.hpp>

namespace switchyard {

/// Roughly what a model is about to do. The default never ends.
struct Workload {
  double tokens = 1e18;  ///< That pass through it, in all.
  double calls = 0;      ///< Each of which reads the active weights from memory, such as a decoding step.
};

struct WeightForm {
  std::optional<DType> dtype{};  ///< Unset: the weights keep their types.
  /// Unset: packed weights stay so. Others are packed if they are converted anyway, or if the work repays it
  /// and `dtype` is set or they are int8. So by default, floating-point weights multiply in float.
  std::optional<bool> pack{};
  Workload work{};
};

/// The type of a model whose tensors all have their stored_type() in it. Unset for a mixture.
inline std::optional<DType> type_of(const ModelWeights& weights) {
  // A dense model fits int4 too, so that comes last.
  List<DType> fitting{DType::float64, DType::float32, DType::bfloat16,
                      DType::float16, DType::int8,    DType::int4};
  for_each_parameter(weights, [&](const Parameter& parameter, const Tensor& tensor) {
    if (parameter.is_narrowable())
      std::erase_if(fitting, [&](DType type) { return tensor.dtype() != stored_type(parameter, type); });
  });
  return fitting.empty() ? std::nullopt : std::optional(fitting[0]);
}

/// Whether a packed copy fits in memory with room to spare, and saves more time than it takes.
inline bool repays_packing(const ModelSummary& model, DType dtype, const Workload& work,
                           double memory = detail::allowed_memory()) {
  // Nanoseconds of two cores for each weight. Most of the copy's time goes on fresh memory.
  constexpr double to_pack = 0.4;
  const double saved_on_token = dtype == DType::int8 ? 0.0002 : 0.001;
  constexpr double saved_in_call = 0.01;
  const double saved =
      as_double(model.active_parameters) * (work.calls * saved_in_call + work.tokens * saved_on_token);
  return as_double(model.bytes_as(dtype)) < 0.6 * memory && saved > as_double(model.parameters) * to_pack;
}

/// This process's share of a whole model, for inference. All processes must call it.
template <ActivationScalar Scalar>
EncoderDecoder<Scalar> prepared(EncoderDecoder<Scalar> whole, const WeightForm& form, Context& context) {
  const Partition partition = Partition::of(context);
  ModelWeights weights = std::move(whole.weights());
  const std::optional<DType> stored = type_of(weights);
  const DType type =
      form.dtype.value_or(stored && kernels::can_be_packed(*stored) ? *stored : DType::float32);
  require(form.dtype != DType::int4 || form.pack != false, "int4", "such weights exist only packed");
  // All processes decide alike, and may share one machine's memory.
  const bool is_worth_it = (form.dtype || stored == DType::int8) &&
                           (stored != type || repays_packing(summarize(whole.options()), type, form.work));
  const bool packs = form.pack.value_or(kernels::can_be_packed(type) && (is_packed(weights) || is_worth_it));

  if (ProcessGroup& all = context.group(&Team::all); all.size() > 1)
    all.require_same(
        fingerprint_of(weights, [](const Parameter& parameter) { return parameter.expert <= 0; }),
        "the model's weights");
  if (packs) return {whole.options(), packed(std::move(weights), type, context, partition), partition};

  // One tensor at a time, since int4 is eight times as large on its way to another type.
  for_each_parameter(weights, [&](const Parameter& parameter, Tensor& tensor) {
    const Piece piece = piece_of(parameter, tensor.shape(), partition);
    tensor = cut(std::move(tensor), piece, context);
    if (tensor.packed() != nullptr) tensor = plain_copy(tensor, context);
    if (!form.dtype || !tensor.exists()) return;
    if (tensor.dtype() != stored_type(parameter, type)) tensor = convert(parameter, tensor, type, context);
    if (tensor.dtype() == DType::bfloat16) tensor = kernels::rounding_tokens(std::move(tensor));
  });
  return {whole.options(), std::move(weights), partition};
}

}  // namespace switchyard
