// The results of `switchyard capacity` as text.
#pragma once

#include <fmt/ranges.h>

#include <switchyard/training/capacity_report.hpp>
#include <switchyard/training/logits_report.hpp>

#include "table.hpp"

namespace cli {

inline Column estimate_column(std::string title, const std::string& key) {
  return {std::move(title), [key](const Json& row) {
            const Json& interval = row[key + "_interval"];
            const auto mean = row[key].get<double>();
            return sy::Estimate{
                mean, interval.is_null() ? std::nullopt : std::optional(interval[1].get<double>() - mean)}
                .text();
          }};
}

inline std::string runs_table(const Json& runs) {
  sy::List<Column> columns = capacity_columns();
  columns.insert(columns.end(), {estimate_column("added loss (95%)", "loss_cost"),
                                 column("tokens/s", "tokens_per_second", 0),
                                 column("fixed-shape", "fixed_shape_tokens_per_second", 0)});
  return table(columns, runs);
}

inline std::string variants_table(const std::string& title, const Json& rows) {
  if (rows.empty()) return "";
  const auto name = [](const Json& row) {
    return plain(row["setting"]) + (row["look_ahead"] == true ? " (looks ahead)" : "");
  };
  return '\n' + table({{title, name},
                       capacity_columns()[0],
                       column("dropped", "dropped_share", 2, "%"),
                       estimate_column("added loss (95%)", "loss_cost"),
                       estimate_column("against the first table", "loss_change")},
                      rows);
}

/// Says for each factor whether spending its slots unevenly does better, and how to use that.
inline std::string uneven_verdicts(const sy::List<sy::CapacityVariant>& uneven) {
  std::string text;
  for (const sy::CapacityVariant& variant : uneven) {
    std::vector<double> factors;
    for (const sy::Capacity& capacity : variant.factors) factors.push_back(capacity.factor());
    const sy::Library like = variant.run.capacity.library();
    const std::string counting =
        like == sy::Library::megatron
            ? ""
            : fmt::format(" --like {} --group {}", name_of(like), name_of(variant.run.group));
    const bool is_better = !variant.change.may_be(0) && variant.change.mean < 0;
    text += fmt::format(
        "At {}, a factor for each layer {} one for all{}\n", variant.run.capacity.label(),
        variant.change.may_be(0) ? "cannot be told from"
        : is_better              ? "beats"
                                 : "is worse than",
        !is_better ? "." : fmt::format(": --layer-factors {}{}", fmt::join(factors, ","), counting));
  }
  return text;
}

inline std::string layers_table(const Json& layers, const sy::List<sy::Capacity>& capacities,
                                double max_dropped) {
  sy::List<Column> columns{column("layer", "name")};
  for (std::size_t i = 0; const sy::Capacity& capacity : capacities) {
    const auto share = [place = i++](const Json& row) {
      return fmt::format("{:.2f}%", 100 * row["dropped_share"][place].get<double>());
    };
    if (capacity != sy::dropless()) columns.push_back({"dropped at " + capacity.label(), share});
  }
  if (layers[0].contains("smallest_factor")) {
    columns.push_back(column(fmt::format("factor for {:g}%", 100 * max_dropped), "smallest_factor", 2));
    columns.push_back(column("busiest expert", "busiest", 2, "x"));
  }
  if (layers[0].contains("busiest_rank")) columns.push_back(column("busiest rank", "busiest_rank", 2, "x"));
  return '\n' + table(columns, layers);
}

/// One line for each run of layers that were read alike.
inline std::string understood_of(const sy::List<sy::RecordedLayer>& layers,
                                 const sy::RoutingOptions& routing) {
  const auto describe = [&](const sy::RecordedLayer& layer) {
    return fmt::format(
        "as {}, each with {} experts, {}, {} and {} real tokens, at top-{}. {}\n", axes_text(layer.axes),
        layer.experts, counted(layer.calls, "call"), counted(layer.sequences, "sequence"), layer.tokens,
        routing.top_k,
        layer.mask.empty()
            ? "There is no mask."
            : fmt::format("In the mask ({}), 1 is a real token and 0 is padding, of which there are {}.",
                          layer.mask, layer.padding));
  };
  std::string text;
  for (Index first = 0, end = 0; first < layers.size(); first = end) {
    while (end < layers.size() && describe(layers[end]) == describe(layers[first])) ++end;
    text += fmt::format("Read {} {}", counted(end - first, "layer"), describe(layers[first]));
  }
  return text;
}

/// Readings that are allowed, but are often a slip.
inline void note_doubts(const sy::RecordedLayer& layer, const sy::LogitsFiles& given, sy::Group group) {
  if (given.axes.empty() && layer.mask.empty() && layer.sequences > 1)
    note("The first axis was read as sequences. If it is layers, give --axes layers,tokens,experts");
  if (group == sy::Group::sequence && layer.sequences == layer.calls)
    note(
        "Each call was read as one sequence. If it has several, give a mask of [batch, length], or those "
        "axes");
  if (layer.experts > layer.tokens)
    note("There are more experts than tokens. If the logits are transposed, give --axes experts,tokens");
}

inline std::string logits_text(const Json& report, const sy::LogitsQuestion& question) {
  const Json& layers = report["layers"];
  const Json worst =
      *std::ranges::find_if(layers, [&](const Json& row) { return row["name"] == report["worst_layer"]; });
  std::string text =
      table(capacity_columns(), report["runs"]) +
      layers_table(layers, question.capacities, question.limit.share) +
      fmt::format("\nThe smallest factor that drops at most {:g}%{} is {}, which gives a capacity of {}.\n",
                  100 * question.limit.share, layers.size() > 1 ? " of all layers' choices" : "",
                  report["smallest_factor"].get<double>(), plain(report["at_smallest_factor"]["capacity"]));
  if (layers.size() > 1)
    text += fmt::format("The worst layer is {}, which needs {}.\n", plain(worst["name"]),
                        worst["smallest_factor"].get<double>());
  return text;
}

}  // namespace cli
