"""Checks that each folder of the library includes only from itself and from the folders before it."""

import re
import sys
from pathlib import Path

ORDER = ["core", "kernels", "routing", "layers", "models", "io", "training", "parallel"]
ROOT = Path(__file__).resolve().parents[1] / "include/switchyard"


def faults_of(header: Path) -> list[str]:
    folder = header.relative_to(ROOT).parts[0]
    if folder == "switchyard.hpp":
        return []
    if folder not in ORDER:
        return [f"{header}: {folder} is not one of the library's folders"]
    text = header.read_text()
    later = set(re.findall(r"#include <switchyard/(\w+)/", text)) - set(ORDER[: ORDER.index(folder) + 1])
    faults = [f"{header}: {folder}/ may not include from {other}/" for other in sorted(later)]
    if '#include "' in text:
        faults.append(f"{header}: write includes as <switchyard/folder/name.hpp>")
    return faults


if __name__ == "__main__":
    sys.exit("\n".join(fault for header in sorted(ROOT.rglob("*.hpp")) for fault in faults_of(header)) or 0)
