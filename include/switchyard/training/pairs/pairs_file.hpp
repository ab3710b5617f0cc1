// Reads pairs of an input and a target from JSON Lines, a JSON array, TSV or CSV.
#pragma once

#include <algorithm>
#include <filesystem>
#include <string>
#include <string_view>
#include <utility>

#include <switchyard/io/files/utf8.hpp>
#include <switchyard/training/data/corpus.hpp>
#include <switchyard/training/pairs/choose_columns.hpp>
#include <switchyard/training/pairs/delimited_table.hpp>
#include <switchyard/training/pairs/json_table.hpp>
#include <switchyard/training/pairs/pair_columns.hpp>

namespace switchyard {

struct TextPair {
  std::string input;
  std::string target;

  friend bool operator==(const TextPair&, const TextPair&) = default;
};

struct PairsFile {
  List<TextPair> pairs{};
  bool has_names = true;  ///< False for two columns without a header, all of whose rows are pairs.
  Index title_lines = 0;  ///< Skipped, above the header.
  List<std::string> input_columns{};
  List<std::string> target_columns{};
  List<std::string> unused_columns{};
};

namespace detail {

/// A row may lack some of several columns, or have a null or the NaN of pandas in them, but not in all.
inline std::string joined_text(const Table& table, const TableRow& row, const List<Index>& columns,
                               const std::string& file) {
  const auto refuse = [&](const auto&... parts) { refuse_line(file, row.line, parts...); };
  std::string text;
  const char* nothing = nullptr;
  bool has_text = false;
  for (const Index column : columns) {
    const std::string& name = table.names[column];
    const auto cell = std::ranges::find(row.cells, column, &Cell::column);
    if (cell == row.cells.end()) continue;
    if (std::ranges::count(row.cells, column, &Cell::column) > 1)
      refuse("the key \"", name, "\" is there twice");
    const bool is_nan = cell->kind == Cell::Kind::not_finite && cell->text == "NaN";
    if (is_nan || cell->kind == Cell::Kind::null) {
      nothing = is_nan ? "NaN" : "null";
      continue;
    }
    if (cell->kind == Cell::Kind::list)
      refuse('"', name, "\" must be text, got a list: name an item, as in \"", name, ".0\"");
    if (cell->kind == Cell::Kind::not_finite || cell->kind == Cell::Kind::object)
      refuse('"', name, "\" must be text, got ", cell->kind == Cell::Kind::object ? "an object" : cell->text);
    has_text = true;
    text.append(text.empty() || cell->text.empty() ? "" : " ").append(cell->text);
  }
  if (!has_text && nothing == nullptr)
    refuse("there is no key ", quoted_names(names_at(table.names, columns)));
  if (!has_text) refuse(quoted_names(names_at(table.names, columns)), " must be text, got ", nothing);
  if (text.size() > longest_line) refuse("an input or a target may have at most ", longest_line, " bytes");
  return text;
}

inline PairsFile pairs_of(const Table& table, const List<Index>& input, const List<Index>& target,
                          const std::string& file) {
  const auto is_unused = [&](Index i) {
    return !std::ranges::contains(input, i) && !std::ranges::contains(target, i);
  };
  PairsFile result{.title_lines = std::max<Index>(0, table.header_line - 1),
                   .input_columns = names_at(table.names, input),
                   .target_columns = names_at(table.names, target),
                   .unused_columns = names_at(table.names, places_where(table.names.size(), is_unused))};
  for (const TableRow& row : table.rows) {
    TextPair pair{joined_text(table, row, input, file), joined_text(table, row, target, file)};
    // A spreadsheet's row of totals or of units fills only other columns.
    if (table.header_line == 0 || !is_blank(pair.input) || !is_blank(pair.target))
      result.pairs.push_back(std::move(pair));
  }
  require(!result.pairs.empty(), file, "no row has an input or a target");
  return result;
}

inline std::string read_utf8(const std::filesystem::path& file) {
  std::error_code absent;  // the corpus reports that
  const auto bytes = static_cast<double>(std::filesystem::file_size(file, absent));
  if (!absent) require_memory(2 * bytes, "the text of " + file.string() + " and its pairs");
  const Corpus corpus = Corpus::from_files({file});
  std::string text = corpus.read({0, corpus.size()});
  const std::string_view valid = std::string_view(text).substr(0, utf8_prefix_size(text));
  if (valid.size() < text.size())
    refuse_line(file.string(), 1 + std::ranges::count(valid, '\n'),
                "this is not UTF-8: save the file as UTF-8");
  return text;
}

}  // namespace detail

/// The extension gives the format. A bad row is an error that names the file and the line, and so is a
/// column of text that would be left out without `columns.input` saying so.
inline PairsFile read_pairs(const std::filesystem::path& file, const PairColumns& columns = {}) {
  const std::string name = file.string();
  const std::string extension = detail::lower_case(file.extension().string());
  const bool is_json = extension == ".jsonl" || extension == ".ndjson" || extension == ".json";
  const detail::Table table = [&] {
    const std::string text = detail::read_utf8(file);
    if (is_json) {
      List<std::string> wanted = columns.input;
      wanted.append_range(columns.target);
      return detail::JsonTableReader::read(text, name, wanted);
    }
    require(extension == ".csv" || extension == ".tsv" || extension == ".tab" || extension == ".txt", name,
            "the extension must give the format: .jsonl, .json, .tsv or .csv");
    return detail::read_delimited_table(text, extension == ".csv" ? ',' : '\t', columns, name);
  }();
  if (!is_json && table.header_line == 0) {
    PairsFile result = detail::pairs_of(table, {0}, {1}, name);
    result.has_names = false;
    return result;
  }
  const detail::ColumnChoice choice = detail::choose_columns(table, columns, name);
  return detail::pairs_of(table, choice.input, choice.target, name);
}

}  // namespace switchyard
