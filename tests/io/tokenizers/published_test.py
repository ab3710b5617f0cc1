"""published_test.py IO_TESTS: published tokenizers give transformers' ids here, and so do the copies that we save."""

import json
import os
import random
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from expectations import PROSE, expected_for
from huggingface_hub import snapshot_download
from transformers import AutoTokenizer

NAMES = ["ibm-granite/granite-3.1-1b-a400m-instruct", "openai-community/gpt2", "FacebookAI/roberta-base"]
FILES = ["config.json", "tokenizer*.json", "*tokens*.json", "vocab.json", "merges.txt"]
MORE_WORDS = ["<|start_of_role|>", "<|end_of_text|>", "<fim_prefix>", "<mask>", "नमस्ते", "สวัสดี", "שלום", "🇯🇵", "0x1F"]


def varied_lines(count: int) -> list[str]:
    """Prose, code, emoji and other scripts, and then their words mixed, with runs of white space between."""
    words, choose = " ".join(PROSE).split() + MORE_WORDS, random.Random(0).choice
    gaps = ["", " ", " ", " ", "  ", " " * 9, "\t", "\n", " \r\n"]
    lines = ["", *PROSE]
    while len(lines) < count:
        lines.append("".join(choose(gaps) + choose(words) for _ in range(12)))
    return lines


def main(io_tests: str, cases: Path) -> None:
    shutil.copytree(Path(__file__).parent / "cases", cases)
    for name in NAMES:
        folder = cases / name.replace("/", "--")
        folder.mkdir()
        source = Path(snapshot_download(name, allow_patterns=FILES))
        for path in (path for pattern in FILES for path in source.glob(pattern)):
            shutil.copyfile(path, folder / path.name)
        (folder / "expected.json").write_text(json.dumps(expected_for(folder, varied_lines(200))))
    subprocess.run([io_tests, "[published]"], env=os.environ | {"SWITCHYARD_TOKENIZERS": str(cases)}, check=True)

    for folder in cases.iterdir():
        expected = json.loads((folder / "expected.json").read_text())
        texts = [result["text"] for result in expected["results"]]
        assert expected_for(folder / "saved", texts) == expected, f"the saved {folder.name} differs"
        templates = [AutoTokenizer.from_pretrained(path).chat_template for path in (folder, folder / "saved")]
        assert templates[0] == templates[1], f"the saved {folder.name} has another chat template"


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as work:
        main(sys.argv[1], Path(work) / "cases")
