"""Runs the switchyard command in a temporary folder."""

import json
import os
import random
import subprocess
import tempfile
import time
import unittest
from pathlib import Path

SWITCHYARD = os.environ["SWITCHYARD"]
HAS_TSAN = b"__tsan_init" in Path(SWITCHYARD).read_bytes()
IS_SANITIZED = HAS_TSAN or b"__asan_init" in Path(SWITCHYARD).read_bytes()
SMALL = ["--d-model", "16", "--experts", "4", "--input-length", "32"]


def wait_for(condition):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


class CommandTest(unittest.TestCase):
    def setUp(self):
        folder = tempfile.TemporaryDirectory()
        self.addCleanup(folder.cleanup)
        self.folder = Path(folder.name)
        words = random.Random(1).choices(
            ["the", "train", "leaves", "a", "yard", "by", "switch", "at", "dawn\n"], k=8000
        )
        self.write("text.txt", " ".join(words))
        self.write("pairs.tsv", "".join(f"{word}\t{word[::-1]}\n" for word in " ".join(words).split()[:200]))

    def write(self, name, text):
        (self.folder / name).write_bytes(text.encode())

    def start(self, *arguments, launcher=()):
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        return subprocess.Popen([*launcher, SWITCHYARD, *map(str, arguments)], cwd=self.folder, **pipes)

    def finish(self, process, stdin=""):
        try:
            out, err = process.communicate(stdin.encode(), timeout=300)
        finally:
            process.terminate()
        return process.returncode, out.decode(), (err or b"").decode()

    def output(self, *arguments, stdin="", launcher=()):
        status, out, err = self.finish(self.start(*arguments, launcher=launcher), stdin)
        self.assertEqual(status, 0, err)
        return out

    def result(self, *arguments, **options):
        return json.loads(self.output(*arguments, "--json", **options))

    def refuses(self, words, *arguments, launcher=()):
        status, _, err = self.finish(self.start(*arguments, launcher=launcher))
        self.assertIn(status, (1, 2), err)
        self.assertIn(words, err)
