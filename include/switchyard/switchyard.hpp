// The layer, the blocks, the models, generation and the trainer: all that needs only Eigen and xtensor.
// Files and tokenizers need further libraries, and have their own headers in io/.
#pragma once

#include <switchyard/layers/switch_layer.hpp>
#include <switchyard/models/decoder_only.hpp>
#include <switchyard/models/encoder_decoder.hpp>
#include <switchyard/models/generate.hpp>
#include <switchyard/models/prepare.hpp>
#include <switchyard/models/presets.hpp>
#include <switchyard/models/t5_block.hpp>
#include <switchyard/training/trainer.hpp>
