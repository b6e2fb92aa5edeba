"""Makes tokenizers with each supported pipeline, and records what Hugging Face does with them.

Usage: peer.py OUT SAMPLE.txt PIPELINE.json... Each OUT/N gets tokenizer.json and cases.jsonl.
"""

import json
import random
import sys
import unicodedata
from pathlib import Path

from tokenizers import AddedToken, Regex, Tokenizer, pre_tokenizers, processors, trainers

CHARACTERS = [chr(c) for c in range(0x110000) if not 0xD800 <= c < 0xE000]
MARKS = [c for c in CHARACTERS if unicodedata.category(c)[0] == "M"]
COMPOSED = [c for c in CHARACTERS if unicodedata.normalize("NFD", c) != c and not "가" <= c <= "힣"]
ATOMS = [
    *"aeTzé 019٣²Ⅷ½中文한글ᄀ학.,!=<|>'’ſK\t\r\n\x00\x04\x0b\x1c\x7f\x85\xa0\u180e\u2003\u200b\u2028\u3000\ufeff\ufffd😀",
    *"\u0301\u0323\u0327\u0338\u034f\u0958\u0f73\u212b\U00010041\U00011099\U000110ba\U00011935\U00011930",
    *["'s", "'S", "'re", "'LL", "'Ve", "'d", "  ", "\r\n", " \n ", "the", " the", "12345"],
    *["<|endoftext|>", "<|end", "<think>", "<th", "<s>"],
]


def texts(sample: str) -> list[str]:
    pick = random.Random(1)
    found = [sample, "", *(atom * 700 for atom in ATOMS), "a" + "\u0301\u0323" * 50, sample.replace(" ", "")]
    found += ["".join(pick.choices(ATOMS, k=pick.randint(1, 12))) for _ in range(6000)]
    for _ in range(3000):
        parts = [*unicodedata.normalize("NFD", pick.choice(COMPOSED)), *pick.choices(MARKS, k=pick.randint(0, 2))]
        found += ["".join(parts), "".join([parts[0], *pick.sample(parts[1:], len(parts) - 1)])]
    found += [" ".join(COMPOSED), unicodedata.normalize("NFD", " ".join(COMPOSED))]
    found += ["".join(f"a{mark}\u0334 " for mark in MARKS), "".join(f"a\u0345{mark} " for mark in MARKS)]
    assigned = [c for c in CHARACTERS if c < "\U00020000" or ord(c) % 64 == 0]
    return found + ["".join(f"a{c}1{c}" for c in assigned[i : i + 1000]) for i in range(0, len(assigned), 1000)]


def as_llama3(qwen: Tokenizer) -> Tokenizer:
    spec = json.loads(qwen.to_str())
    pattern = spec["pre_tokenizer"]["pretokenizers"][0]["pattern"]["Regex"].replace(r"|\p{N}|", r"|\p{N}{1,3}|")
    spec["normalizer"], spec["model"]["ignore_merges"] = None, True
    del spec["model"]["merges"][::7]  # leaves tokens that only ignore_merges reaches
    llama = Tokenizer.from_str(json.dumps(spec))
    llama.pre_tokenizer = pre_tokenizers.Sequence(
        [pre_tokenizers.Split(Regex(pattern), "isolated"), pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)]
    )
    start = processors.TemplateProcessing(single="<s> $A", special_tokens=[("<s>", llama.token_to_id("<s>"))])
    llama.post_processor = processors.Sequence([processors.ByteLevel(), start])
    return llama


def retrained(tokenizer: Tokenizer, corpus: list[str]) -> Tokenizer:
    alphabet = pre_tokenizers.ByteLevel.alphabet()
    trainer = trainers.BpeTrainer(
        vocab_size=3000, initial_alphabet=alphabet, special_tokens=["<|endoftext|>"], show_progress=False
    )
    tokenizer.train_from_iterator(corpus, trainer)
    tokenizer.add_special_tokens(["<s>"])
    tokenizer.add_tokens([AddedToken("<think>", normalized=False), AddedToken("<th", normalized=False), AddedToken("é 0")])
    return tokenizer


def record(tokenizer: Tokenizer, cases: list[str], folder: Path) -> None:
    folder.mkdir(parents=True)
    tokenizer.save(str(folder / "tokenizer.json"))
    special = tokenizer.encode_batch_fast(cases, add_special_tokens=False)
    tokenizer.encode_special_tokens = True
    plain = tokenizer.encode_batch_fast(cases)
    with (folder / "cases.jsonl").open("w") as out:
        for text, with_special, without in zip(cases, special, plain, strict=True):
            normal = tokenizer.normalizer.normalize_str(text) if tokenizer.normalizer else text
            pieces = [len(piece) for piece, _ in tokenizer.pre_tokenizer.pre_tokenize_str(normal)]
            broken = tokenizer.decode(with_special.ids[::2], skip_special_tokens=False)
            print(
                json.dumps({"text": text, "plain": without.ids, "special": with_special.ids, "pieces": pieces, "broken": broken}),
                file=out,
            )


def main(out: str, sample: str, *files: str) -> None:
    cases = texts(Path(sample).read_text())
    tokenizers = [Tokenizer.from_file(file) for file in files]
    tokenizers = [retrained(t, cases[:6000]) if t.get_vocab_size() < 3000 else t for t in tokenizers]
    for i, tokenizer in enumerate([*tokenizers, as_llama3(tokenizers[0])]):
        record(tokenizer, cases, Path(out, str(i)))


if __name__ == "__main__":
    main(*sys.argv[1:])
