// One layer's inputs, as layer_job.py hands them to a contender.
#pragma once

#include <cstddef>

struct LayerJob {
  std::ptrdiff_t experts;
  std::ptrdiff_t tokens;
  std::ptrdiff_t d_model;
  std::ptrdiff_t d_ff;
  std::ptrdiff_t top_k;  ///< The gates of several choices are renormalised.
  std::ptrdiff_t threads;
  const float* x;                 ///< [tokens, d_model]
  const float* router;            ///< [experts, d_model]
  const float* wi;                ///< [experts, d_ff, d_model]
  const float* wi_linear;         ///< The same for gated GELU, and null for ReLU.
  const float* wo;                ///< [experts, d_model, d_ff]
  const float* sorted_x;          ///< For peers that do not route: a row for each choice, by expert,
  const std::ptrdiff_t* offsets;  ///< and where each expert's begin.
};
