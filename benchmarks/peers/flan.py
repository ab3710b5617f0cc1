"""flan-t5-base in int8 against CTranslate2, on short and long prompts, in batches and with beams."""

import itertools
from pathlib import Path

import ctranslate2
import numpy as np
from transformers import AutoTokenizer

from harness import Library, english, interleaved, published, table
from switchyard_model import OwnModel

NEW_TOKENS = {16: 32, 440: 8}  # for each length of a prompt


def race(library: Library, work: Path, threads: int, rounds: int) -> str:
    """Both sides make the same number of tokens, whatever they are."""
    folder, converted = published("google/flan-t5-base"), work / "flan-t5-base-ct2"
    if not converted.exists():
        ctranslate2.converters.TransformersConverter(str(folder)).convert(str(converted), quantization="int8")
    tokenizer = AutoTokenizer.from_pretrained(folder)
    text = np.array(tokenizer.encode(english(16_000), verbose=False))
    own = OwnModel(library, folder, 8, threads)
    peer = ctranslate2.Translator(str(converted), compute_type="int8", intra_threads=threads)

    def compare(length: int, batch: int, beams: int) -> list[str]:
        ids, count = text[: batch * length].reshape(batch, length).copy(), NEW_TOKENS[length]
        ids[:, -1] = tokenizer.eos_token_id
        pieces = [tokenizer.convert_ids_to_tokens(row) for row in ids.tolist()]

        def ours() -> None:
            assert own.generate(ids, count, count, beams).min() >= 0

        def theirs() -> None:
            found = peer.translate_batch(pieces, beam_size=beams, min_decoding_length=count, max_decoding_length=count)
            assert all(len(result.hypotheses[0]) == count for result in found)

        # The largest take so long that they need fewer rounds.
        own_seconds, peer_seconds = interleaved(
            {"own": ours, "peer": theirs}, rounds if ids.size < 4000 else 1
        ).values()
        return [
            str(length),
            str(count),
            str(batch),
            str(beams),
            f"{own_seconds:.2f}",
            f"{peer_seconds:.2f} ({peer_seconds / own_seconds:.2f}x)",
        ]

    rows = [compare(*case) for case in itertools.product(NEW_TOKENS, (1, 32), (1, 4))]
    own.close()
    return table(["prompt", "new tokens", "batch", "beams", "Switchyard, s", "CTranslate2"], rows)
