// run_case CASE_FOLDER RESULTS.safetensors: runs one reference case through the public headers.
// README.md describes the inputs and results of each kind.

#include <deque>
#include <exception>
#include <filesystem>
#include <iostream>
#include <string>

#include <switchyard/io/model_folder.hpp>
#include <switchyard/layers/switch.hpp>
#include <switchyard/models/generate.hpp>

namespace {

using namespace switchyard;

struct Case {
  std::filesystem::path folder;
  JsonObject options = JsonObject::read(folder / "case.json");
  SafetensorsFile inputs{folder / "inputs.safetensors"};
};

/// Keeps a copy of each result until the file is written.
class Results {
 public:
  void add(const std::string& name, const TensorView& values, List<Index> shape) {
    tensors_.push_back(convert(Tensor::shared(values, nullptr), DType::float32, context_));
    writer_.add(name, tensors_.back().view(), std::move(shape));
  }
  void add(const std::string& name, double value) {
    add(name, TensorView::of(MatrixView<double>{&value, 1, 1}), {});
  }
  void add(const std::string& name, List<std::int64_t> values, List<Index> shape) {
    writer_.add(name, integers_.emplace_back(std::move(values)), std::move(shape));
  }
  void write(const std::filesystem::path& path) const { writer_.write(path); }

 private:
  Context context_;
  std::deque<Tensor> tensors_;
  std::deque<List<std::int64_t>> integers_;
  SafetensorsWriter writer_;
};

List<std::uint8_t> mask_of(const StoredTensor& stored) {
  List<std::uint8_t> mask;
  for (const std::int64_t value : stored.integers()) mask.push_back(value != 0 ? 1 : 0);
  return mask;
}

SwitchOptions layer_options(const Case& given) {
  const JsonObject& options = given.options;
  const List<Index>& shape = given.inputs.at("wi").shape;
  const auto activation = options.get<std::string>("activation");
  return {
      .d_model = shape[2],
      .d_ff = shape[1],
      .experts = shape[0],
      .activation = activation == "relu"   ? Activation::relu
                    : activation == "gelu" ? Activation::gelu
                                           : Activation::gated_gelu,
      .routing = {
          .capacity = options.has("capacity")          ? slots(options.get<Index>("capacity"))
                      : options.has("capacity_factor") ? factor(options.get<double>("capacity_factor"))
                                                       : dropless(),
          .group = options.at("group") == "sequence" ? Group::sequence : Group::batch,
          .top_k = options.get<Index>("top_k"),
          .renormalize = options.get<bool>("renormalize"),
          .priority = options.at("priority") == "probability" ? Priority::probability : Priority::position,
          .reroute_rounds = options.get<Index>("reroute_rounds"),
          .balance_weight = options.get<double>("balance_weight"),
          .z_weight = options.get<double>("z_weight")}};
}

/// Views the experts' parts of the stacked [experts, out, in] tensors.
SwitchWeights stacked_weights(const SwitchOptions& options, const auto& tensor_named) {
  SwitchWeights weights = SwitchWeights::declare(options);
  weights.router.weight = tensor_named("router", 0, options.experts);
  for (Index e = 0; e < options.experts; ++e) {
    FeedForwardWeights& expert = weights.experts[e];
    expert.wi = tensor_named("wi", e, options.d_ff);
    expert.wo = tensor_named("wo", e, options.d_model);
    if (expert.wi_linear.exists()) expert.wi_linear = tensor_named("wi_linear", e, options.d_ff);
  }
  return weights;
}

template <class Scalar>
void run_layer(const Case& given, Results& results, Context& context) {
  const SwitchOptions options = layer_options(given);
  const SwitchWeights weights =
      stacked_weights(options, [&](const std::string& name, Index part, Index rows) {
        const StoredTensor& all = given.inputs.at(name);
        return Tensor::shared(all.matrix().view().slice({part * rows, (part + 1) * rows}), all.file.keeper());
      });
  std::map<std::string, Matrix<float>> stacked_gradients;
  SwitchWeights gradients = stacked_weights(options, [&](const std::string& name, Index part, Index rows) {
    const Shape shape = given.inputs.at(name).matrix().shape();
    Matrix<float>& all = stacked_gradients.try_emplace(name, shape.rows, shape.cols).first->second;
    return Tensor::borrow(all.view().slice({part * rows, (part + 1) * rows}));
  });

  const List<Index>& shape = given.inputs.at("x").shape;
  const Tensor x = convert(given.inputs.at("x").matrix(), dtype_of<Scalar>(), context);
  const Tensor dy = convert(given.inputs.at("dy").matrix(), dtype_of<Scalar>(), context);
  const TokenLayout layout(shape[0], shape[1], mask_of(given.inputs.at("mask")));
  Matrix<Scalar> y(x.rows(), x.cols());
  Matrix<Scalar> dx(x.rows(), x.cols());
  SwitchPass<Scalar> pass;
  switch_forward<Scalar>(weights, options, x.values<Scalar>(), layout, evaluation, y, pass, context);
  switch_backward<Scalar>(weights, options, pass, dy.values<Scalar>(), gradients, dx, context);

  results.add("y", TensorView::of(y.view()), shape);
  results.add("expert", std::vector<std::int64_t>(pass.plan.expert.begin(), pass.plan.expert.end()),
              {shape[0], shape[1], options.routing.top_k});
  results.add("balance_loss", pass.routing.balance_loss());
  results.add("z_loss", pass.routing.z_loss());
  results.add("grad.x", TensorView::of(dx.view()), shape);
  for (const auto& [name, gradient] : stacked_gradients) {
    results.add("grad." + name, TensorView::of(gradient.view()), given.inputs.at(name).shape);
  }
}

/// The case's inputs, with its labels if it has any.
Batch batch_of(const Case& given) {
  const auto& shape = given.inputs.at("input_ids").shape;
  const List<Token> ids = given.inputs.at("input_ids").integers();
  const List<Token> mask = given.inputs.at("attention_mask").integers();
  const List<Token> labels =
      given.inputs.tensors().contains("labels") ? given.inputs.at("labels").integers() : List<Token>{};
  return Batch::padded(as_matrix(ids, shape[0], shape[1]), as_matrix(mask, shape[0], shape[1]),
                       as_matrix(labels, shape[0], labels.size() / shape[0]));
}

void run_model(const Case& given, bool with_gradients, Results& results, Context& context) {
  auto model = load_model(given.folder / "model");
  ModelOptions options = model.options();
  options.block.routing.balance_weight = given.options.get<double>("balance_weight", 0);
  model.set_options(options);
  const Batch batch = batch_of(given);
  ModelPass<float> pass;
  const Losses losses = model.forward(batch, evaluation, pass, context);

  const Index length = given.inputs.at("labels").shape[1];
  Matrix<float> padded(batch.size() * length, options.vocabulary);
  for (Index s = 0; s < batch.size(); ++s) {
    const Range rows = batch.decoder_inputs.layout.rows_of(s);
    copy<float>(pass.logits.view().slice(rows), padded.view().slice({s * length, s * length + rows.size()}));
  }
  results.add("logits", TensorView::of(padded.view()), {batch.size(), length, options.vocabulary});
  results.add("cross_entropy", losses.cross_entropy.mean());
  results.add("balance_loss", losses.balance);
  if (!with_gradients) return;

  ModelWeights gradients = model.zero_gradients();
  model.backward(pass, gradients, context);
  for_each_parameter(gradients, [&](const Parameter& parameter, const Tensor& gradient) {
    const std::string name = parameter.path.str();
    results.add("grad." + (options.block.experts ? name : detail::t5_name(name)), gradient.view(),
                detail::stored_shape(parameter, gradient.shape()));
  });
}

void run_generation(const Case& given, Results& results, Context& context) {
  const GenerateOptions options{.max_new_tokens = given.options.get<Index>("max_new_tokens"),
                                .beams = given.options.get<Index>("num_beams")};
  const Generated out =
      generate(load_model(given.folder / "model"), batch_of(given).inputs, options, context);
  List<Token> padded;
  for (List<Token> tokens : out.tokens) {
    tokens.resize(options.max_new_tokens);
    padded.insert(padded.end(), tokens.begin(), tokens.end());
  }
  results.add("tokens", padded, {out.tokens.size(), options.max_new_tokens});
}

void run(const Case& given, const std::filesystem::path& output) {
  Context context;
  Results results;
  const auto kind = given.options.get<std::string>("kind");
  if (kind == "layer") {
    const auto run = given.options.at("dtype") == "bfloat16" ? run_layer<bfloat16> : run_layer<float>;
    run(given, results, context);
  } else if (kind == "score" || kind == "gradients") {
    run_model(given, kind == "gradients", results, context);
  } else if (kind == "generate") {
    run_generation(given, results, context);
  } else {
    given.options.refuse("kind", "layer, score, gradients or generate");
  }
  results.write(output);
}

}  // namespace

int main(int argc, char** argv) {
  if (argc != 3) {
    std::cerr << "usage: run_case CASE_FOLDER RESULTS.safetensors\n";
    return 2;
  }
  try {
    run({argv[1]}, argv[2]);
    return 0;
  } catch (const std::exception& error) {
    std::cerr << error.what() << '\n';
    return 1;
  }
}
