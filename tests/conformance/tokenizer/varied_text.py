"""Seeded strings that reach the corners of a tokenizer."""

import random

SENTENCES = [
    "The router didn't wait, and we'll see that THEY'RE right: it's 3.14159, I'M sure you'd agree.",
    "def step(self, n=1024):\n    if n <= 0:\n\t\treturn {'a': [1, 2]}  # done\r\n",
    "Straße, École, mañana, İstanbul, Łódź, Tiếng Việt, ǅ, ſ, K, Å",
    "Съешь ещё этих булок. ΟΔΥΣΣΕΥΣ και ᾂδω",
    "今天天气很好，我们去公园。こんにちは、カタカナー、ｶﾞｷﾞ。",
    "안녕하세요 \u1112\u1161\u11ab\u1100\u1173\u11af",
    "مرحبا بالعالم ١٢٣ ﷺ שָׁלוֹם",
    "नमस्ते दुनिया क़ १२३ தமிழ் கொ สวัสดีครับ ሰላም",
    "👩‍👩‍👧‍👦 👍🏽 🇳🇿 ❤️ 1️⃣ 🫠 𝔘𝔫𝔦 ½ ² Ⅷ ① ﬁ ™",
    "https://example.com/a_b?x=1&y=%20 $1,234,567.89 <b>--></b> ...!!! 2024-01-02",
]
WORDS = [word for sentence in SENTENCES for word in sentence.split(" ")]
SPACES = [" "] * 12 + ["", "", "  ", "     ", "\n", "\n\n", "\r\n", " \n ", "\t", "▁", "▁▁"]
SPACES += list("\0\x0b\x0c\x1c\x1f\x85\xa0\xad\u1680\u180e\u2003\u200b\u200d\u2028\u2029\u202f\u3000\ufeff\ufffd")
BLOCKS = [
    (0x20, 0x7E),
    (0x0, 0x24F),
    (0x300, 0x36F),  # Combining marks.
    (0x370, 0x1FFF),  # Most alphabets.
    (0x1100, 0x11FF),  # Hangul letters, which compose.
    (0x2000, 0x33FF),  # Signs and kana.
    (0x4E00, 0xD7FF),
    (0xE000, 0xFFFF),
    (0x10000, 0x1EFFF),
    (0x1F000, 0x1FBFF),  # Emoji.
    (0x20000, 0x10FFFF),
]


def _fragment(rng, added_tokens):
    kind = rng.random()
    if kind < 0.45:
        return rng.choice(WORDS)
    if kind < 0.5:
        return rng.choice(SENTENCES)
    if kind < 0.58:
        return str(rng.randrange(10 ** rng.randint(1, 9)))
    if kind < 0.7 and added_tokens:
        token = rng.choice(added_tokens)
        return rng.choice([token, token, token, token[:-1], token.upper()])
    first, last = rng.choice(BLOCKS)
    return "".join(chr(rng.randint(first, last)) for _ in range(rng.randint(1, 4)))


def varied_strings(count, seed, added_tokens=()):
    rng = random.Random(seed)
    return [
        "".join(rng.choice(SPACES) + _fragment(rng, added_tokens) for _ in range(rng.randint(0, 7)))
        + rng.choice(["", rng.choice(SPACES)])
        for _ in range(count)
    ]
