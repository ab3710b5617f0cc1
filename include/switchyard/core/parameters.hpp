// The one visitor over weights. It drives initialisation, optimizers, checkpoints and gradient checks.
//
// A weights struct has `static void visit(auto& self, const Path& path, const auto& visitor)`, which calls
// `visitor(Parameter, tensor)` for each tensor. Gradients are a second value of the same struct.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include <switchyard/core/basics/list.hpp>
#include <switchyard/core/context.hpp>
#include <switchyard/core/gradient.hpp>
#include <switchyard/core/random.hpp>
#include <switchyard/core/tensor.hpp>

namespace switchyard {

namespace detail {

struct Pinned {
  Pinned() = default;
  Pinned(const Pinned&) = delete;
  Pinned& operator=(const Pinned&) = delete;
  ~Pinned() = default;
};

}  // namespace detail

/// A dotted name as a chain of stack frames. It is spelled only on request, so a visit allocates nothing.
/// It cannot be copied, since a copy could outlive those frames: keep its str().
struct Path {
  const Path* parent = nullptr;
  std::string_view part{};
  Index number = -1;  ///< Appended to `part` unless negative.
  [[no_unique_address]] detail::Pinned pinned{};

  /// The result points to this path, and must not outlive it.
  [[nodiscard]] Path child(std::string_view name, Index index = -1) const { return {this, name, index}; }

  [[nodiscard, gnu::noinline]] std::string str() const {
    std::string text = parent == nullptr ? "" : parent->str();
    if (!text.empty() && !part.empty()) text += '.';
    text += part;
    return number < 0 ? text : concat(text, number);
  }
};

/// Tells which layer, block or model has filled a pass.
enum class ModuleId : std::uint64_t { none };

enum class Role : std::uint8_t {
  projection,
  embedding,
  position_bias,
  norm,
  router,  ///< Or a shared expert's gate.
  router_bias,
  selection_bias,
  bias  ///< Of a projection.
};

/// The side of a tensor that model parallelism divides among processes.
enum class Split : std::uint8_t { none, rows, cols };

struct Parameter {
  Path path;  ///< The name that the tensor has in a transformers Switch checkpoint.
  Role role = Role::projection;
  Index expert = -1;  ///< The expert's number, or −1 for a tensor that every token uses.
  Index experts = 0;  ///< How many experts its layer has.
  Split split = Split::none;
  Index split_unit = 1;     ///< Rows or columns that stay together, such as one head's.
  double initial_gain = 1;  ///< A further factor on the initial values.

  /// Stored as [1, n] here and as [n] in a checkpoint.
  [[nodiscard]] bool is_vector() const { return role == Role::norm || starts_at_zero(); }
  [[nodiscard]] bool starts_at_zero() const {
    return role == Role::router_bias || role == Role::selection_bias || role == Role::bias;
  }
  /// A selection bias is moved by balance_selection_bias(), and not by an optimizer.
  [[nodiscard]] bool has_gradient() const { return role != Role::selection_bias; }
  [[nodiscard]] bool is_table() const { return role == Role::embedding || role == Role::position_bias; }
  [[nodiscard]] bool is_router() const {
    return role == Role::router || role == Role::router_bias || role == Role::selection_bias;
  }
  /// The large matrices, which may be stored in a narrow type. The rest are small and sensitive.
  [[nodiscard]] bool is_narrowable() const { return role == Role::projection || role == Role::embedding; }
};

template <class Weights>
using TensorOf = std::conditional_t<std::is_const_v<Weights>, const Tensor, Tensor>;

/// Calls `visitor` for each tensor that exists, always in the same order.
template <class Weights>
void for_each_parameter(Weights& weights, FunctionRef<void(const Parameter&, TensorOf<Weights>&)> visitor) {
  constexpr bool is_module = requires { weights.weights(); };
  static_assert(!is_module, "This takes weights, and not the layer or the model: write layer.weights()");
  if constexpr (!is_module) {
    Weights::visit(weights, Path{}, [&](const Parameter& parameter, TensorOf<Weights>& tensor) {
      if (tensor.exists()) visitor(parameter, tensor);
    });
  }
}

/// Pointers to the tensors in visiting order. The lists of weights and of their gradients line up.
template <class Weights>
auto tensors_of(Weights& weights) {
  List<TensorOf<Weights>*> tensors;
  for_each_parameter(weights, [&](const Parameter&, auto& tensor) { tensors.push_back(&tensor); });
  return tensors;
}

template <class Weights>
Index count_parameters(const Weights& weights) {
  Index count = 0;
  for_each_parameter(weights, [&](const Parameter&, const Tensor& tensor) { count += tensor.size(); });
  return count;
}

template <class Weights>
bool is_packed(const Weights& weights) {
  bool found = false;
  for_each_parameter(
      weights, [&](const Parameter&, const Tensor& tensor) { found = found || tensor.packed() != nullptr; });
  return found;
}

template <class Weights>
void require_unpacked(const Weights& weights, std::string_view operation) {
  for_each_parameter(weights, [&](const Parameter& parameter, const Tensor& tensor) {
    if (tensor.packed() == nullptr) return;
    fail(
        operation, parameter.path.str(),
        " is packed, and packed weights are for inference only: unpacked(weights, context) makes plain ones");
  });
}

/// Refuses weights that are mapped from a file which has since been rewritten in place. It costs about one
/// system call a file. Call it after the weights are read, to trust the result, and before, since reading a
/// file that was cut short raises SIGBUS.
template <class Weights>
void require_unchanged(const Weights& weights) {
  const WatchedFile* checked = nullptr;
  for_each_parameter(weights, [&](const Parameter&, const Tensor& tensor) {
    if (tensor.origin() == nullptr || tensor.origin()->file.get() == checked) return;
    checked = tensor.origin()->file.get();
    checked->require_unchanged();
  });
}

/// Tells one set of trained weights from another, by a sample of each tensor that `wanted` accepts.
template <class Weights>
std::uint64_t fingerprint_of(const Weights& weights, FunctionRef<bool(const Parameter&)> wanted = {}) {
  constexpr Index samples = 16;
  RandomStream hash;
  for_each_parameter(weights, [&](const Parameter& parameter, const Tensor& tensor) {
    for (Index i = 0; i < samples && tensor.has_values() && (!wanted || wanted(parameter)); ++i) {
      hash = hash.at(std::bit_cast<Index>(tensor(tensor.rows() * i / samples, tensor.cols() * i / samples)));
    }
  });
  return hash.key();
}

/// Gives zeros to the declared tensors that `wanted` accepts. As gradients, the rest are frozen: a backward
/// pass skips a gradient that has no values.
template <class Weights>
Weights with_zeros(Weights declared, DType dtype, FunctionRef<bool(const Parameter&)> wanted = {}) {
  for_each_parameter(declared, [&](const Parameter& parameter, Tensor& tensor) {
    if (parameter.has_gradient() && (!wanted || wanted(parameter)))
      tensor = Tensor::zeros(tensor.rows(), tensor.cols(), dtype);
  });
  return declared;
}

/// Leaves in `gradients` just what `backward()` adds to them. It is quicker than clear() and then
/// `backward()`, since a matrix that gets a gradient is written once, and is never zeroed. If `backward`
/// throws, all are cleared.
template <class Weights>
void replace_gradients(Weights& gradients, Context& context, FunctionRef<void()> backward) {
  Index count = 0;
  for_each_parameter(gradients, [&](const Parameter&, Tensor& tensor) {
    Gradient(tensor).put_off_clearing();
    ++count;
  });
  try {
    backward();
  } catch (...) {
    for_each_parameter(gradients, [](const Parameter&, Tensor& tensor) { tensor.clear(); });
    throw;
  }
  Scratch scratch = context.scratch();
  auto* tensors = scratch.array<Tensor*>(count);
  count = 0;
  for_each_parameter(gradients, [&](const Parameter&, Tensor& tensor) { tensors[count++] = &tensor; });
  context.parallel_for(count, [&](Index i, Index /*worker*/) { Gradient(*tensors[i]).finish_clearing(); });
}

/// Zeroes gradients, to which each backward pass adds.
template <class Weights>
void clear(Weights& gradients, Context& context) {
  replace_gradients(gradients, context, [] {});
}

/// Checks that `weights` has values for exactly the tensors of `declared`.
template <class Weights>
void require_weights(const Weights& weights, const Weights& declared, std::string_view operation) {
  struct Entry {
    std::string name;
    const Tensor* tensor;
  };
  const auto entries = [](const Weights& of) {
    List<Entry> found;
    for_each_parameter(of, [&](const Parameter& p, const Tensor& t) { found.push_back({p.path.str(), &t}); });
    return found;
  };
  const List<Entry> given = entries(weights);
  const List<Entry> expected = entries(declared);
  for (Index i = 0; i < expected.size(); ++i) {
    const std::string& name = expected[i].name;
    require(i < given.size(), operation, "the options call for ", name, ", which is missing");
    require(given[i].name == name, operation, "the options call for ", name, ", got ", given[i].name);
    require_shape(given[i].tensor->shape(), expected[i].tensor->shape(), operation, name);
    require(given[i].tensor->has_values(), operation, name, " has no values");
  }
  if (given.size() > expected.size()) {
    fail(operation, "the options have no place for ", given[expected.size()].name);
  }
}

}  // namespace switchyard
