"""switchyard capacity on recorded router logits."""

import json
import math
import struct
import unittest
import zipfile

from command import CommandTest

SEQUENCES = ["--axes", "batch,length,experts"]


class Logits(CommandTest):
    # Two sequences of three tokens, which choose experts 0 0 0 and 1 1 0.
    LOGITS = (1, 0, 1, 0, 1, 0, 0, 1, 0, 1, 1, 0)

    def save(self, name, shape, values, kind="<f4", fortran=False):
        header = f"{{'descr': '{kind}', 'fortran_order': {fortran}, 'shape': {shape}, }}\n".encode()
        letter = {"f2": "e", "f4": "f", "f8": "d", "i8": "q", "b1": "?"}[kind[1:]]
        data = struct.pack(f"<{len(values)}{letter}", *values)
        (self.folder / name).write_bytes(b"\x93NUMPY\x01\x00" + struct.pack("<H", len(header)) + header + data)
        return name

    def route(self, logits, *more):
        return self.result("capacity", "--logits", logits, "--factors", "1,dropless", *more)

    def drops(self, *arguments):
        return [layer["dropped_share"][0] for layer in self.route(*arguments)["layers"]]

    def test_every_type_and_order_gives_the_same_drops(self):
        by_columns = [self.LOGITS[6 * s + 2 * t + e] for e in range(2) for t in range(3) for s in range(2)]
        for kind in ("<f2", "<f4", "<f8"):
            for values, fortran in ((self.LOGITS, False), (by_columns, True)):
                result = self.route(self.save("logits.npy", (2, 3, 2), values, kind, fortran), *SEQUENCES)
                self.assertEqual([run["dropped_share"] for run in result["runs"]], [1 / 6, 0])
                self.assertEqual([run["slot_use"] for run in result["runs"]], [5 / 6, 0.5])
                self.assertEqual(result["smallest_factor"], 1.01)
                self.assertEqual(self.route("logits.npy", "--group", "sequence")["smallest_factor"], 1.34)

    def test_the_mask_and_the_share_count(self):
        logits = self.save("logits.npy", (2, 3, 2), self.LOGITS)
        for kind in ("|b1", "<i8", "<f4"):
            mask = self.save("mask.npy", (2, 3), (1, 0, 0, 1, 1, 1), kind)
            self.assertEqual(self.route(logits, "--mask", mask)["runs"][0]["dropped_share"], 0)
        self.assertEqual(self.route(logits, *SEQUENCES, "--max-dropped", 0.2, "--out", "out")["smallest_factor"], 0.67)
        self.assertIn('1.0,"batch","up",3,', (self.folder / "out/capacity.csv").read_text())
        self.refuses("excludes", "capacity", "--logits", logits, "--jitter", 0.1)

    def test_layers_and_calls_never_share_slots(self):
        logits = self.save("logits.npy", (2, 3, 2), self.LOGITS)
        self.assertEqual(self.drops(logits, "--axes", "layers,tokens,experts"), [1 / 3, 0])
        calls = self.route(logits, "--axes", "calls,tokens,experts", "--expert-parallel", 2)
        self.assertEqual((calls["calls"], calls["tokens"], calls["smallest_factor"]), (2, 6, 1.34))
        self.assertAlmostEqual(calls["busiest_rank"], 5 / 3)
        by_token = [self.LOGITS[6 * layer + 2 * t + e] for t in range(3) for e in range(2) for layer in range(2)]
        turned = self.save("turned.npy", (3, 2, 2), by_token)
        self.assertEqual(self.drops(turned, "--axes", "tokens,experts,layers"), [1 / 3, 0])

    def test_each_kind_of_file_gives_a_row_for_each_layer(self):
        layers = {"layer.10": self.LOGITS[6:], "layer.2": (1, -math.inf) * 3}
        files = [self.save(f"{name}.npy", (3, 2), values) for name, values in reversed(layers.items())]
        with zipfile.ZipFile(self.folder / "all.npz", "w", zipfile.ZIP_DEFLATED) as archive:
            for file in files:
                archive.write(self.folder / file, file)
        header = {
            name: {"dtype": "BF16", "shape": [3, 2], "data_offsets": [12 * i, 12 * i + 12]}
            for i, name in enumerate(layers)
        }
        text = json.dumps(header).encode()
        halves = b"".join(struct.pack("<f", value)[2:] for values in layers.values() for value in values)
        (self.folder / "all.safetensors").write_bytes(struct.pack("<Q", len(text)) + text + halves)
        for given in (files, ["all.npz"], ["all.safetensors"]):
            result = self.result("capacity", "--logits", *given, "--factors", 1)
            self.assertEqual([layer["smallest_factor"] for layer in result["layers"]], [1.34, 0.67])
            self.assertIn("layer.2", result["worst_layer"])

    def test_a_mask_tells_the_sequences_of_flat_logits_apart(self):
        flat = self.save("flat.npy", (6, 2), self.LOGITS)
        mask = self.save("mask.npy", (2, 3), (1, 1, 1, 1, 1, 0))
        result = self.route(flat, "--mask", mask, "--group", "sequence")
        self.assertEqual((result["tokens"], result["runs"][0]["dropped_share"]), (5, 2 / 5))
        self.assertIn("1 is a real token", result["understood"])
        stacked = self.route(self.save("stacked.npy", (4, 6, 2), self.LOGITS * 4), "--mask", mask)
        self.assertEqual((stacked["tokens"], len(stacked["layers"])), (5, 4))
        self.assertEqual(self.route(flat, "--like", "deepspeed")["runs"][0]["capacity"], 4)

    def test_a_likely_slip_is_named(self):
        logits = self.save("logits.npy", (2, 3, 2), self.LOGITS)
        for words, flags in {
            "If it is layers": ["--group", "batch"],
            "read as one sequence": ["--axes", "layers,tokens,experts", "--like", "maxtext"],
            "transposed": ["--axes", "layers,experts,tokens"],
        }.items():
            self.assertIn(words, self.finish(self.start("capacity", "--logits", logits, *flags))[2])
        with zipfile.ZipFile(self.folder / "all.npz", "w") as archive:
            archive.write(self.folder / self.save("flat.npy", (6, 2), self.LOGITS), "padding_mask.npy")
        self.refuses("suggests a mask", "capacity", "--logits", "all.npz")

    def test_bad_files_are_named(self):
        good = self.save("good.npy", (2, 3, 2), self.LOGITS)
        for words, arguments in {
            "absent.npy: there is no such file": ["absent.npy"],
            "text.txt: expected one array": ["text.txt"],
            "short.npy: is cut short": [self.save("short.npy", (2, 3, 2), self.LOGITS[:-1])],
            "vast.npy: is cut short": [self.save("vast.npy", (2**30, 2**22), self.LOGITS)],
            "(--axes layers,tokens,experts), or one layer": [good],
            "name its axes": [self.save("four.npy", (1, 2, 3, 2), self.LOGITS)],
            "expected logits of shape [tokens, experts]": [good, "--axes", "tokens,experts"],
            "no name twice": [good, "--axes", "tokens,experts,experts"],
            "the array is empty": [self.save("empty.npy", (0, 3, 2), ())],
            "too large": [self.save("huge.npy", (2**31, 2**31, 4), ())],
            "little-endian": [self.save("big.npy", (2, 3, 2), self.LOGITS, ">f4")],
            "token 1 of sequence 0": [self.save("nan.npy", (1, 2, 1), (0, float("nan"))), *SEQUENCES],
            "mask of shape [2, 3]": [good, "--mask", self.save("turned.npy", (3, 2), [1] * 6)],
            "0 for padding, got -10000": [good, "--mask", self.save("added.npy", (2, 3), [0] * 5 + [-1e4])],
            "no real token": [good, "--mask", self.save("none.npy", (2, 3), [0] * 6)],
        }.items():
            self.refuses(words, "capacity", "--logits", *arguments)


if __name__ == "__main__":
    unittest.main()
