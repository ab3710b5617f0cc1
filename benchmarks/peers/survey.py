"""Times each feature through the command, from its start to its end, on small and large inputs.

  python benchmarks/peers/survey.py build/bin/switchyard [ANOTHER_BUILD] [--only beams]

Granite and flan-t5-base must be in the Hugging Face cache. It needs 10 GB of disk and about five minutes a build.
"""

import argparse
import os
import shutil
import subprocess
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

from harness import english, table

GRANITE = "--model ibm-granite/granite-3.1-1b-a400m-instruct"
INT8 = f"generate {GRANITE} --dtype int8"
FLAN = "generate --model google/flan-t5-base --dtype int8"
TRAIN = "train --text book.txt --out result --eval-examples 8"


@dataclass(frozen=True)
class Case:
    name: str
    command: str
    prompts: int = 0
    words: int = 0  # in each prompt; Granite makes about 1.4 tokens of one
    new_tokens: int = 1


CASES = (
    Case("one token, as stored", f"generate {GRANITE}", 1, 5),
    Case("one token, int8", INT8, 1, 5),
    Case("prompt of 12 words, 256 tokens", INT8, 1, 12, 256),
    Case("the same, sampled with top-p", f"{INT8} --top-p 0.95 --temperature 1.5", 1, 12, 256),
    Case("prompt of 2,900 words", INT8, 1, 2900),
    Case("the same, and 256 tokens", INT8, 1, 2900, 256),
    Case("prompt of 5,800 words", INT8, 1, 5800),
    Case("16 prompts of 12 words, 64 tokens", INT8, 16, 12, 64),
    Case("4 beams after 370 words, 64 tokens", f"{INT8} --beams 4", 1, 370, 64),
    Case("flan-t5, 64 prompts, 32 tokens", FLAN, 64, 12, 32),
    Case("the same, sampled with top-p", f"{FLAN} --top-p 0.9", 64, 12, 32),
    Case("flan-t5, 16 prompts, 4 beams, 32 tokens", f"{FLAN} --beams 4", 16, 12, 32),
    Case("scoring 2,048 tokens", f"score {GRANITE} --dtype int8 --text book.txt --examples 16"),
    Case("tokenizing 20 MB, scoring 128 tokens", f"score {GRANITE} --text library.txt --examples 1"),
    Case("saving as stored", f"convert {GRANITE} --out result"),
    Case("converting to int8", f"convert {GRANITE} --dtype int8 --out result"),
    Case("10 steps of small, Adafactor", f"{TRAIN} --preset small --steps 10"),
    Case("10 steps of small, AdamW", f"{TRAIN} --preset small --steps 10 --optimizer adamw"),
    Case("capacity study of 300 steps", "capacity --text book.txt --out result --steps 300"),
)


def run(program: Path, case: Case, folder: Path) -> str:
    """Seconds and peak memory, which counts the mapped pages that were read."""
    words = english(case.prompts * case.words).split()
    prompts = folder / "prompts.txt"
    prompts.write_text("".join(" ".join(words[i * case.words :][: case.words]) + "\n" for i in range(case.prompts)))
    lengths = f" --min-new-tokens {case.new_tokens} --max-new-tokens {case.new_tokens}" if case.prompts else ""
    with prompts.open() as lines, (folder / "log").open("w") as log:
        start = time.perf_counter()
        process = subprocess.Popen(
            [program, *(case.command + lengths).split()], cwd=folder, stdin=lines, stdout=log, stderr=log
        )
        _, status, usage = os.wait4(process.pid, 0)
        seconds = time.perf_counter() - start
    assert status == 0, (folder / "log").read_text()
    shutil.rmtree(folder / "result", ignore_errors=True)
    return f"{seconds:.1f} s, {usage.ru_maxrss / 1e6:.1f} GB"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("programs", nargs="+", type=Path)
    parser.add_argument("--only", default="", help="the cases that have this in their names")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        folder, book = Path(name), english(100_000)
        (folder / "book.txt").write_text(book)
        (folder / "library.txt").write_text((book + "\n") * (20_000_000 // len(book)))
        rows = [
            [case.name, *(run(program.resolve(), case, folder) for program in options.programs)]
            for case in CASES
            if options.only in case.name
        ]
    print(table(["", *map(str, options.programs)], rows))


if __name__ == "__main__":
    main()
