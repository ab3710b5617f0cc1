// Text of any size, read a stretch at a time.
//
// It reads the same however it was saved: a byte-order mark is skipped, every line ends in one "\n", and so
// does each file. Other bytes pass through, whether or not they are UTF-8.
//
// It always reads as it did when it was opened: a stretch of a file that has changed since is an error.
#pragma once

#include <algorithm>
#include <cstdint>
#include <filesystem>
#include <fstream>
#include <functional>
#include <map>
#include <string>
#include <string_view>
#include <utility>

#include <switchyard/core/basics/list.hpp>
#include <switchyard/core/matrix.hpp>
#include <switchyard/core/random.hpp>
#include <switchyard/training/data/text_signature.hpp>

namespace switchyard {

class Corpus {
 public:
  /// Reads the files through once. It keeps an index of 0.3% of their size, and none of their text.
  /// Two files with the same text are refused.
  static Corpus from_files(const List<std::filesystem::path>& files) {
    require(!files.empty(), "text", "no file was given");
    Corpus corpus;
    std::map<std::uint64_t, std::string> first_with_text;
    for (const std::filesystem::path& file : files) {
      require(std::filesystem::exists(file), file.string(), "there is no such file");
      require(std::filesystem::is_regular_file(file), file.string(),
              "is not a regular file: text is read in random order, so a folder or a pipe will not do");
      const auto written = std::filesystem::last_write_time(file);
      const auto size = std::filesystem::file_size(file);
      const std::uint64_t digest = corpus.add({file.string(), static_cast<Index>(size), {}});
      const auto [first, is_new] = first_with_text.try_emplace(digest, file.string());
      require(is_new, file.string(), "has the same text as the earlier ", first->second,
              ", so what is held out of one would be trained on in the other: give it once");
      require(std::filesystem::last_write_time(file) == written && std::filesystem::file_size(file) == size,
              file.string(), changed);
    }
    return corpus;
  }

  static Corpus from_text(std::string text) {
    Corpus corpus;
    corpus.add({"text", std::ssize(text), std::move(text)});
    return corpus;
  }

  /// In bytes.
  [[nodiscard]] Index size() const { return chunks_.empty() ? 0 : chunks_.back().end; }
  [[nodiscard]] std::uint64_t fingerprint() const { return hash_; }

  /// Any number of threads may read at once.
  [[nodiscard]] std::string read(Range bytes) const {
    std::string text;
    auto chunk = std::ranges::partition_point(chunks_, [&](const Chunk& c) { return c.end <= bytes.begin; });
    for (Index at = bytes.begin; at < bytes.end && chunk != chunks_.end(); at = chunk++->end) {
      const Index start = chunk == chunks_.begin() ? 0 : chunk[-1].end;
      const std::string whole = clean_chunk(sources_[chunk->source], chunk->number);
      require(start + std::ssize(whole) == chunk->end && digest_of(whole) == chunk->digest,
              sources_[chunk->source].name, changed);
      text.append(whole.begin() + (at - start), whole.begin() + (std::min(bytes.end, chunk->end) - start));
    }
    return text;
  }

  /// Evenly spaced stretches of about `bytes` in all: the whole text, if it is no longer than that.
  [[nodiscard]] std::string sample(Index bytes) const {
    if (size() <= bytes) return read({0, size()});
    const Index stretches = ceil_div(bytes, chunk_bytes);
    std::string text;
    for (Index i = 0; i < stretches; ++i)
      text += read(run_from(size() / stretches * i, chunk_bytes, size())) + '\n';
    return text;
  }

 private:
  static constexpr Index chunk_bytes = 8192;
  static constexpr const char* changed = "has changed since it was opened, and must not while it is in use";

  struct Source {
    std::string name;
    Index size;
    std::string text;  ///< Empty for a file.
  };
  struct Chunk {
    std::int32_t source;
    std::int32_t number;
    Index end;           ///< In the cleaned text of all sources.
    std::size_t digest;  ///< A file's size and time would miss some rewrites.
  };

  // FNV-1a
  static constexpr std::uint64_t empty_hash = 0xCBF2'9CE4'8422'2325;
  static std::uint64_t hashed(std::uint64_t hash, char letter) {
    return (hash ^ static_cast<unsigned char>(letter)) * 0x100'0000'01B3;
  }

  static std::size_t digest_of(const std::string& text) { return std::hash<std::string>{}(text); }

  /// Returns a digest of this source's text alone.
  std::uint64_t add(Source source) {
    detail::require_plain_text(read_bytes(source, run_from(0, 1024, source.size)), source.name);
    bool is_blank = true;
    std::uint64_t own_hash = empty_hash;
    for (std::int32_t number = 0; number * chunk_bytes < source.size; ++number) {
      const std::string text = clean_chunk(source, number);
      is_blank = is_blank && text.find_first_not_of(" \t\n") == std::string::npos;
      for (const char letter : text) {
        hash_ = hashed(hash_, letter);
        own_hash = hashed(own_hash, letter);
      }
      chunks_.push_back(
          {static_cast<std::int32_t>(sources_.size()), number, size() + std::ssize(text), digest_of(text)});
    }
    require(!is_blank, source.name, "is empty: there is no text to read");
    sources_.push_back(std::move(source));
    return own_hash;
  }

  static std::string read_bytes(const Source& source, Range bytes) {
    if (!source.text.empty()) return {source.text.begin() + bytes.begin, source.text.begin() + bytes.end};
    std::string text(static_cast<std::size_t>(bytes.size()), '\0');
    std::ifstream file(source.name, std::ios::binary);
    require(text.empty() || file.seekg(bytes.begin).read(text.data(), bytes.size()).good(), source.name,
            "cannot be read: it is not open to you, or was removed or cut short while in use");
    return text;
  }

  static std::string clean_chunk(const Source& source, Index number) {
    const Range own = run_from(number * chunk_bytes, chunk_bytes, source.size);
    const std::string raw =
        read_bytes(source, run_from(own.begin, chunk_bytes + 1, source.size));  // one byte of look-ahead
    const auto size = static_cast<std::size_t>(own.size());
    std::string text;
    text.reserve(size + 1);
    for (std::size_t i = number == 0 && raw.starts_with("\xEF\xBB\xBF") ? 3 : 0; i < size;) {
      const std::size_t cr = std::min(raw.find('\r', i), size);
      text.append(raw, i, cr - i);
      if (cr < size && raw[cr + 1] != '\n') text += '\n';
      i = cr + 1;
    }
    if (own.end == source.size && !text.ends_with('\n')) text += '\n';
    return text;
  }

  List<Source> sources_;
  List<Chunk> chunks_;
  std::uint64_t hash_ = empty_hash;
};

}  // namespace switchyard
