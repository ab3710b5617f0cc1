#include <fstream>

#include <minizip/zip.h>

#include <switchyard/io/formats/torch_archive.hpp>

#include "io/io_support.hpp"

namespace io_test {

std::string pickled(const std::string& text) {
  return "X" + raw_bytes<std::uint32_t>({static_cast<std::uint32_t>(text.size())}) + text;
}
std::string pickled(Index number) { return "\x8A\x08" + raw_bytes<Index>({number}); }
std::string pickled(const List<Index>& numbers) {
  std::string tuple = "(";
  for (const Index number : numbers) tuple += pickled(number);
  return tuple + "t";
}

/// A view of storage "0", which holds the floats 0 to 5.
std::string pickled_view(Index offset, const List<Index>& shape, const List<Index>& strides) {
  return "ctorch._utils\n_rebuild_tensor_v2\n((" + pickled("storage") + "ctorch\nFloatStorage\n" +
         pickled("0") + pickled("cpu") + pickled(6) + "tQ" + pickled(offset) + pickled(shape) +
         pickled(strides) +
         "\x89"
         "ccollections\nOrderedDict\n)RtR";
}

std::string state_dict(const std::string& items) { return "\x80\x02}(" + items + "u."; }

const std::string six_floats = raw_bytes<float>({0, 1, 2, 3, 4, 5});

std::filesystem::path zipped(const TemporaryFolder& folder, const std::map<std::string, std::string>& entries,
                             int method = 0, int zip64 = 0) {
  auto path = folder.path() / "weights.bin";
  zipFile zip = zipOpen64(path.c_str(), APPEND_STATUS_CREATE);
  for (const auto& [name, contents] : entries) {
    REQUIRE(zipOpenNewFileInZip64(zip, ("any name/" + name).c_str(), nullptr, nullptr, 0, nullptr, 0, nullptr,
                                  method, method == 0 ? 0 : 1, zip64) == ZIP_OK);
    zipWriteInFileInZip(zip, contents.data(), static_cast<unsigned>(contents.size()));
    zipCloseFileInZip(zip);
  }
  REQUIRE(zipClose(zip, nullptr) == ZIP_OK);
  return path;
}

/// In the format before torch 1.6.
std::string unzipped(const std::string& pickle, const std::string& protocol = "\x80\x02") {
  return protocol + std::string(detail::old_torch_magic) + pickled(1001) + ".}." + pickle + "]" +
         pickled("0") + "a." + raw_bytes<std::uint64_t>({6}) + six_floats;
}

TEST_CASE("views of one torch storage are mapped in place, or put in order") {
  const std::string pickle = state_dict(
      pickled("whole") + pickled_view(0, {2, 3}, {3, 1}) + "q\x01" + pickled("tied") + "h\x01" +
      pickled("transposed") + pickled_view(0, {3, 2}, {1, 3}) + pickled("odd") + pickled_view(1, {3}, {2}) +
      pickled("parameter") + "ctorch._utils\n_rebuild_parameter\n(" + pickled_view(4, {1, 2}, {9, 1}) +
      "\x88}tR" + pickled("loaded") + "ctorch._utils\n_rebuild_parameter_with_state\n(" +
      pickled_view(3, {2}, {1}) + "\x88}}" + pickled("_is_hf_initialized") + "\x88stR");
  const TemporaryFolder folder;
  const int form = GENERATE(0, 1, 2, 3);
  const std::string protocol = form == 2 ? "\x80\x02" : "\x80\x04\x95" + raw_bytes<std::uint64_t>({13});
  const StoredTensors tensors =
      read_torch_archive(form >= 2 ? folder.write("old.bin", unzipped(pickle, protocol))
                                   : zipped(folder, {{"data.pkl", pickle}, {"data/0", six_floats}}, 0, form));
  const auto values = [&](const char* name) { return values_of(tensors.at(name).matrix()); };
  CHECK(values("whole") == std::vector<double>{0, 1, 2, 3, 4, 5});
  CHECK(values("transposed") == std::vector<double>{0, 3, 1, 4, 2, 5});
  CHECK(values("odd") == std::vector<double>{1, 3, 5});
  CHECK(values("parameter") == std::vector<double>{4, 5});
  CHECK(values("loaded") == std::vector<double>{3, 4});
  CHECK(tensors.at("tied").matrix().view().data == tensors.at("whole").data);
  CHECK(tensors.at("parameter").matrix().view().data == tensors.at("whole").data + 16);
}

TEST_CASE("sizes and offsets beyond 4 GiB are read from zip64 fields") {
  const std::string pickle = state_dict(pickled("w") + pickled_view(0, {6}, {1}));
  const auto local = [](const std::string& name) {
    return "PK\3\4" + std::string(22, '\0') +
           raw_bytes<std::uint16_t>({static_cast<std::uint16_t>(name.size()), 0}) + name;
  };
  const auto central = [](const std::string& name, std::uint64_t size, std::uint64_t start) {
    const std::string all_ones(4, '\xFF');
    return "PK\1\2" + std::string(16, '\0') + all_ones + all_ones +
           raw_bytes<std::uint16_t>({static_cast<std::uint16_t>(name.size()), 32, 0, 0, 0, 0, 0}) + all_ones +
           name + raw_bytes<std::uint16_t>({7, 0, 1, 24}) + raw_bytes<std::uint64_t>({size, size, start});
  };
  // A hole of 5 GiB comes before the storage.
  constexpr std::uint64_t far = std::uint64_t{5} << 30;
  const std::string storage = local("a/data/0") + six_floats;
  const std::string directory =
      central("a/data.pkl", pickle.size(), 0) + central("a/data/0", six_floats.size(), far);
  const std::uint64_t start = far + storage.size();
  const TemporaryFolder folder;
  const auto path = folder.write("large.bin", local("a/data.pkl") + pickle);
  std::filesystem::resize_file(path, far);
  std::ofstream(path, std::ios::binary | std::ios::app)
      << storage << directory << "PK\6\6" << raw_bytes<std::uint64_t>({44}) << std::string(12, '\0')
      << raw_bytes<std::uint64_t>({2, 2, directory.size(), start}) << "PK\6\7"
      << raw_bytes<std::uint32_t>({0}) << raw_bytes<std::uint64_t>({start + directory.size()})
      << raw_bytes<std::uint32_t>({1}) << "PK\5\6" << std::string(4, '\0') << std::string(12, '\xFF')
      << std::string(2, '\0');
  CHECK(values_of(read_torch_archive(path).at("w").matrix()) == std::vector<double>{0, 1, 2, 3, 4, 5});
}

TEST_CASE("a pickle that describes anything but tensors is refused by name") {
  const auto one = [](const std::string& value) { return state_dict(pickled("w") + value); };
  const std::string good = pickled("w") + pickled_view(0, {6}, {1});
  const List<std::pair<std::string, std::string>> cases{
      {"cbuiltins\nprint\n)R.", "builtins.print"},
      {pickled("argparse") + pickled("Namespace") + "\x93.", "argparse.Namespace"},
      {"(iargparse\nNamespace\n.", "INST"},
      {"\x81.", "NEWOBJ"},
      {"\xFF.", "0xff"},
      {"}", "cut short"},
      {"ctorch", "cut short"},
      {"R.", "lacks its values"},
      {"t.", "lacks its mark"},
      {"h\x05.", "never stored"},
      {"}(Nu.", "damaged"},
      {std::string(100, '('), "nested deeper"},
      {state_dict(pickled(std::string(5000, 'a')) + pickled_view(0, {6}, {1})), "limit of 4096 bytes"},
      {"N" + std::string(1'000'000, '\x85') + ".", "a dictionary of tensors"},
      {"N" + std::string(std::size_t{1} << 24, 'q'), "limit of 8388608 operations"},
      {one("cbuiltins\nprint\n)R"), "builtins.print"},
      {one(pickled_view(0, {6}, {1}) + "}b"), "damaged"},
      {one(pickled(3)), "a plain tensor under w"},
      {one("ctorch\nFloatStorage\n)R"), "a plain tensor under w"},
      {one(pickled_view(0, {2, 3}, {1})), "a plain tensor under w"},
      {state_dict(good + good), "given twice"},
      {one(pickled_view(1, {2, 3}, {3, 1})), "does not fit its storage"},
      {one(pickled_view(-1, {2}, {1})), "does not fit its storage"},
      {one(pickled_view(0, {2}, {-1})), "does not fit its storage"},
      {one(pickled_view(0, {5}, {Index{1} << 62})), "does not fit its storage"},
      {one(pickled_view(0, {1'000'000, 1'000'000}, {0, 0})), "does not fit its storage"},
      {one(pickled_view(0, {-2}, {1})), "negative"}};
  const TemporaryFolder folder;
  for (const auto& [pickle, cause] : cases) {
    const auto path = zipped(folder, {{"data.pkl", pickle}, {"data/0", six_floats}});
    CHECK_THROWS_WITH(read_torch_archive(path), names("weights.bin") && names(cause));
  }
}

TEST_CASE("the weights are taken from a training checkpoint, whatever lies beside them") {
  const std::string entry = GENERATE("state_dict", "model", "model_state_dict");
  const auto archive = detail::map_torch_archive(reference_files / "brought" / (entry + ".bin"));
  CHECK(archive.state_dict_entry == entry);
  CHECK(archive.tensors.size() == 2);
  CHECK(values_of(archive.tensors.at("weight").matrix()) == std::vector<double>{0, 1, 2, 3, 4, 5});
}

TEST_CASE("a training checkpoint whose weights are not plain to see is named") {
  CHECK_THROWS_WITH(read_torch_archive(reference_files / "brought/other_key.bin"),
                    names("training checkpoint") && names("state_dict") && names("It has epoch, net"));
  CHECK_THROWS_WITH(read_torch_archive(reference_files / "brought/whole_model.bin"),
                    names("training checkpoint") && names("state_dict() by itself"));

  const TemporaryFolder folder;
  const auto read = [&](const std::string& items) {
    return detail::map_torch_archive(
        zipped(folder, {{"data.pkl", state_dict(items)}, {"data/0", six_floats}}));
  };
  const std::string weights = "}" + pickled("w") + pickled_view(0, {6}, {1}) + "s";
  CHECK(read(pickled("model") + "}" + pickled("module") + weights + "s").state_dict_entry == "model.module");
  CHECK_THROWS_WITH(read(pickled("model") + weights + pickled("state_dict") + weights),
                    names("both state_dict and model"));
  const std::string contains_itself = "}q\x01" + pickled("model") + "h\x01s";
  CHECK_THROWS_WITH(read(pickled("model") + contains_itself), names("training checkpoint"));
}

TEST_CASE("a bad torch archive is refused with the cause") {
  const TemporaryFolder folder;
  const std::string pickle = state_dict(pickled("w") + pickled_view(0, {6}, {1}));
  const std::map<std::string, std::string> good{{"data.pkl", pickle}, {"data/0", six_floats}};
  CHECK_THROWS_WITH(read_torch_archive(zipped(folder, good, Z_DEFLATED)), names("compressed"));
  CHECK_THROWS_WITH(read_torch_archive(zipped(folder, {{"data.pkl", pickle}})), names("holds w, is missing"));
  CHECK_THROWS_WITH(read_torch_archive(zipped(folder, {{"other", ""}})), names("no data.pkl"));
  CHECK_THROWS_WITH(read_torch_archive(zipped(folder, {{"data.pkl", pickle}, {"byteorder", "big"}})),
                    names("little-endian"));
  CHECK_THROWS_WITH(read_torch_archive(folder.write("a.bin", lfs_pointer)), names("Git LFS"));
  CHECK_THROWS_WITH(read_torch_archive(folder.write("a.bin", "<html>")), names("not a torch archive"));
  for (const std::string& whole : {contents_of(zipped(folder, good)), unzipped(pickle)}) {
    for (std::size_t size = 20; size + 30 < whole.size(); size += 23) {
      CHECK_THROWS_WITH(read_torch_archive(folder.write("a.bin", whole.substr(0, size))), names("cut short"));
    }
  }
  const std::string old = unzipped(pickle);
  CHECK_THROWS_WITH(read_torch_archive(folder.write("a.bin", old.substr(0, old.size() - 1))),
                    names("cut short"));
}

}  // namespace io_test
