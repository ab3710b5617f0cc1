// One layer's inputs, as layers.py hands them to a contender.
#pragma once

#include <cstddef>

struct LayerJob {
  std::ptrdiff_t experts;
  std::ptrdiff_t tokens;
  std::ptrdiff_t d_model;
  std::ptrdiff_t d_ff;
  std::ptrdiff_t threads;
  const float* x;                 ///< [tokens, d_model]
  const float* router;            ///< [experts, d_model]
  const float* wi;                ///< [experts, d_ff, d_model]
  const float* wo;                ///< [experts, d_model, d_ff]
  const float* sorted_x;          ///< For peers that do not route: the tokens by expert,
  const std::ptrdiff_t* offsets;  ///< and where each expert's begin.
};
