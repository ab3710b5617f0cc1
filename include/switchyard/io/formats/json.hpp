// JSON files, with errors that name the file and the key.
#pragma once

#include <algorithm>
#include <concepts>
#include <cstdint>
#include <filesystem>
#include <limits>
#include <optional>
#include <string>
#include <string_view>
#include <utility>

#include <nlohmann/json.hpp>

#include <switchyard/core/basics/list.hpp>
#include <switchyard/io/files/mapped_file.hpp>
#include <switchyard/io/files/output_file.hpp>

namespace switchyard {

inline constexpr Index most_nesting = 64;

namespace detail {

/// Counted before parsing, since each level costs the parser memory, and a copy of the result stack.
inline void require_shallow(std::string_view json, std::string_view source) {
  Index depth = 0;
  bool in_string = false;
  for (std::size_t i = 0; i < json.size(); ++i) {
    const char letter = json[i];
    if (letter == '\\') ++i;
    if (letter == '"') in_string = !in_string;
    if (in_string) continue;
    if (letter == ']' || letter == '}') --depth;
    if (letter == '[' || letter == '{') ++depth;
    require(depth <= most_nesting, source, "JSON is nested deeper than the limit of ", most_nesting);
  }
}

inline bool is_index(const nlohmann::json& value) {
  return value.is_number_unsigned() ? std::in_range<Index>(value.get<std::uint64_t>())
                                    : value.is_number_integer();
}

/// Enough of a value for a message.
inline std::string excerpt(const nlohmann::json& value) {
  constexpr std::size_t most = 80;
  const std::string text = value.dump(-1, ' ', true, nlohmann::json::error_handler_t::replace);
  return text.size() <= most ? text : text.substr(0, most) + "...";
}

}  // namespace detail

/// A JSON object whose values are checked as they are read. A null counts as a missing key.
class JsonObject {
 public:
  /// `source` starts each error message.
  JsonObject(nlohmann::json values, std::string source)
      : values_(std::move(values)), source_(std::move(source)) {
    if (!values_.is_object()) fail(source_, "expected a JSON object, got ", detail::excerpt(values_));
  }

  static JsonObject parse(std::string_view text, const std::string& source) {
    require(std::ssize(text) <= most_header_bytes, source, text.size(), " bytes of JSON exceed the limit of ",
            most_header_bytes);
    detail::require_shallow(text, source);
    try {
      return {nlohmann::json::parse(text), source};
    } catch (const nlohmann::json::exception& error) {
      fail(source, "not valid UTF-8 JSON: ", std::string_view(error.what()).substr(0, 300));
    }
  }

  static JsonObject read(const std::filesystem::path& path) {
    return parse(detail::map_download(path).text(), path.string());
  }

  /// An empty object where there is no such file.
  static JsonObject read_if_present(const std::filesystem::path& path) {
    return detail::is_present(path) ? read(path) : JsonObject(nlohmann::json::object(), path.string());
  }

  [[nodiscard]] const nlohmann::json& values() const { return values_; }
  [[nodiscard]] const std::string& source() const { return source_; }
  [[nodiscard]] bool has(const std::string& key) const {
    return values_.contains(key) && !values_[key].is_null();
  }

  [[nodiscard]] const nlohmann::json& at(const std::string& key) const {
    require(has(key), source_, "the key ", key, " is missing");
    return values_[key];
  }
  [[nodiscard]] JsonObject object(const std::string& key) const { return {at(key), source_ + ": " + key}; }

  /// T is bool, Index, std::uint64_t, double or std::string.
  template <class T>
  [[nodiscard]] T get(const std::string& key) const {
    const nlohmann::json& value = at(key);
    if constexpr (std::same_as<T, bool>) {
      if (!value.is_boolean()) refuse(key, "true or false");
    } else if constexpr (std::same_as<T, Index>) {
      if (!detail::is_index(value)) refuse(key, "a whole number");
    } else if constexpr (std::same_as<T, std::uint64_t>) {
      if (!value.is_number_unsigned()) refuse(key, "a whole number that is not negative");
    } else if constexpr (std::same_as<T, double>) {
      if (!value.is_number()) refuse(key, "a number");
    } else {
      if (!value.is_string()) refuse(key, "a string");
    }
    return value.get<T>();
  }
  template <class T>
  [[nodiscard]] std::optional<T> find(const std::string& key) const {
    return has(key) ? std::optional<T>(get<T>(key)) : std::nullopt;
  }
  template <class T>
  [[nodiscard]] T get(const std::string& key, std::type_identity_t<T> fallback) const {
    return find<T>(key).value_or(std::move(fallback));
  }

  [[nodiscard]] List<Index> indices(const std::string& key) const {
    const nlohmann::json& list = at(key);
    if (!list.is_array() || !std::ranges::all_of(list, detail::is_index))
      refuse(key, "a list of whole numbers");
    return list.get<std::vector<Index>>();
  }

  [[noreturn]] void refuse(const std::string& key, std::string_view expected) const {
    fail(source_, key, " must be ", expected, ", got ", detail::excerpt(at(key)));
  }

 private:
  nlohmann::json values_;
  std::string source_;
};

inline void write_json(const std::filesystem::path& path, const nlohmann::json& value) {
  write_file(path, value.dump(2) + "\n");
}

}  // namespace switchyard
