"""Model folders as people bring them."""

import json
import shutil
import struct
import unittest
from pathlib import Path

from command import CommandTest

REFERENCE = Path(__file__).resolve().parents[1] / "reference"
BASE = REFERENCE / "cases/model/t5/model"
WO = "encoder.block.0.layer.1.DenseReluDense.wo.weight"


def split_weights(file):
    """The header of a safetensors file, without its metadata, and the data."""
    contents = file.read_bytes()
    end = 8 + struct.unpack_from("<Q", contents)[0]
    header = json.loads(contents[8:end])
    header.pop("__metadata__", None)
    return header, bytearray(contents[end:])


def values_of(file, name):
    header, data = split_weights(file)
    start, end = header[name]["data_offsets"]
    return list(memoryview(data[start:end]).cast("f"))


class ModelFiles(CommandTest):
    def bring(self, prefix="", first_of_wo=None):
        """Copies the reference T5 to `model`."""
        shutil.copytree(BASE, self.folder / "model")
        header, data = split_weights(BASE / "model.safetensors")
        if first_of_wo is not None:
            struct.pack_into("<f", data, header[WO]["data_offsets"][0], first_of_wo)
        text = json.dumps({prefix + name: entry for name, entry in header.items()}).encode()
        (self.folder / "model/model.safetensors").write_bytes(struct.pack("<Q", len(text)) + text + data)

    def test_convert_merges_an_adapter_and_leaves_it_behind(self):
        self.bring(prefix="module.")
        shutil.copytree(REFERENCE / "brought/t5", self.folder / "model", dirs_exist_ok=True)
        self.output("convert", "--model", "model", "--out", "out")
        expected = values_of(self.folder / "model/merged.safetensors", WO)
        for found, wanted in zip(values_of(self.folder / "out/model.safetensors", WO), expected, strict=True):
            self.assertAlmostEqual(found, wanted, delta=1e-6)
        self.assertEqual(list(self.folder.glob("out/adapter*")), [])

    def test_an_adapter_alone_names_its_base(self):
        self.refuses("adapter without its base model, owner/t5", "generate", "--model", REFERENCE / "brought/t5", "a")

    def test_an_adapter_in_a_subfolder_is_named(self):
        self.bring()
        shutil.copytree(REFERENCE / "brought/t5", self.folder / "model/summaries")
        notes = self.finish(self.start("convert", "--model", "model", "--out", "out"))[2]
        self.assertIn("The adapter in model/summaries is not applied", notes)

    def test_convert_writes_no_infinity(self):
        self.bring(first_of_wo=1e5)
        self.refuses(WO, "convert", "--model", "model", "--dtype", "float16", "--out", "out")
        self.assertFalse((self.folder / "out/model.safetensors").exists())
        self.output("convert", "--model", "model", "--dtype", "bfloat16", "--out", "out")

    def test_convert_refuses_weights_that_are_not_finite(self):
        self.bring(first_of_wo=float("nan"))
        self.refuses(WO, "convert", "--model", "model", "--out", "out")

    def test_a_command_says_what_it_did_to_the_files(self):
        self.bring(prefix="module.")
        shutil.copytree(REFERENCE / "brought/t5", self.folder / "model", dirs_exist_ok=True)
        notes = self.finish(self.start("convert", "--model", "model", "--out", "out"))[2]
        self.assertRegex(notes, "adapter")
        self.assertRegex(notes, "module")


if __name__ == "__main__":
    unittest.main()
