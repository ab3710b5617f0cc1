// Copies of weights for fast inference, in the order in which the products read them.
#pragma once

#include <cstdint>
#include <memory>
#include <type_traits>

#include <switchyard/kernels/convert.hpp>
#include <switchyard/kernels/packed/packed_matrix.hpp>

namespace switchyard {

/// An inference-only copy in float32, bfloat16 or int8, which a layer or a model takes like any weights.
/// Routers, norms and biases stay in float32. Move the weights in, and each is freed once it is copied.
template <class Weights>
Weights packed(Weights weights, DType dtype, Context& context) {
  require(dtype == DType::float32 || dtype == DType::bfloat16 || dtype == DType::int8, "packed",
          "the type must be float32, bfloat16 or int8, got ", name_of(dtype));
  require_unpacked(weights, "packed");
  const auto bytes_of = [&](const Parameter& parameter, const Tensor& tensor) {
    return parameter.is_narrowable() ? kernels::PackedLayout{tensor.shape(), dtype}.bytes() : 0;
  };
  // One block of memory gives huge pages to small matrices too.
  Index bytes = 0;
  for_each_parameter(weights, [&](const Parameter& parameter, const Tensor& tensor) {
    bytes += bytes_of(parameter, tensor);
  });
  const auto memory = std::make_shared<const detail::Memory>(bytes);

  Index offset = 0;
  for_each_parameter(weights, [&](const Parameter& parameter, Tensor& tensor) {
    if (!parameter.is_narrowable() || tensor.dtype() != dtype)
      tensor = convert(parameter, tensor, dtype, context);
    if (!parameter.is_narrowable()) return;
    const auto as = [&]<class Stored>(Stored) -> std::shared_ptr<const PackedWeight> {
      return std::make_shared<kernels::PackedMatrix<Stored>>(tensor.view(), memory, offset, context);
    };
    const auto values = dtype == DType::int8       ? as(std::int8_t{})
                        : dtype == DType::bfloat16 ? as(bfloat16{})
                                                   : as(float{});
    tensor.require_unchanged();
    offset += bytes_of(parameter, tensor);
    tensor = Tensor::packed(values, dtype, tensor.shape());
  });
  return weights;
}

}  // namespace switchyard
