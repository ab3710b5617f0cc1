#include <switchyard/io/safetensors.hpp>

#include "io/io_support.hpp"

namespace io_test {

TEST_CASE("tensors of every type and their metadata survive a round trip") {
  const TemporaryFolder folder;
  const auto path = folder.path() / "t.safetensors";
  Context context;
  std::map<std::string, Tensor> given;
  List<std::pair<std::string, const Tensor*>> named;
  for (const DType dtype : {DType::int8, DType::bfloat16, DType::float16, DType::float32, DType::float64}) {
    const std::string name(name_of(dtype));
    given[name] = convert(tensor_of(3, 1, {0.3F, -2, 7}), dtype, context);
    named.emplace_back(name, &given[name]);
  }
  write_tensors(path, named, {{"step", "7"}, {"note", "\"é\"\n"}});

  const auto read = read_tensors(path);
  REQUIRE(read.size() == given.size());
  for (const auto& [name, tensor] : given) {
    CHECK(read.at(name).dtype() == tensor.dtype());
    CHECK(read.at(name).shape() == tensor.shape());
    CHECK(values_of(read.at(name)) == values_of(tensor));
  }
  CHECK(read.at("float64").values<double>()(2, 0) == 7);  // which refuses unaligned data
  CHECK(SafetensorsFile(path).metadata() == Metadata{{"step", "7"}, {"note", "\"é\"\n"}});
}

TEST_CASE("the writer takes any rank, integers and strided views") {
  const TemporaryFolder folder;
  const auto path = folder.path() / "t.safetensors";
  const Tensor values = tensor_of(2, 3, {1, 2, 3, 4, 5, 6});
  const List<std::int64_t> ids{-1, std::int64_t{1} << 40};
  SafetensorsWriter writer;
  writer.add("corner", values.view().block({0, 2}, {1, 3}), List<Index>{2, 1, 2});
  writer.add("ids", ids, {2});
  writer.write(path);
  const SafetensorsFile file(path);
  CHECK(file.at("corner").shape == List<Index>{2, 1, 2});
  CHECK(values_of(file.at("corner").matrix()) == std::vector<double>{2, 3, 5, 6});
  CHECK(file.at("ids").integers() == ids);

  CHECK_THROWS_WITH(file.at("ids").matrix(), names("ids") && names("I64"));
  CHECK_THROWS_WITH(file.at("other"), names("no tensor other"));
  CHECK_THROWS_WITH(writer.add("bad", ids, {3}), names("does not fit"));
  CHECK_THROWS_WITH(write_tensors(path, {{"a", &values}, {"a", &values}}), names("a is taken"));
}

TEST_CASE("unaligned data, scalars and empty tensors are read") {
  const TemporaryFolder folder;
  std::string header = R"({"a":{"dtype":"F32","shape":[],"data_offsets":[0,4]},)"
                       R"("b":{"dtype":"F32","shape":[0,3],"data_offsets":[0,0]}})";
  header.resize(header.size() | 1, ' ');
  const auto tensors = read_tensors(folder.write("t", safetensors_bytes(header, raw_bytes<float>({2.5F}))));
  CHECK(values_of(tensors.at("a")) == std::vector<double>{2.5});
  CHECK_FALSE(tensors.at("b").exists());
}

TEST_CASE("a bad safetensors file is refused with its name and the cause") {
  const auto entry = [](const std::string& dtype, const std::string& shape, const std::string& offsets) {
    return concat(R"({"dtype":")", dtype, R"(","shape":)", shape, R"(,"data_offsets":)", offsets, "}");
  };
  const auto file = [](const std::string& members) {
    return safetensors_bytes("{" + members + "}", "12345678");
  };
  const auto one = [&](const auto&... parts) { return file("\"a\":" + entry(parts...)); };
  const List<std::pair<std::string, std::string>> cases{
      {"", "empty"},
      {"abc", "cut short"},
      {lfs_pointer, "Git LFS"},
      {"<!DOCTYPE html>", "not a safetensors file"},
      {raw_bytes<std::uint64_t>({50}) + "{}", "cut short"},
      {safetensors_bytes("{]", ""), "not valid UTF-8 JSON"},
      {safetensors_bytes("[]", ""), "expected a JSON object"},
      {safetensors_bytes(std::string(100, '['), ""), "nested deeper"},
      {file(R"("__metadata__":{"step":1})"), "step must be a string"},
      {file(R"("a":{"dtype":"F32"})"), "shape is missing"},
      {one("F8_E4M3", "[8]", "[0,8]"), "F8_E4M3"},
      {one("F24", "[2]", "[0,8]"), "F24"},
      {one("F32", "[2.0]", "[0,8]"), "whole numbers"},
      {one("F32", "[-2]", "[0,8]"), "negative or too large"},
      {one("F32", "[4611686018427387906]", "[0,8]"), "negative or too large"},
      {one("F32", "[1,1,1,1,1,1,1,1,2]", "[0,8]"), "9 dimensions"},
      {one("F32", "[3]", "[0,8]"), "12 bytes apart"},
      {one("F32", "[2]", "[-4,4]"), "data_offsets"},
      {one("F32", "[3]", "[0,12]"), "cut short"},
      {one("F32", "[1]", "[0,4]"), "last 4 bytes"},
      {one("F32", "[1]", "[4,8]"), "belong to no tensor"},
      {one("I8", "[2,4]", "[0,8]"), "need a_scale"},
      {file("\"a\":" + entry("F32", "[2]", "[0,8]") + ",\"b\":" + entry("F32", "[1]", "[4,8]")), "overlaps"}};
  const TemporaryFolder folder;
  for (const auto& [contents, cause] : cases) {
    CHECK_THROWS_WITH(read_tensors(folder.write("bad.st", contents)), names("bad.st") && names(cause));
  }
}

}  // namespace io_test
