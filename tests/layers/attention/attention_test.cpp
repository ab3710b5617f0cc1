#include <cmath>
#include <string>

#include <switchyard/layers/attention/attention.hpp>

#include "support/catch.hpp"
#include "support/gradient_check.hpp"
#include "support/layouts.hpp"

namespace switchyard::test {
namespace {

constexpr Index heads = 2;
constexpr Index head_width = 3;

/// Sequences with holes, one that is all padding, and one that is longer than a block of queries.
TokenLayout awkward_sequences() { return layout_of({".xx.x.", "..", "xx.." + std::string(95, 'x') + ".x"}); }

/// softmax(q·k + bias) v for one query and head, straight from the formula.
void attend_plainly(const Matrix<double>& queries, const TokenLayout& layout, const KeyValues<double>& seen,
                    const AttendOptions<double>& options, Index query, Index head, Matrix<double>& mixed) {
  const Range keys = layout.rows_of(layout.sequence_of(query));
  const Range features = even_part(queries.cols(), heads, head);
  double total = 0;
  for (Index key = keys.begin; key < (options.causal ? query + 1 : keys.end); ++key) {
    if (!layout.is_real(key)) continue;
    double score = options.bias(head, options.bias.cols / 2 + key - query);
    for (Index f = features.begin; f < features.end; ++f) score += queries(query, f) * seen.keys(key, f);
    for (Index f = features.begin; f < features.end; ++f)
      mixed(query, f) += std::exp(score) * seen.values(key, f);
    total += std::exp(score);
  }
  for (Index f = features.begin; f < features.end; ++f) mixed(query, f) /= total;
}

TEST_CASE("attention matches its formula, with unscaled scores") {
  Context context;
  const TokenLayout layout = awkward_sequences();
  const auto weights = random_weights<double>(AttentionWeights::declare(4, heads, head_width), 1);
  const Matrix<double> bias = random_matrix<double>(heads, 2 * layout.longest() - 1, 2);
  const AttendOptions<double> options{.heads = heads, .causal = GENERATE(false, true), .bias = bias};
  const Matrix<double> queries = random_matrix<double>(layout.rows(), heads * head_width, 3);
  AttentionPass<double> pass;
  project(Projected::keys_and_values, weights, {}, random_matrix<double>(layout.rows(), 4, 4), layout, pass,
          context);
  const KeyValues<double>& seen = pass.seen;
  Matrix<double> mixed = queries;
  attend_forward<double>(queries, layout, seen.view(), options, mixed, context);

  Matrix<double> expected(queries.rows(), queries.cols());
  for (Index query = 0; query < layout.rows(); ++query) {
    for (Index head = 0; head < heads && layout.is_real(query); ++head)
      attend_plainly(queries, layout, seen, options, query, head, expected);
  }
  CHECK(difference(mixed, expected) < 1e-14);
}

TEST_CASE("attention's gradients match central differences") {
  const std::string kind = GENERATE("encoder", "decoder", "cross");
  CAPTURE(kind);
  const bool is_cross = kind == "cross";
  Context context({.threads = 1});
  const TokenLayout layout = awkward_sequences();
  const TokenLayout source_layout = is_cross ? layout_of({"...", "xx", ".x.xx."}) : layout;
  const auto declared = AttentionWeights::declare(3, heads, head_width);
  auto weights = random_weights<double>(declared, 1);
  Matrix<double> x = random_matrix<double>(layout.rows(), 3, 2);
  Matrix<double> memory = random_matrix<double>(source_layout.rows(), 3, 3);
  const Matrix<double>& source = is_cross ? memory : x;
  Matrix<double> bias =
      is_cross ? Matrix<double>() : random_matrix<double>(heads, 2 * layout.longest() - 1, 4);
  const AttentionOptions<double> options{{heads, kind == "decoder", bias, 0.3, training(1, 0)}};
  const Matrix<double> dy = random_matrix<double>(layout.rows(), 3, 5);
  Matrix<double> y = dy;
  AttentionPass<double> pass;
  const auto loss = [&] {
    project(is_cross ? Projected::queries : Projected::all, weights, options, x, layout, pass, context);
    if (is_cross) project(Projected::keys_and_values, weights, options, source, source_layout, pass, context);
    attention_forward(weights, options, layout, pass.seen.view(), y, pass, context);
    return inner(y, dy);
  };
  loss();
  auto gradients = with_zeros(declared, DType::float64);
  Matrix<double> dx = dy;
  Matrix<double> d_memory(memory.rows(), 3);
  Matrix<double> d_bias(bias.rows(), bias.cols());
  attention_backward(weights, options, pass, x, source, layout, dy, gradients, dx, is_cross ? d_memory : dx,
                     d_bias, context);
  check_parameter_gradients(weights, gradients, loss);
  check_gradient("x", x, dx, loss);
  check_gradient(is_cross ? "the memory" : "the bias", is_cross ? memory : bias, is_cross ? d_memory : d_bias,
                 loss);
}

}  // namespace
}  // namespace switchyard::test
