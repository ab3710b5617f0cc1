"""Writes headwords and short definitions from the GNU Collaborative International Dictionary of English.

python3 examples/gcide_pairs.py gcide.txt     makes test.jsonl, small.jsonl and pairs.jsonl, which share no word.
more.jsonl is pairs.jsonl with all further words.
"""

import json
import random
import re
import sys
from pathlib import Path

ENTRY = re.compile(
    r"\n([A-Z][a-z]{3,}) \\[^\n]*\n?"  # the headword and its pronunciation
    r"(?:   [^\n]*\]\n)?\s+(?:1\. )?"  # the end of an etymology, and the first sense's number
    r"([A-Z][^\n\[\]{}\\]*\n?\s*(?:[a-z][^\n\[\]{}\\]*\n\s*){0,2})"  # up to three lines without markup
)
PARTS = {"test": slice(0, 500), "small": slice(500, 820), "pairs": slice(1000, 8000), "more": slice(1000, None)}


def definitions(text: str) -> dict[str, str]:
    found: dict[str, str] = {}
    for word, lines in ENTRY.findall(text):
        clause = re.split(r"(?<=[a-z])[.;] ", " ".join(lines.split()) + " ")[0].strip()
        if 25 <= len(clause) <= 110 and not clause.startswith(("See", "Same", "Note")):
            found.setdefault(word.lower(), clause.rstrip(".") + ".")
    return found


def main() -> None:
    found = definitions(Path(sys.argv[1]).read_text("utf-8", errors="replace"))
    lines = [json.dumps({"input": f"define: {word}", "target": meaning}) + "\n" for word, meaning in found.items()]
    random.Random(0).shuffle(lines)
    for name, part in PARTS.items():
        with open(f"{name}.jsonl", "x") as file:
            file.writelines(lines[part])


if __name__ == "__main__":
    main()
