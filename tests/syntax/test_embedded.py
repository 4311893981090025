"""CUDA in Rust and Python strings. For Python, evaluating the literal says what the compiler would get."""

import pytest

from kernpatch.syntax.damage import new_damage
from support.trees import assert_sound, document, edited, texts, unparsed

KERNEL = 'extern "C" __global__ void k() {\n  printf("%d\\n", expf(x)); // one\n  done();\n}'
ESCAPED = KERNEL.replace("\\", "\\\\").replace('"', '\\"')
LINES = [f'"{line}\\n"' for line in ESCAPED.split("\n")]


def doubled(code):
    return code.replace("{", "{{").replace("}", "}}")


PYTHON = [
    f"r'''{KERNEL}'''",
    f'"""{ESCAPED}"""',
    repr(KERNEL),
    "(\n  " + "  # why\n  ".join(LINES) + ")",
    " + ".join(LINES),
    f'f"""{doubled(ESCAPED)}"""',
    f'"""{doubled(ESCAPED)}""".format()',
    f'"""{ESCAPED.replace("%", "%%")}""" % ()',
]
RUST = [
    f'r#"{KERNEL}"#',
    f'"{ESCAPED}"',
    '"' + ESCAPED.replace("\n", "\\n\\\n    ") + '"',
    "concat!(" + ",\n".join(LINES) + ")",
    f'format!("{doubled(ESCAPED)}")',
]
HOSTS = [("python", f"import a\nsrc = {code}\n") for code in PYTHON]
HOSTS += [("rust", f"fn f() {{\n let src = {code}; }}") for code in RUST]
NEW = "g(\"a\\tb%\", 'c', [] {\n})"


@pytest.mark.parametrize(("language", "code"), HOSTS)
def test_embedded_code_is_found_and_edited(language, code):
    host = document(code, language)
    (inner,) = host.embedded
    assert ([f.space for f in inner.functions], unparsed(inner)) == (["kernel"], [])
    assert inner.functions[0].node.text.split() == KERNEL.split()[2:]
    assert texts(inner, "string_literal") == ['"C"', '"%d\\n"']
    assert_sound(host)

    call = inner.node_at(code.index("expf")).parent
    edit = inner.replace(call, NEW)
    after = edited(host, edit)
    assert new_damage(host, after, [edit]) is None
    assert after.embedded[0].code().split() == KERNEL.replace("expf(x)", NEW).split()
    if language == "python":
        value = eval(after.code().partition("src = ")[2])
        assert value.strip() == KERNEL.replace("expf(x)", NEW)

    whole = inner.functions[0].node
    assert edited(host, inner.replace(whole, whole.text)).embedded[0].code().split() == KERNEL.split()


@pytest.mark.parametrize(("language", "code"), [host for host in HOSTS if host[1].count("\n") > 3])
def test_code_keeps_the_line_numbers_of_the_file(language, code):
    compiled = document(code, language).embedded[0].code()
    assert compiled[: compiled.index("done")].count("\n") == code[: code.index("done")].count("\n")


def test_holes_are_names_that_survive_an_edit():
    host = document('s = f"__global__ void {name}({T}* p) {{ p[0] = g({n + 1}); }}"', "python")
    (inner,) = host.embedded
    body = inner.functions[0].body
    assert (inner.functions[0].name, body.text, len(inner.holes)) == ("{name}", "{ p[0] = g({n + 1}); }", 3)
    assert edited(host, inner.replace(body, body.text)).source.data == host.source.data


def test_positional_holes_are_off_limits():
    (inner,) = document('fn f() { format!("__global__ void k() {{ g({}, {}); }}", a, b); }', "rust").embedded
    assert unparsed(inner) == ["{}", "{}"]


def test_an_edit_across_literals_of_two_styles():
    host = document("s = ('__global__ void k() { g(a, ' f\"{n}); }}\")", "python")
    (inner,) = host.embedded
    (call,) = inner.find("call_expression")
    after = edited(host, inner.replace(call, "h()"))
    assert eval(after.code()[4:]) == "__global__ void k() { h(); }"


def test_an_edit_in_an_embedded_define():
    host = document('s = "#define M() a();\\n__global__ void k() { M() }"', "python")
    (inner,) = host.embedded
    after = edited(host, inner.insert(inner.macros[0].body_span[1], "\nb();"))
    assert eval(after.code()[4:]).startswith("#define M() a(); \\\nb();\n")
    assert texts(after.embedded[0].macros[0].body, "call_expression") == ["a()", "b()"]


@pytest.mark.parametrize(
    ("language", "code"),
    [
        ("python", 'def f():\n  """Like __global__ void k() { }"""'),
        ("python", 'raise E("needs a __global__ function")'),
        ("python", '# s = "__global__ void k() { }"'),
        ("rust", '/// "__global__ void k() { }"\n#[doc = "__global__ void k() { }"] fn f() {}'),
        ("rust", 'const MARK: &str = "<<<<<<< HEAD";'),
    ],
)
def test_talk_of_cuda_is_not_code(language, code):
    assert not document(code, language).embedded
