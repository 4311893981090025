import ast
from pathlib import Path

import pytest

import kernpatch.syntax
from support.trees import assert_sound, document, texts, unparsed

AWKWARD = '''\
@decorated(
1)
class A(B, metaclass=M):
\t"""A } docstring
at the margin"""
\tx: int = 1; y = (((2)))  # comment
# at the margin
\tasync def f(self, /, a=(1, 2), *b, c, **d) -> None:
\t\ttry: await g(*b, k=[i async for i in c if not i is None])
\t\texcept E : raise X from None
\t\tfinally: pass
\x0c
if a: h(f"{x!r:>{w}} {{ {y = }" 'b', lambda: 0)
else: z = a \\
+ b[1:2, ...]
match p:
    case [A(x=1) as q, *_] | (None): r(i for i in q)
with (o() as p, q): del p
from . import (a, b as c,)
'''


@pytest.mark.parametrize("newline", ["\n", "\r\n"])
@pytest.mark.parametrize(
    "code",
    [AWKWARD, Path(kernpatch.syntax.__file__).with_name("outline.py").read_text()],
    ids=["awkward", "real"],
)
def test_calls_lie_where_cpython_says(code, newline):
    code = code.replace("\n", newline)
    parsed = document(code, "python")
    calls = [ast.get_source_segment(code, n) for n in ast.walk(ast.parse(code)) if isinstance(n, ast.Call)]
    assert unparsed(parsed) == []
    assert sorted(texts(parsed, "Call")) == sorted(calls)
    assert_sound(parsed)


def test_parentheses_and_commas():
    (call,) = document("f((a + b), (c, d),)", "python").find("Call")
    assert [part.text for part in call.parts] == ["f", "(", "(a + b)", ",", "(c, d)", ",", ")"]
    first, second = (argument.field("value") for argument in call.fields("args"))
    assert (first.kind, first.field("value").text, second.kind) == ("Parenthesized", "a + b", "Tuple")


@pytest.mark.parametrize(
    ("code", "expected"),
    [
        ("import torch.nn.functional as F\nF.relu(x)", "torch.nn.functional.relu"),
        ("import torch.nn\ntorch.nn.f(x)", "torch.nn.f"),
        ("from torch.nn import functional as F\ndef f():\n  F.relu(x)", "torch.nn.functional.relu"),
        ("from ..ops import relu\nrelu(x)", "..ops.relu"),
        ("import a\nb = a.b\nb.c(x)", "a.b.c"),
        ("try:\n  import cupy as cp\nexcept E:\n  cp = None\ncp.sum(x)", "cupy.sum"),
        ("def f():\n  import a as F\n  F.g(x)", "a.g"),
        ("def f():\n  global F\n  import a as F\ndef g():\n  F.g(x)", "a.g"),
        ("import a as F\nclass C:\n  F = 1\n  def f(self):\n    F.g(x)", "a.g"),
        ("import a as F\ndef f(F=F.g(x)): pass", "a.g"),
        ("import a as F\n[F for F in F.g(x)]", "a.g"),
        ("print(x)", "print"),
        ("import a as F\ndef f(F):\n  F.g(x)", None),
        ("import a as F\ndef f():\n  F.g(x)\n  for F, _ in y: pass", None),
        ("import a as F\ndef f():\n  with y as F:\n    lambda: F.g(x)", None),
        ("import a as F\n[F.g(x) for F in y]", None),
        ("if y:\n  import a as F\nelse:\n  import b as F\nF.g(x)", None),
        ("from a import g\ndef g(): pass\ng(x)", None),
        ("a = b\nb = a\na(x)", None),
    ],
)
def test_qualified_name(code, expected):
    parsed = document(code, "python")
    (call,) = parsed.find("Call")
    assert parsed.qualified_name(call.field("func")) == expected


def test_functions():
    code = "class A:\n  def f(self, *a, b):\n    def g(): pass\nif x:\n  async def h(): pass"
    functions = document(code, "python").functions
    assert [(f.qualified, len(f.parameters)) for f in functions] == [("A.f", 3), ("A.f.g", 0), ("h", 0)]


@pytest.mark.parametrize(
    "broken",
    ["print 'x'", "def b(:\n  pass", "x = " + "(" * 500 + ")" * 500, "x = " + "a+" * 50_000 + "a"],
    ids=range(4),
)
def test_an_error_stays_in_its_statement(broken):
    parsed = document(f"a()\n{broken}\ndef c():\n  d()\n", "python")
    assert (unparsed(parsed), texts(parsed, "Call")) == ([broken], ["a()", "d()"])


def test_long_sums_parse():
    assert len(texts(document("x = " + "a + " * 2000 + "a", "python"), "Add")) == 2000
