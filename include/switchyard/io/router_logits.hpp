// Router logits of any number of layers and calls, from the files that people record them in.
#pragma once

#include <filesystem>
#include <memory>
#include <optional>
#include <string>

#include <switchyard/io/logits/array_files.hpp>
#include <switchyard/io/logits/logits_array.hpp>

namespace switchyard {

struct LogitsFiles {
  /// .npy, .npz or safetensors. Each array is a layer, or has an axis of layers.
  List<std::filesystem::path> files{};
  /// 1 for a real token and 0 for padding. Unset: an array called mask or attention_mask, if there is one.
  std::optional<std::filesystem::path> mask{};
  /// Empty: [tokens, experts]. Three axes are known only by a mask's shape, or by `has_sequences`.
  List<Axis> axes{};
  bool has_sequences = false;
};

/// One layer of them. No two of its calls ever share slots.
struct RecordedLayer {
  std::string name;
  List<Axis> axes{};
  std::string mask{};  ///< Its name, if there is one.
  Index calls = 0;     ///< Those with a real token.
  Index sequences = 0;
  Index tokens = 0;  ///< The real ones.
  Index padding = 0;
  Index experts = 0;
  List<List<Index>> requests{};  ///< [calls, experts]
  StatisticsAt at{};

  /// The load of each call's busiest rank over an even share, where ranks own equal runs of the experts.
  [[nodiscard]] double busiest_rank(Index ranks) const {
    Index busiest = 0;
    Index all = 0;
    for (const List<Index>& call : requests) {
      busiest += busiest_rank_requests(call, ranks);
      all += busiest_rank_requests(call, 1);
    }
    return as_double(busiest * ranks) / as_double(all);
  }
};

namespace detail {

inline List<Axis> axes_of(const NamedArray& logits, const LogitsFiles& given,
                          const std::optional<NamedArray>& mask) {
  const List<Index>& shape = logits.shape;
  if (!given.axes.empty()) return given.axes;
  if (shape.size() == 2) return {Axis::tokens, Axis::experts};
  require(shape.size() == 3, logits.name, "it has the shape ", shape_text(shape),
          ": name its axes, as in --axes layers,batch,length,experts");
  if (mask && mask->shape.size() == 2 && shape[0] > 1 && mask->shape[0] * mask->shape[1] == shape[1])
    return {Axis::layers, Axis::tokens, Axis::experts};
  require(mask || given.has_sequences || shape[0] == 1, logits.name, "its three axes could be ", shape[0],
          " layers of ", shape[1], " tokens (--axes layers,tokens,experts), or one layer with ", shape[0],
          " sequences of ", shape[1],
          " (--axes batch,length,experts). The two give different advice, so say which");
  return {Axis::batch, Axis::length, Axis::experts};
}

/// Only rerouting needs the logits again, so otherwise just the requests are kept.
inline void route_calls(const LogitsArray& array, Index number, const RoutingOptions& options,
                        RecordedLayer& layer, Context& context) {
  Demand demand;
  const auto kept = std::make_shared<List<RecordedRouting>>();
  for (Index call = 0; call < array.size(Axis::calls); ++call) {
    const TokenLayout layout = array.layout(call);
    layer.padding += layout.rows() - layout.tokens();
    if (layout.tokens() == 0) continue;
    ++layer.calls;
    layer.sequences += layout.sequences();
    layer.tokens += layout.tokens();
    RecordedRouting routing = array.routing(number, call, context);
    routing.add_to(demand, options, context);
    layer.requests.push_back(routing.at(dropless(), options, context).requests);
    if (options.reroute_rounds > 0) kept->push_back(std::move(routing));
  }
  require(layer.tokens > 0, "logits", "there is no real token");
  layer.at = demand;
  if (kept->empty()) return;
  layer.at = [kept, options, &context](const Capacity& capacity) {
    RoutingStatistics all;
    for (const RecordedRouting& call : *kept) all += call.at(capacity, options, context);
    return all;
  };
}

inline bool is_mask(const ArrayEntry& entry) { return entry.key == "mask" || entry.key == "attention_mask"; }

inline NamedArray read_mask(const std::filesystem::path& file) {
  List<ArrayEntry> entries = arrays_in(file);
  if (entries.size() > 1) std::erase_if(entries, std::not_fn(is_mask));
  require(entries.size() == 1, file.string(),
          "expected one array, or one that is called mask or attention_mask");
  return entries[0].open();
}

}  // namespace detail

/// The layers in the order of the files. `context` must outlive them.
inline List<RecordedLayer> read_recorded_layers(const LogitsFiles& given, const RoutingOptions& options,
                                                Context& context) {
  require(!given.files.empty(), "logits", "no file was given");
  List<RecordedLayer> layers;
  for (const std::filesystem::path& file : given.files) {
    List<detail::ArrayEntry> entries = detail::arrays_in(file);
    std::optional<detail::NamedArray> mask;
    if (given.mask || std::ranges::any_of(entries, detail::is_mask))
      mask = detail::read_mask(given.mask.value_or(file));
    std::erase_if(entries, detail::is_mask);
    require(!entries.empty(), file.string(), "it has a mask, and no logits");
    for (const detail::ArrayEntry& entry : entries) {
      const detail::NamedArray logits = entry.open();
      require(!entry.key.contains("mask"), logits.name,
              "its name suggests a mask: call that mask or attention_mask, with 1 for a real token");
      const List<Axis> axes = detail::axes_of(logits, given, mask);
      const detail::LogitsArray array(logits, axes, mask);
      const bool names_file = given.files.size() > 1 || (entry.key.empty() && array.size(Axis::layers) == 1);
      for (Index number = 0; number < array.size(Axis::layers); ++number) {
        List<std::string> words{names_file ? file.string() : "", entry.key,
                                array.size(Axis::layers) > 1 ? concat("layer ", number) : ""};
        std::erase(words, "");
        RecordedLayer& layer = layers.emplace_back(RecordedLayer{.name = listed(words),
                                                                 .axes = axes,
                                                                 .mask = mask ? mask->name : "",
                                                                 .experts = array.size(Axis::experts)});
        try {
          detail::route_calls(array, number, options, layer, context);
        } catch (const Error& error) {
          fail(array.size(Axis::layers) > 1 ? concat(logits.name, ", layer ", number) : logits.name,
               error.what());
        }
      }
    }
  }
  return layers;
}

}  // namespace switchyard
