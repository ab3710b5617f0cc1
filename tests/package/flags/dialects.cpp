// Compiled in both of x86's assembly dialects, these must give the same machine code.
#include <switchyard/kernels/simd/dot_products.hpp>

namespace switchyard::kernels {

template <int Lanes>
using AddProducts = void (*)(Integers<Lanes>&, const Words<Lanes>&, const Words<Lanes>&);

AddProducts<8> on_avx2[] = {add_int16_pairs, add_nibble_pairs, add_byte_quads};
AddProducts<16> on_avx512[] = {add_int16_pairs, add_nibble_pairs, add_byte_quads};
auto* in_bfloat16 = &add_bfloat16_pairs;
auto* high_halves = &Avx2::keep_high_halves;
auto* wide_high_halves = &Avx512::keep_high_halves;

void use_the_rest(InstructionSet isa, std::byte* bytes, float* floats, Index count) {
  vectorized(isa, [=]<class Target>(Target) SWITCHYARD_INLINE {
    using V = Vec<Target, float>;
    V sum = sqrt(load<V>(floats, count)) + V::template load<std::int8_t>(bytes);
    sum.add_product(V::template load<bfloat16>(bytes, count), V::template load<float16>(bytes));
    sum.store(floats, count);
    auto halves = reinterpret_cast<V::Integers>(sum.v);
    join_halves(halves);
    Target::store_low_bits(reinterpret_cast<std::int8_t*>(bytes), reinterpret_cast<V::Words>(halves));
    Target::stream(floats + V::lanes, sum.v);
  });
}

}  // namespace switchyard::kernels
