// Reads JSON Lines, or one JSON array of objects, as a table. A nested key is a column such as
// translation.en.
#pragma once

#include <algorithm>
#include <charconv>
#include <cstddef>
#include <string>
#include <string_view>
#include <system_error>
#include <unordered_map>
#include <unordered_set>
#include <utility>

#include <nlohmann/json.hpp>

#include <switchyard/io/files/utf8.hpp>
#include <switchyard/training/pairs/table.hpp>

namespace switchyard::detail {

/// The parser refuses Python's NaN and Infinity, and forgets how numbers were spelled and where objects
/// began. So these are noted beforehand, and it gets a 0 for each number.
struct NotedJson {
  NotedJson(std::string_view json, Index line) : text(json) {
    bool in_string = false;
    for (std::size_t i = 0; i < json.size(); ++i) {
      const char letter = json[i];
      if (letter == '\n') ++line;
      if (letter == '\\') ++i;
      if (letter == '"') in_string = !in_string;
      if (in_string) continue;
      if (letter == '{') object_lines.push_back(line);
      if (!std::string_view("-0123456789NI").contains(letter)) continue;
      const std::string_view word = json.substr(i, json.find_first_of(",]} \t\n", i + 1) - i);
      double ignored = 0;
      const char* end = word.data() + word.size();
      // What follows is no JSON, and the parser will say so.
      if (std::from_chars(word.data(), end, ignored).ptr != end) return;
      numbers.push_back(word);
      text.replace(i, word.size(), word.size(), ' ')[i] = '0';
      i += word.size() - 1;
    }
  }

  std::string text;
  List<std::string_view> numbers;
  List<Index> object_lines;
};

class JsonTableReader : nlohmann::json::json_sax_t {
 public:
  /// An item of a list is a column only if it is `wanted`, by a name such as answers.0.
  static Table read(std::string_view text, const std::string& file, const List<std::string>& wanted) {
    JsonTableReader reader(file, trimmed(text).starts_with('['));
    for (const std::string& name : wanted) reader.wanted_.insert(lower_case(trimmed(name)));
    if (reader.is_array_) {
      reader.parse(text, 1);
    } else {
      require_short_lines(text, file);
      for_each_line(text, [&](Index number, std::string_view line) {
        if (!is_blank(line)) reader.parse(trimmed(line), number);
        return true;
      });
    }
    require(!reader.table_.rows.empty(), file, "there are no rows in the array");
    return std::move(reader.table_);
  }

 private:
  using Kind = Cell::Kind;

  /// An object whose name is longer stays one cell, or its keys' names could take quadratic memory.
  static constexpr std::size_t longest_prefix = 256;

  JsonTableReader(std::string file, bool is_array) : file_(std::move(file)), is_array_(is_array) {}

  void parse(std::string_view json, Index line) {
    noted_ = NotedJson(json, line);
    line_ = line;
    next_number_ = next_object_ = 0;
    nlohmann::json::sax_parse(noted_.text, static_cast<nlohmann::json::json_sax_t*>(this));
  }

  bool add(Kind kind, std::string_view text = {}) {
    if (prefix_sizes_.empty())
      refuse_line(file_, line_, "expected one JSON object for each pair, got a list or a lone value");
    depth_in_cell_ > 0 ? add_inside_cell(kind, text) : add_cell(name_, kind, text);
    return true;
  }

  void add_cell(const std::string& name, Kind kind, std::string_view text) {
    const auto [place, is_new] = columns_.try_emplace(lower_case(name), table_.names.size());
    if (is_new) table_.names.push_back(name);
    table_.rows.back().cells.push_back({place->second, std::string(text), kind});
  }

  void add_inside_cell(Kind kind, std::string_view text) {
    Cell& cell = table_.rows.back().cells[open_cell_];
    cell.text.append(cell.text.empty() || text.empty() ? "" : " ").append(text);
    if (depth_in_cell_ > 1 || cell.kind == Kind::object) return;
    cell.kind = items_ == 0 && kind == Kind::text ? Kind::list_of_one : Kind::list;
    const std::string name = name_ + '.' + std::to_string(items_++);
    if (wanted_.contains(lower_case(name))) add_cell(name, kind, text);
  }

  bool add_number() {
    if (next_number_ == noted_.numbers.size()) refuse_line(file_, line_, "a number is not valid JSON");
    const std::string_view spelling = noted_.numbers[next_number_++];
    return add(spelling.find_first_of("nN") == std::string_view::npos ? Kind::text : Kind::not_finite,
               spelling);
  }

  bool null() override { return add(Kind::null); }
  bool boolean(bool value) override { return add(Kind::text, value ? "true" : "false"); }
  bool number_integer(number_integer_t /*zero*/) override { return add_number(); }
  bool number_unsigned(number_unsigned_t /*zero*/) override { return add_number(); }
  bool number_float(number_float_t /*zero*/, const string_t& /*spelling*/) override { return add_number(); }
  bool binary(binary_t& /*never in text*/) override { return false; }

  bool string(string_t& value) override { return add(Kind::text, value); }

  bool key(string_t& key) override {
    if (depth_in_cell_ == 0) name_.replace(prefix_sizes_.back(), std::string::npos, key);
    return true;
  }

  bool start_object(std::size_t /*size*/) override {
    if (next_object_ < noted_.object_lines.size()) line_ = noted_.object_lines[next_object_++];
    if (prefix_sizes_.empty()) {
      table_.rows.push_back({line_});
      name_.clear();
    } else if (depth_in_cell_ > 0 || name_.size() > longest_prefix) {
      return start_cell(Kind::object);
    } else {
      name_ += '.';
    }
    prefix_sizes_.push_back(name_.size());
    return true;
  }

  bool end_object() override {
    depth_in_cell_ > 0 ? static_cast<void>(--depth_in_cell_) : prefix_sizes_.pop_back();
    return true;
  }

  bool start_array(std::size_t /*size*/) override {
    return (is_array_ && !std::exchange(has_begun_, true)) || start_cell(Kind::list);
  }

  bool end_array() override {
    depth_in_cell_ = std::max<Index>(0, depth_in_cell_ - 1);
    return true;
  }

  bool start_cell(Kind kind) {
    add(kind);
    if (depth_in_cell_++ == 0) {
      open_cell_ = table_.rows.back().cells.size() - 1;
      items_ = 0;
    }
    return true;
  }

  bool parse_error(std::size_t position, const std::string& /*token*/,
                   const nlohmann::json::exception& error) override {
    const std::string_view read =
        std::string_view(noted_.text).substr(0, std::max<std::size_t>(position, 1) - 1);
    const std::string_view cause = error.what();
    refuse_line(file_, is_array_ ? 1 + std::ranges::count(read, '\n') : line_,
                "expected one JSON object a line, or one array of objects",
                first_characters(cause.substr(std::min(cause.find(": "), cause.size())), 200));
  }

  std::string file_;
  bool is_array_;
  bool has_begun_ = false;
  Table table_;
  std::unordered_map<std::string, Index> columns_;
  std::unordered_set<std::string> wanted_;
  NotedJson noted_{"", 0};
  Index next_number_ = 0;
  Index next_object_ = 0;
  Index line_ = 0;
  std::string name_;
  List<std::size_t> prefix_sizes_;  // of name_, for each open object
  Index depth_in_cell_ = 0;
  Index open_cell_ = 0;
  Index items_ = 0;  // of the open cell
};

}  // namespace switchyard::detail
