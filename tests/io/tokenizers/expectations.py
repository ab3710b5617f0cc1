"""What transformers makes of some texts, in the form that cases_test.cpp reads."""

from pathlib import Path
from typing import Any

from transformers import AutoTokenizer

PROSE = [
    "The router sends each token to one expert, and it's the expert's turn. They'LL wait; we've 12345 trains.",
    "Café, naïve, A\u030angstro\u0308m and Sa\u0303o Paulo: q\u0323\u0307 q\u0307\u0323 \u1112\u1161\u11ab \u212b",
    "Привет, мир! مرحبا ٣٤ 你好，世界。ひらがなカタカナ2024年",
    "def route(x):\n    if x[0] >= 3.14:\r\n\t\treturn {'gate': x_1}  # ok\n\n\n",
    "Emoji 🙂🙂 👩\u200d👩\u200d👧 ﬁne ½ ｛wide｝",
    "  several   spaces\u00a0and\u3000others\u180e\u180e \u0085 at the end      ",
]


def expected_for(folder: Path, texts: list[str]) -> dict[str, Any]:
    tokenizer = AutoTokenizer.from_pretrained(folder)
    silent = {tokenizer.bos_token_id, tokenizer.eos_token_id, tokenizer.pad_token_id}
    results = []
    for text in texts:
        ids = tokenizer(text).input_ids
        results.append({"text": text, "ids": ids, "decoded": tokenizer.decode([i for i in ids if i not in silent])})
    return {
        "size": max(tokenizer.get_vocab().values()) + 1,
        "end": tokenizer.eos_token_id,
        "pad": tokenizer.pad_token_id,
        "has_chat_template": tokenizer.chat_template is not None,
        "results": results,
    }
