// What a forward pass leaves behind.
#pragma once

#include <cstdint>

namespace switchyard {

/// Without the activations there is no backward pass. All blocks then share the memory of one, and tokens are
/// streamed through the experts where that is possible. The results are the same, bit for bit.
enum class Keep : std::uint8_t { activations, results };

}  // namespace switchyard
