"""Small tokenizers, trained here, that are built like those of the model families that Baton serves."""

import json

from tokenizers import AddedToken, Regex, Tokenizer, decoders, models, normalizers, processors, trainers
from tokenizers import pre_tokenizers as pre

from tests.conformance.tokenizer.varied_text import varied_strings

FALLBACK_BYTES = [f"<0x{byte:02X}>" for byte in range(256)]


def train(pre_tokenizer, **options):
    """The "model" of a tokenizer.json."""
    tokenizer = Tokenizer(models.BPE())
    tokenizer.pre_tokenizer = pre_tokenizer
    trainer = trainers.BpeTrainer(vocab_size=1500, show_progress=False, **options)
    tokenizer.train_from_iterator(varied_strings(600, seed=0), trainer)
    return json.loads(tokenizer.to_str())["model"]


def bpe(model, **options):
    return Tokenizer(models.BPE(model["vocab"], [tuple(merge) for merge in model["merges"]], **options))


def _isolate(pattern):
    return pre.Split(Regex(pattern), "isolated")


def _words(digits):
    return _isolate(
        rf"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{{L}}\p{{N}}]?\p{{L}}+|{digits}"
        r"| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
    )


def _byte_level(splits, **options):
    steps = pre.Sequence([*splits, pre.ByteLevel(add_prefix_space=False, use_regex=False)])
    model = train(steps, initial_alphabet=pre.ByteLevel.alphabet())
    if options.get("ignore_merges"):
        del model["merges"][::7]  # Leaves tokens that only a whole word can reach.
    tokenizer = bpe(model, **options)
    tokenizer.pre_tokenizer = steps
    tokenizer.decoder = decoders.ByteLevel()
    return tokenizer


def _template(tokenizer, single):
    specials = [(name, tokenizer.token_to_id(name)) for name in single.split() if name != "$A"]
    return processors.TemplateProcessing(single=single, special_tokens=specials)


def _byte_fallback(strip_start=True):
    model = train(pre.Metaspace(), special_tokens=["<unk>", "<s>", "</s>", *FALLBACK_BYTES], limit_alphabet=300)
    for pair in (["▁", "▁"], ["▁▁", "▁▁"]):
        model["vocab"].setdefault("".join(pair), len(model["vocab"]))
        model["merges"].append(pair)
    tokenizer = bpe(model, unk_token="<unk>", fuse_unk=True, byte_fallback=True)
    steps = [decoders.Replace("▁", " "), decoders.ByteFallback(), decoders.Fuse()]
    tokenizer.decoder = decoders.Sequence([*steps, decoders.Strip(" ", left=1)] if strip_start else steps)
    tokenizer.add_special_tokens(["<unk>", "<s>", "</s>"])
    tokenizer.post_processor = _template(tokenizer, "<s> $A")
    return tokenizer


def llama3():
    tokenizer = _byte_level([_words(r"\p{N}{1,3}")], ignore_merges=True)
    tokenizer.add_special_tokens(["<|begin_of_text|>", "<|eot_id|>"])
    template = _template(tokenizer, "<|begin_of_text|> $A")
    tokenizer.post_processor = processors.Sequence([processors.ByteLevel(), template])
    return tokenizer


def qwen2():
    tokenizer = _byte_level([_words(r"\p{N}")])
    tokenizer.normalizer = normalizers.NFC()
    tokenizer.add_special_tokens(["<|im_start|>", "<|im_end|>"])
    tokenizer.add_tokens([AddedToken(token, normalized=False) for token in ("<think>", "</think>")])
    tokenizer.post_processor = processors.ByteLevel()
    return tokenizer


def deepseek():
    words = (
        r"[!-/:-@\[-`{-~][A-Za-z]+|[^\r\n\p{L}\p{P}\p{S}]?[\p{L}\p{M}]+"
        r"| ?[\p{P}\p{S}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
    )
    tokenizer = _byte_level([_isolate(r"\p{N}{1,3}"), _isolate("[一-龥぀-ゟ゠-ヿ]+"), _isolate(words)])
    tokenizer.normalizer = normalizers.Sequence([])
    tokenizer.add_special_tokens(["<｜begin▁of▁sentence｜>"])
    tokenizer.add_tokens([AddedToken("<｜User｜>", normalized=True)])
    return tokenizer


def llama2():
    tokenizer = _byte_fallback()
    tokenizer.normalizer = normalizers.Sequence([normalizers.Prepend("▁"), normalizers.Replace(" ", "▁")])
    tokenizer.add_tokens([AddedToken("<pad>", normalized=True)])
    return tokenizer


def mistral():
    tokenizer = _byte_fallback()
    tokenizer.pre_tokenizer = pre.Metaspace(prepend_scheme="first", split=False)
    tokenizer.add_special_tokens(["[INST]", "[/INST]"])
    return tokenizer


def gemma():
    tokenizer = _byte_fallback(strip_start=False)
    tokenizer.normalizer = normalizers.Replace(" ", "▁")
    tokenizer.pre_tokenizer = pre.Split(" ", "merged_with_previous")
    tokenizer.add_tokens([AddedToken(token, normalized=False) for token in ("\n", "\n\n", "▁▁", "<b>")])
    tokenizer.post_processor = _template(tokenizer, "<s> $A </s>")
    return tokenizer


STYLES = {style.__name__: style for style in (llama3, qwen2, deepseek, llama2, mistral, gemma)}
