"""A rendering that is used again must be the one that its match would have had."""

import pytest

from kernpatch import CannotEdit, Pattern, replace
from kernpatch.engine.splice import splice
from kernpatch.pattern import placing
from support.patterns import document

CALLS = """
    y = f(a, b); y = f(c + 1, d); y = f(a,b); y = f( a, b ); y = -f(e, g(h, i)); y = f(a, b).z;
    y = f(a, /* why */ b); y = f(c, /* why */ d); y = 2 * f(p[0], *q); y = f("é", 'c');
    y = f(a); y = f(b + 1); y = f(g(
        a), b);
    if (y) {
        y = f(a,
              b);
        y = f(g(
            c), g(
          d));
    }
    y = f(a,
          b);
"""
CODE = {
    "cuda": "#define m(x, y) x\n#define USE(f) f(a, b)\nvoid run() {"
    + CALLS
    + "y = std::f(a, b); y = std::f(c, d); y = f(t<1, 2>(), b); CHECK(f(a, b)); t<f(a, b)> u;\n}",
    "rust": "fn run() {"
    + CALLS
    + "f(a, b,); f(c, d,); if f(S { a }, b) {} f(|x| x, a as u8) < 1; m!(f(a, b)); f(a, b) }",
}
RULES = [
    ("f($A, $B)", "n::f($A, $B)", True),
    ("f($A, $B)", "m($A, $B)", True),
    ("f($A, $B)", "f($A, $B, 0)", True),
    ("f($A, $B)", 'f("// x", $A, $B)', True),
    ("f($A, $B)", "f($A, $B) + 1", True),
    ("f($A, $B)", "-f($A, $B)", True),
    ("f($A, $B)", "f(g($A), $B)", True),
    ("f($$$A)", "g($$$A)", True),
    ("f(a, b)", "a - b", True),
    ("y", "*out", True),
    ("f($A, $B)", "f($A * 2, $B)", False),
    ("f($A, $B)", "f($B, $A)", False),
    ("f($A, $B)", "f(\n    $A,\n    $B\n)", False),
]


def results(parsed, pattern, template):
    for match in Pattern(parsed.language, pattern).matches(parsed):
        try:
            yield replace(match, template)
        except CannotEdit as refusal:
            yield str(refusal)


@pytest.mark.parametrize("newline", ["\n", "\r\n"])
@pytest.mark.parametrize("language", CODE)
@pytest.mark.parametrize(("pattern", "template", "shared"), RULES)
def test_the_edits_are_those_of_a_rendering_for_each(
    pattern, template, shared, language, newline, monkeypatch
):
    parsed = document(language, CODE[language].replace("\n", newline))
    renderings, render = [], placing.Renderer.render
    monkeypatch.setattr(placing.Renderer, "render", lambda self: renderings.append(1) or render(self))
    quick, count = list(results(parsed, pattern, template)), len(renderings)
    monkeypatch.setattr(placing, "spelling_of", lambda template, form, match: None)
    assert quick == list(results(parsed, pattern, template))
    assert (count < len(quick)) is shared


def test_each_place_gets_its_own_parentheses():
    parsed = document("cuda", "int a = f(1), b = 2 * f(x + y), c = f(3);")
    edits = [edit for found in results(parsed, "f($X)", "g($X) + 1") for edit in found]
    assert splice(parsed.source.data, edits) == b"int a = g(1) + 1, b = 2 * (g(x + y) + 1), c = g(3) + 1;"
