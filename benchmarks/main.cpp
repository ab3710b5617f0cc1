#include <benchmark/benchmark.h>

#include "suites.hpp"

int main(int argc, char** argv) {
  benchmark::Initialize(&argc, argv);
  if (benchmark::ReportUnrecognizedArguments(argc, argv)) return 1;
  register_capacity_suite();
  register_routing_suite();
  benchmark::RunSpecifiedBenchmarks();
  benchmark::Shutdown();
}
