// Compiled in both of x86's assembly dialects, these must give the same machine code.
#include <switchyard/kernels/simd/dot_products.hpp>

namespace switchyard::kernels {

template <int Lanes>
using AddProducts = void (*)(Integers<Lanes>&, const Words<Lanes>&, const Words<Lanes>&);

AddProducts<8> on_avx2[] = {add_int16_pairs, add_nibble_pairs, add_byte_quads};
AddProducts<16> on_avx512[] = {add_int16_pairs, add_nibble_pairs, add_byte_quads};
auto* in_bfloat16 = &add_bfloat16_pairs;
auto* high_halves = &Avx2::keep_high_halves;

}  // namespace switchyard::kernels
