// The instruction sets that tests can run here.
#pragma once

#include <vector>

#include <switchyard/core/machine/instruction_set.hpp>

#include "support/catch.hpp"

namespace switchyard::test {

/// Runs the rest of the test case once for each set that this processor has.
inline InstructionSet each_instruction_set() {
  std::vector<InstructionSet> sets;
  for (const auto set : {InstructionSet::baseline, InstructionSet::avx2, InstructionSet::avx512}) {
    if (is_supported(set)) sets.push_back(set);
  }
  return GENERATE_COPY(from_range(sets));
}

}  // namespace switchyard::test
