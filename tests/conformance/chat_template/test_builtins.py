"""Every filter, test and string method, over many inputs: the result is jinja2's, and so is whether there is one."""

import html.entities
import itertools
import random
import sys
import unicodedata

import jinja2
import pytest
from transformers.utils.chat_template_utils import render_jinja_template

MESSAGES = [{"role": "user", "content": ""}]
TEXTS = ["", "a", " héllo  Wörld\t世界 🙂\n", "It's a-b (c)_d\r\n\n1", "-12", "ABC", "Ab Cd", '<b>a</b> &amp; "b"']
LISTS = [[], [3, 1, 2, 1], ["b", "A", "a"], [[2, "x"], [1, "y"]], [{"a": 2, "b": "x"}, {"a": 1, "b": "X"}]]
VALUES = [*TEXTS, *LISTS, {}, {"b": 1, "A": 2}, None, True, 0, 7, -2.5]

# The arguments to try, beyond none at all.
ARGUMENTS = {
    "attr": ["'a'"],
    "batch": ["2", "3, 0", "0", "-1, 0"],
    "center": ["4", "5", "-1"],
    "d": ["1, true"],
    "default": ["1", "1, true"],
    "dictsort": ["true", "by='value', reverse=true"],
    "float": ["'no'"],
    "format": ["1"],
    "groupby": ["'a'", "'b'", "'b', case_sensitive=true", "0", "'z', 5"],
    "indent": ["2, true", "'>', blank=true"],
    "int": ["'no'", "0, 16"],
    "join": ["', '", "1", "'-', 'a'"],
    "map": ["'upper'", "'default', 1", "attribute='a'", "attribute=0, default=9"],
    "max": ["true", "attribute='a'"],
    "min": ["true", "attribute='b'"],
    "reject": ["'string'", "'in', [1, 'a']"],
    "rejectattr": ["'a'", "'a', 'eq', 1"],
    "replace": ["'a', 'b'", "'', '-', 2", "1, 2"],
    "round": ["1", "-1", "0, 'floor'"],
    "select": ["'odd'", "'ne', 1"],
    "selectattr": ["'a'", "'b', 'lower'"],
    "slice": ["3", "3, 0", "0", "-1"],
    "sort": ["true", "case_sensitive=true", "attribute='b,a'"],
    "sum": ["'a'", "start=[]"],
    "tojson": ["indent=1"],
    "trim": ["'a '"],
    "truncate": ["9", "9, true", "4, false, '…', 0", "3, leeway=0", "2"],
    "unique": ["true", "attribute='b'"],
    "wordwrap": ["4", "3, false, '|'", "0"],
}
GENERATORS = {"batch", "items", "map", "reject", "rejectattr", "reverse", "select", "selectattr", "slice", "unique"}
BINARY_TESTS = "divisibleby in == eq equalto != ne > gt greaterthan >= ge < lt lessthan <= le"
SEARCHES = ["''", "'l'", "'l', 4", "'l', 0, -9", "'', 1", "'', 2", "'', 3, 1", "'b', -3, 99"]
METHODS = {
    "capitalize casefold lower swapcase title upper": [""],
    "isalnum isalpha isascii isdecimal isdigit isidentifier islower isnumeric isprintable isspace istitle isupper": [
        ""
    ],
    "count endswith find index rfind rindex startswith": SEARCHES,
    "center ljust rjust": ["4", "5, '世'", "5, 'ab'", "-1"],
    "lstrip rstrip strip": ["", "none", "'a \\n🙂'"],
    "partition removeprefix removesuffix rpartition": ["' '", "'a'", "''"],
    "rsplit split": ["", "' '", "none, 1", "'l', 1", "''"],
    "expandtabs": ["", "3", "0"],
    "join": ["'ab'", "[1]"],
    "replace": ["'l', ''", "'', '-', 3"],
    "splitlines": ["", "true"],
    "zfill": ["5", "0"],
}


@pytest.fixture(scope="module")
def compare(render, tmp_path_factory):
    """compare(expression, values) checks the expression with each value as `x`."""
    folder = tmp_path_factory.mktemp("empty")

    def check(expression, values):
        template = "{{ [" + expression + "] }}"
        differences = []
        for x in values:
            try:
                expected = render_jinja_template([MESSAGES], chat_template=template, x=x)[0][0]
            except Exception:
                expected = None
            answer = render(folder, template=template, messages=MESSAGES, chat_template_kwargs={"x": x})
            assert "load_error" not in answer, answer
            if answer.get("prompt") != expected:
                differences.append((x, expected, answer))
        assert not differences[:5], expression

    return check


# `random` has no one answer; test_constructs.py has its cases.
@pytest.mark.parametrize("name", sorted(set(jinja2.Environment().filters) - {"random"}))
def test_filter(compare, name):
    for arguments in ["", *ARGUMENTS.get(name, [])]:
        call = f"{name}({arguments})" + (" | list" if name in GENERATORS else "")
        compare(f"x | {call}", VALUES)
        compare(f"x.missing | {call}", [{}])
        compare(f"x | safe | {call}", TEXTS)


@pytest.mark.parametrize("name", sorted(set(jinja2.Environment().tests) - {"sameas"}))
def test_test(compare, name):
    for arguments in [", 2", ", 'a'", ", [3, 'a']"] if name in BINARY_TESTS.split() else [""]:
        compare(f"[x] | select('{name}'{arguments}) | list", VALUES)
        compare(f"[x | e] | select('{name}'{arguments}) | list", ["<"])


@pytest.mark.parametrize("names", METHODS)
def test_string_methods(compare, names):
    for name, arguments in itertools.product(names.split(), METHODS[names]):
        compare(f"x.{name}({arguments})", TEXTS)


def test_letter_case(compare):
    # Newer versions of Unicode than this Python's give capitals to these.
    newly_paired = "ƛɤꟓꟕ"
    letters = [c for c in map(chr, range(sys.maxunicode)) if c.upper() != c.lower() and c not in newly_paired]
    assert {"Lu", "Ll", "Lt"} <= {unicodedata.category(c) for c in letters}
    texts = [" ".join(letters[i : i + 50]) for i in range(0, len(letters), 50)]
    compare("x.upper(), x.lower(), x.title(), x.swapcase(), x.casefold(), x | title", texts)


def random_texts(pieces, count, longest):
    generator = random.Random(1)
    return ["".join(generator.choices(pieces, k=generator.randint(1, longest))) for _ in range(count)]


@pytest.mark.parametrize("arguments", ["1", "5", "8, false", "6, true, '|', false", "12"])
def test_wordwrap(compare, arguments):
    pieces = ["a", "bc", "défg", "世界", "1", " ", " ", "  ", "-", "-", "--", ",", "\n", "\t", "\u00a0"]
    compare(f"x | wordwrap({arguments})", random_texts(pieces, 300, 25))


@pytest.mark.parametrize("arguments", ["", "9, true, '_top', 'me', ['tel:']"])
def test_urlize(compare, arguments):
    pieces = ["http://", "https://", "www.", "mailto:", "tel:", "ab", "a", ".com", ".example", ".xn--p1", "@", "é"]
    pieces += ["192.0.2.1", "[::1]", ":80", "/p", "?q&r", "(", ")", "<", ">", ".", ",", " ", "ab.com", "a@b.example"]
    compare(f"x | urlize({arguments})", random_texts(pieces, 1000, 5))


def test_striptags(compare):
    pieces = ["<", ">", "<!--", "-->", "<b>", "a", " ", "\n", "&", "&amp", "&lt;", ";", "&#", "65", "x", "&copy"]
    compare("x | striptags", random_texts(pieces, 400, 10))
    compare("x | striptags", [f"&{name}; &{name}z" for name in html.entities.name2codepoint])
    compare("x | striptags", [f"&#{code};" for code in [*range(170), 0xD800, 0xFDD0, 0x1FFFF, 0x110000, 10**30]])


def test_pprint(compare):
    generator = random.Random(1)
    texts = random_texts(["word ", "é", "it's", "\n", "  ", "long" * 5], 100, 40)

    def value(depth):
        size = generator.randint(0, 4)
        if depth == 0:
            return generator.choice([generator.choice(texts), "short", size, None])
        if generator.random() < 0.5:
            return [value(depth - 1) for _ in range(size)]
        return {generator.choice("zyxw") * generator.randint(1, 9): value(depth - 1) for _ in range(size)}

    compare("x | pprint, (x,) | pprint", texts + [value(i % 4) for i in range(200)])


FORMATTED = [0, 65, -1234567, True, 2.5, -0.0, 100.0, 1234567.891, 1e-7, 1e18, "", "hé世", None, [1]]


@pytest.mark.parametrize("kind", "srdixXofeEgG")
def test_percent_format(compare, kind):
    for flags, size in itertools.product(["", "-", "0", "+", "# ", "#0"], ["", "9", ".2", "9.0"]):
        compare(f"'%{flags}{size}{kind}' % (x,)", FORMATTED)


@pytest.mark.parametrize("kind", ["", *"sdbXfeG%"])
def test_brace_format(compare, kind):
    for spec in ["", "9", "<9", "世^9", "*=+9", "09", "<09", " ", "#", ",", "012,", "#011_", ".0", ".3", "+9.1"]:
        compare(f"'{{:{spec}{kind}}}'.format(x)", FORMATTED)
