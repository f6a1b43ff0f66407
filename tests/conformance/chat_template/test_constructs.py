"""Each construct renders as it does in jinja2, in the environment that transformers sets up."""

# ruff: noqa: E501

import itertools

import pytest
from transformers.utils.chat_template_utils import render_jinja_template

MESSAGES = [{"role": "user", "content": "{{ 1 + 1 }} {% if %}"}, {"role": "assistant", "content": None}]
VARIABLES = {
    "s": " \u00a0héllo, 世界 🙂\u3000\n",
    "odd": 'it\'s "q" \\ \t\x00\x7f\x85\u200b\u2028 <&> \b\f\U000e0001',
    "xs": [3, 1, 2],
    "d": {"b": 1, "A": [True, None, 2.5], "c": {}, "é": []},
    "people": [{"n": "bo", "age": 30}, {"n": "Al", "age": 30, "pet": {"kind": "cat"}}, {"n": "cy", "age": 7}],
    "floats": [0.0, -0.0, 1.0, 0.1, 1e-4, 1e-5, 123456789.125, 1e15, 1e16, 1.5e300, 5e-324],
}


def lines(text):
    return text.strip().splitlines()


EXPRESSIONS = lines(r"""
none, true, False, 1_000, 1.50, 1e3, 'a' "b", (), (1,), [], {}, {'a': {'b': 1}}, [1, 2,], missing, [missing]
'\n\t\x41\u00e9\U0001F642\101\q\'\\'
s, odd, [s, odd, "it's"], d, floats, messages
1 + 2 * 3, 7 // 2, -7 // 2, 7 % -3, -7 % 3, 7 / 2, 4 / 2, 2 ** 10, 2 ** -1, 2 ** 3 ** 2, 7.5 // 2, -7.5 % 2, true + 1, +3
'a' ~ 1 ~ none ~ missing, 'ab' * 2, 2 * [1], 'a' * -1, xs + [4], (1,) + (2,)
1 < 2 < 3, 1 < 3 < 2, 1 == 1.0, 1 == true, 'a' < 'é', [1, 2] <= [1, 3], xs == (3, 1, 2), d == d, missing == none
0 or 'x', 1 and 'y', '' and 1, not xs, not 1 == 2, missing or none, 1 if 0 else 2 if 1 else 3, (1 if 0) is defined
'世' in s, '' in s, 1 in xs, 5 not in xs, 'b' in d, 1 in missing, 'b' in d.keys()
xs[0], xs[-1], xs[9], xs[-9], xs.0, s[-4], s[99], d.b, d['A'][2], d.nope, none.x, none[0], d[0]
d.items is defined, d['items'] is defined, {'items': 1}['items'], d.keys is callable
s.strip(), s.lstrip(), s.rstrip(), s.strip(' \n🙂\u3000'), s.upper(), 'ÉCOLE'.lower(), 'straße'.upper()
"it's a-b".title(), "it's a-b" | title, 'éA B'.capitalize(), 'aB' | capitalize
s.split(), s.split(None, 1), 'a,b,,c'.split(','), 'a,b,c'.split(',', 1), ''.split(','), 'a b'.split(maxsplit=0)
'a→b→c'.rsplit('→', 1), s.rsplit(None, 1), 'aaa'.rsplit('aa'), 'a=b=c'.partition('='), 'a'.partition('=')
'a\nb\r\nc\n'.splitlines(), 'a\r\nb'.splitlines(true), '-'.join(['a', 'b']), 'abc'.removeprefix('a').removesuffix('c')
'abc'.startswith(('x', 'ab')), 'abc'.endswith('b'), 'abc'.startswith('b', 1), s.find('界'), s.find('l', 5), s.find('z')
s.rfind('l'), s.rfind('z'), s.count('l'), s.index('é'), 'aaa'.replace('a', 'b', 2), 'é世'.replace('', '-')
'12'.isdigit(), ''.isdigit(), 'é'.isalpha(), 'a1'.isalnum(), ' \n'.isspace(), 'a1'.islower(), '1'.isupper()
d.get('b'), d.get('z'), d.get('z', 5), d.items() | list, d.values() | list, d.keys() | length, xs.index(1), xs.count(2)
'%s %d %5.2f %03d %r %% %-4s|' % (none, 2.7, 3.14159, 7, 'x', 'é'), '%s' % xs, '%(b)s' % d, '%s-%s' | format(1, 'a')
'{} {}{{}}'.format(1, 'a'), '{1}{0}{k!r}'.format('a', 'b', k='c'), '{:.2f}'.format(2.5)
d | tojson, odd | tojson, s | tojson(ensure_ascii=true), odd | tojson(true), floats | tojson, {1: 2, none: 3} | tojson
d | tojson(indent=2) ~ d | tojson(indent='\t', sort_keys=true) ~ d | tojson(indent=0) ~ d | tojson(separators=(',', ':'))
missing | default('x'), none | default('x'), '' | d('x', true), missing | default, s | length, missing | length
s | trim, 'xax' | trim('x'), none | trim, 1 | string, 'aXa' | replace('a', 1), 'é' | upper, none | lower
'a\n\nb\n' | indent, 'a\n\nb' | indent(2, true, true), 'a\nb' | indent('> ', first=true)
'42' | int, '4.7' | int, 'x' | int(9), none | int, -2.9 | int, true | int, '1.5' | float, 'x' | float, -3 | abs
2.5 | round, 2.675 | round(2), 2.1 | round(0, 'ceil'), 3 | round
'<a>' + '<b>' | safe + '"&' ~ '', odd | e ~ '', ('<' | safe) ~ '<'
xs | first, xs | last, [] | first, s | first, d | first, d | last, 'é世' | list, d | list, xs | reverse | list, s | reverse
xs | join, xs | join(', '), people | join('/', attribute='n'), xs | sum, xs | min, xs | max, people | sum('age')
xs | sort, xs | sort(reverse=true), ['b', 'A', 'a'] | sort, people | sort(attribute='age', reverse=true)
d | dictsort, d | dictsort(true), {'a': 2, 'b': 1} | dictsort(by='value'), d | items | list, missing | items | list
['a', 'A', 'b'] | unique | list, people | unique(attribute='age') | list, people | max(attribute='n')
people | map(attribute='pet', default=0) | list, xs | map('string') | list, ['ab'] | map('replace', 'a', 'c') | list
xs | select('odd') | list, xs | reject('>', 1) | list, [0, 1, ''] | select | list, none | select | list
people | selectattr('age', 'equalto', 30) | list, people | rejectattr('pet') | list, people[1:2] | map(attribute='pet.kind') | list
'yes' if xs | select('>', 9) else 'no', people | selectattr('n', 'in', ['cy']) | first
4 is divisibleby 2, 3 is not even, none is sameas none, 0 is sameas false, 1 is in xs, 'a' is lower, 1 is ge(1)
range(3) | list, range(1, 9, 3) | list, range(3, 0, -1) | list, dict(a=1), dict([('a', 1)], b=2), strftime_now('%%')
0x1F, 0b1_01, 0O17, d.keys(), d.values(), d.items() | string, xs.index(2, 1), xs.index(1, -2, 2), dict(**d), dict(a=1, **{'b': 2})
people[0] is sameas people[0], people[0] is sameas {'n': 'bo', 'age': 30}, 'odd' is test, 'odd' is filter, 'batch' is filter, 1 is test
'ΟΔΟΣ ΟΔΟΣ. Σ ΑΣ\'Α'.lower(), 'İ'.lower(), 'ﬁn ŉ ǆ ᾳ'.upper(), 'ﬁn ßa ǆ ᾳ 世a'.title(), 'ßa ﬁn' | title, 'aßÉ'.swapcase(), 'ẞß'.casefold()
people | groupby('age'), people | groupby('pet.kind', default='none') | map(attribute='grouper') | list, (people | groupby('n'))[0].list
people | sort(attribute='age,n'), people | map(attribute='pet.kind', default='-') | list, [['b', 1], ['B', 2]] | groupby(0) | tojson
d | attr('b'), d | attr('items') is callable, namespace(a=1) | attr('a'), [7] | random, 'aaa' | random, [] | random, (xs | random) in xs
{'a': '<"', 'b': none, 'c': 1} | xmlattr, {'a': 1} | xmlattr(false), {} | xmlattr, {'a b': 'c/é', 'n': 1} | urlencode, [('a', 1), 'bc'] | urlencode
'1_0' | int, ' -0x1f ' | int(0, 16), '0b11' | int(base=0), 'z' | int(base=36), '1__0' | int(7), '1e3' | int, '1_0.5' | float, '-inf' | float, true | abs
1250 | round(-2), 1351 | round(-2), 15.5 | round(-1), -0.4 | round(0, 'ceil'), 1234 | round(-2, 'floor')
[0, 1, 999, 1000, 1024, '2500000', 1.5e12, 1e30] | map('filesizeformat') | list, [1000, 1024, 5e9] | map('filesizeformat', true) | list
'{0.b} {0[A][2]} {x[1]!a:>{w}}'.format(d, x='aé', w=9), '{b}'.format_map(d), '%*.*f|%-*s|%c%c %a' % (7, 2, 2.5, 3, 'é', 233, 'x', '世'), 'a' % []
('<b>%s' | safe) % '&', ('<b>{}{}' | safe).format('&', '&' | safe), ('<' | safe).join(['&', 1]), ('a<' | safe).replace('a', '&'), ('a b' | safe).split()
""")

KINDS = ["missing", "none", "true", "0", "1.5", "s", "xs", "(1,)", "d", "d.items()", "(xs | select)"]
TESTS = "defined undefined none string mapping boolean integer float number true false iterable sequence callable"
EXPRESSIONS += [", ".join(f"{value} is {test}" for value in KINDS) for test in TESTS.split()]

BOUNDS = ["", "0", "2", "-2", "99", "-99"]
EXPRESSIONS += [
    ", ".join(f"{value}[{start}:{stop}:{step}]" for start, stop in itertools.product(BOUNDS, BOUNDS))
    for value, step in itertools.product(["s", "xs", "''"], ["", "2", "-1", "-3", "99"])
]

STATEMENTS = lines("""
{{ messages[0].content }}{{ missing }}{{ none }}{{ tools }}{{ documents }}{ { }} %} {{ '}}' }}
{% if 0 %}a{% elif xs %}b{% else %}c{% endif %}{% if missing %}a{% else %}c{% endif %}
{% for x in xs %}{{ loop.index, loop.index0, loop.revindex, loop.revindex0, loop.first, loop.last }}{% endfor %}
{% for x in xs if x > 1 %}{{ loop.length, loop.previtem, loop.nextitem, loop.depth, loop.cycle(1, 2) }}{% endfor %}
{% for p in people %}{{ loop.changed(p.age) }}{% for c in p.n %}{{ loop.index }}{% endfor %}{{ loop.index }}{% endfor %}
{% for x in missing %}a{% else %}b{% endfor %}{% for x in xs if x > 5 %}a{% else %}c{% endfor %}
{% for x in xs %}{% if x == 3 %}{% continue %}{% elif x == 2 %}{% break %}{% endif %}{{ x }}{% endfor %}
{% for x in xs %}{% break %}{% else %}a{% endfor %}{% for x in xs %}{% continue %}{% else %}b{% endfor %}
{% for k, v in d.items() %}{{ k }}{{ v }}{% endfor %}{% for a, (b, c) in [(1, 'xy')] %}{{ a, b, c }}{% endfor %}
{% set n = namespace(go=true) %}{% for x in xs if n.go %}{{ x }}{% set n.go = false %}{% endfor %}
{% set a = 0 %}{% for x in xs %}{{ a }}{% set a = x %}{{ a }}{% endfor %}{{ a }}{{ x }}
{% if true %}{% set a, b = 1, 2 %}{% endif %}{{ a }}{{ b }}{% set xs = xs[1:] %}{{ xs }}
{% set n = namespace({'a': 1}, b=2) %}{% for x in xs %}{% set n.a = n.a + x %}{% endfor %}{{ n.a, n['b'], n.c }}
{% set t %}{% set a = 1 %} x {% endset %}[{{ t }}{{ a }}]{% set u | trim | upper %} y {% endset %}{{ u }}
{% filter replace('a', 'b') | upper %}a{{ xs }}{% endfilter %}{% generation %}{% set a = 1 %}g{% endgeneration %}{{ a }}
{% macro m(a, b=a + 1) %}{{ a }}{{ b }}{{ late }}{% endmacro %}{% set late = '!' %}{{ m(1), m(1, 5), m(b=2, a=3) }}
{% macro m(n) %}{{ n }}{{ m(n - 1) if n }}{% endmacro %}{{ m(50) | length }}
{% macro m(a) %}[{{ a }}{{ x }}]{% endmacro %}{% for x in xs %}{{ m() }}{% endfor %}
{% macro m(a, b, c=0) %}{{ a, b, c }}{% endmacro %}{{ m(*xs), m(9, *xs[1:]), m(c=5, *"ab") }}
{% set g = xs | select %}{{ g | first }}{{ g | list }}{{ g | list }}
{% macro m(a) %}{{ a, varargs, kwargs }}{% endmacro %}{{ m(1) }}{{ m(1, 2, 3, k=4) }}{{ m(*xs, **d) }}{{ m(1, a=2) }}{{ varargs }}
{% macro m(a=b, b=2) %}{{ a, b }}{% endmacro %}{{ m(b=5) }}{% macro k(kwargs) %}{{ kwargs }}{% endmacro %}{{ k(1) }}
{% macro m(a, b=1) %}{{ kwargs }}{% endmacro %}{{ m.name, m.arguments, m.catch_kwargs, m.catch_varargs, m.caller }}
{% macro box(t) %}<{{ t }}>{{ caller() }}{{ caller() | upper }}{% endmacro %}{% for x in xs %}{% call box(x) %}a{{ loop.index }}{{ t }}{% endcall %}{% endfor %}
{% macro each(items) %}{% for i in items %}{{ caller(i, n=loop.index) }}{% endfor %}{% endmacro %}{% call(p, n=0, z='!') each(people) %}{{ n }}{{ p.n }}{{ z }}{% endcall %}
{% macro m() %}{{ caller() if caller else '-' }}{% endmacro %}{{ m() }}{% call m() %}a{% call m() %}b{% endcall %}{% endcall %}
{% macro m() %}{{ kwargs.caller() }}{% endmacro %}{% macro k(caller=none) %}{{ caller() }}{% endmacro %}{% call m() %}a{% endcall %}{% call k() %}b{% endcall %}
{% macro a() %}{% macro b(x) %}{{ x }}{% endmacro %}{{ b(1) }}{{ c() }}{% endmacro %}{% macro c() %}c{% endmacro %}{% set n = namespace(f=a) %}{{ n.f() }}
{% for x in [1, [2, [], [3]], 4] recursive %}{{ loop.depth, loop.depth0, loop.index }}{{ loop(x) | upper if x is iterable else x }}{% else %}e{% endfor %}
{% for k, v in d.items() if k != 'b' recursive %}{{ k }}({{ loop({'b': 0, 'z': 1}.items()) if v is mapping }}){% endfor %}
{% for x in xs recursive %}{% set outer = loop %}{% for y in [1] if x == 3 %}{{ outer([8, 9]) }}{% endfor %}{{ x }}{% if x == 8 %}{% break %}{% endif %}{% endfor %}
{% for x in xs if x > 1 %}{{ loop | length, loop is callable, loop['index'], loop.nope }}{% endfor %}
{% with a = 1, xs = xs[0], b = xs %}{% set c = 2 %}{{ a, xs, b }}{% endwith %}{{ a }}{{ c }}{% with %}w{% endwith %}{% for x in xs %}{% with %}{{ x }}{% break %}{% endwith %}{% endfor %}
{% set n = namespace() %}{% set n.a, b, n.c = xs %}{{ n.a, b, n.c }}
{% set c = cycler('a', 'b') %}{% set j = joiner() %}{% for x in xs %}{{ j() }}{{ c.next() }}{{ c.current }}{% endfor %}{{ c.reset() }}{{ c.current }}
""")

# Every delimiter, with every sign on each side, in several surroundings.
SPACING = [
    "".join(f"{before}{a}{left} {body} {right}{b}{after}" for left in ["", "-", "+"] for right in rights)
    for a, body, b, rights in [
        ("{%", "set a = 1", "%}", ["", "-", "+"]),
        ("{#", "note", "#}", ["", "-", "+"]),
        ("{{", "1", "}}", ["", "-"]),
        ("{%", "raw %}\n {{ x }}\n  {% endraw", "%}", ["", "-", "+"]),
    ]
    for before, after in [("  ", "\n"), ("a \t", " \n\n"), ("\r\n\t", "\r\n b\r"), ("\u00a0", "")]
]

FAILING = lines("""
{{ missing.x }}
{{ missing + 1 }}
{{ 'a' + none }}
{{ 'a' < 1 }}
{{ 1 // 0 }}
{{ 1 in s }}
{{ 'a' in none }}
{{ none | length }}
{{ xs | select | length }}
{{ missing | tojson }}
{{ xs[::0] }}
{{ s.split('') }}
{{ s | replace('a') }}
{{ s | trim(nope=1) }}
{{ '%s %s' % 1 }}
{{ xs.append(1) }}
{{ xs.strip() }}
{{ range(100001) }}
{{ raise_exception('no') }}
{% for x in none %}{% endfor %}
{% for a, b in xs %}{% endfor %}
{% set a, b = xs %}
{% set d.b = 1 %}
{% macro m() %}{% endmacro %}{{ m(1) }}
{% macro m() %}{% endmacro %}{{ m(a=1) }}
{% if x %}
{% endfor %}
{% break %}
{{ 1 + }}
{{ (1 }}
{{ 'a }}
{{ 1 | nope }}
{# open
{% raw %} open
{{ xs in d }}
{{ d.get(xs) }}
{{ dict(a=1, **{'a': 2}) }}
{{ dict(**xs) }}
{{ dict(**d, a=1) }}
{{ 0xg }}
{{ cycler() }}
{{ ['a'] | sum(start='') }}
{{ '{} {0}'.format(1) }}
{{ '{'.format() }}
{{ {'a b': 1} | xmlattr }}
{{ '1' | from_json if xs }}
{% for x in xs %}{{ loop(xs) }}{% endfor %}
{% macro m(a=1, b) %}{% endmacro %}
{% macro m() %}{{ caller() }}{% endmacro %}{{ m() }}
{% macro m() %}{% set kwargs = 1 %}{{ kwargs }}{% endmacro %}{{ m(a=1) }}
{% macro m() %}{% endmacro %}{% call m() %}{% endcall %}
{% call xs %}{% endcall %}
""")


def reference(template):
    return render_jinja_template([MESSAGES], chat_template=template, **VARIABLES)[0][0]


@pytest.fixture(scope="module")
def ours(render, tmp_path_factory):
    folder = tmp_path_factory.mktemp("empty")
    return lambda template: render(folder, template=template, messages=MESSAGES, chat_template_kwargs=VARIABLES)


@pytest.mark.parametrize("template", ["{{ " + text + " }}" for text in EXPRESSIONS] + STATEMENTS + SPACING)
def test_output_equals_jinja2(ours, template):
    answer = ours(template)
    assert answer.get("prompt") == reference(template), answer


@pytest.mark.parametrize("template", FAILING)
def test_fails_where_jinja2_does(ours, template):
    with pytest.raises(Exception):  # noqa: B017 (jinja2 lets Python's own errors through)
        reference(template)
    answer = ours(template)
    assert answer.get("error", answer.get("load_error", "")).startswith("INVALID_ARGUMENT"), answer
