
#include <switchyard/core/interop.hpp>

#include "support/catch.hpp"
#include "support/values.hpp"
#include "support/xtensor.hpp"

namespace switchyard::test {
namespace {

enum class Read : std::uint8_t { in_place, copied };

/// Checks the rows that a layer would see, and whether they are still in the memory of `source`.
template <class Data, class Source>
void check_rows(const Data& data, const Source& source, Read read, const Values& expected) {
  const detail::TokenRows<float> rows(data, "test");
  const std::span memory(source.data(), static_cast<std::size_t>(source.size()));
  const auto is_first = [&](const float& value) { return &value == rows.view().data; };
  CHECK(values_of(rows.view()) == expected);
  CHECK(std::ranges::any_of(memory, is_first) == (read == Read::in_place));
}

TEST_CASE("a pointer or a temporary span is viewed as a matrix") {
  std::vector<float> values{0, 1, 2, 3, 4, 5};
  const float* first = values.data();
  CHECK(as_matrix(first, 2, 3)(1, 0) == 3);
  CHECK(as_matrix(values.data(), 3, 2)(1, 0) == 2);
  CHECK(as_matrix(std::span(values).last(4), 2, 2)(1, 0) == 4);
  CHECK_THROWS_WITH(as_matrix(std::span(values), 2, 2), names("needs 4 values, got 6"));
}

TEST_CASE("Eigen or xtensor data is viewed as a matrix only where it lies row after row") {
  RowMajorMatrix<float> x{{0, 1, 2}, {3, 4, 5}};
  const Eigen::MatrixXf by_column = x;
  const auto left = x.leftCols(2);
  CHECK(as_matrix(x, 2, 3)(1, 0) == 3);
  CHECK_THROWS_WITH(as_matrix(by_column, 2, 3), names("row after row"));
  CHECK_THROWS_WITH(as_matrix(left, 2, 2), names("row after row"));

  xt::xtensor<float, 2> t{{0, 1, 2}, {3, 4, 5}};
  const xt::xtensor<float, 2, xt::layout_type::column_major> t_by_column = t;
  auto second_row = xt::view(t, 1);
  CHECK(as_matrix(second_row, 1, 3)(0, 0) == 3);
  CHECK_THROWS_WITH(as_matrix(t_by_column, 2, 3), names("row after row"));
}

TEST_CASE("xtensor data of any layout is read as rows, in place where it is row-major") {
  const xt::xtensor<float, 3> x{{{0, 1}, {2, 3}}, {{4, 5}, {6, 7}}};
  const xt::xarray<float> dynamic = x;
  const xt::xtensor<float, 3, xt::layout_type::column_major> by_column = x;
  check_rows(x, x, Read::in_place, {0, 1, 2, 3, 4, 5, 6, 7});
  check_rows(dynamic, dynamic, Read::in_place, {0, 1, 2, 3, 4, 5, 6, 7});
  check_rows(by_column, by_column, Read::copied, {0, 1, 2, 3, 4, 5, 6, 7});
  check_rows(xt::view(x, xt::range(1, 2)), x, Read::in_place, {4, 5, 6, 7});
  check_rows(xt::view(x, xt::all(), xt::all(), xt::range(1, 2)), x, Read::copied, {1, 3, 5, 7});
  check_rows(xt::view(x, xt::range(1, xt::placeholders::_, -1)), x, Read::copied, {4, 5, 6, 7, 0, 1, 2, 3});
  check_rows(x + by_column, x, Read::copied, {0, 2, 4, 6, 8, 10, 12, 14});
}

TEST_CASE("Eigen data of any layout is read as rows, in place where it is row-major") {
  const RowMajorMatrix<float> x{{0, 1, 2}, {3, 4, 5}};
  const Eigen::MatrixXf by_column = x;
  using EveryOther = Eigen::Map<const RowMajorMatrix<float>, 0, Eigen::Stride<3, 2>>;
  check_rows(x, x, Read::in_place, {0, 1, 2, 3, 4, 5});
  check_rows(by_column, by_column, Read::copied, {0, 1, 2, 3, 4, 5});
  check_rows(x.rightCols(2), x, Read::in_place, {1, 2, 4, 5});
  check_rows(by_column.row(1), by_column, Read::copied, {3, 4, 5});
  check_rows(by_column.transpose(), by_column, Read::in_place, {0, 3, 1, 4, 2, 5});
  check_rows(Eigen::Map<const RowMajorMatrix<float>>(x.data(), 3, 2), x, Read::in_place, {0, 1, 2, 3, 4, 5});
  check_rows(EveryOther(x.data(), 2, 2), x, Read::copied, {0, 2, 3, 5});
  check_rows(by_column(Eigen::seq(0, 1, 2), Eigen::indexing::all), by_column, Read::copied, {0, 1, 2});
  check_rows(by_column(std::vector{1, 0}, Eigen::seq(0, 2, 2)), by_column, Read::copied, {3, 5, 0, 2});
  check_rows(x.colwise().reverse(), x, Read::copied, {3, 4, 5, 0, 1, 2});
  check_rows(x.row(1).replicate(2, 1), x, Read::copied, {3, 4, 5, 3, 4, 5});
  check_rows(by_column.reshaped(3, 2), by_column, Read::copied, {0, 4, 3, 2, 1, 5});
  check_rows(x.array() + 1, x, Read::copied, {1, 2, 3, 4, 5, 6});
}

TEST_CASE("a mask is read in row order from xtensor, Eigen or a range") {
  const auto real_rows = [](const Mask& mask) {
    const TokenLayout layout = mask.layout(2, 3, "test");
    std::string text;
    for (Index row = 0; row < layout.rows(); ++row) text += layout.is_real(row) ? 'x' : '.';
    return text;
  };
  CHECK(real_rows({}) == "xxxxxx");
  CHECK(real_rows(std::vector<bool>{true, true, false, true, false, false}) == "xx.x..");
  CHECK(real_rows(Eigen::MatrixXi{{1, 1, 0}, {1, 0, 0}}) == "xx.x..");
  CHECK(real_rows(xt::xtensor<int, 2, xt::layout_type::column_major>{{1, 1, 0}, {1, 0, 0}}) == "xx.x..");
  CHECK_THROWS_WITH(real_rows(Eigen::MatrixXf::Constant(2, 3, -1e9F)), names("write mask == 0"));
  CHECK_THROWS_WITH(real_rows(std::vector{0, 0, 0, 0, 0, -10'000}), names("write mask == 0"));
  CHECK_THROWS_WITH(Mask(Eigen::MatrixXi::Ones(2, 3)).layout(1, 6, "layer"), names("write .length = 3"));
  CHECK_THROWS_WITH(real_rows(Eigen::MatrixXi::Ones(3, 2)), names("a mask of shape [2, 3], got [3, 2]"));
  CHECK_THROWS_WITH(real_rows(std::vector<int>{}), names("got 0 values"));
}

}  // namespace
}  // namespace switchyard::test
