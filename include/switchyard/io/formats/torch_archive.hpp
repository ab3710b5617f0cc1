// What torch.save writes for a state dict (pytorch_model.bin), alone or in a training checkpoint: a pickle
// that describes views of storages, and the storages' bytes.
#pragma once

#include <algorithm>
#include <filesystem>
#include <map>
#include <string>
#include <string_view>
#include <utility>

#include <switchyard/io/formats/pickle.hpp>
#include <switchyard/io/formats/state_dict.hpp>
#include <switchyard/io/formats/stored_tensor.hpp>
#include <switchyard/io/formats/zip_entries.hpp>

namespace switchyard {
namespace detail {

/// One tensor as the pickle describes it. Offsets and strides count elements.
struct TorchView {
  std::string name;
  std::string storage;
  ElementType type;
  Index offset = 0;
  List<Index> shape;
  List<Index> strides;
};

/// The key and the type in a persistent id, which is ("storage", class, key, device, elements). The old
/// format adds a view of the storage, always None.
inline std::pair<std::string, ElementType> torch_storage(const Pickle& pickle, Index number,
                                                         const std::string& what, const std::string& file) {
  using Kind = Pickle::Kind;
  const auto check = [&](bool holds) { require(holds, file, "expected ", what, " in the pickle"); };
  const List<Index>& id = pickle.as(Kind::sequence, number, what).items;
  check(id.size() == 5 || (id.size() == 6 && pickle.kind_of(id[5]) == Kind::none));
  const ElementType* type =
      find_element_type(&ElementType::torch_storage, pickle.as(Kind::global, id[1], what).text);
  check(type != nullptr);
  return {std::string(pickle.name(id[2], what)), *type};
}

inline TorchView torch_view(const Pickle& pickle, Index key, Index value, const std::string& file) {
  using Kind = Pickle::Kind;
  const std::string name(pickle.name(key, "a tensor's name"));
  const std::string what = "a plain tensor under " + name;
  const auto check = [&](bool holds) { require(holds, file, "expected ", what, " in the pickle"); };
  const auto tuple = [&](Index number) -> const List<Index>& {
    return pickle.as(Kind::sequence, number, what).items;
  };
  const auto integers = [&](Index number) {
    List<Index> values;
    for (const Index item : tuple(number)) values.push_back(pickle.as(Kind::integer, item, what).integer);
    return values;
  };

  const PickleValue* call = &pickle.as(Kind::call, value, what);
  if (std::ranges::contains(tensor_wrappers, call->text)) {
    check(!tuple(call->items[0]).empty());
    call = &pickle.as(Kind::call, tuple(call->items[0])[0], what);
  }
  // (storage, offset, shape, strides, requires_grad, hooks). A seventh would negate or conjugate the values.
  const List<Index>& arguments = tuple(call->items[0]);
  check(call->text == rebuild_tensor && arguments.size() == 6);
  const auto [storage, type] =
      torch_storage(pickle, pickle.as(Kind::persistent, arguments[0], what).items[0], what, file);
  check(tuple(arguments[2]).size() == tuple(arguments[3]).size());
  require(tuple(arguments[2]).size() <= most_dimensions, file, name, " exceeds the limit of ",
          most_dimensions, " dimensions");
  return {name,
          storage,
          type,
          pickle.as(Kind::integer, arguments[1], what).integer,
          integers(arguments[2]),
          integers(arguments[3])};
}

/// What the pickle of a file describes, and its storages under "data/<key>".
struct TorchContents {
  std::string state_dict_entry;
  std::map<std::string, TorchView> views{};
  std::map<std::string, std::string_view> entries{};
};

/// All but the storages. Each name may be given once.
inline TorchContents described_by(const Pickle& pickle, const std::string& file) {
  const StateDict state = find_state_dict(pickle, file);
  const List<Index>& items =
      pickle.as(Pickle::Kind::dictionary, state.number, "a dictionary of tensors").items;
  TorchContents contents{state.entry};
  for (Index i = 0; i < items.size(); i += 2) {
    const TorchView view = torch_view(pickle, items[i], items[i + 1], file);
    require(contents.views.emplace(view.name, view).second, file, "the name ", view.name, " is given twice");
  }
  return contents;
}

inline StoredTensor place_in_storage(const TorchView& view, std::string_view storage,
                                     const MappedFile& file) {
  const std::string source = file.name() + ": " + view.name;
  const Index count = bytes_of(view.type, view.shape, source) / view.type.size;
  const Index room = std::ssize(storage) / view.type.size;
  const auto* start = reinterpret_cast<const std::byte*>(storage.data());
  if (count == 0) return {file, view.name, view.type, view.shape, start};

  bool fits = view.offset >= 0 && view.offset < room && count <= room;
  bool is_contiguous = true;
  for (Index axis = view.shape.size() - 1, last = view.offset, run = 1; fits && axis >= 0; --axis) {
    const Index steps = view.shape[axis] - 1;
    const Index stride = view.strides[axis];
    if (steps == 0) continue;
    fits = stride >= 0 && stride <= (room - 1 - last) / steps;
    if (fits) last += steps * stride;
    is_contiguous = is_contiguous && stride == run;
    run *= view.shape[axis];
  }
  require(fits, source, "shape ", shape_text(view.shape), " with strides ", shape_text(view.strides),
          " from element ", view.offset, " does not fit its storage of ", room, " elements");
  return {file,
          view.name,
          view.type,
          view.shape,
          start + view.offset * view.type.size,
          is_contiguous ? List<Index>{} : view.strides};
}

inline TorchContents zip_contents(const MappedFile& file) {
  auto entries = zip_entries(file);
  require(entries.contains("data.pkl"), file.name(), "not a torch archive: the zip has no data.pkl");
  require(!entries.contains("byteorder") || entries.at("byteorder") == "little", file.name(),
          "only little-endian archives are read");
  TorchContents contents = described_by(Pickle(entries.at("data.pkl"), file.name()), file.name());
  contents.entries = std::move(entries);
  return contents;
}

/// The number in the first pickle of a file from before torch 1.6. A few bytes name the protocol ahead of it.
inline constexpr std::string_view old_torch_magic = "\x8A\x0A\x6C\xFC\x9C\x46\xF9\x20\x6A\xA8\x50\x19.";

/// Four more pickles follow it, and then each storage behind its number of elements.
inline TorchContents old_contents(const MappedFile& file) {
  const std::string& source = file.name();
  const std::size_t magic = file.text().substr(0, 32).find(old_torch_magic);
  require(magic != std::string_view::npos, source, "not a torch archive: it starts with ",
          excerpt(file.text().substr(0, 16)));
  const Pickle version(file.text().substr(magic + old_torch_magic.size()), source);
  const Pickle system(version.rest(), source);
  const Pickle state(system.rest(), source);
  const Pickle keys(state.rest(), source);
  TorchContents contents = described_by(state, source);
  std::map<std::string, ElementType> types;
  for (const Index id : state.persistent_ids()) types.insert(torch_storage(state, id, "a storage", source));

  ByteReader storages(keys.rest(), source, "a storage");
  for (const Index item : keys.as(Pickle::Kind::sequence, keys.root(), "a list of storages").items) {
    const std::string key(keys.name(item, "a storage's key"));
    require(types.contains(key), source, "storage ", key, " belongs to no tensor");
    const Index bytes = bytes_of(types.at(key), {storages.read<Index>()}, source);
    contents.entries["data/" + key] = storages.take(static_cast<std::uint64_t>(bytes));
  }
  return contents;
}

struct TorchArchive {
  StoredTensors tensors;
  std::string state_dict_entry;  ///< Where a training checkpoint has them. Empty: the file has nothing else.
};

inline TorchArchive map_torch_archive(const std::filesystem::path& path) {
  const MappedFile file = map_download(path);
  const TorchContents contents = file.text().starts_with("PK") ? zip_contents(file) : old_contents(file);
  TorchArchive archive{{}, contents.state_dict_entry};
  for (const auto& [name, view] : contents.views) {
    const auto storage = contents.entries.find("data/" + view.storage);
    require(storage != contents.entries.end(), file.name(), "storage ", view.storage, ", which holds ", name,
            ", is missing");
    archive.tensors.emplace(name, place_in_storage(view, storage->second, file));
  }
  return archive;
}

}  // namespace detail

/// Maps a file that torch.save wrote, in the zip format or the one before it. No tensor's data is read.
inline StoredTensors read_torch_archive(const std::filesystem::path& path) {
  return detail::map_torch_archive(path).tensors;
}

}  // namespace switchyard
