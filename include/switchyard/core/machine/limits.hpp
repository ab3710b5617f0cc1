// The processors and the memory that this process may use, which in a container are not the machine's.
#pragma once

#include <algorithm>
#include <array>
#include <cmath>
#include <cstdio>
#include <cstdlib>
#include <limits>
#include <string>
#include <string_view>
#include <thread>

#include <unistd.h>
#ifdef __linux__
#include <sched.h>
#endif

#include <switchyard/core/basics/compiled.hpp>
#include <switchyard/core/basics/list.hpp>

namespace switchyard {
namespace detail {

/// What a Linux control group allows, where that group or one above it sets a limit.
struct GroupLimit {
  double amount = std::numeric_limits<double>::max();
  std::string folder{};  ///< Of the group that sets it. All processes in that group share the amount.
};

/// Reads both versions of the control groups' files, from their usual places below `root`.
class ControlGroups {
 public:
  [[gnu::cold, gnu::noinline]] explicit ControlGroups(const std::string& root = "")
      : mount_(concat(root, "/sys/fs/cgroup")), memberships_(text_of(root, "proc/self/cgroup")) {}

  /// In processors: the time allowed in each period, over the period.
  [[nodiscard]] GroupLimit processors() const {
    return tightest("cpu", [](const std::string& folder) {
      // A group has the file of version 2, or the two of version 1.
      const std::string both = concat(text_of(folder, "cpu.max"), text_of(folder, "cpu.cfs_quota_us"),
                                      text_of(folder, "cpu.cfs_period_us"));
      char* rest = nullptr;
      const double quota = std::strtod(both.c_str(), &rest);
      return quota / std::max(1.0, std::strtod(rest, nullptr));
    });
  }

  /// In bytes.
  [[nodiscard]] GroupLimit memory() const {
    return tightest("memory", [](const std::string& folder) {
      return std::strtod(
          concat(text_of(folder, "memory.max"), text_of(folder, "memory.limit_in_bytes")).c_str(), nullptr);
    });
  }

 private:
  /// Empty where there is no such file.
  [[gnu::cold, gnu::noinline]] static std::string text_of(const std::string& folder, const char* name) {
    std::array<char, 4096> text;
    std::FILE* file = std::fopen(concat(folder, '/', name).c_str(), "re");
    if (file == nullptr) return "";
    const std::size_t size = std::fread(text.data(), 1, text.size(), file);
    std::fclose(file);
    return {text.data(), size};
  }

  /// A membership is a line "number:controllers:/group", with no controllers in version 2. A container often
  /// sees its own group at the top, where the walk upwards ends. "max" and −1 read as no limit.
  [[gnu::cold, gnu::noinline]] GroupLimit tightest(const std::string& controller,
                                                   double (*limit_in)(const std::string&)) const {
    GroupLimit limit;
    for (std::string_view rest = memberships_; rest.contains('\n'); rest.remove_prefix(rest.find('\n') + 1)) {
      std::string_view line = rest.substr(0, rest.find('\n'));
      line.remove_prefix(line.find(':') + 1);
      const std::string controllers(line.substr(0, line.find(':')));
      if (!controllers.empty() && !concat(',', controllers, ',').contains(concat(',', controller, ',')))
        continue;
      const std::string top = controllers.empty() ? mount_ : concat(mount_, '/', controller);
      for (std::string folder = concat(top, line.substr(line.find(':') + 1)); folder.size() >= top.size();
           folder.erase(folder.rfind('/'))) {
        const double amount = limit_in(folder);
        if (amount > 0 && amount <= limit.amount) limit = {amount, folder};
      }
    }
    return limit;
  }

  std::string mount_;
  std::string memberships_;
};

/// Read once, since each call without a context asks for it.
template <class Groups = ControlGroups>
const GroupLimit& processor_quota() {
  static const GroupLimit quota = Groups().processors();
  return quota;
}

/// The numbers of the processors in this thread's affinity mask.
template <class Numbers = List<Index>>
[[gnu::cold]] Numbers allowed_processors() {
  Numbers processors;
#ifdef __linux__
  cpu_set_t mask;
  const bool has_mask = sched_getaffinity(0, sizeof mask, &mask) == 0;
  for (std::size_t i = 0; has_mask && processors.size() < CPU_COUNT(&mask); ++i) {
    if (CPU_ISSET(i, &mask)) processors.push_back(static_cast<Index>(i));
  }
  if (has_mask) return processors;
#endif
  while (processors.size() < Index{std::thread::hardware_concurrency()})
    processors.push_back(processors.size());
  return processors;
}

/// For a share of the processors and of a quota. A part of a quota is worth a thread, since all threads are
/// stopped together when it runs out. A part of a processor is not: its other user would hold up each job.
inline Index threads_for(double processors, double quota) {
  return static_cast<Index>(std::max(1.0, std::min(std::floor(processors + 1e-9), std::ceil(quota - 1e-9))));
}

inline double physical_memory() {
  static const double bytes =
      static_cast<double>(sysconf(_SC_PHYS_PAGES)) * static_cast<double>(sysconf(_SC_PAGESIZE));
  return bytes;
}

/// In bytes: the machine's, or less where the control group has a limit.
template <class Groups = ControlGroups>
double allowed_memory() {
  static const double bytes = std::min(Groups().memory().amount, physical_memory());
  return bytes;
}

/// Refuses at once what the system would grant piece by piece, only to kill the process later.
inline void require_memory(double bytes, std::string_view what) {
  require(
      bytes <= allowed_memory(), "out of memory", what, " need ", bytes / 1e9, " GB, and ",
      allowed_memory() < physical_memory() ? "this process's container or job may use " : "this machine has ",
      allowed_memory() / 1e9, " GB");
}

SWITCHYARD_COMPILED(processor_quota<>);
SWITCHYARD_COMPILED(allowed_processors<>);
SWITCHYARD_COMPILED(allowed_memory<>);

}  // namespace detail

/// The processors that this process may run on, or fewer where its control group has a quota.
inline Index available_threads() {
  return detail::threads_for(static_cast<double>(detail::allowed_processors().size()),
                             detail::processor_quota().amount);
}

}  // namespace switchyard
