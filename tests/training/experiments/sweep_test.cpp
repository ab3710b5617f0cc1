#include <switchyard/training/sweep_report.hpp>

#include "support/catch.hpp"
#include "support/small_training.hpp"
#include "support/temporary_folder.hpp"

namespace switchyard::test::sweeps {

TEST_CASE("a grid has each distinct setting once, named by what sets it apart") {
  const List<Setting> settings =
      SweepGrid{.experts = {std::nullopt, 4, 4}, .capacities = {factor(1), dropless()}}.settings();
  List<std::string> labels;
  for (const Setting& setting : settings) labels.push_back(label_among(setting, settings));
  CHECK(labels == List<std::string>{"dense", "4 experts, factor 1", "4 experts, dropless"});
}

TEST_CASE("equal slots give every top_k the capacity of top-1") {
  const SweepGrid grid{
      .capacities = {factor(GENERATE(1.0, 1.1, 1.25, 2.0))}, .top_ks = {1, 2, 3, 7}, .equal_slots = true};
  for (const Setting& setting : grid.settings()) {
    for (const Index tokens : {800, 801, 2048})
      CHECK(setting.capacity.per_expert(tokens, 8, setting.top_k) ==
            grid.capacities[0].per_expert(tokens, 8));
  }
}

TEST_CASE("a speed-up compares the steps at which the mean curves reach the baseline's final loss") {
  const auto with_losses = [](const List<List<double>>& seeds) {
    SettingResult result;
    for (const List<double>& losses : seeds) {
      History& history = result.runs.emplace_back().history;
      for (Index i = 0; i < losses.size(); ++i) history.add_heldout(100 * i, losses[i]);
    }
    return result;
  };
  const SettingResult baseline = with_losses({{5, 4, 3.5, 3}});
  CHECK(speed_up_in_steps(baseline, baseline) == 1);
  CHECK(speed_up_in_steps(with_losses({{5, 3, 2, 2}, {5, 4, 3, 2}}), baseline) == 2);
  CHECK_FALSE(speed_up_in_steps(with_losses({{5, 4, 4, 3.1}}), baseline));
  CHECK_FALSE(speed_up_in_steps(with_losses({{5, 2, 2, 2}}), baseline));
  CHECK(Spread::of({1, 2, 3}).deviation == 1);
  CHECK_FALSE(Spread::of({1}).deviation);
}

TEST_CASE("a stopped sweep trains only what is missing, and ends as an unbroken one does") {
  Context context;
  const DataSplit data = hold_out(reversals(200));
  const List<Setting> settings =
      SweepGrid{.experts = {std::nullopt, 3}, .precisions = {Precision::float32, Precision::bfloat16}}
          .settings();
  std::atomic<bool> stop = false;
  Index steps = 0;
  const auto sweep = [&](const TemporaryFolder& folder, Index stop_at) {
    stop = false;
    steps = 0;
    const auto count = [&](const StepReport& /*report*/) { stop = ++steps == stop_at; };
    const RunOptions run{
        .folder = folder.path(), .steps = 6, .evaluate_every = 2, .stop = &stop, .on_step = count};
    return run_sweep(settings, {small_model(), {optimizer_named("adafactor")}, 2, run}, data, context);
  };
  const auto without_times = [](const List<SettingResult>& results) {
    nlohmann::ordered_json rows = to_json(results);
    for (auto& row : rows)
      row["tokens_per_second"] = row["fixed_shape_tokens_per_second"] = row["speed_up_in_time"] = 0;
    return rows;
  };

  const TemporaryFolder folder;
  CHECK(sweep(folder, 15).empty());
  const auto resumed = without_times(sweep(folder, -1));
  CHECK(steps == 4 * 2 * 6 - 15);
  CHECK(resumed == without_times(sweep(TemporaryFolder(), -1)));
  CHECK(resumed[0]["dropped_share"].is_null());
  CHECK(resumed[2]["heldout_loss_deviation"] > 0);
  CHECK(resumed[2]["heldout_loss"] != resumed[3]["heldout_loss"]);
}

TEST_CASE("a run that diverges is counted, and the sweep goes on") {
  Context context;
  const TemporaryFolder folder;
  const List<SettingResult> results = run_sweep(SweepGrid{.initial_scales = {1e40, 0.1}}.settings(),
                                                {small_model(), {}, 1, {.folder = folder.path(), .steps = 2}},
                                                hold_out(reversals(50)), context);
  write_sweep_report(folder.path(), results);
  const auto rows = to_json(results);
  CHECK(rows[0]["diverged"] == 1);
  CHECK(rows[0]["heldout_loss"].is_null());
  CHECK(rows[1]["seeds"] == 1);
}

TEST_CASE("text in a CSV file stays one field") {
  CHECK(to_csv(nlohmann::ordered_json::parse(R"([{"a,b": -1, "c": [1, 2]}, {"c": "=1+1", "a,b": 4}])")) ==
        "\"a,b\",c\n-1,\"[1,2]\"\n4,\"'=1+1\"\n");
  CHECK(to_csv(nlohmann::ordered_json::parse(R"([{"a": "x, \"y\"", "b": null, "c": 0.5}])")) ==
        "a,b,c\n\"x, \"\"y\"\"\",,0.5\n");
}

}  // namespace switchyard::test::sweeps
