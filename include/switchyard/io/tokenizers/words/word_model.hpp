// The last step of encoding, which turns one word into ids.
#pragma once

#include <string>
#include <string_view>

#include <switchyard/io/tokenizers/vocabulary.hpp>

namespace switchyard::detail {

/// Immutable, so any number of threads may use it.
class WordModel {
 public:
  WordModel() = default;
  WordModel(const WordModel&) = delete;
  WordModel& operator=(const WordModel&) = delete;
  virtual ~WordModel() = default;

  virtual void append_ids(std::string_view word, List<Token>& ids) const = 0;
  /// The parts of `word` that become one unknown token each.
  virtual void append_unknown_runs(std::string_view word, List<std::string>& runs) const = 0;
};

}  // namespace switchyard::detail
