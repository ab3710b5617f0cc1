"""Writes cases/: small tokenizers with the structure of published ones, and transformers' ids for them.

It needs transformers 5, sentencepiece and protobuf. The vocabularies are learnt from the texts in this folder.
"""

import io
import json
import shutil
import tempfile
from pathlib import Path
from typing import Any

import sentencepiece
from expectations import PROSE, expected_for
from sentencepiece import sentencepiece_model_pb2
from tokenizers import AddedToken, Regex, Tokenizer, decoders, models, normalizers, pre_tokenizers, processors, trainers
from transformers import AutoTokenizer, ByT5Tokenizer

CASES = Path(__file__).parent / "cases"
END = "<|endoftext|>"
TEXTS = [
    "",
    " ",
    *PROSE,
    f"<s>the</s> the {END} the{END}<|user|>\n <pad> \x1c<unk> one<mask> <mask>",
    "The <extra_id_0> sends<extra_id_1><extra_id_2>. <extra_id_10> </s>",
    "{red} [NLG] <2de> a<sep>b <left>  <right>  c  <left>d word words a_word (word) ｗord <tool> <tool>x",
]
LESSONS = [*PROSE, "    the   \n\n  12 123 1234 'll 'LL. .\n", "red word sep left right 0123456789 <>[]{}_/|()"] * 3
TEMPLATE = "{% for message in messages %}<|user|>{{ message.content }}{% endfor %}"
DEEPSEEK_RULES = [
    r"\p{N}{1,3}",
    "[一-龥\u3040-ゟ゠-ヿ]+",
    r"""[!"#$%&'()*+,\-./:;<=>?@\[\\\]^_`{|}~][A-Za-z]+|[^\r\n\p{L}\p{P}\p{S}]?[\p{L}\p{M}]+"""
    r"| ?[\p{P}\p{S}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+",
]


def compact(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False, separators=(",", ":"), sort_keys=True) + "\n"


def write_case(name: str, model_type: str | None = None, **files: Any) -> Path:
    """A keyword is the name of a JSON file, or else `spiece`, `merges` or `chat_template`."""
    folder = CASES / name
    folder.mkdir(parents=True)
    other_names = {"spiece": "spiece.model", "merges": "merges.txt", "chat_template": "chat_template.jinja"}
    for key, value in (files | ({"config": {"model_type": model_type}} if model_type else {})).items():
        if isinstance(value, Tokenizer):
            value = json.loads(value.to_str())
        contents = value if key in other_names else compact(value)
        path = folder / other_names.get(key, f"{key}.json")
        path.write_bytes(contents if isinstance(contents, bytes) else contents.encode())
    return folder


def saved_files(tokenizer: Any) -> dict[str, Any]:
    with tempfile.TemporaryDirectory() as folder:
        tokenizer.save_pretrained(folder)
        return {path.stem: json.loads(path.read_text()) for path in Path(folder).glob("*.json")}


def listed(tokens: dict[int, str], **flags: bool) -> dict[str, Any]:
    return {str(i): {"content": text, "special": True, "normalized": False} | flags for i, text in tokens.items()}


def byte_pairs(special: list[str], **options: Any) -> Tokenizer:
    """It learns from whole lines, so it has merges that any splitting rule prevents."""
    tokenizer = Tokenizer(models.BPE(**options))
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)
    alphabet = pre_tokenizers.ByteLevel.alphabet()
    trainer = trainers.BpeTrainer(
        vocab_size=520, special_tokens=special, initial_alphabet=alphabet, max_token_length=5, show_progress=False
    )
    tokenizer.train_from_iterator(LESSONS, trainer)
    tokenizer.decoder = decoders.ByteLevel()
    return tokenizer


def older_files(tokenizer: Tokenizer, further_pieces: list[str]) -> dict[str, Any]:
    model = json.loads(tokenizer.to_str())["model"]
    vocab = model["vocab"] | {piece: len(model["vocab"]) + i for i, piece in enumerate(further_pieces)}
    return {"vocab": vocab, "merges": "#version: 0.2\n" + "".join(f"{a} {b}\n" for a, b in model["merges"])}


def byte_level_cases() -> None:
    granite = byte_pairs([END])
    granite.pre_tokenizer = pre_tokenizers.Sequence([pre_tokenizers.Digits(True), pre_tokenizers.ByteLevel(False)])
    granite.add_special_tokens(["<|user|>"])
    config: dict[str, Any] = {"tokenizer_class": "GPT2Tokenizer", "eos_token": END, "pad_token": END}
    config |= {"padding_side": "left", "chat_template": TEMPLATE}
    write_case("granite", "granitemoe", tokenizer=granite, tokenizer_config=config)
    write_case("class_over_file", "llama", tokenizer=granite, tokenizer_config=config)

    config = {"add_prefix_space": True, "add_bos_token": True}
    write_case("gpt2", "gpt2", **older_files(byte_pairs([END]), []), tokenizer_config=config)

    sentinels = [f"<extra_id_{i}>" for i in reversed(range(12))]
    mask = {"content": "<mask>", "lstrip": True, "normalized": True}
    write_case(
        "codet5",
        "t5",
        **older_files(byte_pairs(["<pad>", "<s>", "</s>", "<unk>", "<mask>"]), sentinels),
        tokenizer_config={"tokenizer_class": "RobertaTokenizer"},
        special_tokens_map={"mask_token": mask, "additional_special_tokens": sentinels},
        added_tokens={},
    )

    olmoe = byte_pairs([END, "<|padding|>"])
    olmoe.add_tokens([" " * count for count in range(5, 1, -1)] + ["\u1112\u1161\u11ab"])
    write_case("olmoe", "olmoe", tokenizer=olmoe, tokenizer_config={"tokenizer_class": "GPTNeoXTokenizer"})

    qwen = byte_pairs([])
    qwen.add_special_tokens([END, "<|user|>"])
    size = qwen.get_vocab_size()
    added = listed({size - 2: END, size - 1: "<|user|>"}) | listed({size: "<tool>"}, special=False)
    config = {"tokenizer_class": "Qwen2Tokenizer", "added_tokens_decoder": added, "eos_token": "<|user|>"}
    write_case("qwen", "qwen3_moe", tokenizer=qwen, tokenizer_config=config, chat_template=TEMPLATE)

    deepseek = byte_pairs(["<s>", "</s>"], ignore_merges=True)
    rules = [pre_tokenizers.Split(Regex(rule), "isolated") for rule in DEEPSEEK_RULES]
    deepseek.normalizer = normalizers.Sequence([])
    deepseek.pre_tokenizer = pre_tokenizers.Sequence([*rules, pre_tokenizers.ByteLevel(False, use_regex=False)])
    deepseek.post_processor = processors.ByteLevel()
    config = {"tokenizer_class": "LlamaTokenizerFast", "add_bos_token": True, "bos_token": "<s>"}
    config |= {"eos_token": {"__type": "AddedToken", "content": "</s>", "normalized": True}}
    write_case("deepseek", "deepseek_v3", tokenizer=deepseek, tokenizer_config=config)


def character_pairs(byte_fallback: bool) -> Tokenizer:
    learner = Tokenizer(models.BPE())
    learner.pre_tokenizer = pre_tokenizers.Metaspace()
    special = ["<unk>", "<s>", "</s>"]
    reserved = special + [f"<0x{byte:02X}>" for byte in range(256 if byte_fallback else 0)]
    trainer = trainers.BpeTrainer(vocab_size=len(reserved) + 160, special_tokens=reserved, show_progress=False)
    learner.train_from_iterator([line for line in LESSONS if line.isascii()] + ["Привет, мир"], trainer)
    model = json.loads(learner.to_str())["model"]
    vocab = model["vocab"] | {"▁▁": len(model["vocab"])}
    merges = [*map(tuple, model["merges"]), ("▁", "▁")]
    tokenizer = Tokenizer(models.BPE(vocab, merges, unk_token="<unk>", fuse_unk=True, byte_fallback=byte_fallback))
    tokenizer.add_special_tokens(special)
    tokenizer.add_tokens(["<tool>"])
    tokenizer.post_processor = processors.TemplateProcessing(single="<s> $A", special_tokens=[("<s>", 1)])
    steps = [decoders.Replace("▁", " "), decoders.ByteFallback(), decoders.Fuse(), decoders.Strip(" ", 1, 0)]
    tokenizer.decoder = decoders.Sequence(steps)
    return tokenizer


def mixtral_cases() -> None:
    config = {"tokenizer_class": "LlamaTokenizer", "bos_token": "<s>", "eos_token": "</s>", "unk_token": "<unk>"}
    for name, byte_fallback in (("mixtral", True), ("without_byte_fallback", False)):
        tokenizer = character_pairs(byte_fallback)
        tokenizer.pre_tokenizer = pre_tokenizers.Metaspace(prepend_scheme="first", split=False)
        write_case(name, "mixtral", tokenizer=tokenizer, tokenizer_config=config)
    older = character_pairs(True)
    older.normalizer = normalizers.Sequence([normalizers.Prepend("▁"), normalizers.Replace(" ", "▁")])
    write_case("mixtral_prepend", "mixtral", tokenizer=older, tokenizer_config=config)
    write_case("llama", "llama", tokenizer=older, tokenizer_config=config | {"legacy": True})


def unigram(**options: Any) -> bytes:
    """With a small table of replacements, since the usual one has 240 KB."""
    rules = {"\t": " ", "\n": " ", "\r": " ", "\u00a0": " ", "｛": "{", "ｗ": "w", "ﬁ": "fi", "a\u0303": "ã"}
    model = io.BytesIO()
    with tempfile.TemporaryDirectory() as folder:
        table = Path(folder) / "rules.tsv"
        lines = ("\t".join(" ".join(f"{ord(c):X}" for c in side) for side in rule) for rule in rules.items())
        table.write_text("\n".join(lines))
        settings: dict[str, Any] = {"pad_id": 0, "eos_id": 1, "unk_id": 2, "bos_id": -1}
        sentencepiece.SentencePieceTrainer.train(
            sentence_iterator=iter(line.replace("{", "").replace("}", "") for line in LESSONS if line.isascii()),
            model_writer=model,
            vocab_size=400,
            hard_vocab_limit=False,
            minloglevel=2,
            normalization_rule_tsv=str(table),
            **settings | options,
        )
    proto = sentencepiece_model_pb2.ModelProto.FromString(model.getvalue())
    proto.normalizer_spec.ClearField("normalization_rule_tsv")
    return bytes(proto.SerializeToString())


def t5_cases() -> None:
    mt5 = sentencepiece_model_pb2.ModelProto.FromString(unigram(byte_fallback=True))
    for i in reversed(range(12)):
        mt5.pieces.add(piece=f"▁<extra_id_{i}>", score=0)
    write_case("mt5", "mt5", spiece=mt5.SerializeToString(), tokenizer_config={"extra_ids": 0})

    madlad = unigram(unk_id=0, bos_id=1, eos_id=2, pad_id=-1, user_defined_symbols=["<2de>"])
    config: dict[str, Any] = {"tokenizer_class": "T5Tokenizer", "extra_ids": 0, "pad_token": "<s>"}
    config["added_tokens_decoder"] = listed({0: "<unk>", 1: "<s>", 2: "</s>"})
    write_case("madlad", "t5", spiece=madlad, tokenizer_config=config)

    pieces = unigram()
    size = sentencepiece.SentencePieceProcessor(model_proto=pieces).get_piece_size() + 12
    config = {"tokenizer_class": "T5Tokenizer", "extra_ids": 12, "clean_up_tokenization_spaces": True}
    older = {"{": size, "}": size + 1, "<sep>": size + 2}
    folder = write_case(
        "t5_added_older",
        spiece=pieces,
        tokenizer_config=config,
        added_tokens=older,
        special_tokens_map={"sep_token": "<sep>"},
    )
    tokenizer = AutoTokenizer.from_pretrained(folder)
    flagged = [AddedToken("<left>", lstrip=True), AddedToken("<right>", rstrip=True, normalized=False)]
    tokenizer.add_tokens([*flagged, AddedToken("word", single_word=True)])
    write_case("t5_added", **saved_files(tokenizer))
    added = {str(i): token.__getstate__() for i, token in tokenizer.added_tokens_decoder.items()}
    write_case("t5_added_in_config", spiece=pieces, tokenizer_config=config | {"added_tokens_decoder": added})

    names = [f"<extra_id_{i}>" for i in range(12)] + ["[NLG]", "[S2S]"]
    write_case("ul2", "t5", spiece=pieces, tokenizer_config=config | {"additional_special_tokens": names})


def byt5_cases() -> None:
    config: dict[str, Any] = {"tokenizer_class": "ByT5Tokenizer", "extra_ids": 125}
    config["eos_token"] = {"__type": "AddedToken", "content": "</s>", "normalized": True}
    write_case("byt5", "t5", tokenizer_config=config)
    tokenizer = ByT5Tokenizer(extra_ids=12)
    tokenizer.add_tokens(["<tool>", AddedToken("<left>", lstrip=True)])
    files = saved_files(tokenizer)
    write_case("byt5_saved", **files)
    del files["tokenizer_config"]["added_tokens_decoder"]
    write_case("byt5_saved_older", **files)


def main() -> None:
    shutil.rmtree(CASES, ignore_errors=True)
    byte_level_cases()
    mixtral_cases()
    t5_cases()
    byt5_cases()
    for folder in CASES.iterdir():
        expected = expected_for(folder, TEXTS)
        if folder.name == "madlad":
            correct_unknown_ids(folder, expected)
        (folder / "expected.json").write_text(compact(expected))


def correct_unknown_ids(folder: Path, expected: dict[str, Any]) -> None:
    """transformers gives id 2 for unknown text whatever the model says, and MADLAD's id 2 is the end token."""
    description = json.loads(AutoTokenizer.from_pretrained(folder).backend_tokenizer.to_str())
    description["model"]["unk_id"] = 0
    tokenizer = Tokenizer.from_str(json.dumps(description))
    for result in expected["results"]:
        result["ids"] = tokenizer.encode(result["text"]).ids
        result["decoded"] = tokenizer.decode([i for i in result["ids"] if i not in (1, 2)], skip_special_tokens=False)


if __name__ == "__main__":
    main()
