// switchyard score
#include <switchyard/io/files/mapped_file.hpp>
#include <switchyard/training/runs/history.hpp>

#include "data_flags.hpp"
#include "model_flags.hpp"
#include "parallel_flags.hpp"
#include "routing_flags.hpp"

namespace cli {
namespace {

struct ScoreCommand : Command {
  ModelFlags source;
  DataFlags data;
  Index batch_size = 16;
  std::optional<Index> examples;
  std::optional<std::string> plot;
  CapacityFlags capacity;
  RoutingFlags routing;
  ParallelFlags parallel;

  void add_options(CLI::App& app) {
    source.add_to(app)->required();
    source.add_dtype_to(app);
    source.add_pack_to(app);
    data.add_either_to(app);
    app.add_option("--batch-size", batch_size, "Examples in a call");
    app.add_option("--examples", examples, "Score only this many, spread over the file (default: all)");
    app.add_option("--plot", plot, "File for the plot of expert load (default: a new expert_load*.svg)");
    capacity.add_to(app);
    capacity.add_layers_to(app);
    routing.add_to(app, false);
    parallel.add_to(app);
  }

  /// A new name is taken at once, so that two commands cannot choose the same.
  [[nodiscard]] std::string plot_file() const {
    if (plot) return *plot;
    for (int number = 1;; ++number) {
      std::string name = number == 1 ? "expert_load.svg" : fmt::format("expert_load-{}.svg", number);
      if (::close(::open(name.c_str(), O_WRONLY | O_CREAT | O_EXCL, 0666)) == 0 ||
          !sy::detail::is_present(name))
        return name;
    }
  }

  void require_plot_loses_nothing() const {
    if (!plot || !std::filesystem::is_regular_file(*plot)) return;
    const sy::MappedFile present(*plot);
    sy::require(present.text().empty() || sy::detail::is_our_drawing(present.text()), "--plot", *plot,
                " is no plot of Switchyard's, and will not be replaced: choose another name");
  }

  /// These flags only say who gets a slot that several tokens want.
  void note_flags_without_effect(const sy::ModelOptions& model) const {
    const bool is_dropless = model.encoder.capacities.empty() && model.decoder.capacities.empty() &&
                             model.block.routing.capacity_in(sy::evaluation) == sy::dropless();
    for (const char* flag : {"--priority", "--reroute-rounds", "--filling", "--group"}) {
      if (is_dropless && flags->count(flag) > 0)
        note(fmt::format("{} does not change the loss, since nothing is dropped: add --capacity-factor",
                         flag));
    }
  }

  /// The first example stands for all.
  [[nodiscard]] sy::Workload expected_work(const sy::Dataset& dataset) const {
    sy::Batch first;
    if (dataset.size > 0) dataset.add(0, sy::RandomStream(0), first);
    const double count = sy::as_double(std::min(dataset.size, examples.value_or(dataset.size)));
    return {.tokens = count * sy::as_double(first.tokens())};
  }

  void run() {
    if (examples) sy::require_positive(*examples, "score", "--examples");
    sy::Context context(context_options(parallel.start()));
    require_plot_loses_nothing();
    sy::EncoderDecoder<float> model = source.open(context);
    const sy::ModelOptions options = model.options();
    refuse_expert_flags(*flags, options);
    note_if_dense(parallel.expert, options);
    sy::require(!plot || options.has_switch_layers(), "--plot",
                "the model is dense, and has no expert load to plot");
    model.set_options(capacity.applied_to(options));
    if (!routing.apply_to(model)) note(RoutingFlags::other_gates);
    note_flags_without_effect(model.options());
    Json result;
    const sy::Dataset dataset = data.dataset(options, source.tokenizer_for(options), DataUse::scoring);
    model = source.prepared(std::move(model), expected_work(dataset), context);
    const sy::Evaluation scored =
        sy::evaluate(model, dataset, batch_size, context, examples.value_or(dataset.size));

    const double loss = scored.cross_entropy.mean();
    sy::require(sy::is_finite(loss), "score", "the loss is not finite: check the model's weights");
    result.update({{"loss", loss},
                   {"perplexity", std::exp(loss)},
                   {"labels", scored.cross_entropy.labels},
                   {"layers", Json::array()}});
    std::string text = fmt::format("loss {:.4f} nats a token (perplexity {:.2f}) on {} target tokens\n", loss,
                                   std::exp(loss), scored.cross_entropy.labels);
    if (!scored.routing.layers.empty())
      text +=
          "\nlayer        capacity   dropped  slot use  balancing loss  router entropy  load entropy  "
          "busiest  its share\n";
    sy::HeatMap choices{model.options().block.routing.top_k == 1 ? "First choices in each Switch layer"
                                                                 : "All choices in each Switch layer"};
    for (const sy::LayerRouting& layer : scored.routing.layers) {
      const sy::RoutingStatistics& s = layer.statistics;
      text +=
          fmt::format("{:<12}{:>9}{:>9.2f}%{:>9.1f}%{:>16.3f}{:>16.3f}{:>14.3f}{:>8.2f}x{:>10.1f}%\n",
                      layer.name(), s.capacity, 100 * s.dropped_share(), 100 * s.slot_use(), s.balance_loss(),
                      s.router_entropy(), s.load_entropy(), s.busiest(), 100 * s.busiest_share());
      choices.rows.push_back({layer.name(), s.requests});
      result["layers"].push_back({{"name", layer.name()},
                                  {"capacity", s.capacity},
                                  {"dropped_share", s.dropped_share()},
                                  {"slot_use", s.slot_use()},
                                  {"balance_loss", s.balance_loss()},
                                  {"router_entropy", s.router_entropy()},
                                  {"load_entropy", s.load_entropy()},
                                  {"busiest", s.busiest()},
                                  {"busiest_share", s.busiest_share()},
                                  {"demand", s.demand},
                                  {"requests", s.requests},
                                  {"load", s.load}});
    }
    print(result, text);
    if (scored.routing.layers.empty() || !is_first_rank) return;
    const std::string file = plot_file();
    sy::write_file(file, to_svg(choices));
    note(fmt::format("The plot of expert load is in {}", file));
  }
};

}  // namespace

void add_score(CLI::App& app) {
  add_command<ScoreCommand>(app, "score",
                            "Give a model's loss on a file, and the routing of each Switch layer",
                            "  switchyard score --model run --text book.txt\n"
                            "  switchyard score --model google-t5/t5-small --data pairs.tsv --dtype int8");
}

}  // namespace cli
