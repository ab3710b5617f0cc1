// What every subcommand is made of.
#pragma once

#include <cstdio>
#include <memory>
#include <optional>
#include <string>

#include <CLI/CLI.hpp>
#include <fmt/core.h>
#include <nlohmann/json.hpp>

#include <switchyard/core/context.hpp>

namespace cli {

namespace sy = switchyard;
using Json = nlohmann::ordered_json;
using sy::Index;

/// Only the first of several ranks prints, or writes a report.
inline bool is_first_rank = true;

/// What the flags have found that belongs in every JSON result.
inline Json remarks = Json::object();

/// Results go to standard output, as text or as JSON. Progress and notes go to standard error.
struct Command {
  bool json = false;
  std::optional<Index> threads;
  const CLI::App* flags = nullptr;

  [[nodiscard]] sy::ContextOptions context_options(sy::ContextOptions usual = {}) const {
    usual.threads = threads.value_or(usual.threads);
    return usual;
  }

  void print(Json result, const std::string& text) const {
    if (!is_first_rank) return;
    result.update(remarks);
    if (!json && remarks.contains("look_ahead")) fmt::print("With look-ahead in the decoder:\n");
    fmt::print("{}", json ? result.dump(2, ' ', false, Json::error_handler_t::replace) + '\n' : text);
  }
};

/// `Kind` derives from Command, and has add_options(CLI::App&) and run().
template <class Kind>
void add_command(CLI::App& app, const std::string& name, const std::string& summary,
                 const std::string& examples) {
  const auto command = std::make_shared<Kind>();
  CLI::App& options = *app.add_subcommand(name, summary);
  options.option_defaults()->always_capture_default();
  command->flags = &options;
  command->add_options(options);
  options.add_option("--threads", command->threads, "Threads to use (default: all the processors allowed)");
  options.add_flag("--json", command->json, "Print the result as JSON");
  options.footer("Examples:\n" + examples);
  options.callback([command] { command->run(); });
}

inline void note(const std::string& line) {
  if (is_first_rank)
    std::fputs((line + '\n').c_str(), stderr);  // a note that cannot be written stops nothing
}

inline std::string counted(Index count, const char* thing) {
  return fmt::format("{} {}{}", count, thing, count == 1 ? "" : "s");
}

/// Set by a command that ends early without an error.
inline int exit_status = 0;

void add_capacity(CLI::App& app);
void add_sweep(CLI::App& app);
void add_bench(CLI::App& app);
void add_generate(CLI::App& app);
void add_score(CLI::App& app);
void add_info(CLI::App& app);
void add_training_commands(CLI::App& app);
void add_conversion_commands(CLI::App& app);

}  // namespace cli
