// The weights of one attention sublayer, and the options that shape them.
#pragma once

#include <algorithm>
#include <cmath>
#include <optional>

#include <switchyard/core/parameters.hpp>
#include <switchyard/layers/attention/head_norm.hpp>

namespace switchyard {

/// The projections that have a bias.
enum class AttentionBiases : std::uint8_t { none, qkv, all };

constexpr std::string_view name_of(AttentionBiases biases) {
  constexpr std::array names{"none", "qkv", "all"};
  return names[static_cast<std::size_t>(biases)];
}

constexpr std::array<AttentionBiases, 3> choices_for(AttentionBiases /*kind*/) {
  return {AttentionBiases::none, AttentionBiases::qkv, AttentionBiases::all};
}

/// How self-attention may differ from T5's.
struct AttentionForm {
  std::optional<Index> kv_heads{};  ///< Runs of query heads share a head of keys and values. Unset: none do.
  std::optional<double> rotary_base{};  ///< Rotary positions with this θ, in place of position biases.
  bool divides_scores = false;          ///< By sqrt(d_kv).
  double score_multiplier = 1;
  std::optional<Index> window{};  ///< A causal query sees itself and the window − 1 keys before it.
  AttentionBiases biases = AttentionBiases::none;
  QueryKeyNorm norm = QueryKeyNorm::none;
  std::optional<double> dropout{};  ///< On the probabilities. Unset: the block's.

  [[nodiscard]] double score_scale(Index d_kv) const {
    return score_multiplier / (divides_scores ? std::sqrt(d_kv) : 1);
  }

  void validate(Index heads, Index d_kv) const {
    constexpr std::string_view operation = "attention";
    require(kv_heads.value_or(1) >= 1 && heads % kv_heads.value_or(1) == 0, operation,
            "the key-value heads must divide the ", heads, " heads, got ", kv_heads.value_or(1));
    require(!rotary_base || d_kv % 2 == 0, operation, "rotary positions need heads of even width, got ",
            d_kv);
    require_above_zero(rotary_base.value_or(1), operation, "the rotary base");
    require_above_zero(score_multiplier, operation, "the scores' multiplier");
    require_positive(window.value_or(1), operation, "the window");
    require_fraction(dropout.value_or(0), operation, "dropout");
  }
};

struct AttentionWeights {
  Tensor q{};  ///< [heads · d_kv, d_model]
  Tensor k{};  ///< [kv_heads · d_kv, d_model], as is v
  Tensor v{};
  Tensor o{};  ///< [d_model, heads · d_kv]
  Index d_kv = 1;
  // Each of these is [1, n], or none.
  Tensor q_bias{};
  Tensor k_bias{};
  Tensor v_bias{};
  Tensor o_bias{};
  Tensor q_norm{};
  Tensor k_norm{};
  AttentionForm form{};

  [[nodiscard]] Index heads() const { return q.rows() / d_kv; }
  /// How many query heads share a head of keys. Model parallelism keeps them together.
  [[nodiscard]] Index sharing() const { return k.exists() ? q.rows() / k.rows() : 1; }

  /// Such weights ask for speed, so their keys and values may be rounded to bfloat16.
  [[nodiscard]] bool is_packed_narrow() const { return k.packed() != nullptr && k.dtype() != DType::float32; }

  static AttentionWeights declare(Index d_model, Index heads, Index d_kv, const AttentionForm& form = {}) {
    const Index queries = checked_product(heads, d_kv);
    const Index keys = form.kv_heads.value_or(heads) * d_kv;
    const auto bias = [&](Index size, AttentionBiases from) {
      return form.biases >= from ? Tensor::declared(1, size) : Tensor();
    };
    const auto norm = [&](Index size) {
      return form.norm == QueryKeyNorm::none
                 ? Tensor()
                 : Tensor::declared(1, form.norm == QueryKeyNorm::each_head ? d_kv : size);
    };
    return {.q = Tensor::declared(queries, d_model),
            .k = Tensor::declared(keys, d_model),
            .v = Tensor::declared(keys, d_model),
            .o = Tensor::declared(d_model, queries),
            .d_kv = d_kv,
            .q_bias = bias(queries, AttentionBiases::qkv),
            .k_bias = bias(keys, AttentionBiases::qkv),
            .v_bias = bias(keys, AttentionBiases::qkv),
            .o_bias = bias(d_model, AttentionBiases::all),
            .q_norm = norm(queries),
            .k_norm = norm(keys),
            .form = form};
  }

  static void visit(auto& self, const Path& path, const auto& visitor) {
    const Index of_keys = self.d_kv;
    const Index of_queries = self.d_kv * self.sharing();
    const auto named = [&](std::string_view name, Role role, Split split, Index unit, double gain = 1) {
      return Parameter{
          .path = path.child(name), .role = role, .split = split, .split_unit = unit, .initial_gain = gain};
    };
    // Where scores are not divided by sqrt(d_kv), as in T5, the queries' initial values are.
    const double query_gain = std::min(1.0, 1 / (std::sqrt(self.d_kv) * self.form.score_scale(self.d_kv)));
    visitor(named("q.weight", Role::projection, Split::rows, of_queries, query_gain), self.q);
    visitor(named("k.weight", Role::projection, Split::rows, of_keys), self.k);
    visitor(named("v.weight", Role::projection, Split::rows, of_keys), self.v);
    visitor(named("o.weight", Role::projection, Split::cols, of_queries), self.o);
    visitor(named("q.bias", Role::bias, Split::cols, of_queries), self.q_bias);
    visitor(named("k.bias", Role::bias, Split::cols, of_keys), self.k_bias);
    visitor(named("v.bias", Role::bias, Split::cols, of_keys), self.v_bias);
    visitor(named("o.bias", Role::bias, Split::none, 1), self.o_bias);
    const Split norms = self.form.norm == QueryKeyNorm::all_heads ? Split::cols : Split::none;
    visitor(named("q_norm.weight", Role::norm, norms, of_queries), self.q_norm);
    visitor(named("k_norm.weight", Role::norm, norms, of_keys), self.k_norm);
  }
};

}  // namespace switchyard
