"""Measures the machine, races Switchyard against its peers, and rewrites the tables of docs/performance.md.

What to install, with the peers in the folder `peers`:

  python -m pip install torch transformers onnxruntime onnx matplotlib sentencepiece ctranslate2 diskcache
  micromamba create -p ./peers/onednn -c conda-forge onednn
  python -m pip download --no-deps --no-binary llama-cpp-python llama-cpp-python
  mkdir peers/source && tar xf llama_cpp_python-*.tar.gz -C peers/source --strip-components 1
  cmake -S peers/source/vendor/llama.cpp -B peers/ggml \\
        -DCMAKE_BUILD_TYPE=Release -DGGML_NATIVE=ON -DLLAMA_BUILD_COMMON=OFF
  cmake --build peers/ggml --target llama

llama.cpp and its ggml are built from source, since ready-made libraries may lack this processor's instructions. Then:

  python benchmarks/peers/compare.py --peers peers
  python benchmarks/peers/compare.py --parts layers --shapes few thin --types int8 --only-ours

A race of only some shapes, types or contenders is printed, and leaves the page and the chart alone.
"""

import argparse
import os
import re
import subprocess
import sys
from pathlib import Path

from harness import Library
from shapes import BITS, SHAPES

ROOT = Path(__file__).resolve().parents[2]
PARTS = ("layers", "granite", "quality", "fine-tuning", "flan", "training", "decoding", "survey")


def publish(page: Path, part: str, text: str) -> None:
    print(text)
    between = re.compile(f"(?<=<!-- {part} -->\n).*?(?=<!-- end -->)", re.DOTALL)
    if page.exists():
        page.write_text(between.sub(lambda _: text, page.read_text(), count=1))


def race_layers(own: Library, options: argparse.Namespace) -> None:
    import layer_report
    import layers
    from race import Length

    peers = {} if options.only_ours else layers.load_peers(options.build, options.peers)
    shapes = [shape for shape in SHAPES if shape in options.shapes]
    dtypes = [dtype for dtype in BITS if dtype in options.types]
    length, results = Length(options.rounds, options.seconds), []
    for result in layers.measure_all(own, peers, shapes, dtypes, options.threads, length, not options.only_forward):
        print(layer_report.progress(result), file=sys.stderr)
        results.append(result)
    if options.only_ours or options.only_forward or len(results) < len(SHAPES) * len(BITS):
        print(layer_report.report(results))
    else:
        publish(options.docs / "performance.md", "layers", layer_report.report(results))
        layer_report.draw(results, options.docs / "peers.svg")


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=PARTS)
    parser.add_argument("--peers", type=Path, default=Path("peers"), help="the folder that has onednn, ggml and source")
    parser.add_argument("--build", type=Path, default=ROOT / "build")
    parser.add_argument("--docs", type=Path, default=ROOT / "docs", help="where the page and the chart are")
    parser.add_argument("--threads", type=int, default=len(os.sched_getaffinity(0)))
    parser.add_argument("--rounds", type=int, default=7)
    parser.add_argument(
        "--seconds", type=float, default=4, help="a race of layers that has taken this long ends after three rounds"
    )
    group = parser.add_argument_group("a part of the layers' race")
    group.add_argument("--shapes", nargs="+", choices=SHAPES, default=SHAPES)
    group.add_argument("--types", nargs="+", choices=BITS, default=BITS)
    group.add_argument("--only-ours", action="store_true", help="against the limit alone, which needs no peer")
    group.add_argument("--only-forward", action="store_true", help="without the backward passes")
    options = parser.parse_args()
    if min(options.threads, options.rounds) < 1:
        parser.error("--threads and --rounds must be at least 1")
    options.with_peers = "layers" in options.parts and not options.only_ours
    needed = ["onednn/lib/libdnnl.so", "ggml/bin/libggml-cpu.so"] if options.with_peers else []
    needed += (
        ["ggml/bin/libllama.so", "source/llama_cpp"] if {"granite", "quality", "survey"} & set(options.parts) else []
    )
    for name in needed:
        if not (options.peers / name).exists():
            parser.error(f"{options.peers / name} is missing; --help says what to install")
    return options


def main() -> None:
    options = parse_options()
    targets = ["switchyard_contender", *(["eigen_contender"] if options.with_peers else [])]
    targets += ["switchyard_cli"] if "survey" in options.parts else []
    subprocess.run(["cmake", "-S", ROOT, "-B", options.build], check=True, stdout=subprocess.DEVNULL)
    subprocess.run(["cmake", "--build", options.build, "--target", *targets], check=True)
    os.environ["KMP_BLOCKTIME"] = "0"  # or LLVM's OpenMP would spin through the next contender's turn
    if options.with_peers:
        Library(options.peers / "onednn/lib/libstdc++.so.6")  # first, since oneDNN may need a newer one
    own_path = options.build / "bin/libswitchyard_contender.so"
    own, work, page = Library(own_path), options.build / "models", options.docs / "performance.md"

    # Imported here, since the processes that measure memory import this file again.
    import torch

    threads, rounds = options.threads, options.rounds
    torch.set_num_threads(threads)
    if "layers" in options.parts:
        race_layers(own, options)
    if set(options.parts) == {"layers"}:
        return  # the other races need more packages

    import flan
    import granite
    import models
    import survey

    races = {
        "granite": lambda: granite.speed(own, options.peers, work, threads, rounds),
        "quality": lambda: granite.quality(own, options.peers, work, threads),
        "fine-tuning": lambda: granite.fine_tuning(own, threads, rounds),
        "flan": lambda: flan.race(own, work, threads, rounds),
        "training": lambda: models.training(own_path, work, threads, rounds),
        "decoding": lambda: models.decoding(own, work, threads, rounds),
        "survey": lambda: survey.report(own, options.build / "bin/switchyard", options.peers, work, threads),
    }
    for part, race in races.items():
        if part in options.parts:
            publish(page, part, race())


if __name__ == "__main__":
    main()
