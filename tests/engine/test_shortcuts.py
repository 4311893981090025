"""Whatever saves time must give the result of the plain path."""

import os
import random
import re

import pytest

from kernpatch import Edit, KernpatchError, Pattern, Source, api, parse
from kernpatch.engine.scan import damage
from kernpatch.engine.splice import splice
from kernpatch.model.workers import in_processes
from kernpatch.report.data import as_data
from kernpatch.syntax import damage as damage_module
from support.cli import CHECKOUT

RECIPE = """
steps:
  - {language: cuda, match: expf($X), replace: __expf($X)}
  - {language: cuda, match: __expf($X), replace: exp2f($X * 1.442695f)}
  - recipe: widen-accumulators
  - recipe: widen-indices
  - recipe: single-precision
  - recipe: launch-contract
  - {language: cuda, match: threadIdx.x, message: a lane}
  - {language: rust, match: Ok($X), replace: Result::Ok($X)}
"""


def outcome():
    plan = api.plan("r.yaml")
    return api.diff(plan), as_data(api.check(plan))


def test_filters_workers_and_released_trees_change_no_result(here, monkeypatch):
    for name in ("attention", "drift", "large-index", "cudarc-old"):
        here.copy_fixture(name)
    here.write("r.yaml", RECIPE)
    monkeypatch.setattr("kernpatch.engine.scanner._WORTH_CACHING", 1 << 40)
    with monkeypatch.context() as plain:
        plain.setattr("kernpatch.Codemod.wants", lambda self, data: True)
        plain.setattr("kernpatch.Pattern.may_match", lambda self, data: True)
        plain.setattr("kernpatch.syntax.damage._harmless", lambda document, edits: set())
        plain.setattr("kernpatch.syntax.cuda.CudaDocument.surely_local", lambda self, offset: False)
        plain.setattr("kernpatch.syntax.treesitter.Tree._shift", lambda self, start, end: None)
        plain.setattr("kernpatch.pattern.placing.spelling_of", lambda template, form, match: None)
        wanted = outcome()
    assert len(wanted[1]["files"]) >= 4 and wanted[1]["findings"]
    assert outcome() == wanted
    monkeypatch.setattr("os.sched_getaffinity", lambda pid: range(3), raising=False)
    monkeypatch.setattr("kernpatch.engine.scanner._WORTH_FORKING", 1)
    monkeypatch.setattr("kernpatch.engine.scanner._BATCH", 1)
    assert outcome() == wanted
    monkeypatch.setattr("kernpatch.engine.scanner._KEPT", 0)
    monkeypatch.setattr("kernpatch.syntax.searches._FEW_SEARCHES", -1)
    assert outcome() == wanted


@pytest.mark.parametrize(
    ("code", "local"),
    [
        ("void f() { int x; }", True),
        ("template <class T, class U> T S::f(struct A a, T x) const { return a; }", True),
        ("void x() { }", False),
        ("void NAME(x)(int n) { }", False),
        ("void f() { } int x; void g() { }", False),
        ("struct A { void f() { } int x; };", False),
        ("typedef struct __align__(8) { int x; } A;", False),
        ("template <class T> struct A : BASE(T) { int x; };", False),
        ("void f() {\n#define M typedef int x;\n}", False),
        ("void f() {\n#if A\n}\n#else\n} int x;\n#endif\n", False),
        ("void f() { int x;", False),
    ],
)
def test_what_the_text_shows_to_be_local(code, local):
    document = parse(Source("a.cu", code.encode(), "cuda"))
    assert document.surely_local(*document.find_words("x")) is local


@pytest.mark.parametrize(
    ("path", "language"), [("attention/kernels/attention.cu", "cuda"), ("drift/src/lib.rs", "rust")]
)
def test_punctuation_that_is_made_late_joins_the_same_nodes(path, language):
    source = Source("a", (CHECKOUT / "fixtures" / path).read_bytes(), language)

    def tokens(node):
        return [(part.kind, part.role, part.start, part.end, tokens(part)) for part in node.parts]

    walked = parse(source).roots[0]
    nodes = list(walked.walk())
    assert tokens(walked) == tokens(parse(source).roots[0])
    assert nodes == list(walked.walk())


def random_edits(data, chance):
    texts = [
        b"",
        b"x",
        b"f(",
        b")",
        b"(a + b)",
        b" * ",
        b",",
        b"float ",
        b"<",
        b"]",
        b"/",
        b"if ",
        b".y",
        b"=",
        b"?",
    ]
    tokens = [found.span() for found in re.finditer(rb"\w+|\S", data)]
    first = chance.randrange(len(tokens))
    for start, end in tokens[first : first + 2 * chance.choice((1, 1, 2)) : 2]:
        yield Edit("a", *chance.choice([(start, end), (start, start), (end, end)]), chance.choice(texts))


@pytest.mark.parametrize(
    ("path", "language"), [("attention/kernels/attention.cu", "cuda"), ("drift/src/lib.rs", "rust")]
)
def test_an_edit_that_passes_for_harmless_passes_the_whole_check(path, language, monkeypatch):
    document = parse(Source("a", (CHECKOUT / "fixtures" / path).read_bytes(), language))
    chance, data = random.Random(1), document.source.data
    cases = [list(random_edits(data, chance)) for _ in range(500)]
    passed = [edits for edits in cases if damage_module._harmless(document, edits) == set(edits)]
    assert 25 < len(passed) < 350
    monkeypatch.setattr(damage_module, "_harmless", lambda document, edits: set())
    assert [edits for edits in passed if damage(document, splice(data, edits), edits) is not None] == []


def test_a_run_that_cannot_end_is_not_walked_from_every_start(monkeypatch):
    body = "".join(f"open(p{n}_);\n" for n in range(300)) + "close(p298_);"
    document = parse(Source("a.cu", f"void f() {{\n{body}\n}}".encode(), "cuda"))
    monkeypatch.setattr("kernpatch.pattern.matcher.MAX_STEPS", 10)
    found = Pattern("cuda", "open($P); $$$BETWEEN; close($P);").search(document)
    assert ([match["P"].text for match in found.matches], found.unseen) == (["p298_"], [])


@pytest.mark.parametrize(
    ("work", "error", "words"),
    [(lambda n: 1 // n, ZeroDivisionError, "zero"), (lambda n: os._exit(9), KernpatchError, "died")],
)
def test_a_worker_that_fails_ends_the_run(work, error, words):
    with pytest.raises(error, match=words):
        list(in_processes(work, range(2), 2))


def test_a_rust_block_that_is_cut_gives_the_tree_of_a_whole_one(monkeypatch):
    body = (
        "let a = S { x: 1 }; if a.x > 0 { g(vec![h(a)]) } else { assert!(b) } m! { c } for i in a { d(i); }\n"
        * 9
    )
    source = Source(
        "a.rs", f"fn f() -> u8 {{ if p {{ {body} }} else {{ n!(q()); }} {body} 1 }}".encode(), "rust"
    )

    def nodes():
        return [
            (n.kind, n.role, n.start, n.end, n.parent and n.parent.start)
            for n in parse(source).roots[0].walk()
        ]

    cut = nodes()
    monkeypatch.setattr("kernpatch.syntax.outline._LONG_BLOCK", 1 << 30)
    assert cut == nodes()
