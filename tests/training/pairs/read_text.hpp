// Reads pairs from a text, as if it were a file.
#pragma once

#include <string>

#include <switchyard/training/pairs/pairs_file.hpp>

#include "support/catch.hpp"
#include "support/temporary_folder.hpp"

namespace switchyard::test::pairs {

using Pairs = List<TextPair>;
using Names = List<std::string>;

inline PairsFile read(const std::string& name, const std::string& text, const PairColumns& columns = {}) {
  const TemporaryFolder folder;
  return read_pairs(folder.write(name, text), columns);
}

}  // namespace switchyard::test::pairs
