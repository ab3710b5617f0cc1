// A peer: the experts as a loop of Eigen products, built for this processor, with one expert to a task.
#include <Eigen/Core>

#include <switchyard/core/context.hpp>

#include "layer_job.hpp"

extern "C" void eigen_run(const LayerJob* job, float* sorted_y) {
  using Rows = Eigen::Matrix<float, Eigen::Dynamic, Eigen::Dynamic, Eigen::RowMajor>;
  static switchyard::Context pool({.threads = job->threads});
  pool.parallel_for(job->experts, [&](std::ptrdiff_t e, std::ptrdiff_t /*worker*/) {
    const std::ptrdiff_t rows = job->offsets[e + 1] - job->offsets[e];
    if (rows == 0) return;
    const std::ptrdiff_t size = job->d_model * job->d_ff;
    const Eigen::Map<const Rows> x(job->sorted_x + job->offsets[e] * job->d_model, rows, job->d_model);
    const Eigen::Map<const Rows> wi(job->wi + e * size, job->d_ff, job->d_model);
    const Eigen::Map<const Rows> wo(job->wo + e * size, job->d_model, job->d_ff);
    thread_local Rows hidden;
    hidden.noalias() = x * wi.transpose();
    if (job->wi_linear == nullptr) {
      hidden = hidden.cwiseMax(0.0F);
    } else {
      thread_local Rows linear;
      linear.noalias() =
          x * Eigen::Map<const Rows>(job->wi_linear + e * size, job->d_ff, job->d_model).transpose();
      auto h = hidden.array();
      h = 0.5F * h * (1.0F + (0.7978846F * (h + 0.044715F * h.cube())).tanh()) * linear.array();
    }
    Eigen::Map<Rows>(sorted_y + job->offsets[e] * job->d_model, rows, job->d_model).noalias() =
        hidden * wo.transpose();
  });
}
