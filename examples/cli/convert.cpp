// switchyard upcycle and switchyard convert: from one model folder to a new one.
#include <switchyard/training/runs/run_folder.hpp>
#include <switchyard/training/upcycle.hpp>

#include "model_flags.hpp"
#include "output_flags.hpp"
#include "parallel_flags.hpp"

namespace cli {
namespace {

struct NewFolderCommand : Command {
  ModelFlags source;
  OutputFlags output;

  void add_options(CLI::App& app) {
    source.add_to(app)->required();
    output.add_to(app);
  }

  /// Each rank calls it with its share.
  void save(const sy::EncoderDecoder<float>& model, sy::Context& context) const {
    output.require_apart_from(source.folder());
    const std::optional<sy::Tokenizer> tokenizer = source.tokenizer_if_any(model.options());
    std::optional<sy::RunFolder> claimed;
    if (is_first_rank) claimed.emplace(output.folder, output.if_exists());
    if (sy::is_packed(model.weights()) || model.weights().embedding.dtype() == sy::DType::int8)
      note(fmt::format("transformers cannot read {} weights, and will refuse the result",
                       sy::is_packed(model.weights()) ? "packed" : "int8"));
    const std::filesystem::path staging = sy::RunFolder::staging(output.folder);
    if (tokenizer && claimed) {
      note_if_transformers_refuses(*tokenizer);
      tokenizer->save(staging);
    }
    sy::save_model(staging, model.options(), model.weights(), context, source.generation_settings());
    if (claimed) claimed->commit_model();
    const Index parameters = sy::count_parameters(sy::ModelWeights::declare(model.options()));
    print({{"out", output.folder}, {"parameters", parameters}},
          fmt::format("Wrote {} parameters to {}\n", parameters, output.folder));
  }
};

struct UpcycleCommand : NewFolderCommand {
  sy::UpcycleOptions options;

  void add_options(CLI::App& app) {
    NewFolderCommand::add_options(app);
    app.add_option("--experts", options.experts, "Experts in each Switch layer");
    app.add_option("--top-k", options.top_k, "Experts for each token. Above 1, their gates are renormalised");
    app.add_option("--seed", options.seed, "Of the routers");
  }
  void run() const {
    launcher::require_one_process("upcycle");
    sy::Context context(context_options());
    const sy::EncoderDecoder<float> model = sy::upcycle(source.open(context, true), options, context);
    note_if_transformers_refuses(model.options());
    save(model, context);
  }
};

struct ConvertCommand : NewFolderCommand {
  void add_options(CLI::App& app) {
    NewFolderCommand::add_options(app);
    source.add_dtype_to(app);
    source.add_pack_to(
        app,
        "Store the weights in the order that multiplies fastest, for Switchyard alone (default: only int4)");
  }
  void run() {
    // Each rank takes whole experts, since a row's scale and a packed matrix cannot be made in parts.
    ParallelFlags parallel{.expert = launcher::offers_mpi() ? launcher::processes() : 1};
    sy::Context context(context_options(parallel.start()));
    source.pack = source.pack.value_or(source.dtype == sy::DType::int4);
    const sy::EncoderDecoder<float> model = source.prepared(source.open(context, true), {}, context);
    save(model, context);
  }
};

}  // namespace

void add_conversion_commands(CLI::App& app) {
  add_command<UpcycleCommand>(
      app, "upcycle", "Make a Switch model from a dense one, starting at the same loss",
      "  switchyard upcycle --model google-t5/t5-small --experts 8 --out t5-small-8\n"
      "  switchyard upcycle --model google-t5/t5-small --experts 8 --top-k 2 --out t5-small-8x2");
  add_command<ConvertCommand>(
      app, "convert", "Save a model as safetensors, in another type if you like",
      "  switchyard convert --model google/switch-base-8 --dtype int8 --out switch-base-8-int8\n"
      "  switchyard convert --model ibm-granite/granite-3.1-1b-a400m-instruct --dtype int8 --pack --out "
      "granite-int8");
}

}  // namespace cli
