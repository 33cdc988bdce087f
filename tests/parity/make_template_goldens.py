#!/usr/bin/env python3
"""Has jinja2, as `transformers` sets it up, render small templates for tests/unit/test_templates.c.

    PYTHON_WITH_TRANSFORMERS tests/parity/make_template_goldens.py

A template that fails there has null for its text.
"""

# ruff: noqa: E501

import json
from datetime import datetime
from pathlib import Path
from unittest import mock

from transformers.utils import chat_template_utils

GOLDENS = Path(__file__).parent / "goldens" / "templates.json"
DATE = datetime(2024, 2, 9, 7, 5, 3)
VARIABLES = {
    "text": " Straße  zum\tΟΔΟΣ-(x) \n",
    "odd": "a'b\"c\\\n\x01\x7f\xa0é\u200b🙂",
    "numbers": [3, 1, 2.5, -7],
    "rows": [{"n": "b", "v": 2, "t": ["x"]}, {"n": "A", "v": 1}, {"n": "a", "v": 2, "t": []}],
    "schema": {"type": "array", "items": {"z": None, "a": [True, {}]}},
}

# Each line is a template, in which → stands for a tab and ¶ for a line feed.
STATEMENTS = r"""
a¶  {% if true %}¶  b¶→{% endif %}¶c¶
a¶  {%+ if true +%}¶b {% endif %} ¶c¶¶
a ¶ {{- 1 -}} ¶ b  {{ 2 }}¶  {{+ 3 }}
  {# x #}¶a {#- y -#} b¶ {#+ z +#}¶c{#-#} d
{{ 1 }}  {% if 1 %}x{% endif %}¶  {% if 1 %}  {% if 1 %}y{% endif %}{% endif %}
  {% raw %}¶{{ a }}{% x %}¶  {% endraw %}¶b {%- raw -%} c {%- endraw -%} d
{{ {'a': {'b': '}}'}}['a'] }}{ {{ '%}' }} }
{% if 0 %}a{% elif '' %}b{% elif [0] %}c{% else %}d{% endif %}
{% if 0 %}{% else %}{% if 0 %}a{% endif %}b{% endif %}
{% set x = 1 %}{% for i in [1, 2] %}{{ x }}{% set x = x + i %}{{ x }}{% endfor %}{{ x }}{{ i }}
{% for i in [1, 2] %}{{ y }}{% if i == 1 %}{% set y = 5 %}{% endif %}{{ y }};{% endfor %}
{% set n = namespace(s=0) %}{% for i in range(4) %}{% set n.s = n.s + i %}{% endfor %}{{ n.s }}
{% set n = namespace({'a': 1}, b=2) %}{{ n.a }}{{ n['b'] }}{{ n.c is defined }}
{% for c in 'aéc' %}{{ loop.index }}{{ loop.revindex0 }}{{ loop.first }}{{ loop.last }}{% endfor %}
{% for c in 'abc' %}{{ loop.previtem }}{{ loop.nextitem }}{{ loop.cycle(0, 1) }},{% endfor %}
{% for i in numbers if i > 1 %}{{ loop.index0 }}/{{ loop.length }}{{ loop.last }}{% endfor %}
{% set n = namespace(on=1) %}{% for i in numbers if n.on %}{{ i }}{% set n.on = 0 %}{% endfor %}
{% for i in nothing %}a{% else %}b{% endfor %}{% for i in [1] %}c{% else %}d{% endfor %}
{% for i in [1] %}{% break %}{% else %}e{% endfor %}
{% for i in range(9) %}{% if i == 1 %}{% continue %}{% elif i > 2 %}{% break %}{% endif %}{{ i }}{% endfor %}
{% for a in [1, 2] %}{% for b in [3] %}{{ loop.index }}{% endfor %}{{ loop.index }}{% endfor %}
{% for a, (b, c) in [(1, 'xy')] %}{{ c, b, a }}{% endfor %}{% set p, q = 1, 2 %}{{ q }}
{% for key in schema %}{{ key }}{% endfor %}{% for k, v in schema.items() %}{{ v }}{% endfor %}
{% set x | upper | trim %} a{{ 1 }} {% endset %}{{ x }}{% filter replace('a', 'b') %}aa{% endfilter %}
{% set a = 1 %}{% with a = 2, b = a %}{{ a }}{{ b }}{% endwith %}{{ a }}{{ b }}
{% macro f(a, b=a + 1, c=none) %}{{ a, b, c }}{% endmacro %}{{ f(1) }}{{ f(c=0, a=5) | length }}
{% macro f(n) %}{{ n }}{{ f(n - 1) if n }}{{ n }}{% endmacro %}{{ f(3) }}
{% macro f(a) %}{{ a is defined }}{{ x }}{{ i }}{% endmacro %}{% set x = 1 %}{% for i in [7] %}{{ f() }}{% endfor %}
{% macro f(a, b) %}{{ a - b }}{% endmacro %}{{ f(*[3], **{'b': 1}) }}
{% set x = 1 %}{% generation %}{% set x = 2 %}{{ x }}{% endgeneration %}{{ x }}
{% if false %}{{ 1 | nonsense }}{{ 1 is nonsense }}{% endif %}ok
{% if true %}
{% for i in [] %}{% endif %}
{% for i in none %}{% endfor %}
{% set a, b = [1] %}
{% set schema.type = 1 %}
{% macro f() %}{% endmacro %}{{ f(1) }}
{% break %}
{{ 1 +
{# a
"""

# Each line is printed as a list, so that the types show.
EXPRESSIONS = r"""
1_000, 0x1f, 0o17, 0b11, 1e3, 1.5E-7, 0.1 + 0.2, 1e16, 123456789012345.0, 0.0001, -0.0, 5e-324
'a' "b", '\x41\u00e9\101\q\'\t', none, True, (), (1,), [1, ], {'a': 1, 'a': 2, 3: ()}, odd, "'"
7 // 2, -7 // 2, 7 % -3, -7.5 // 2, -7.5 % 2, 7 / 2, 4 / 2, 2 ** 10, 2 ** -1, true + true, +1
1 + 2 * 3, 2 ** 3 ** 2, -2 ** 2, 1 ~ 2 * 3, -1 | abs, 'a' + ' b ' | trim, not 1 == 2, 9 - 2 - 3
1 < 2 < 2, 1 == 1.0 == true, 'a' < 'é', [1, 2] <= [1, 3], (1,) == [1], {'a': 1} == {'a': 1.0}
0 or '' or 'x', 1 and [] and 2, 'a' if 0 else 'b' if 0 else 'c', ('a' if 0) is defined
'ß' in text, 1 in numbers, 'type' in schema, 'a' not in [], 1 in nothing, 3 in range(4)
'ab' * 2, 2 * [0], 'a' * -1, [1] + [2], (1,) + (2,), 1 ~ none ~ nothing ~ [true]
text[5], text[-2], text[1:7], text[::-3], text[9:2], numbers[-9:2], numbers[::-1], numbers[1::2]
numbers[9] is defined, rows.0.t.0, rows[1].t | default('no'), none.x is defined, range(9)[2]
schema['items'], schema.items is mapping, schema.get('x'), schema.get('x', 1), schema.keys() | list
schema.values() | length, numbers.index(1), numbers.count(3), nothing == nothing, nothing != none
text.strip(), text.lstrip(' S'), text.rstrip('\n )'), text.lower(), text.upper(), text.title()
text.split(), text.split(' '), text.split(none, 1), text.rsplit(none, 1), 'a.b.c'.rsplit('.', 1)
''.split(), ''.split(','), 'a\r\nb\n\nc\x0b'.splitlines(), 'a\nb'.splitlines(true), 'ßa B'.capitalize()
'a=b=c'.partition('='), 'a=b=c'.rpartition('='), 'a'.partition('='), 'a'.rpartition('=')
text.find('e'), text.rfind(' '), text.find('?'), text.find(' ', 3), text.count(' '), text.index('z')
'ab'.startswith(('x', 'a')), 'ab'.endswith('a', 0, 1), 'ab'.removeprefix('a'), 'ab'.removesuffix('a')
'aaa'.replace('a', 'bb', 2), 'aé'.replace('', '-'), 'aaa' | replace('a', 1), ', '.join(['a', 'b'])
'12'.isdigit(), ''.isdigit(), 'é'.isalpha(), 'a1'.isalnum(), ' '.isspace(), 'A1'.isupper(), '1' is lower
'%s|%5s|%-3d|%03d|%.2f|%r|%%|%.1s' % (none, 'é', 1, -5, 2.675, 'a', 'éa'), '%(a)s' % {'a': 1}, '%s' % [1]
'{} {}{{}}'.format(1, 'a'), '{1}{n}'.format(0, 1, n=2), '%s-%d' | format('a', 2.9)
text | trim, 'xax' | trim('x'), none | trim, text | title, text | capitalize, 1.0 | string, nothing | string
'' | default('a'), '' | default('a', true), none | d(1), nothing | default, nothing | length, odd | length
' 4_2 ' | int, '4.9' | int, 'x' | int(7), 'ff' | int(base=16), -2.9 | int, '1e2' | float, none | float
2.5 | round, 2.675 | round(2), 2.1 | round(0, 'ceil'), 3 | round, -2.5 | abs
'a\n\nb\n' | indent, 'a\n\nb' | indent(2, true, true), 'a\nb' | indent('> ')
('<' + '<' | safe) ~ '', ('<' | safe ~ '<'), (odd | e) ~ '', '<' | safe is escaped
schema | tojson, odd | tojson, odd | tojson(ensure_ascii=true), (1e21, {1: 2, none: 0}) | tojson
schema | tojson(indent=2), schema | tojson(sort_keys=true, separators=(',', ':')), [[]] | tojson(indent=0)
numbers | sort, numbers | sort(true), rows | sort(attribute='n') | map(attribute='n') | join
rows | sort(attribute='v', reverse=true) | join(',', 'n'), ['b', 'A', 'C'] | sort(case_sensitive=true)
{'b': 1, 'A': 3, 'C': 2} | dictsort, {'b': 1, 'A': 3} | dictsort(by='value', reverse=true)
rows | unique(attribute='n') | list | length, numbers | min, rows | max(attribute='v'), numbers | sum
numbers | first, text | last, [] | first is defined, numbers | reverse | list, 'aé' | reverse, 'aé' | list
numbers | select('>', 1) | list, [0, 1, ''] | reject | list, numbers | select('odd') | list
rows | selectattr('t') | list, rows | rejectattr('v', 'in', [2]) | list, none | select | list
rows[:1] | map(attribute='t.0') | list, ['a'] | map('replace', 'a', 'b') | list
rows | map(attribute='t', default=0) | list, schema | items | first, nothing | items | list
true if [] | select else false, [] | select is sequence, [] | select is iterable, schema is sequence
text is sequence, nothing is iterable, none is iterable, true is number, true is integer, 1.0 is float
0 is false, false is false, 0 is sameas false, none is not none, 9 is divisibleby 3, 1 is in [1], 2 is even
range(3) | list, range(5, 0, -2) | list, range(0) | length, dict([('a', 1)], b=2), dict(schema, type=0).type
strftime_now('%d %b %Y, %A %-d %B %H:%M:%S %%%Z %j é')
nothing.x
nothing + 'a'
'a' + 1
'a' + none
1 / 0
1 < 'a'
none | length
[] | select | length
nothing | tojson
1 in 'a'
numbers.append(1)
text.__class__.__name__
range(100001)
raise_exception('no')
"""


def render(template: str) -> str | None:
    try:
        return str(chat_template_utils._compile_jinja_template(template).render(**VARIABLES))
    except Exception:  # a template can raise anything
        return None


def main() -> None:
    templates = [line.replace("→", "\t").replace("¶", "\n") for line in STATEMENTS.split("\n")]
    templates += ["a\r\n{% if 1 %}\r\nb\rc{{ 'd\r\n' }}{% endif %}\r\n"]
    templates += [f"{{{{ [{line}] }}}}" for line in EXPRESSIONS.strip().split("\n")]
    with mock.patch.object(chat_template_utils, "datetime", mock.Mock(now=lambda: DATE)):
        cases = ",\n".join(json.dumps([template, render(template)]) for template in templates)
    date = int((DATE - datetime(1970, 1, 1)).total_seconds())
    variables = json.dumps(VARIABLES)
    GOLDENS.write_text(f'{{"date": {date}, "variables": {variables}, "cases": [\n{cases}]}}\n')


if __name__ == "__main__":
    main()
