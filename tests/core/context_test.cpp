#include <atomic>
#include <chrono>
#include <optional>
#include <stdexcept>
#include <thread>

#include <sys/wait.h>

#include <switchyard/core/context.hpp>

#include "support/catch.hpp"

namespace switchyard::test {
namespace {

TEST_CASE("parallel_for runs each task once, and no two at a time on one worker") {
  const Index threads = GENERATE(1, 2, 7);
  Context context({.threads = threads});
  std::vector<std::atomic<int>> busy(static_cast<std::size_t>(threads));
  std::atomic<int> clashes = 0;
  for (Index tasks = 0; tasks < 100; ++tasks) {
    List<int> runs(tasks);
    context.parallel_for(tasks, [&](Index task, Index worker) {
      std::atomic<int>& users = busy.at(static_cast<std::size_t>(worker));
      clashes += users++;
      ++runs[task];
      --users;
    });
    REQUIRE(runs == List<int>(tasks, 1));
  }
  CHECK(clashes == 0);
}

TEST_CASE("a task that uses its own context gets an error, and does not wait for ever") {
  Context context({.threads = 2});
  Context other({.threads = 1});
  CHECK_THROWS_WITH(
      context.parallel_for(8, [&](Index, Index) { std::ignore = context.scratch().array<int>(1); }),
      names("give the task another context"));
  CHECK_NOTHROW(context.parallel_for(8, [&](Index, Index) { std::ignore = other.scratch().array<int>(1); }));
  CHECK_NOTHROW(context.scratch());
}

TEST_CASE("the exception of the lowest task reaches the caller, and the pool goes on working") {
  Context context({.threads = GENERATE(1, 4)});
  const auto fails_from_30 = [](Index task, Index /*worker*/) {
    if (task >= 30) throw std::range_error(concat("task ", task));
  };
  for (int job = 0; job < 50; ++job) REQUIRE_THROWS_WITH(context.parallel_for(100, fails_from_30), "task 30");
  std::atomic<Index> sum = 0;
  context.for_each_row(1000, 500, [&](Index row) { sum += row; });
  CHECK(sum == 499'500);
}

TEST_CASE("a context runs on the host's parallel_for, however that orders its calls") {
  const bool has_threads = GENERATE(false, true);
  Index widest = 0;
  Context context({.threads = 3, .parallel_for = [&](Index count, FunctionRef<void(Index)> body) {
                     widest = std::max(widest, count);
                     std::vector<std::thread> threads;
                     for (Index i = count; i-- > 0;)
                       has_threads ? void(threads.emplace_back(body, i)) : body(i);
                     for (std::thread& thread : threads) thread.join();
                   }});
  for (const Index tasks : {0, 1, 2, 100}) {
    List<int> runs(tasks);
    List<Index> by_worker(3);
    context.parallel_for(tasks, [&](Index task, Index worker) {
      ++runs[task];
      ++by_worker.at(static_cast<std::size_t>(worker));
    });
    CHECK(runs == List<int>(tasks, 1));
    CHECK(widest == (tasks < 2 ? 0 : std::min<Index>(tasks, 3)));
  }
  const auto fails_from_30 = [](Index task, Index /*worker*/) {
    if (task >= 30) throw std::range_error(concat("task ", task));
  };
  CHECK_THROWS_WITH(context.parallel_for(100, fails_from_30), "task 30");
  CHECK(context.options_for_one_of(1).threads == 1);
}

TEST_CASE("a host's parallel_for that does no work is an error, and not a wrong result") {
  Context context({.threads = 2, .parallel_for = [](Index, FunctionRef<void(Index)>) {}});
  CHECK_THROWS_WITH(context.parallel_for(5, [](Index, Index) {}), names("work undone"));
}

TEST_CASE("scratch memory is aligned, distinct while in use, and handed out again") {
  Context context;
  const float* first = nullptr;
  {
    Scratch outer = context.scratch();
    first = outer.array<float>(100);
    Scratch inner = context.scratch();
    CHECK(inner.array<float>(100) != first);
  }
  CHECK(reinterpret_cast<std::uintptr_t>(first) % 64 == 0);
  CHECK(context.scratch().array<float>(50) == first);
}

TEST_CASE("after a fork, a context works in both processes, and can be destroyed in the child") {
  const bool is_used_again = GENERATE(true, false);
  std::optional<Context> context(ContextOptions{.threads = 3});
  const auto adds_up = [&] {
    std::atomic<Index> sum = 0;
    context->for_each_row(1000, 500, [&](Index row) { sum += row; });
    return sum == 499'500;
  };
  REQUIRE(adds_up());
  std::this_thread::sleep_for(std::chrono::milliseconds(GENERATE(0, 100)));  // the workers poll, then sleep
  const pid_t child = fork();
  if (child == 0) {
    alarm(60);
    const bool is_right = !is_used_again || adds_up();
    context.reset();
    _exit(is_right ? 0 : 1);
  }
  int status = -1;
  waitpid(child, &status, 0);
  CHECK(status == 0);
  CHECK(adds_up());
}

#ifdef __linux__
TEST_CASE("a worker that has slept may use all the caller's processors again") {
  const List<Index> allowed = detail::allowed_processors();
  Context context({.threads = 2});
  for (int call = 0; call < 3; ++call) {
    List<List<Index>> seen(2);
    std::atomic<int> started = 0;
    context.parallel_for(2, [&](Index task, Index /*worker*/) {
      seen[task] = detail::allowed_processors();
      for (++started; started < 2;) std::this_thread::yield();  // so that each thread takes one task
    });
    CHECK(seen == List<List<Index>>(2, allowed));
    std::this_thread::sleep_for(std::chrono::milliseconds(30));
  }
}
#endif

TEST_CASE("a context refuses a bad thread count") {
  CHECK_THROWS_WITH(Context({.threads = 0}), names("threads must be from 1 to 4096, got 0"));
  CHECK_THROWS_WITH(Context({.threads = 5000}), names("got 5000"));
}

}  // namespace
}  // namespace switchyard::test
