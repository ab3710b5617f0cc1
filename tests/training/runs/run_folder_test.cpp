// A run never replaces, deletes or resumes from a file that it did not write.
#include <fstream>
#include <set>
#include <thread>

#include <switchyard/io/files/report.hpp>

#include "io/tokenizers/cases.hpp"
#include "support/catch.hpp"
#include "support/temporary_folder.hpp"
#include "training/small_run.hpp"

namespace switchyard::test::runs {
namespace {

RunOptions resuming(const TemporaryFolder& folder, Index steps = 4) {
  return {.folder = folder.path(), .steps = steps, .if_exists = IfExists::resume};
}

RunOptions before_any_step(RunOptions options) {
  options.on_step = [](const StepReport&) { throw Error("it began to train"); };
  return options;
}

TEST_CASE("resuming refuses a file of the run's that something else has replaced, until it is moved away") {
  const TemporaryFolder folder;
  const TemporaryFolder other;
  run({folder.path(), 2});
  run({other.path(), 2}, {.optimizer = optimizer_named("adafactor"), .seed = 1});
  const std::string name =
      GENERATE("model.safetensors", "metrics.jsonl", "config.json", "tokenizer_config.json", "spiece.model",
               "loss.svg", "expert_load_mine.svg");
  const bool is_of_a_like_run = GENERATE(false, true) && (name.starts_with("m"));
  const std::string foreign = is_of_a_like_run ? contents(other.path() / name)
                                               : R"({"step": 1, "loss": 2.5})"
                                                 "\n";
  const fs::path file = folder.write(name, foreign);
  CHECK_THROWS_WITH(run(before_any_step(resuming(folder))),
                    names(file.string() + ": ") && names("move it away"));
  CHECK((contents(file) == foreign));
  fs::remove(file);
  CHECK(run(resuming(folder)).first_step == 2);
}

TEST_CASE("a log with no checkpoint is replaced only if a run has written it") {
  const TemporaryFolder folder;
  const std::string foreign = GENERATE("{\"epoch\": 1, \"loss\": 2}\n", "{\"step\": 1}", "step,loss\n1,2\n");
  const fs::path log = folder.write("metrics.jsonl", foreign);
  CHECK_THROWS_WITH(run(resuming(folder)), names("metrics.jsonl: is not the log"));
  CHECK(contents(log) == foreign);
  folder.write("metrics.jsonl", "{\"heldout_dropped_share\":0,\"heldout_loss\":3,\"step\":0}\n{\"balance_l");
  CHECK(run(resuming(folder)).last_step == 4);
}

TEST_CASE("lines that something else has added to the log are not cut off") {
  const TemporaryFolder folder;
  run({folder.path(), 2});
  std::ofstream(folder.path() / "metrics.jsonl", std::ios::app) << "{\"step\": 3, \"bleu\": 20}\n";
  CHECK_THROWS_WITH(run(resuming(folder)), names("metrics.jsonl: is not the log"));
}

TEST_CASE("a checkpoint whose files have changed is not resumed") {
  const TemporaryFolder folder;
  run({folder.path(), 2});
  const fs::path file = folder.path() / GENERATE("model.safetensors", "checkpoint-2/optimizer.safetensors");
  std::string bytes = contents(file);
  bytes[bytes.size() - 3] ^= 1;
  std::ofstream(file, std::ios::binary) << bytes;  // in place, and so through the hard link
  CHECK_THROWS_WITH(run(resuming(folder)), names(file.filename().string() + ": is not as the run saved it"));
  CHECK((contents(file) == bytes));
}

TEST_CASE("a file that is replaced during a run is kept, and so is the run's progress") {
  const TemporaryFolder folder;
  RunOptions options = resuming(folder, 6);
  options.save_every = 2;
  options.on_step = [&](const StepReport& report) {
    if (report.step == 3) std::ofstream(folder.path() / "generation_config.json") << "mine";
  };
  CHECK_THROWS_WITH(run(options), names("generation_config.json: this run did not write it"));
  CHECK(contents(folder.path() / "generation_config.json") == "mine");
  fs::remove(folder.path() / "generation_config.json");
  CHECK(run(options).first_step == 4);
}

TEST_CASE("another tool's checkpoint is noticed before training, and is never touched") {
  const TemporaryFolder folder;
  const fs::path theirs =
      folder.write(GENERATE("checkpoint-250/trainer_state.json", "checkpoint-1/training.json"), "{}");
  const IfExists if_exists = GENERATE(IfExists::refuse, IfExists::resume, IfExists::overwrite);
  CHECK_THROWS_WITH(run(before_any_step({.folder = folder.path(), .if_exists = if_exists})),
                    names(theirs.parent_path().string() + ": is another tool's checkpoint"));
  CHECK(contents(theirs) == "{}");
}

TEST_CASE("an adapter is neither deleted nor left to be merged into another model") {
  const TemporaryFolder folder;
  const fs::path adapter = folder.write("adapter_config.json", "{}");
  CHECK_THROWS_WITH(run({.folder = folder.path(), .if_exists = IfExists::overwrite}),
                    names("move the adapter away"));
  CHECK(exists(adapter));
}

TEST_CASE("what a user has put into a checkpoint outlives it") {
  const TemporaryFolder folder;
  run({folder.path(), 2});
  const std::string name = GENERATE("answers.txt", "tokenizer.json");
  folder.write("checkpoint-2/" + name, "mine");
  run({.folder = folder.path(), .steps = 3, .if_exists = GENERATE(IfExists::resume, IfExists::overwrite)});
  CHECK_FALSE(exists(folder.path() / "checkpoint-2"));
  CHECK(contents(folder.path() / "from-checkpoint-2" / name) == "mine");
  CHECK_FALSE(exists(folder.path() / name));
}

TEST_CASE("a run's folder has its tokenizer.json, and guards it like its other files") {
  const TemporaryFolder folder;
  RunOptions options = resuming(folder, 2);
  options.tokenizer = tokenizer_case("qwen");
  run(options);
  options.steps = 4;
  run(options);
  CHECK_FALSE(exists(folder.path() / "from-checkpoint-2"));
  CHECK(Tokenizer::from_folder(folder.path()).encode("one <tool>") ==
        tokenizer_case("qwen").encode("one <tool>"));
  folder.write("tokenizer.json", "mine");
  CHECK_THROWS_WITH(run(options), names("tokenizer.json: this run did not write it"));
}

TEST_CASE("weights that are written to during a run are not taken for the run's") {
  const TemporaryFolder folder;
  RunOptions options = resuming(folder);
  options.save_every = 2;
  options.on_step = [&](const StepReport& report) {
    if (report.step != 3) return;
    std::this_thread::sleep_for(std::chrono::milliseconds(20));  // the clock of files ticks coarsely
    std::fstream(folder.path() / "model.safetensors", std::ios::in | std::ios::out) << "mine";
  };
  CHECK_THROWS_WITH(run(options), names("model.safetensors: this run did not write it"));
}

TEST_CASE("a checkpoint that the user has brought back is left alone") {
  const TemporaryFolder folder;
  const TemporaryFolder backup;
  run({folder.path(), 2});
  fs::copy(folder.path() / "checkpoint-2", backup.path());
  run(resuming(folder));
  fs::copy(backup.path(), folder.path() / "checkpoint-2");
  CHECK(run(resuming(folder, 6)).first_step == 4);
  CHECK(exists(folder.path() / "checkpoint-2/model.safetensors"));
  CHECK_FALSE(exists(folder.path() / "checkpoint-4"));
}

TEST_CASE("files that appear after a killed overwrite cost neither themselves nor the earlier run") {
  const TemporaryFolder folder;
  const fs::path earlier = folder.write(".replaced/model.safetensors", "the earlier run");
  folder.write("model.safetensors", "mine");
  if (GENERATE(true, false)) folder.write("config.json", "{}");
  CHECK_THROWS_WITH(run({.folder = folder.path(), .if_exists = GENERATE(IfExists::refuse, IfExists::resume)}),
                    names("holds"));
  CHECK(contents(folder.path() / "model.safetensors") == "mine");
  CHECK(contents(folder.path() / "replaced-run" / earlier.filename()) == "the earlier run");
}

TEST_CASE("a log that is replaced during a run is not written into") {
  const TemporaryFolder folder;
  const bool in_place = GENERATE(true, false);
  RunOptions options = resuming(folder);
  options.on_step = [&](const StepReport&) {
    if (!in_place) fs::remove(folder.path() / "metrics.jsonl");
    std::ofstream(folder.path() / "metrics.jsonl") << "mine\n";
  };
  CHECK_THROWS_WITH(run(options), names("metrics.jsonl: is not the log"));
  CHECK(contents(folder.path() / "metrics.jsonl") == "mine\n");
}

TEST_CASE("another command's plot is not taken for the run's") {
  const TemporaryFolder folder;
  run({folder.path(), 2});
  folder.write("drops.svg", to_svg(drops_plot("Tokens that found no slot", {{"1.25"}})));
  CHECK_THROWS_WITH(run(resuming(folder)), names("drops.svg: this run did not write it"));
}

TEST_CASE("reports that are written to one folder at once are all kept, each in one piece") {
  const TemporaryFolder folder;
  constexpr Index reports = 8;
  {
    List<std::jthread> writers;
    for (Index i = 0; i < reports; ++i)
      writers.emplace_back(
          [&, i] { write_report(folder.path(), {{"a.csv", concat(i)}, {"b.svg", concat(i)}}); });
  }
  std::set<std::string> found;
  for (Index i = 0; i < reports; ++i) {
    const fs::path set = i == 0 ? folder.path() : folder.path() / concat("earlier-", i);
    CHECK(contents(set / "a.csv") == contents(set / "b.svg"));
    found.insert(contents(set / "a.csv"));
  }
  CHECK(std::ssize(found) == reports);
}

}  // namespace
}  // namespace switchyard::test::runs
