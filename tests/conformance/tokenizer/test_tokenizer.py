"""Baton's tokenizer against the tokenizers library and transformers."""

import json
import random
import subprocess
import unicodedata

import pytest
from tokenizers import AddedToken, Regex, Tokenizer, decoders, models, normalizers
from tokenizers import pre_tokenizers as pre

from tests.conformance.tokenizer.styles import FALLBACK_BYTES, STYLES, bpe, train
from tests.conformance.tokenizer.varied_text import varied_strings

BEHAVIORS = ["removed", "isolated", "contiguous", "merged_with_previous", "merged_with_next"]


class Pair:
    """One tokenizer.json, as the library and as Baton read it."""

    def __init__(self, build_dir, folder):
        self.command = [build_dir / "tests/bin/tokenizer_tool", folder]
        self.library = Tokenizer.from_file(str(folder / "tokenizer.json"))
        self.added = self.library.get_added_tokens_decoder()

    def ask(self, command, flag, bodies):
        encoded = [body.encode() for body in bodies]
        requests = b"".join(f"{command} {flag:d} {len(body)}\n".encode() + body for body in encoded)
        output = subprocess.run(self.command, input=requests, stdout=subprocess.PIPE, check=True).stdout
        replies, position = [], 0
        for _ in bodies:
            start = output.index(b"\n", position) + 1
            position = start + int(output[position:start])
            replies.append(output[start:position])
        return replies

    def encode(self, texts, add_special_tokens=True):
        return [list(map(int, reply.split())) for reply in self.ask("encode", add_special_tokens, texts)]

    def strings(self, count, seed):
        return varied_strings(count, seed, [token.content for _, token in sorted(self.added.items())])

    def check_encoding(self, texts, add_special_tokens=True):
        expected = self.library.encode_batch(texts, add_special_tokens=add_special_tokens)
        for text, ids, encoding in zip(texts, self.encode(texts, add_special_tokens), expected, strict=True):
            assert ids == encoding.ids, ascii(text[:300])

    def check_decoding(self, sequences):
        bodies = [" ".join(map(str, ids)) for ids in sequences]
        for skip in (False, True):
            answers = zip(sequences, self.ask("decode", skip, bodies), self.ask("stream", skip, bodies), strict=True)
            for ids, whole, pieces in answers:
                expected = self.library.decode(ids, skip_special_tokens=skip)
                assert whole.decode() == expected, ids
                assert "".join(piece.decode() for piece in pieces.split(b"\xff")) == expected, ids

    def id_sequences(self, count, seed):
        """Encoded text, with stretches cut out and replaced by any id, byte or added token, or an unknown id."""
        rng = random.Random(seed)
        size = self.library.get_vocab_size()
        pools = [range(size), range(size), range(300), list(self.added) or [0], [size + 5]]
        sequences = [encoding.ids for encoding in self.library.encode_batch(self.strings(count, seed))]
        for ids in sequences:
            for _ in range(rng.randint(0, 4)):
                start = rng.randint(0, len(ids))
                ids[start : start + rng.randint(0, 2)] = rng.choices(rng.choice(pools), k=rng.randint(0, 6))
        return sequences


@pytest.fixture(scope="module")
def pair_of(build_dir, tmp_path_factory):
    def save(tokenizer):
        folder = tmp_path_factory.mktemp("tokenizer")
        tokenizer.save(str(folder / "tokenizer.json"))
        return Pair(build_dir, folder)

    return save


@pytest.fixture(scope="module", params=["default", *STYLES])
def family(request, build_dir, pair_of):
    if request.param == "default":
        return Pair(build_dir, request.getfixturevalue("default_model"))
    return pair_of(STYLES[request.param]())


@pytest.fixture(scope="module")
def unsplit_model():
    """Its merges cross every kind of boundary, so a wrong cut changes the ids."""
    return train(
        None, special_tokens=["<unk>", *FALLBACK_BYTES], initial_alphabet=pre.ByteLevel.alphabet(), limit_alphabet=500
    )


def test_ids_equal_the_librarys(family):
    family.check_encoding(family.strings(10_000, seed=1))
    family.check_encoding(family.strings(200, seed=2), add_special_tokens=False)


def test_decoding_and_streaming_equal_the_librarys(family):
    family.check_decoding(family.id_sequences(1000, seed=3))


def test_no_token_covers_more_bytes_than_the_bound(family):
    bound = int(family.ask("bound", False, [""])[0])
    longest = sorted(family.library.get_vocab().items(), key=lambda item: (-len(item[0].encode()), item[1]))[:300]
    texts = [family.library.decode([id], skip_special_tokens=False) for _, id in longest]
    for text, ids in zip(texts, family.encode(texts, add_special_tokens=False), strict=True):
        assert len(text.encode()) <= bound * len(ids)


@pytest.mark.parametrize("style", ["qwen2", "llama2"])
def test_long_runs(pair_of, style):
    runs = [" " * 200_000 + "x", "the" * 50_000, "\n " * 20_000, "a" + "\u0301\u0323" * 20_000]
    pair_of(STYLES[style]()).check_encoding(runs)


def _random_normalizer(rng):
    return rng.choice(
        [
            normalizers.NFC(),
            normalizers.NFD(),
            normalizers.NFKC(),
            normalizers.NFKD(),
            normalizers.Lowercase(),
            normalizers.Prepend("▁"),
            normalizers.Replace(rng.choice([" ", "  ", Regex(r"\s+"), Regex(" {2,}")]), rng.choice(["▁", " "])),
            normalizers.Strip(left=rng.random() < 0.7, right=rng.random() < 0.7),
        ]
    )


def _random_pre_tokenizer(rng):
    patterns = [r"\s", r"\s+$", r"^\S", r"\p{Han}+", r"\d*", r"[^\s\u00e9]+", r"\p{Lu}\p{Ll}*"]
    pattern = rng.choice([" ", ".", *map(Regex, patterns)])
    return rng.choice(
        [
            *[pre.Split(pattern, rng.choice(BEHAVIORS), invert=rng.random() < 0.5)] * 4,
            pre.Metaspace(prepend_scheme=rng.choice(["always", "first", "never"]), split=rng.random() < 0.5),
            pre.Digits(individual_digits=rng.random() < 0.5),
            pre.Punctuation(rng.choice(BEHAVIORS)),
            rng.choice([pre.Whitespace(), pre.WhitespaceSplit()]),
        ]
    )


def _random_decoder(rng):
    rewrite = rng.choice(
        [
            decoders.Metaspace(prepend_scheme=rng.choice(["always", "never"])),
            decoders.Replace(Regex("▁+"), " "),
            decoders.Strip(" ", left=2),
        ]
    )
    to_bytes = rng.choice([[], [decoders.ByteLevel()], [decoders.ByteFallback()]])
    ending = rng.choice([[], [decoders.Fuse(), decoders.Strip(" ", left=2)]])
    return None if rng.random() < 0.1 else decoders.Sequence([rewrite, *to_bytes, *ending])


@pytest.mark.parametrize("seed", range(80))
def test_random_pipelines(pair_of, unsplit_model, seed):
    rng = random.Random(seed)

    def flags(*names):
        return {name: rng.random() < 0.5 for name in names}

    unknown = {"unk_token": "<unk>"} if rng.random() < 0.7 else {}
    tokenizer = bpe(unsplit_model, **unknown, **flags("fuse_unk", "byte_fallback", "ignore_merges"))
    tokenizer.normalizer = normalizers.Sequence([_random_normalizer(rng) for _ in range(rng.randint(0, 2))])
    steps = [_random_pre_tokenizer(rng) for _ in range(rng.randint(1, 2))]
    if rng.random() < 0.25:
        steps.append(pre.ByteLevel(**flags("add_prefix_space", "use_regex")))
    tokenizer.pre_tokenizer = pre.Sequence(steps)
    tokenizer.decoder = _random_decoder(rng)
    for content in ("<A>", "<A>>", "wait", "é"):
        tokenizer.add_tokens([AddedToken(content, **flags("single_word", "lstrip", "rstrip", "normalized"))])
    tokenizer.add_special_tokens([AddedToken("<s>", normalized=False, **flags("lstrip", "rstrip"))])

    pair = pair_of(tokenizer)
    pair.check_encoding(pair.strings(150, seed))
    pair.check_decoding(pair.id_sequences(30, seed))


def _all_characters():
    """Planes 0 and 1 and the compatibility ideographs, less the long stretches that all behave alike."""
    ranges = [(0, 0x3500), (0x9F00, 0xAD00), (0xD700, 0xD800), (0xF900, 0x20000), (0x2F800, 0x2FA20)]
    return [chr(code) for first, end in ranges for code in range(first, end)]


def _spelling_tokenizer():
    """Its ids spell out the bytes of each word, with a mark where the word starts."""
    alphabet = sorted(pre.ByteLevel.alphabet())
    tokenizer = Tokenizer(models.BPE({character: id for id, character in enumerate(alphabet)}, []))
    return tokenizer, pre.ByteLevel(add_prefix_space=True, use_regex=False)


def _in_chunks(strings):
    return ["".join(strings[start : start + 16]) for start in range(0, len(strings), 16)]


def test_every_character_normalises_alike(pair_of):
    # The marks around it show its combining class, and decomposing it first shows what composes.
    between_marks = _in_chunks([f"a\u0345{character}\u0334" for character in _all_characters()])
    decomposed = _in_chunks([unicodedata.normalize("NFD", character) for character in _all_characters()])
    tokenizer, tokenizer.pre_tokenizer = _spelling_tokenizer()
    tokenizer.normalizer = normalizers.Sequence([normalizers.Lowercase(), normalizers.NFKD()])
    pair_of(tokenizer).check_encoding(between_marks)
    tokenizer.normalizer = normalizers.NFC()
    pair_of(tokenizer).check_encoding(decomposed)


@pytest.mark.parametrize(
    "step",
    [
        pre.Split(Regex(r"\p{L}|\s"), "removed"),
        pre.Split(Regex(r"[\p{N}\p{M}\p{P}]"), "removed"),
        pre.Digits(individual_digits=True),
        pre.Punctuation("removed"),
        pre.Whitespace(),
    ],
    ids=["letters", "signs", "Digits", "Punctuation", "Whitespace"],
)
def test_every_character_is_classed_alike(pair_of, step):
    tokenizer, spell = _spelling_tokenizer()
    tokenizer.pre_tokenizer = pre.Sequence([step, spell])
    pair_of(tokenizer).check_encoding(_in_chunks([f"a{character}" for character in _all_characters()]))


def test_the_default_model_equals_transformers(build_dir, default_model, pair_of):
    from transformers import AutoTokenizer, PreTrainedTokenizerFast

    pair = Pair(build_dir, default_model)
    texts = pair.strings(3000, seed=4)
    assert pair.encode(texts) == PreTrainedTokenizerFast.from_pretrained(default_model)(texts).input_ids

    # AutoTokenizer picks GPT2Tokenizer, which leaves out the file's Digits step and so disagrees with the
    # tokenizers library. That step must be the only difference.
    pair.library.pre_tokenizer = pre.ByteLevel(add_prefix_space=False)
    assert pair_of(pair.library).encode(texts) == AutoTokenizer.from_pretrained(default_model)(texts).input_ids


def test_the_config_adds_what_transformers_adds(build_dir, tmp_path):
    from transformers import AutoTokenizer

    tokenizer = STYLES["llama3"]()
    tokenizer.save(str(tmp_path / "tokenizer.json"))
    size = tokenizer.get_vocab_size()
    config = {
        "tokenizer_class": "PreTrainedTokenizerFast",
        "add_bos_token": False,
        "add_eos_token": True,
        "added_tokens_decoder": {
            size + 1: {"content": "<second>", "special": False, "normalized": False, "lstrip": True},
            size: {"content": "<first>", "special": True, "normalized": False},
            size - 1: {"content": "<|eot_id|>", "special": True, "normalized": False, "rstrip": True},
        },
        "bos_token": None,
        "eos_token": "<|eot_id|>",
        "pad_token": {"__type": "AddedToken", "content": "<pad>", "normalized": False},
        "additional_special_tokens": ["<extra>"],
    }
    (tmp_path / "tokenizer_config.json").write_text(json.dumps(config))

    pair = Pair(build_dir, tmp_path)
    reference = AutoTokenizer.from_pretrained(tmp_path)
    texts = varied_strings(500, seed=5, added_tokens=["<first>", "<second>", "<|eot_id|>", "<pad>", "<extra>"])
    sequences = reference(texts).input_ids
    assert pair.encode(texts) == sequences
    decoded = pair.ask("decode", True, [" ".join(map(str, ids)) for ids in sequences])
    assert [text.decode() for text in decoded] == reference.batch_decode(sequences, skip_special_tokens=True)
