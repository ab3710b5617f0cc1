// Our whole layer, routing included, behind a C interface.
#include <cstdint>

#include <switchyard/layers/switch_layer.hpp>

#include "layer_job.hpp"

namespace sy = switchyard;

namespace {

/// The ways to run a layer, as switchyard_layer.py numbers them.
enum class Call : std::uint8_t { on_matrix, on_buffers, with_backward };

struct LayerContender {
  virtual ~LayerContender() = default;
  virtual void run(Call call) = 0;
  /// The last result of that call: y, or dx after a backward pass.
  virtual void read(Call call, float* result) = 0;
};

sy::SwitchOptions options_of(const LayerJob& job) {
  return {
      .d_model = job.d_model,
      .d_ff = job.d_ff,
      .experts = job.experts,
      .activation = job.wi_linear == nullptr ? sy::Activation::relu : sy::Activation::gated_gelu,
      .routing = {
          .capacity = sy::dropless(), .top_k = job.top_k, .renormalize = job.top_k > 1, .balance_weight = 0}};
}

sy::SwitchWeights borrowed(const LayerJob& job) {
  const auto matrix = [](const float* all, sy::Index number, sy::Index rows, sy::Index cols) {
    if (all == nullptr) return sy::Tensor();
    return sy::Tensor::borrow(sy::MatrixView<const float>{all + number * rows * cols, rows, cols});
  };
  sy::SwitchWeights weights{{matrix(job.router, 0, job.experts, job.d_model)}};
  for (sy::Index e = 0; e < job.experts; ++e) {
    weights.experts.push_back({.wi = matrix(job.wi, e, job.d_ff, job.d_model),
                               .wi_linear = matrix(job.wi_linear, e, job.d_ff, job.d_model),
                               .wo = matrix(job.wo, e, job.d_model, job.d_ff)});
  }
  return weights;
}

sy::SwitchWeights weights_of(const LayerJob& job, sy::DType dtype, bool packed, sy::Context& context) {
  if (packed) return sy::packed(borrowed(job), dtype, context);
  return sy::converted(borrowed(job), dtype, context);
}

template <class Scalar>
struct TypedContender final : LayerContender {
  using Rows = Eigen::Matrix<Scalar, Eigen::Dynamic, Eigen::Dynamic, Eigen::RowMajor>;

  TypedContender(const LayerJob& job, sy::DType dtype, bool packed)
      : context({.threads = job.threads}),
        layer(options_of(job), weights_of(job, dtype, packed, context)),
        layout(1, job.tokens),
        x_matrix(job.tokens, job.d_model),
        x(job.tokens, job.d_model),
        y(x),
        dx(x) {
    sy::kernels::scale_row(context.isa(), job.x, 1, x.row(0), x_matrix.size());
    sy::kernels::scale_row(context.isa(), job.x, 1, x_matrix.data(), x_matrix.size());
  }

  void run(Call call) override {
    if (call == Call::on_matrix) {
      y_matrix = layer(x_matrix, {.context = &context}).y;
    } else if (call == Call::on_buffers) {
      layer(x, layout, y, pass, context);
    } else {
      run_with_backward();
    }
  }

  /// x serves as dy.
  void run_with_backward() {
    layer.forward(x, layout, sy::evaluation, y, pass, context);
    if (gradients.experts.empty()) gradients = layer.zero_gradients();
    sy::replace_gradients(gradients, context, [&] { layer.backward(pass, x, gradients, dx, context); });
  }

  void read(Call call, float* result) override {
    const Scalar* from =
        call == Call::on_matrix ? y_matrix.data() : (call == Call::on_buffers ? y : dx).row(0);
    sy::kernels::scale_row(context.isa(), from, 1, result, x_matrix.size());
  }

  sy::Context context;
  sy::SwitchLayer<Scalar> layer;
  sy::TokenLayout layout;
  Rows x_matrix;
  Rows y_matrix;
  sy::Matrix<Scalar> x;
  sy::Matrix<Scalar> y;
  sy::Matrix<Scalar> dx;
  sy::SwitchPass<Scalar> pass;
  sy::SwitchWeights gradients;
};

}  // namespace

/// `bits` is 32, 16 (bfloat16 tokens and experts) or 8 (int8 experts).
extern "C" void* layer_open(const LayerJob* job, sy::Index bits, sy::Index packed) {
  LayerContender* layer = nullptr;
  if (bits == 16) {
    layer = new TypedContender<sy::bfloat16>(*job, sy::DType::bfloat16, packed != 0);
  } else {
    layer = new TypedContender<float>(*job, bits == 8 ? sy::DType::int8 : sy::DType::float32, packed != 0);
  }
  return layer;
}
extern "C" void layer_run(void* layer, sy::Index call) {
  static_cast<LayerContender*>(layer)->run(static_cast<Call>(call));
}
extern "C" void layer_read(void* layer, sy::Index call, float* result) {
  static_cast<LayerContender*>(layer)->read(static_cast<Call>(call), result);
}
extern "C" void layer_close(void* layer) { delete static_cast<LayerContender*>(layer); }
