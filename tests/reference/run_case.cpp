// run_case CASE_FOLDER RESULTS.safetensors: runs one reference case through the public headers.
// README.md describes the inputs and results of each kind.

#include <deque>
#include <exception>
#include <filesystem>
#include <iostream>
#include <string>

#include <switchyard/io/layer_file.hpp>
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
  return {.d_model = shape[2],
          .d_ff = shape[1],
          .experts = shape[0],
          .activation = activation == "relu"     ? Activation::relu
                        : activation == "gelu"   ? Activation::gelu
                        : activation == "swiglu" ? Activation::swiglu
                                                 : Activation::gated_gelu,
          .routing = {.capacity = options.has("capacity") ? slots(options.get<Index>("capacity"))
                                  : options.has("capacity_factor")
                                      ? factor(options.get<double>("capacity_factor"))
                                      : dropless(),
                      .group = options.at("group") == "sequence" ? Group::sequence : Group::batch,
                      .top_k = options.get<Index>("top_k"),
                      .renormalize = options.get<bool>("renormalize"),
                      .priority = detail::read_option(options, "priority", std::type_identity<Priority>{}),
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

/// Under the names and in the shapes that the weights have in their files.
template <class Weights>
void add_gradients(const Weights& gradients, const detail::StoredWeights& files, Results& results) {
  std::map<std::string, std::pair<List<Index>, std::vector<float>>> stored;
  for_each_parameter(gradients, [&](const Parameter& parameter, const Tensor& gradient) {
    if (!gradient.has_values()) return;
    const detail::Place place = files.place_of(parameter, gradient.shape());
    auto& [shape, values] =
        stored[parameter.path.str() == "shared.weight" && !place.name.starts_with("model.") ? "shared.weight"
                                                                                            : place.name];
    shape = place.shape;
    const float* first = gradient.values<float>().data;
    values.insert(values.end(), first, first + gradient.size());  // the parts of a tensor come in order
  });
  for (const auto& [name, tensor] : stored)
    results.add("grad." + name, TensorView::of(as_matrix(tensor.second, 1, std::ssize(tensor.second))),
                tensor.first);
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
  add_gradients(gradients, detail::StoredModel(given.folder / "model").stored(), results);
}

void run_saved_layer(const Case& given, Results& results, Context& context) {
  const auto block = given.options.get<Index>("block");
  const SwitchLayer<float> layer = load_layer(given.folder / "model", block);
  const List<Index>& shape = given.inputs.at("x").shape;
  const Tensor x = convert(given.inputs.at("x").matrix(), DType::float32, context);
  const Tensor dy = convert(given.inputs.at("dy").matrix(), DType::float32, context);
  const auto pass = layer.forward(x.values<float>(), evaluation, {.length = shape[1]});
  const detail::StoredLayer files(given.folder / "model", std::nullopt, block);
  detail::LayerInModel gradients{files.prefix(), layer.zero_gradients()};
  const Matrix<float> dx = layer.backward(pass, dy.values<float>(), gradients.layer);
  results.add("y", TensorView::of(pass.y.view()), shape);
  results.add("grad.x", TensorView::of(dx.view()), shape);
  add_gradients(gradients, files.stored(), results);
}

void run_next_token(const Case& given, Results& results, Context& context) {
  auto model = load_model(given.folder / "model");
  ModelOptions options = model.options();
  if (given.options.has("capacity_factor"))
    options.block.routing.capacity = factor(given.options.get<double>("capacity_factor"));
  model.set_options(options);

  // Padding may stand on either side, so the logits go back to the places of the real tokens.
  const List<Index>& shape = given.inputs.at("input_ids").shape;
  const List<Token> ids = given.inputs.at("input_ids").integers();
  const List<std::uint8_t> mask = mask_of(given.inputs.at("attention_mask"));
  Batch batch;
  List<Index> places;
  for (Index s = 0; s < shape[0]; ++s) {
    List<Token> text;
    for (Index place = s * shape[1]; place < (s + 1) * shape[1]; ++place) {
      if (mask[place] == 0) continue;
      text.push_back(ids[place]);
      places.push_back(place);
    }
    batch.add_continuation({}, text);
  }
  ModelPass<float> pass;
  model.forward(batch, evaluation, pass, context, Keep::results);
  Matrix<float> padded(ids.size(), options.vocabulary);
  for (Index row = 0; row < places.size(); ++row)
    std::copy_n(pass.logits.row(row), padded.cols(), padded.row(places[row]));
  results.add("logits", TensorView::of(padded.view()), {shape[0], shape[1], options.vocabulary});
  results.add("cross_entropy", model.loss(batch, pass, context).cross_entropy.mean());
  if (!given.options.get<bool>("gradients", true)) return;

  ModelWeights gradients = model.zero_gradients();
  model.loss_and_gradients(batch, evaluation, pass, gradients, context);
  add_gradients(gradients, detail::StoredModel(given.folder / "model").stored(), results);
}

/// `filler` stands behind each text.
void run_generation(const Case& given, Token filler, Results& results, Context& context) {
  const GenerateOptions options{.max_new_tokens = given.options.get<Index>("max_new_tokens"),
                                .beams = given.options.get<Index>("num_beams", 1)};
  const Generated out =
      generate(load_model(given.folder / "model"), batch_of(given).inputs, options, context);
  List<Token> padded;
  for (const List<Token>& tokens : out.tokens) {
    padded.insert(padded.end(), tokens.begin(), tokens.end());
    padded.insert(padded.end(), static_cast<std::size_t>(options.max_new_tokens - tokens.size()), filler);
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
  } else if (kind == "generate" || kind == "continue") {
    run_generation(given, kind == "generate" ? 0 : -1, results, context);
  } else if (kind == "saved_layer") {
    run_saved_layer(given, results, context);
  } else if (kind == "next_token") {
    run_next_token(given, results, context);
  } else {
    given.options.refuse("kind", "layer, score, gradients, generate, saved_layer, next_token or continue");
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
