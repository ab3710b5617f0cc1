// The few SVG elements that the plots are drawn with.
#pragma once

#include <array>
#include <charconv>
#include <string>
#include <string_view>

#include <switchyard/io/files/utf8.hpp>

namespace switchyard::detail {

/// With at most `digits` significant digits.
inline std::string short_number(double value, int digits = 6) {
  std::array<char, 32> text{};
  return {
      text.data(),
      std::to_chars(text.data(), text.data() + text.size(), value, std::chars_format::general, digits).ptr};
}

/// By the attributes with which an Svg opens.
inline bool is_our_drawing(std::string_view text) {
  return text.starts_with("<svg ") && text.contains("font-size=\"12\" fill=\"#333\">\n<title>");
}

class Svg {
 public:
  Svg(double width, double height, std::string_view title)
      : body_(concat(R"(<svg xmlns="http://www.w3.org/2000/svg" width=")", width, R"(" height=")", height,
                     R"(" viewBox="0 0 )", width, ' ', height,
                     R"(" font-family="sans-serif" font-size="12" fill="#333">)", "\n<title>", escaped(title),
                     "</title>\n")) {
    rectangle(0, 0, width, height, "white");
    text(16, 26, title, R"(font-size="15" font-weight="bold")");
  }

  /// `attributes` are the program's own; `words` may be anyone's.
  void text(double x, double y, std::string_view words, std::string_view attributes = "") {
    body_ += concat("<text x=\"", x, "\" y=\"", y, "\" ", attributes, '>', escaped(words), "</text>\n");
  }

  void rectangle(double x, double y, double width, double height, std::string_view colour) {
    body_ += concat("<rect x=\"", x, "\" y=\"", y, "\" width=\"", width, "\" height=\"", height, "\" fill=\"",
                    colour, "\" shape-rendering=\"crispEdges\"/>\n");
  }

  void dot(double x, double y, std::string_view colour) {
    body_ += concat("<circle cx=\"", x, "\" cy=\"", y, R"(" r="3.5" fill=")", colour, "\"/>\n");
  }

  /// `points` is "x,y x,y …".
  void line(std::string_view points, std::string_view colour, double width, bool dashed = false) {
    body_ +=
        concat("<polyline points=\"", points, R"(" fill="none" stroke-linejoin="round" stroke=")", colour,
               "\" stroke-width=\"", width, dashed ? R"(" stroke-dasharray="6 3)" : "", "\"/>\n");
  }

  [[nodiscard]] std::string finish() const { return body_ + "</svg>\n"; }

 private:
  /// XML has no way to write most control characters.
  static std::string escaped(std::string_view words) {
    std::string out;
    for (const char letter : valid_utf8(words)) {
      if (letter == '&') {
        out += "&amp;";
      } else if (letter == '<') {
        out += "&lt;";
      } else if (letter == '>') {
        out += "&gt;";
      } else {
        out += static_cast<unsigned char>(letter) < ' ' ? ' ' : letter;
      }
    }
    return out;
  }

  std::string body_;
};

}  // namespace switchyard::detail
