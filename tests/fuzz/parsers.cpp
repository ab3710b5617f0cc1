// For libFuzzer: any bytes must be read, or refused with an Error. SWITCHYARD_FUZZ names the parser. Those
// that take the bytes as a file have a folder in seeds/.
#include <cstdint>
#include <fstream>
#include <string_view>

#include <switchyard/io/folders/stored_weights.hpp>
#include <switchyard/io/formats/packed_tensors.hpp>
#include <switchyard/io/formats/torch_archive.hpp>
#include <switchyard/io/hub.hpp>
#include <switchyard/io/router_logits.hpp>
#include <switchyard/io/safetensors.hpp>
#include <switchyard/io/tokenizer.hpp>
#include <switchyard/kernels/convert.hpp>
#include <switchyard/kernels/grouped_products.hpp>
#include <switchyard/training/pairs/pairs_file.hpp>

#include "fuzz/stored_settings.hpp"
#include "support/temporary_folder.hpp"

namespace sy = switchyard;

namespace {

void unless_refused(sy::FunctionRef<void()> body) {
  try {
    body();
  } catch (const sy::Error&) {  // NOLINT(bugprone-empty-catch): a refusal is a right answer
  }
}

/// A tensor that reaches outside its file would mostly still point into mapped pages, unseen by a sanitizer.
void check_tensors(const sy::StoredTensors& tensors) {
  for (const auto& [name, tensor] : tensors) {
    if (tensor.size() == 0) continue;
    const auto* begin = reinterpret_cast<const std::byte*>(tensor.file.text().data());
    if (tensor.data < begin ||
        tensor.element(tensor.size() - 1) + tensor.type.size > begin + tensor.file.text().size())
      std::abort();
    sy::Context context({.threads = 1});
    const sy::Tensor matrix = tensor.packing
                                  ? sy::convert(sy::detail::packed_matrix(tensor, tensor.packing->dtype),
                                                sy::DType::float32, context)
                                  : sy::matrix_with_scales(tensor, tensors);
    if (tensor.packing) {
      sy::Matrix<float> x(7, matrix.cols());
      sy::Matrix<float> y(7, matrix.rows());
      sy::kernels::linear_forward(sy::detail::packed_matrix(tensor, tensor.packing->dtype), x.view(),
                                  y.view(), context);
    }
    [[maybe_unused]] const volatile double last = matrix(matrix.rows() - 1, matrix.cols() - 1);
  }
}

void check_tokenizer(const sy::Tokenizer& tokenizer, std::string_view text) {
  sy::List<sy::Token> ids = tokenizer.encode(text);
  tokenizer.append_bare(text, ids, true);
  const auto is_known = [&](sy::Token id) { return id >= 0 && id < tokenizer.size(); };
  const std::string decoded = tokenizer.decode(ids);
  if (!std::ranges::all_of(ids, is_known) || sy::utf8_prefix_size(decoded) != decoded.size()) std::abort();
}

/// Zero bytes separate a text, a tokenizer_config.json and a tokenizer.json.
void read_tokenizer(std::string_view bytes) {
  static const TemporaryFolder folder;
  const auto next_part = [&] {
    const std::string_view part = bytes.substr(0, bytes.find('\0'));
    bytes.remove_prefix(std::min(part.size() + 1, bytes.size()));
    return part;
  };
  const std::string_view text = next_part();
  for (const char* name : {"tokenizer_config.json", "tokenizer.json"})
    std::ofstream(folder.path() / name, std::ios::binary) << next_part();
  check_tokenizer(sy::Tokenizer::from_folder(folder.path()), text);
}

void read_pieces(const std::filesystem::path& file, std::string_view text) {
  const auto tokenizer = sy::Tokenizer::from_file(file);
  check_tokenizer(tokenizer, text);
  check_tokenizer(tokenizer.for_decoder(), text);
}

/// With each number of axes that the file's arrays may have.
void read_logits(const std::filesystem::path& file) {
  using enum sy::Axis;
  sy::Context context({.threads = 1});
  for (const sy::List<sy::Axis>& axes :
       {sy::List<sy::Axis>{}, {layers, tokens, experts}, {calls, batch, length, experts}}) {
    unless_refused([&] {
      for (const sy::RecordedLayer& layer : sy::read_recorded_layers({{file}, {}, axes}, {}, context)) {
        if (layer.at(sy::factor(1)).dropped() >= layer.tokens) std::abort();
      }
    });
  }
}

void read_as(const char* name, std::string_view bytes,
             sy::FunctionRef<void(const std::filesystem::path&)> read) {
  static const TemporaryFolder folder;
  std::ofstream(folder.path() / name, std::ios::binary) << bytes;
  unless_refused([&] { read(folder.path() / name); });
}

}  // namespace

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  static const std::string parser = sy::detail::environment("SWITCHYARD_FUZZ");
  const std::string_view bytes(reinterpret_cast<const char*>(data), size);
  if (parser == "safetensors") {
    read_as("weights", bytes,
            [](const auto& file) { check_tensors(sy::detail::tensors_with_packings(file)); });
  } else if (parser == "torch") {
    read_as("weights", bytes, [](const auto& file) { check_tensors(sy::read_torch_archive(file)); });
  } else if (parser == "tokenizer") {
    unless_refused([&] { read_tokenizer(bytes); });
  } else if (parser == "pieces") {
    read_as("spiece.model", bytes,
            [](const auto& file) { read_pieces(file, " The ﬁrst  café, 你好 <extra_id_0></s>"); });
  } else if (parser == "logits") {
    read_as("logits", bytes, [](const auto& file) { read_logits(file); });
  } else if (parser == "settings") {
    using namespace sy::test::fuzz;
    static const sy::List<void (*)(Edits)> uses{use_damaged_model, use_damaged_layer, resume_damaged_run,
                                                merge_damaged_adapter};
    Edits edits(bytes);
    const auto use = edits.one_of(uses);
    unless_refused([&] { use(edits); });
  } else {
    sy::require(parser == "data", "SWITCHYARD_FUZZ",
                "expected safetensors, torch, tokenizer, pieces, logits, settings or data");
    for (const char* name : {"pairs.csv", "pairs.tsv", "pairs.jsonl"})  // each is also read as a corpus
      read_as(name, bytes, [](const auto& file) { sy::read_pairs(file); });
    read_as("pairs.json", bytes, [](const auto& file) { sy::read_pairs(file, {{"a", "b.c"}}); });
  }
  return 0;
}
