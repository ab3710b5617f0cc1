"""make.py SWITCHYARD FOLDER: stores one of each kind of result, for later releases to open.

Run it once for each format version, with the release that writes that version. `expected.json` has the commands that
go on from the stored files, each with the loss that the same release gave.
"""

import json
import random
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

SHAPE = "--text text.txt --preset micro --d-model 8 --d-ff 8 --heads 2 --batch-size 4 --input-length 24"
PAIRS = "--data pairs.jsonl --batch-size 4"
RUNS = {
    "run": f"train {SHAPE} --experts 2",
    "top_2": f"train {SHAPE} --experts 3 --top-k 2 --capacity-factor 0.8 --vocab-size 24 --optimizer adamw",
    "tuned": f"finetune --model upcycled {PAIRS} --top-k 2 --renormalize --freeze-experts",
    "student": f"distill --teacher top_2 {PAIRS} --capacity-factor dropless --z-weight 0.01",
}
SWEEP = f"sweep {SHAPE} --vocab-size 24 --experts 2 --factors 1 --steps 4 --eval-examples 4 --out sweep"


def write_data(folder: Path) -> None:
    words = random.Random(1).choices(["the", "train", "leaves", "a", "yard", "by", "switch", "at", "dawn"], k=1200)
    (folder / "text.txt").write_text("".join(" ".join(words[i : i + 12]) + "\n" for i in range(0, len(words), 12)))
    pairs = [{"input": f"{a} {b}", "target": f"{b} {a}"} for a, b in zip(words[:45], words[45:90], strict=True)]
    (folder / "pairs.jsonl").write_text("".join(json.dumps(pair) + "\n" for pair in pairs))


def main(program: Path, folder: Path) -> None:
    def result(command: str, place: Path = folder) -> Any:
        return json.loads(subprocess.check_output([program, *command.split(), "--json"], cwd=place))

    folder.mkdir()
    write_data(folder)
    result(f"train {SHAPE} --dense --vocab-size 24 --steps 4 --out dense")
    result("upcycle --model dense --experts 2 --out upcycled")
    shutil.rmtree(folder / "dense")
    for name, command in RUNS.items():
        result(f"{command} --steps 6 --out {name}")
    result("convert --model run --dtype int8 --out int8")
    result(f"{SWEEP} --seeds 1")

    sparse = ["run", "top_2", "tuned", "upcycled", "int8"]
    commands = [f"score --model {name} --data pairs.jsonl --capacity-factor dropless" for name in sparse]
    commands += ["score --model student --data pairs.jsonl"]
    commands += [f"{command} --steps 9 --out {name} --resume" for name, command in RUNS.items()]
    expected = {}
    for command in [*commands, f"{SWEEP} --seeds 2"]:
        with tempfile.TemporaryDirectory() as scratch:
            shutil.copytree(folder, scratch, dirs_exist_ok=True)
            figures = result(command, Path(scratch))
        expected[command] = figures["settings"][0]["heldout_loss"] if "settings" in figures else figures["loss"]
    (folder / "expected.json").write_text(json.dumps(expected, indent=2) + "\n")


if __name__ == "__main__":
    main(Path(sys.argv[1]).resolve(), Path(sys.argv[2]))
