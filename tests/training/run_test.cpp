#include <chrono>
#include <csignal>
#include <fstream>
#include <thread>

#include <sys/resource.h>
#include <sys/wait.h>

#include <switchyard/training/run.hpp>

#include "support/catch.hpp"
#include "support/temporary_folder.hpp"
#include "support/values.hpp"
#include "training/small_run.hpp"

namespace switchyard::test::runs {

/// The log without its timings.
List<nlohmann::json> metrics(const fs::path& folder) {
  List<nlohmann::json> lines;
  std::ifstream file(folder / "metrics.jsonl");
  for (std::string line; std::getline(file, line);)
    lines.emplace_back(nlohmann::json::parse(line)).erase("seconds");
  return lines;
}

/// Runs `body` in a new process, which exits with 0, or with 1 after an Error whose message has `words`.
pid_t start_child(const std::function<void()>& body, const std::string& words = "") {
  const pid_t child = fork();
  if (child != 0) return child;
  try {
    body();
  } catch (const std::exception& error) {
    _exit(std::string(error.what()).contains(words) ? 1 : 2);
  }
  _exit(0);
}

int status_of(pid_t child) {
  int status = 0;
  waitpid(child, &status, 0);
  return WIFEXITED(status) ? WEXITSTATUS(status) : -WTERMSIG(status);
}

TEMPLATE_TEST_CASE("a stopped run resumes bit for bit", "", float, bfloat16) {
  const TrainerOptions training{.optimizer = optimizer_named(GENERATE("adamw", "adafactor")),
                                .accumulation = 2};
  const TemporaryFolder unbroken;
  const TemporaryFolder broken;
  run<TestType>({unbroken.path(), 12}, training);

  std::atomic<bool> stop = false;
  const auto stop_at_five = [&](const StepReport& report) { stop = report.step == 5; };
  CHECK(
      run<TestType>({.folder = broken.path(), .steps = 12, .stop = &stop, .on_step = stop_at_five}, training)
          .last_step == 5);
  CHECK(read_model_options(broken.path()).block.experts == 5);
  CHECK(run<TestType>({.folder = broken.path(), .steps = 12, .if_exists = IfExists::resume}, training)
            .first_step == 5);
  for (const char* file : {"model.safetensors", "checkpoint-12/optimizer.safetensors", "loss.svg",
                           "expert_load_decoder_1.svg"}) {
    CHECK((contents(broken.path() / file) == contents(unbroken.path() / file)));
  }
  CHECK(metrics(broken.path()) == metrics(unbroken.path()));
  CHECK(!exists(broken.path() / "checkpoint-5"));
}

TEST_CASE("a run that is killed again and again, during saves too, ends as an unbroken one") {
  const TemporaryFolder unbroken;
  const TemporaryFolder killed;
  RunOptions options{.folder = unbroken.path(),
                     .steps = 60,
                     .evaluate_every = 7,
                     .save_every = 2,
                     .if_exists = IfExists::resume};
  run(options);

  options.folder = killed.path();
  const fs::path staging = RunFolder::staging(killed.path());
  int kills = 0;
  int kills_in_saves = 0;
  for (int attempt = 0;; ++attempt) {
    // The child sets its own alarm some way into a step, so that it gets further on any machine.
    const pid_t child = start_child([&] {
      int steps = 0;
      options.on_step = [&](const StepReport&) {
        if (++steps != 1 + attempt % 4) return;
        std::thread([&] {
          while (attempt % 2 == 1 && !exists(staging)) std::this_thread::yield();
          std::this_thread::sleep_for(
              std::chrono::microseconds(RandomStream(1).below(attempt % 3 == 0 ? 200 : 8000, attempt)));
          kill(getpid(), SIGKILL);
        }).detach();
      };
      run(options);
    });
    const int status = status_of(child);
    if (status == 0) break;
    REQUIRE(status == -SIGKILL);
    ++kills;
    kills_in_saves += exists(staging) ? 1 : 0;
    if (exists(killed.path() / "config.json"))
      REQUIRE(count_parameters(load_model(killed.path()).weights()) > 0);
  }
  CHECK(kills >= 8);
  CHECK(kills_in_saves >= 2);
  CHECK((contents(killed.path() / "model.safetensors") == contents(unbroken.path() / "model.safetensors")));
  CHECK(metrics(killed.path()) == metrics(unbroken.path()));
}

TEST_CASE("a full disk and a diverging loss both leave the last good checkpoint") {
  const TemporaryFolder folder;
  run({folder.path(), 4});
  const std::string good = contents(folder.path() / "model.safetensors");
  const RunOptions longer{
      .folder = folder.path(), .steps = 8, .save_every = 1, .if_exists = IfExists::resume};

  const auto with_little_room = [&] {
    std::signal(SIGXFSZ, SIG_IGN);
    const rlimit limit{good.size() / 2, good.size() / 2};
    setrlimit(RLIMIT_FSIZE, &limit);
    run(longer);
  };
  CHECK(status_of(start_child(with_little_room, "cannot write")) == 1);

  Context context;
  Trainer<float> trainer(small_model(), {optimizer_named("adafactor")}, context);
  trainer.objective = [](const auto&, double, MatrixView<float> d_logits, Context&) {
    fill(d_logits, not_a_number);
    return 0.0;
  };
  CHECK_THROWS_WITH(train(trainer, hold_out(reversals(200)), longer), names("step 5 are not finite"));

  CHECK((contents(folder.path() / "model.safetensors") == good));
  CHECK(!exists(RunFolder::staging(folder.path())));
  CHECK(run(longer).first_step == 4);
}

TEST_CASE("weights that an update has wrecked are not saved") {
  const TemporaryFolder folder;
  CHECK_THROWS_WITH(
      run({.folder = folder.path(), .steps = 5, .save_every = 1}, {{.schedule = {.rate = 1e30}}}),
      names("diverged after step 1") && names("not finite"));
  CHECK(!RunFolder::latest_checkpoint(folder.path()));
}

TEST_CASE("a run does not resume on other frozen weights") {
  const TemporaryFolder folder;
  const auto tune = [&](std::uint64_t source) {
    Context context;
    Trainer<float> trainer(small_model(), random_weights<float>(ModelWeights::declare(small_model()), source),
                           {.freeze_experts = true}, context);
    return train(trainer, hold_out(reversals(100)),
                 {.folder = folder.path(), .steps = 2, .if_exists = IfExists::resume});
  };
  tune(1);
  CHECK_THROWS_WITH(tune(2), names("frozen_weights"));
  CHECK(tune(1).first_step == 2);
}

TEST_CASE("a run is never overwritten unasked, nor resumed under other settings") {
  const TemporaryFolder folder;
  folder.write("notes.txt", "mine");
  run({folder.path(), 2});
  const RunOptions resume{.folder = folder.path(), .steps = 3, .if_exists = IfExists::resume};
  CHECK_THROWS_WITH(run({folder.path(), 2}), names("already holds a run"));
  CHECK_THROWS_WITH(run(resume, {.optimizer = optimizer_named("adafactor"), .seed = 7}),
                    names("seed was 0 and is now 7"));
  CHECK_THROWS_WITH(run(resume, {optimizer_named("adafactor")}, 201),
                    names("data/examples was 190 and is now 191"));
  {
    const RunFolder other(folder.path(), IfExists::resume);
    CHECK_THROWS_WITH(run(resume), names("another run"));
  }
  CHECK(run({.folder = folder.path(), .steps = 1, .if_exists = IfExists::overwrite}).first_step == 0);
  CHECK(contents(folder.path() / "notes.txt") == "mine");

  folder.write("checkpoint-1/training.json", R"({"format_version": 3, "step": 1, "examples_seen": 16})");
  CHECK_THROWS_WITH(run(resume), names("format_version must be from 1 to 2"));
  fs::remove_all(folder.path() / "checkpoint-1");
  CHECK_THROWS_WITH(run(resume), names("no checkpoint to resume from"));
}

TEST_CASE("a run that is overwritten stays until the new one has a checkpoint") {
  const TemporaryFolder folder;
  run({.folder = folder.path(), .steps = 3});
  const auto state = [&] {
    return contents(folder.path() / "model.safetensors") + contents(folder.path() / "metrics.jsonl");
  };
  const std::string before = state();
  const fs::path tokens = folder.write("added_tokens.json", "{}");
  RunOptions again{.folder = folder.path(), .steps = 2, .if_exists = IfExists::overwrite};
  SECTION("if that fails") {
    again.on_step = [](const StepReport&) { throw Error("failed"); };
    CHECK_THROWS_WITH(run(again), "failed");
    CHECK(state() == before);
  }
  SECTION("if that is killed") {
    again.on_step = [](const StepReport&) { std::raise(SIGKILL); };
    waitpid(start_child([&] { run(again); }), nullptr, 0);
    CHECK_FALSE(exists(folder.path() / "checkpoint-3"));
    SECTION("and then resumed, which starts it again") {
      again.if_exists = IfExists::resume;
      again.on_step = [](const StepReport& report) { throw Error(concat("at step ", report.step)); };
      CHECK_THROWS_WITH(run(again), "at step 1");
      again.if_exists = IfExists::overwrite;
    }
    SECTION("and then not wanted") {
      CHECK_THROWS_WITH(run({.folder = folder.path()}), names("already holds a run"));
    }
  }
  CHECK(run({.folder = folder.path(), .steps = 3, .if_exists = IfExists::resume}).first_step == 3);
  CHECK(state() == before);

  CHECK(exists(tokens));

  again.on_step = {};
  run(again);
  CHECK_FALSE(exists(tokens));
  CHECK(RunFolder::latest_checkpoint(folder.path()) == folder.path() / "checkpoint-2");
  for (const auto& entry : fs::directory_iterator(folder.path()))
    CHECK(entry.path().filename().string()[0] != '.');
}

TEST_CASE("resuming an overwrite that was killed keeps the earlier run too") {
  const TemporaryFolder folder;
  run({.folder = folder.path(), .steps = 3});
  const std::string before = contents(folder.path() / "model.safetensors");
  waitpid(start_child([&] {
            run({.folder = folder.path(), .if_exists = IfExists::overwrite, .on_step = [](const StepReport&) {
                   std::raise(SIGKILL);
                 }});
          }),
          nullptr, 0);
  CHECK(run({.folder = folder.path(), .steps = 2, .if_exists = IfExists::resume}).first_step == 0);
  const fs::path kept = folder.path() / "replaced-run";
  CHECK((contents(kept / "model.safetensors") == before));
  CHECK(run({.folder = kept, .steps = 4, .if_exists = IfExists::resume}).first_step == 3);
}

TEST_CASE("a run resumes with settings of the caller's own that are named like ours") {
  const TemporaryFolder folder;
  const nlohmann::json own = {{"top_k", "all"}, {"corpus", {{"format_version", "2b"}}}};
  run({.folder = folder.path(), .steps = 1, .identity = own});
  CHECK(
      run({.folder = folder.path(), .steps = 2, .if_exists = IfExists::resume, .identity = own}).first_step ==
      1);
}

TEST_CASE("a damaged training.json is refused by name") {
  const TemporaryFolder folder;
  run({.folder = folder.path(), .steps = 2});
  const fs::path file = folder.path() / "checkpoint-2/training.json";
  const nlohmann::json whole = JsonObject::read(file).values();
  const List<std::pair<std::string, nlohmann::json>> edits{{"/recipe", 3},
                                                           {"/recipe", nlohmann::json::object()},
                                                           {"/recipe/model/switchyard/format_version", "5"},
                                                           {"/step", 3}};
  nlohmann::json faster = whole;
  faster["recipe"]["schedule"]["rate"] = 1;
  write_json(file, faster);
  CHECK_THROWS_WITH(optimizer_of_run(file.parent_path()),
                    names("training.json") && names("recipe is damaged"));
  for (const auto& [place, value] : edits) {
    nlohmann::json damaged = whole;
    damaged[nlohmann::json::json_pointer(place)] = value;
    write_json(file, damaged);
    CHECK_THROWS_WITH(run({.folder = folder.path(), .steps = 4, .if_exists = IfExists::resume}),
                      names("training.json") && names(place.substr(place.rfind('/') + 1)));
  }
}

}  // namespace switchyard::test::runs
