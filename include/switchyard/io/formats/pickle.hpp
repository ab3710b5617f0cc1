// Reads Python's pickle format as data. Nothing is imported or called: a call that describes a tensor stays a
// record of what was asked for, and of any other object only the name of its class is kept.
#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <cstring>
#include <map>
#include <string>
#include <string_view>
#include <utility>

#include <switchyard/core/basics/list.hpp>
#include <switchyard/io/files/byte_reader.hpp>
#include <switchyard/io/formats/json.hpp>
#include <switchyard/io/formats/stored_tensor.hpp>

namespace switchyard::detail {

inline constexpr std::string_view rebuild_tensor = "torch._utils._rebuild_tensor_v2";
/// Each has a tensor as its first argument, and adds nothing to its values.
inline constexpr std::array<std::string_view, 2> tensor_wrappers{
    "torch._utils._rebuild_parameter", "torch._utils._rebuild_parameter_with_state"};

/// Values refer to one another by number, so that neither depth nor a cycle leads to recursion.
struct PickleValue {
  /// A `global` or a `call` is one of those that describe tensors. Floats, sets and the like are `other`.
  enum class Kind : std::uint8_t {
    none,
    integer,
    text,
    sequence,
    dictionary,
    global,
    call,
    persistent,
    other
  };

  Kind kind = Kind::none;
  std::int64_t integer = 0;
  std::string_view text{};  ///< Also the full name of a global, or of what a call calls.
  /// Keys and values alternate in a dictionary. A call or a persistent id has one item: its tuple.
  List<Index> items{};
  std::string_view module{};  ///< Of an `other` value whose class or function is named by `text`.
};

class Pickle {
 public:
  using Kind = PickleValue::Kind;

  static constexpr Index most_operations = Index{1} << 23;  // a tensor takes about 30
  static constexpr Index most_name_bytes = 4096;

  /// Reads one pickle from the start of `bytes`, which must outlive it.
  Pickle(std::string_view bytes, std::string source)
      : in_(bytes, source, "the pickle"), source_(std::move(source)) {
    for (Index count = 1; step(); ++count) {
      require(count < most_operations && in_.rest().data() - bytes.data() <= most_header_bytes, source_,
              "the pickle exceeds the limit of ", most_operations, " operations or ", most_header_bytes,
              " bytes");
    }
    root_ = pop();
  }

  [[nodiscard]] Index root() const { return root_; }
  /// The bytes that follow the pickle.
  [[nodiscard]] std::string_view rest() const { return in_.rest(); }
  [[nodiscard]] Kind kind_of(Index number) const { return values_[number].kind; }
  /// The tuples that refer to data outside the pickle.
  [[nodiscard]] const List<Index>& persistent_ids() const { return persistent_ids_; }

  /// Value `number`, which must be of this kind. `what` describes it in the error.
  [[nodiscard]] const PickleValue& as(Kind kind, Index number, std::string_view what) const {
    const PickleValue& value = values_[number];
    if (value.kind == kind) return value;
    if (value.module.empty()) fail(source_, "expected ", what, " in the pickle");
    fail(source_, "refused ", excerpt(concat(value.module, ".", value.text)), " in the pickle, and expected ",
         what, ": only a state_dict() of plain tensors is read, and no float8 or quantised ones");
  }

  /// As as(), for text that is short enough to be copied.
  [[nodiscard]] std::string_view name(Index number, std::string_view what) const {
    return short_enough(as(Kind::text, number, what).text);
  }

 private:
  /// Runs one operation, and returns false at the end. The comments give the names in Python's pickletools.
  bool step() {
    code_ = in_.read<std::uint8_t>();
    // clang-format off
    switch (code_) {
      case '.': return false;                                                // STOP
      case 0x80: in_.take(1); break;                                         // PROTO
      case 0x95: in_.take(8); break;                                         // FRAME
      case '(': mark(); break;                                               // MARK
      case '0': pop(); break;                                                // POP
      case '1': pop_to_mark(); break;                                        // POP_MARK
      case 'N': push({}); break;                                             // NONE
      case 0x88: push({Kind::integer, 1}); break;                            // NEWTRUE
      case 0x89: push({Kind::integer, 0}); break;                            // NEWFALSE
      case 'K': push({Kind::integer, in_.read<std::uint8_t>()}); break;      // BININT1
      case 'M': push({Kind::integer, in_.read<std::uint16_t>()}); break;     // BININT2
      case 'J': push({Kind::integer, in_.read<std::int32_t>()}); break;      // BININT
      case 0x8A: push_long(in_.read<std::uint8_t>()); break;                 // LONG1
      case 0x8B: push_long(in_.read<std::uint32_t>()); break;                // LONG4
      case 'G': push_other(8); break;                                        // BINFLOAT
      case 'C': push_other(in_.read<std::uint8_t>()); break;                 // SHORT_BINBYTES
      case 'B': push_other(in_.read<std::uint32_t>()); break;                // BINBYTES
      case 0x96: push_other(in_.read<std::uint64_t>()); break;               // BYTEARRAY8
      case 0x8F: push_other(0); break;                                       // EMPTY_SET
      case 0x91: pop_to_mark(); push_other(0); break;                        // FROZENSET
      case 'U': case 0x8C: push_text(in_.read<std::uint8_t>()); break;       // SHORT_BINSTRING, SHORT_BINUNICODE
      case 'T': case 'X': push_text(in_.read<std::uint32_t>()); break;       // BINSTRING, BINUNICODE
      case ')': case ']': push({Kind::sequence}); break;                     // EMPTY_TUPLE, EMPTY_LIST
      case '}': push({Kind::dictionary}); break;                             // EMPTY_DICT
      case 't': push({Kind::sequence, 0, {}, pop_to_mark()}); break;         // TUPLE
      case 0x85: case 0x86: case 0x87:                                       // TUPLE1 to TUPLE3
        push({Kind::sequence, 0, {}, pop(code_ - 0x84)}); break;
      case 'a': extend(Kind::sequence, pop(1)); break;                       // APPEND
      case 'e': case 0x90: extend(Kind::sequence, pop_to_mark()); break;     // APPENDS, ADDITEMS
      case 's': extend(Kind::dictionary, pop(2)); break;                     // SETITEM
      case 'u': extend(Kind::dictionary, pop_to_mark()); break;              // SETITEMS
      case 'q': remember(in_.read<std::uint8_t>()); break;                   // BINPUT
      case 'r': remember(in_.read<std::uint32_t>()); break;                  // LONG_BINPUT
      case 0x94: remember(std::ssize(memo_)); break;                         // MEMOIZE
      case 'h': recall(in_.read<std::uint8_t>()); break;                     // BINGET
      case 'j': recall(in_.read<std::uint32_t>()); break;                    // LONG_BINGET
      case 'c': global_from_lines(); break;                                  // GLOBAL
      case 0x93: global_from_stack(); break;                                 // STACK_GLOBAL
      case 'Q': push_persistent(pop()); break;                               // BINPERSID
      case 'R': reduce(); break;                                             // REDUCE
      case 0x81: push_object(pop(2)[0]); break;                              // NEWOBJ
      case 0x92: push_object(pop(3)[0]); break;                              // NEWOBJ_EX
      case 'b': pop(); extend(Kind::dictionary, {}); break;                  // BUILD: its state is dropped
      default:
        fail(source_, "refused the pickle operation ", operation(), ", which torch.save does not write");
    }
    // clang-format on
    return true;
  }

  /// The present operation, for a message.
  [[nodiscard]] std::string operation() const {
    const std::map<int, std::string_view> names{
        {'2', "DUP"},     {'F', "FLOAT"},   {'I', "INT"},   {'L', "LONG"},  {'P', "PERSID"}, {'S', "STRING"},
        {'V', "UNICODE"}, {'d', "DICT"},    {'g', "GET"},   {'i', "INST"},  {'l', "LIST"},   {'o', "OBJ"},
        {'p', "PUT"},     {0x81, "NEWOBJ"}, {0x82, "EXT1"}, {0x83, "EXT2"}, {0x84, "EXT4"}};
    return names.contains(code_) ? concat(names.at(code_)) : "0x" + hexadecimal(code_);
  }

  [[nodiscard]] std::string_view short_enough(std::string_view name) const {
    require(std::ssize(name) <= most_name_bytes, source_, "a name in the pickle exceeds the limit of ",
            most_name_bytes, " bytes");
    return name;
  }

  void push(PickleValue value) {
    stack_.push_back(values_.size());
    values_.push_back(std::move(value));
  }
  void push_text(std::size_t length) { push({Kind::text, 0, in_.take(length)}); }
  void push_other(std::uint64_t length) {
    in_.take(length);
    push({Kind::other});
  }
  void push_long(std::size_t length) {
    if (length > sizeof(std::int64_t)) return push_other(length);
    const std::string_view digits = in_.take(length);
    std::int64_t number = !digits.empty() && (digits.back() & 0x80) != 0 ? -1 : 0;
    std::memcpy(&number, digits.data(), digits.size());
    push({Kind::integer, number});
  }
  void push_persistent(Index id) {
    persistent_ids_.push_back(id);
    push({Kind::persistent, 0, {}, {id}});
  }
  void push_object(Index maker) { push({Kind::other, 0, values_[maker].text, {}, values_[maker].module}); }

  void require_values(Index count) const {
    if (stack_.size() - (marks_.empty() ? 0 : marks_.back()) >= count) return;
    fail(source_, "the pickle is damaged: the operation ", operation(), " lacks its values");
  }
  [[nodiscard]] Index top() const {
    require_values(1);
    return stack_.back();
  }
  List<Index> pop(Index count) {
    require_values(count);
    List<Index> popped = std::vector<Index>(stack_.end() - count, stack_.end());
    stack_.resize(stack_.size() - count);
    return popped;
  }
  Index pop() { return pop(1)[0]; }

  void mark() {
    require(marks_.size() < most_nesting, source_, "the pickle is nested deeper than the limit of ",
            most_nesting);
    marks_.push_back(stack_.size());
  }
  List<Index> pop_to_mark() {
    require(!marks_.empty(), source_, "the pickle is damaged: an operation lacks its mark");
    List<Index> popped = pop(stack_.size() - marks_.back());
    marks_.pop_back();
    return popped;
  }

  void extend(Kind kind, const List<Index>& items) {
    PickleValue& target = values_[top()];
    if (target.kind == Kind::other) return;
    require(target.kind == kind && (kind == Kind::sequence || items.size() % 2 == 0), source_,
            "the pickle is damaged: it changes something that is no list or dictionary");
    target.items.append_range(items);
  }

  void remember(Index key) { memo_[key] = top(); }
  void recall(Index key) {
    require(memo_.contains(key), source_, "the pickle is damaged: it recalls a value that it never stored");
    stack_.push_back(memo_[key]);
  }

  void global_from_lines() {
    const auto line = [&] {
      const std::string_view text = short_enough(in_.take(in_.rest().find('\n')));
      in_.take(1);
      return text;
    };
    const std::string_view module = line();
    push_global(module, line());
  }
  void global_from_stack() {
    const List<Index> parts = pop(2);
    push_global(name(parts[0], "a module's name"), name(parts[1], "a name"));
  }
  void push_global(std::string_view module, std::string_view member) {
    const std::string name = std::string(module) + "." + std::string(member);
    if (const ElementType* type = find_element_type(&ElementType::torch_storage, name)) {
      return push({Kind::global, 0, type->torch_storage});
    }
    for (const std::string_view known : {ordered_dictionary, rebuild_tensor}) {
      if (name == known) return push({Kind::global, 0, known});
    }
    for (const std::string_view known : tensor_wrappers) {
      if (name == known) return push({Kind::global, 0, known});
    }
    push({Kind::other, 0, member, {}, module});
  }

  void reduce() {
    const List<Index> parts = pop(2);
    if (kind_of(parts[0]) == Kind::other) return push_object(parts[0]);
    const std::string_view callee = as(Kind::global, parts[0], "a function").text;
    const bool has_arguments = !as(Kind::sequence, parts[1], "arguments").items.empty();
    if (callee == ordered_dictionary && !has_arguments) return push({Kind::dictionary});
    push({Kind::call, 0, callee, {parts[1]}});
  }

  static constexpr std::string_view ordered_dictionary = "collections.OrderedDict";

  ByteReader in_;
  std::string source_;
  List<PickleValue> values_;
  List<Index> stack_;
  List<Index> marks_;
  std::map<Index, Index> memo_;
  List<Index> persistent_ids_;
  Index root_ = 0;
  std::uint8_t code_ = 0;
};

}  // namespace switchyard::detail
