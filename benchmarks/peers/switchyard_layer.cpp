// Our whole layer, routing included, behind a C interface.
#include <functional>
#include <memory>

#include <switchyard/kernels/convert.hpp>
#include <switchyard/layers/switch_layer.hpp>

#include "layer_job.hpp"

namespace sy = switchyard;

namespace {

struct LayerContender {
  std::function<void(bool with_backward)> run;
  std::function<void(float* y, float* dx)> read;
};

sy::SwitchWeights borrowed(const LayerJob& job) {
  const auto matrix = [](const float* all, sy::Index number, sy::Index rows, sy::Index cols) {
    return sy::Tensor::borrow(sy::MatrixView<const float>{all + number * rows * cols, rows, cols});
  };
  sy::SwitchWeights weights{{matrix(job.router, 0, job.experts, job.d_model)}};
  for (sy::Index e = 0; e < job.experts; ++e) {
    weights.experts.push_back(
        {.wi = matrix(job.wi, e, job.d_ff, job.d_model), .wo = matrix(job.wo, e, job.d_model, job.d_ff)});
  }
  return weights;
}

template <class Scalar>
struct LayerState {
  LayerState(const LayerJob& job, sy::DType dtype)
      : context({.threads = job.threads}),
        layer({.d_model = job.d_model,
               .d_ff = job.d_ff,
               .experts = job.experts,
               .routing = {.capacity = sy::dropless(), .balance_weight = 0}},
              sy::converted(borrowed(job), dtype, context)),
        layout(1, job.tokens),
        x(job.tokens, job.d_model),
        y(x),
        dx(x) {
    sy::kernels::scale_row(context.isa(), job.x, 1, x.row(0), job.tokens * job.d_model);
  }

  sy::Context context;
  sy::SwitchLayer<Scalar> layer;
  sy::TokenLayout layout;
  sy::Matrix<Scalar> x;
  sy::Matrix<Scalar> y;
  sy::Matrix<Scalar> dx;
  sy::SwitchPass<Scalar> pass;
  sy::SwitchWeights gradients;
};

template <class Scalar>
LayerContender contender(const LayerJob& job, sy::DType dtype) {
  const auto s = std::make_shared<LayerState<Scalar>>(job, dtype);
  return {[s](bool with_backward) {
            s->layer.forward(s->x, s->layout, sy::evaluation, s->y, s->pass, s->context);
            if (!with_backward) return;
            if (s->gradients.experts.empty()) s->gradients = s->layer.zero_gradients();
            sy::replace_gradients(s->gradients, s->context,
                                  [&] { s->layer.backward(s->pass, s->x, s->gradients, s->dx, s->context); });
          },
          [s](float* y, float* dx) {
            sy::kernels::scale_row(s->context.isa(), s->y.row(0), 1, y, s->y.rows() * s->y.cols());
            sy::kernels::scale_row(s->context.isa(), s->dx.row(0), 1, dx, s->y.rows() * s->y.cols());
          }};
}

}  // namespace

/// `bits` is 32, 16 (bfloat16 tokens and experts) or 8 (int8 experts).
extern "C" void* layer_open(const LayerJob* job, sy::Index bits) {
  if (bits == 16) return new LayerContender(contender<sy::bfloat16>(*job, sy::DType::bfloat16));
  return new LayerContender(contender<float>(*job, bits == 8 ? sy::DType::int8 : sy::DType::float32));
}
/// The backward pass takes x as dy.
extern "C" void layer_run(void* layer, sy::Index with_backward) {
  static_cast<LayerContender*>(layer)->run(with_backward != 0);
}
extern "C" void layer_read(void* layer, float* y, float* dx) {
  static_cast<LayerContender*>(layer)->read(y, dx);
}
extern "C" void layer_close(void* layer) { delete static_cast<LayerContender*>(layer); }
