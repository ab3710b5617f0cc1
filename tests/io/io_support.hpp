// Small models and hand-made files for the I/O tests.
#pragma once

#include <cstdint>
#include <cstring>
#include <filesystem>
#include <string>
#include <vector>

#include <sys/resource.h>

#include <switchyard/io/model_folder.hpp>

#include "support/catch.hpp"
#include "support/temporary_folder.hpp"

namespace io_test {

using namespace switchyard;
using nlohmann::json;

template <class T>
std::string raw_bytes(const std::vector<T>& values) {
  return {reinterpret_cast<const char*>(values.data()), values.size() * sizeof(T)};
}

inline std::string contents_of(const std::filesystem::path& path) {
  return std::string(MappedFile(path).text());
}

inline std::string safetensors_bytes(const std::string& header, const std::string& data) {
  return raw_bytes<std::uint64_t>({header.size()}) + header + data;
}

template <class T = float>
Tensor tensor_of(Index rows, Index cols, const std::vector<T>& values) {
  Tensor tensor = Tensor::zeros(rows, cols, dtype_of<T>());
  copy<T>(as_matrix(values, rows, cols), tensor.edit<T>());
  return tensor;
}

inline std::vector<double> values_of(const Tensor& tensor) {
  std::vector<double> values;
  values.reserve(static_cast<std::size_t>(tensor.size()));
  for (Index i = 0; i < tensor.size(); ++i) values.push_back(tensor(i / tensor.cols(), i % tensor.cols()));
  return values;
}

inline std::vector<double> all_values(const ModelWeights& weights) {
  std::vector<double> all;
  for (const Tensor* tensor : tensors_of(weights)) {
    for (const double value : values_of(*tensor)) all.push_back(value);
  }
  return all;
}

inline ModelOptions tiny_switch() {
  return {.vocabulary = 11,
          .block = {.d_model = 6, .d_ff = 10, .heads = 2, .d_kv = 4, .experts = 3},
          .encoder = {2},
          .decoder = {4}};
}

inline ModelOptions tiny_t5() {
  ModelOptions options = tiny_switch();
  options.block.experts.reset();
  return options;
}

inline const std::filesystem::path reference_files = SWITCHYARD_SOURCE_DIR "/tests/reference";

inline void patch_json(const std::filesystem::path& file, const json& patch) {
  json changed = JsonObject::read(file).values();
  changed.merge_patch(patch);
  write_json(file, changed);
}

/// Adds or replaces a matrix, or removes a tensor if `values` is none.
inline void set_tensor_in(const std::filesystem::path& path, const std::string& name,
                          const Tensor& values = {}) {
  const SafetensorsFile file(path);
  SafetensorsWriter writer;
  for (const auto& [other, stored] : file.tensors()) {
    if (other != name) writer.add(other, stored.matrix().view(), stored.shape);
  }
  if (values.exists()) writer.add(name, values.view());
  writer.write(path);
}

/// A saved model, to be changed into what others write or into something broken.
struct SavedModel : TemporaryFolder {
  explicit SavedModel(const ModelOptions& options = tiny_switch()) : model(options) {
    save_model(path(), options, model.weights());
  }

  [[nodiscard]] json config() const { return JsonObject::read(path() / "config.json").values(); }
  /// A null removes its key.
  void patch_config(const json& patch) const { patch_json(path() / "config.json", patch); }
  void set_tensor(const std::string& name, const Tensor& values = {}) const {
    set_tensor_in(path() / "model.safetensors", name, values);
  }

  [[nodiscard]] ModelOptions options() const { return read_model_options(path()); }
  [[nodiscard]] bool loads_the_same() const {
    return all_values(load_model(path()).weights()) == all_values(model.weights());
  }

  EncoderDecoder<float> model;
};

/// Lowers one of the process's limits for a scope.
class ScopedLimit {
 public:
  using Resource = decltype(RLIMIT_DATA);

  ScopedLimit(Resource resource, rlim_t value) : resource_(resource) {
    REQUIRE(getrlimit(resource, &before_) == 0);
    const rlimit lowered{value, before_.rlim_max};
    REQUIRE(setrlimit(resource, &lowered) == 0);
  }
  ScopedLimit(const ScopedLimit&) = delete;
  ScopedLimit& operator=(const ScopedLimit&) = delete;
  ~ScopedLimit() { setrlimit(resource_, &before_); }

 private:
  Resource resource_;
  rlimit before_{};
};

inline const std::string lfs_pointer =
    "version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 1238\n";

}  // namespace io_test
