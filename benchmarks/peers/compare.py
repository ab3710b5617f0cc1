"""Measures the machine, races Switchyard against its peers, and rewrites the tables of docs/performance.md.

python -m pip install torch transformers sentencepiece ctranslate2 matplotlib
micromamba create -p peers -c conda-forge onednn "llama.cpp=*=cpu*"
python benchmarks/peers/compare.py --peers peers
"""

import argparse
import os
import re
import subprocess
from pathlib import Path

from harness import Library

ROOT = Path(__file__).resolve().parents[2]
PARTS = ("layers", "decoding", "training", "translation")


def publish(page: Path, part: str, text: str) -> None:
    print(text)
    between = re.compile(f"(?<=<!-- {part} -->\n).*?(?=<!-- end -->)", re.DOTALL)
    if page.exists():
        page.write_text(between.sub(lambda _: text, page.read_text(), count=1))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=PARTS)
    parser.add_argument(
        "--peers", type=Path, default=Path("peers"), help="the prefix that has lib/libdnnl and lib/libggml-cpu"
    )
    parser.add_argument("--build", type=Path, default=ROOT / "build")
    parser.add_argument("--docs", type=Path, default=ROOT / "docs", help="where the page and the chart are")
    parser.add_argument("--threads", type=int, default=len(os.sched_getaffinity(0)))
    parser.add_argument("--rounds", type=int, default=7)
    options = parser.parse_args()

    subprocess.run(["cmake", "-S", ROOT, "-B", options.build], check=True, stdout=subprocess.DEVNULL)
    subprocess.run(
        ["cmake", "--build", options.build, "--target", "switchyard_contender", "eigen_contender"], check=True
    )
    if "layers" in options.parts:
        Library(options.peers / "lib/libstdc++.so.6")  # first, since the peers may need a newer one than the system's
    own_path = options.build / "bin/libswitchyard_contender.so"
    own, work, page = Library(own_path), options.build / "models", options.docs / "performance.md"

    # Imported here, since the processes that measure memory import this file again.
    import torch

    import layers
    import models

    torch.set_num_threads(options.threads)
    if "layers" in options.parts:
        libraries = {
            "switchyard": own,
            "eigen": Library(options.build / "bin/libeigen_contender.so"),
            "onednn": Library(options.peers / "lib/libdnnl.so"),
            "ggml": Library(options.peers / "lib/libggml-cpu.so"),
        }
        results = [layers.measure(shape, libraries, options.threads, options.rounds) for shape in layers.SHAPES]
        publish(page, "layers", layers.report(results))
        layers.draw(results, options.docs / "peers.svg")
    if "training" in options.parts:
        publish(page, "training", models.training(own_path, work, options.threads, options.rounds))
    if "translation" in options.parts:
        publish(page, "translation", models.translation(own, work, options.threads, options.rounds))
    if "decoding" in options.parts:
        publish(page, "decoding", models.decoding(own, work, options.threads, options.rounds))


if __name__ == "__main__":
    main()
