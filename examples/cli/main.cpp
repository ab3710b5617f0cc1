// The switchyard command. It parses arguments and prints: all that it does, the headers do.
#include <csignal>
#include <cstdio>
#include <new>
#include <string_view>
#include <tuple>

#include <fcntl.h>
#include <unistd.h>

#include "command.hpp"
#include "ranks.hpp"

namespace {

/// Fills the places of closed standard streams, or the next file or socket to be opened would take one, and
/// get what is printed. Whoever closes both outputs wants neither. Closing one alone leaves it unwritable.
void occupy_standard_streams() {
  const auto is_closed = [](int stream) { return ::fcntl(stream, F_GETFD) < 0; };
  const int access = is_closed(STDOUT_FILENO) && is_closed(STDERR_FILENO) ? O_RDWR : O_RDONLY;
  for (const int stream : {STDIN_FILENO, STDOUT_FILENO, STDERR_FILENO}) {
    if (is_closed(stream)) ::open("/dev/null", access);
  }
}

/// The system sends SIGBUS where a mapped file has lost the bytes that are read.
void explain_bus_error(int /*signal*/) {
  constexpr std::string_view text =
      "switchyard: a model's file was cut short or rewritten while it was in use, or its disk has failed\n";
  std::ignore = ::write(STDERR_FILENO, text.data(), text.size());
  ::_exit(1);
}

int run(int argc, char** argv) {
  CLI::App app("Switch Transformers on the CPU.", "switchyard");
  app.set_version_flag("--version", SWITCHYARD_VERSION);
  app.require_subcommand(0, 1);
  cli::add_capacity(app);
  cli::add_sweep(app);
  cli::add_bench(app);
  cli::add_generate(app);
  cli::add_score(app);
  cli::add_info(app);
  cli::add_training_commands(app);
  cli::add_conversion_commands(app);
  app.footer(
      "Examples:\n"
      "  switchyard capacity --text book.txt\n"
      "  switchyard bench --experts 64 --tokens 512\n"
      "  switchyard generate --model google-t5/t5-small \"translate English to German: Good morning.\"\n"
      "  switchyard train --text book.txt --out run\n"
      "  switchyard capacity --help");
  try {
    app.parse(argc, argv);
    if (app.get_subcommands().empty()) throw CLI::CallForHelp();
  } catch (const CLI::ParseError& error) {
    if (app.exit(error) == 0) return 0;
    const bool has_extras = dynamic_cast<const CLI::ExtrasError*>(&error) != nullptr;
    if (has_extras && !std::string_view(error.what()).contains(" --"))
      std::fputs("A prompt or a name with spaces needs quotation marks.\n", stderr);
    return 2;
  }
  switchyard::require(std::fflush(stdout) == 0 && std::ferror(stdout) == 0, "standard output",
                      "cannot be written");
  return cli::exit_status;
}

}  // namespace

int main(int argc, char** argv) {
  occupy_standard_streams();
  std::signal(SIGBUS, explain_bus_error);
  std::signal(SIGXFSZ, SIG_IGN);  // so that a limit on file size is an error with a message, like a full disk
  try {
    const int status = run(argc, argv);
    cli::Ranks::finish();
    return status;
  } catch (const std::bad_alloc&) {
    std::fputs("switchyard: out of memory\n", stderr);
  } catch (const std::exception& error) {
    std::fprintf(stderr, "switchyard: %s\n", error.what());
  }
  cli::Ranks::abort();
  return 1;
}
