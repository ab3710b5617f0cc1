"""A peer: a whole model in llama.cpp, through the bindings that come with its source."""

import ctypes
import os
import subprocess
import sys
import time
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

TYPES = {16: "BF16", 8: "Q8_0", 4: "Q4_0"}
POSITIONS = 1024


@cache
def bindings(peers: Path) -> Any:
    os.environ["LLAMA_CPP_LIB_PATH"] = str(peers.resolve() / "ggml/bin")
    sys.path.append(str(peers / "source"))
    import llama_cpp
    from llama_cpp import _logger

    _logger.set_verbose(False)
    llama_cpp.llama_backend_init()
    return llama_cpp


def quantize(peers: Path, source: Path, result: Path, bits: int) -> None:
    llama = bindings(peers)
    how = llama.llama_model_quantize_default_params()
    how.ftype = getattr(llama, f"LLAMA_FTYPE_MOSTLY_{TYPES[bits]}")
    assert llama.llama_model_quantize(bytes(source), bytes(result), ctypes.byref(how)) == 0


def gguf_file(peers: Path, folder: Path, stem: Path, bits: int) -> Path:
    """Made once, by llama.cpp's own converter and with its default choice of types."""
    file = stem.with_name(f"{stem.name}-{TYPES[bits]}.gguf")
    if file.exists():
        return file
    partial = file.with_suffix(".partial")
    stem.parent.mkdir(parents=True, exist_ok=True)
    if bits == 16:
        converter = peers / "source/vendor/llama.cpp/convert_hf_to_gguf.py"
        subprocess.run([sys.executable, converter, folder, "--outtype", "bf16", "--outfile", partial], check=True)
    else:
        quantize(peers, gguf_file(peers, folder, stem, 16), partial, bits)
    return partial.rename(file)


class LlamaModel:
    def __init__(self, peers: Path, file: Path, threads: int, repacks: bool, flash_attention: bool) -> None:
        self.llama = llama = bindings(peers)
        loading = llama.llama_model_default_params()
        loading.use_extra_bufts = repacks
        self.model = llama.llama_model_load_from_file(bytes(file), loading)
        running = llama.llama_context_default_params()
        running.n_ctx = POSITIONS
        running.n_threads = running.n_threads_batch = threads
        running.flash_attn_type = int(flash_attention)
        self.context = llama.llama_init_from_model(self.model, running)
        self.batch = llama.llama_batch_init(POSITIONS, 0, 1)
        self.vocabulary = llama.llama_vocab_n_tokens(llama.llama_model_get_vocab(self.model))
        self.first_token_seconds = 0.0

    def close(self) -> None:
        self.llama.llama_batch_free(self.batch)
        self.llama.llama_free(self.context)
        self.llama.llama_model_free(self.model)

    def logits(self, ids: list[int], position: int, rows: int) -> np.ndarray:
        """Those of the last `rows` tokens. Position 0 starts a new text."""
        if position == 0:
            self.llama.llama_memory_clear(self.llama.llama_get_memory(self.context), False)
        batch = self.batch
        batch.n_tokens = len(ids)
        for i, token in enumerate(ids):
            batch.token[i], batch.pos[i], batch.logits[i] = token, position + i, i >= len(ids) - rows
            batch.n_seq_id[i], batch.seq_id[i][0] = 1, 0
        assert self.llama.llama_decode(self.context, batch) == 0
        return np.ctypeslib.as_array(self.llama.llama_get_logits(self.context), (rows, self.vocabulary))

    def generate(self, ids: np.ndarray, most: int, least: int) -> np.ndarray:
        """Greedy, for one prompt. No token ends the text."""
        assert least == most
        start = time.perf_counter()
        text = [int(self.logits(ids[0].tolist(), 0, 1).argmax())]
        self.first_token_seconds = time.perf_counter() - start
        for position in range(ids.size, ids.size + most - 1):
            text.append(int(self.logits(text[-1:], position, 1).argmax()))
        return np.array([text])

    def loss(self, ids: np.ndarray) -> float:
        import torch

        logits = torch.from_numpy(self.logits(ids[:-1].tolist(), 0, len(ids) - 1))
        return float(torch.nn.functional.cross_entropy(logits, torch.from_numpy(ids[1:])))
