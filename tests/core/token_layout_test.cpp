#include <set>

#include <switchyard/core/token_layout.hpp>

#include "support/catch.hpp"
#include "support/layouts.hpp"

namespace switchyard::test {
namespace {

TEST_CASE("a layout counts rows, tokens and positions") {
  const TokenLayout layout = layout_of({".x.x", "", "xx."});
  CHECK(layout.rows() == 7);
  CHECK(layout.tokens() == 4);
  CHECK(layout.longest() == 4);
  CHECK(layout.rows_of(1).size() == 0);
  CHECK(layout.sequence_of(4) == 2);
  CHECK(layout.position_of(3) == 1);
  CHECK_THROWS_WITH(TokenLayout(2, 3, List<std::uint8_t>(5)), names("a mask of shape [2, 3], got 5 values"));
}

TEST_CASE("a token's stream moves neither with padding nor with a split of the batch") {
  const RandomStream site(1);
  const std::uint64_t key = layout_of({"xx", "xx"}).stream_of(3, site).key();
  CHECK(layout_of({"x...", ".x.x"}).stream_of(7, site).key() == key);
  TokenLayout second_half;
  second_half.clear(1);
  second_half.add_sequence(2);
  CHECK(second_half.stream_of(1, site).key() == key);
}

TEST_CASE("seeds, steps, sites and tokens all have streams of their own") {
  const TokenLayout layout(3, 3);
  std::set<std::uint64_t> keys;
  for (const Mode& mode : {training(0, 0), training(0, 1), training(1, 0), training(1, 1)}) {
    for (const char* site : {"ab", "ba", "a"}) {
      for (Index row = 0; row < 9; ++row) keys.insert(layout.stream_of(row, mode.at(site).random).key());
    }
  }
  CHECK(keys.size() == 108);
}

}  // namespace
}  // namespace switchyard::test
