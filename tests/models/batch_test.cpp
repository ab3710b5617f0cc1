#include <switchyard/models/batch.hpp>

#include "support/catch.hpp"

namespace switchyard::test {
namespace {

TEST_CASE("the decoder reads the labels shifted right, and padding at the ends is cut off") {
  const List<Token> inputs{9, 5, 9, 6, 9, 7, 8, 4, 3, 2};
  const List<Token> mask{0, 1, 0, 1, 0, 1, 1, 1, 1, 1};
  const List<Token> labels{4, ignored_label, 5, 1, 6, 1, ignored_label, ignored_label};
  const Batch batch = Batch::padded(as_matrix(inputs, 2, 5), as_matrix(mask, 2, 5), as_matrix(labels, 2, 4));
  CHECK(batch.inputs.ids == List<Token>{5, 9, 6, 7, 8, 4, 3, 2});
  CHECK_FALSE(batch.inputs.layout.is_real(1));
  CHECK(batch.labels == List<Token>{4, ignored_label, 5, 1, 6, 1});
  CHECK(batch.decoder_inputs.ids == List<Token>{0, 4, 0, 5, 0, 6});
  CHECK(batch.tokens() == 13);
  CHECK_THROWS_WITH(Batch::padded(as_matrix(inputs, 2, 5), as_matrix(mask, 5, 2), as_matrix(labels, 2, 4)),
                    names("an attention mask of shape [2, 5], got [5, 2]"));
}

}  // namespace
}  // namespace switchyard::test
