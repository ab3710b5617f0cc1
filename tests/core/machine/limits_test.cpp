#include <switchyard/core/machine/limits.hpp>

#include "support/catch.hpp"
#include "support/temporary_folder.hpp"

namespace switchyard::test {
namespace {

TEST_CASE("the tightest limit of a control group and of those above it counts") {
  const TemporaryFolder root;
  const auto groups = [&] { return detail::ControlGroups(root.path()); };
  CHECK(groups().processors().amount > 1e100);
  SECTION("in version 2") {
    root.write("proc/self/cgroup", "0::/jobs/7/step\n");
    root.write("sys/fs/cgroup/jobs/7/step/cpu.max", "max 100000\n");
    root.write("sys/fs/cgroup/jobs/7/cpu.max", "250000 100000\n");
    root.write("sys/fs/cgroup/jobs/cpu.max", "800000 100000\n");
    root.write("sys/fs/cgroup/jobs/7/step/memory.max", "3000000000\n");
    root.write("sys/fs/cgroup/jobs/memory.max", "max\n");
    CHECK(groups().processors().folder == root.path() / "sys/fs/cgroup/jobs/7");
  }
  SECTION("in version 1, from a container that sees its own group at the top") {
    root.write("proc/self/cgroup", "5:cpuset:/other\n4:memory:/docker/a\n3:cpu,cpuacct:/docker/a\n0::/\n");
    root.write("sys/fs/cgroup/cpu/other/cpu.cfs_quota_us", "1000\n");
    root.write("sys/fs/cgroup/cpu/cpu.cfs_period_us", "20000\n");
    root.write("sys/fs/cgroup/cpu/cpu.cfs_quota_us", "-1\n");
    CHECK(groups().processors().amount > 1e100);
    root.write("sys/fs/cgroup/cpu/cpu.cfs_quota_us", "50000\n");
    root.write("sys/fs/cgroup/memory/memory.limit_in_bytes", "3000000000\n");
  }
  CHECK(groups().processors().amount == 2.5);
  CHECK(groups().memory().amount == 3e9);
}

TEST_CASE("threads follow the processors and the quota, and there is always one") {
  CHECK(detail::threads_for(64, 2.5) == 3);
  CHECK(detail::threads_for(64, 2) == 2);
  CHECK(detail::threads_for(2.5, 1e300) == 2);
  CHECK(detail::threads_for(0.25, 0.1) == 1);
}

}  // namespace
}  // namespace switchyard::test
