"""Files as people save them, limits, laziness and damage."""

import pytest

from kernpatch.model.source import Source
from kernpatch.syntax import outline, treesitter, unreadable
from kernpatch.syntax.damage import new_damage
from support.trees import document, edited, shape, texts, unparsed

CODE = {
    "cuda": ('// NOTE\nvoid f() { s = "NOTE";\n  g(1); }', "call_expression"),
    "rust": ('// NOTE\nfn f() { s = "NOTE";\n  g(1); }', "call_expression"),
    "python": ('# NOTE\ndef f():\n  s = "NOTE"\n  g(1)', "Call"),
}
SAVED = {
    "utf-8": lambda code: code.replace("NOTE", "é中").encode(),
    "bom": lambda code: code.replace("NOTE", "é").encode("utf-8-sig"),
    "latin-1": lambda code: code.replace("NOTE", "caf\xe9").encode("latin-1"),
    "gbk": lambda code: code.replace("NOTE", "中文").encode("gbk"),
    "crlf": lambda code: code.replace("\n", "\r\n").encode(),
    "mixed": lambda code: code.replace("\n", "\r\n", 1).encode() + b"\n",
}


@pytest.mark.parametrize("saved", SAVED)
@pytest.mark.parametrize("language", CODE)
def test_files_as_people_save_them(language, saved):
    code, kind = CODE[language]
    parsed = document(SAVED[saved](code), language)
    assert unreadable(parsed.source) is None
    assert (unparsed(parsed), texts(parsed, kind), parsed.functions[0].name) == ([], ["g(1)"], "f")
    (comment,) = parsed.comments
    assert "\r" not in parsed.text(*comment) and "\n" not in parsed.text(*comment)


def test_half_a_character_that_is_a_backslash_continues_a_comment_as_it_does_for_nvcc():
    parsed = document(b"void f() { // \x95\x5c\n  g(1);\n  g(2); }", "cuda")
    assert texts(parsed, "call_expression") == ["g(2)"]


@pytest.mark.parametrize(
    ("data", "reason"),
    [
        ("int a;".encode("utf-16"), "UTF-16"),
        ("int a;".encode("utf-16-be"), "UTF-16"),
        ("int a;".encode("utf-32"), "UTF-32"),
        (b"\x7fELF\x02\x01\0\0\0\0", "binary"),
        (b"int a;\rint b;\r", "carriage return"),
        (b"(" * 6000, "nest"),
        (b" " * (17 << 20), "16 MB"),
    ],
    ids=range(7),
)
def test_unreadable(data, reason):
    assert reason in unreadable(Source("a.cu", data, "cuda"))


def test_a_declaration_past_the_limit_is_reported_and_the_rest_parsed():
    parsed = document("int t[] = {" + "1, " * 1_500_000 + "};\nvoid f() {}")
    assert (len(parsed.unparsed), [function.name for function in parsed.functions]) == (1, ["f"])


def test_long_sums_and_deep_blocks_need_no_recursion():
    parsed = document("void f() " + "{ " * 1500 + "y = " + "a + " * 3000 + "g();" + " }" * 1500)
    assert (texts(parsed, "call_expression"), unparsed(parsed)) == (["g()"], [])


STATEMENTS = """
    T a[] = {1, 2}, b{3}; struct L { int m; } l; y = c ? T{1} : T{2};
    if (a) { g(); } else if (b) h(); else { for (int i = 0; i < n; i++) { g(); } }
    do g(); while (a); do { g(); } while (b); try { g(); } catch (...) { }
    switch (a) { case 1: g(); break; default: { h(); } } again: run([&] { g(); }); auto f = [] { g(); };
"""
LARGE = {
    "cuda": f'namespace n {{ extern "C" {{ void a() {{ {STATEMENTS * 3} '
    f"while (x) {{ {STATEMENTS * 3} needle(); }} }} }}\n"
    f"template <class T> struct S : B {{ S() : a{{1}}, b{{2}} {{}} "
    f"public: int m = 1; void c() {{ {STATEMENTS} }} }} s;\n"
    "typedef struct { int m; } U; enum class E { A }; }",
    "rust": "#![a]\nuse a::{b, c};\nmod m { #[b] impl<T> S<T> where T: X { const A: [u8; 1] = [1]; "
    + "fn a() { g(); } " * 50
    + "fn b() { needle(); } } static S: T = if a { 1 } else { 2 }; struct U { a: u8 } }",
}


@pytest.mark.parametrize("language", LARGE)
def test_pieces_give_the_tree_of_one_parse(language, monkeypatch):
    in_pieces = shape(document(LARGE[language], language).roots[0])
    monkeypatch.setattr(outline.Outline, "_cut", lambda self, start, end: [(start, end)])
    assert in_pieces == shape(document(LARGE[language], language).roots[0])


@pytest.mark.parametrize("language", LARGE)
def test_a_word_costs_only_what_holds_it(language, monkeypatch):
    sizes = []
    original = treesitter.Tree.__init__

    def counted(self, *arguments, **options):
        original(self, *arguments, **options)
        sizes.append(self.raw.end_byte)

    monkeypatch.setattr(treesitter.Tree, "__init__", counted)
    parsed = document(LARGE[language], language)
    (at,) = parsed.find_words("needle")
    assert parsed.node_at(at).parent.text == "needle()"
    assert not parsed.unparsed_in(at, at + 1)
    assert 0 < sum(sizes) < len(LARGE[language]) / 4
    assert parsed.functions_with("needle") == [parsed.function_at(at)]
    assert parsed.functions_with("needle") == [f for f in parsed.functions if "needle" in f.node.text]
    assert [texts(root, "identifier").count("needle") for root in parsed.roots_with("needle")] == [1]


LONG = "namespace n { void f() {\n" + "int filler;\n" * 80 + "g(1);\n} }\n"


@pytest.mark.parametrize(
    ("language", "code", "new", "broken"),
    [
        ("cuda", "void f() { g(1); }", "h(2);", False),
        ("cuda", "void f() { g(1); }", "h(2;", True),
        ("cuda", "void f() { g(1); }", "/* h(2);", True),
        ("cuda", LONG, "h(2);", False),
        ("cuda", LONG, "h(2)", True),
        ("cuda", LONG, "{ h(2);", True),
        ("cuda", LONG, "h(2); }", True),
        ("cuda", "void f() { if (a) g(1); else b(); }", "h(); h();", True),
        ("cuda", "void f() { a = = 1;\n g(1); }", "longer(2, 3);", False),
        ("cuda", "void f() { a = = 1;\n g(1); }", "h(2 3);", True),
        ("cuda", "#define M g(1); a();\n", "h(;", True),
        ("cuda", "void f() {\n#if A\nif (a) {\n#else\nif (b) { g(1);\n#endif\n} }", "h(2 3);", True),
        ("rust", "fn f() { g(1); }", "own!(a b c(1));", False),
        ("rust", "fn f() { g(1); }", "h(2;", True),
        ("rust", 'const K: &str = "__global__ void k() { g(1); }";', "h(2;", True),
        ("python", "def f():\n  g(1);\n", "h(2)", False),
        ("python", "def f():\n  g(1);\n", "", True),
        ("python", "class A:\n  a = 1\n  g(1);\n", "a\n b", True),
        ("python", "k = r'__global__ void k() { g(1); }'\n", "h('2');", True),
    ],
)
def test_new_damage(language, code, new, broken):
    before = document(code, language)
    at = code.index("g(1);")
    edit = before.edit(at, at + 5, new)
    assert (new_damage(before, edited(before, edit), [edit]) is not None) == broken


@pytest.mark.parametrize(
    ("language", "code"),
    [("cuda", "a{;" * 4000 + "x;" * 200_000), ("cuda", '"\\' * 100_000), ("python", '"\\' * 100_000)],
    ids=["open braces", "open strings", "open Python strings"],
)
def test_long_broken_code_is_reported(language, code):
    assert document(code, language).unparsed
