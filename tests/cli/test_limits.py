"""Past each stated limit the answer names the file, within 2 GB of memory and little CPU time."""

import resource

import pytest

from support.cli import kernel

pytestmark = pytest.mark.slow

RECIPE = """
steps:
  - {language: cuda, match: expf($X), replace: __expf($X)}
  - {language: rust, match: expf($X), replace: fast($X)}
  - {language: python, match: expf($X), replace: fast($X)}
"""
LINE = "y[0] = y[1];\n"
SOURCES = {
    "large.cu": (lambda: kernel() + LINE * 1_400_000, "16 MB"),
    "large.rs": (lambda: "fn f() { expf(x); }\n" + LINE * 700_000, "8 MB"),
    "large.py": (lambda: "expf(x)\n" + LINE * 170_000, "2 MB"),
    "deep.cu": (lambda: kernel(body="expf" + "(" * 100_000 + "x" + ")" * 100_000 + ";"), "5000"),
    "deep.py": (lambda: "expf" + "(" * 200 + "x" + ")" * 200, "parsed"),
    "chain.py": (lambda: "y = expf(x)" + " + 1" * 5000, "parsed"),
    "statement.py": (lambda: "y = [expf(x)" + ", 1" * 150_000 + "]", "parsed"),
    "piece.cu": (lambda: "float t[] = {expf(x)" + ",1" * 2_200_000 + "};", "parsed"),
    "open.cu": (lambda: "void f() {\n" + LINE * 12_000 + "expf(x);", "parsed"),
    "macros.rs": (lambda: "fn f() { " + "m!(" * 200 + "expf(x)" + ")" * 200 + "; }", "parsed"),
    "arms.cu": (
        lambda: kernel(
            body="y =\n#if A\n0\n" + "".join(f"#elif A{n}\nexpf(x)\n" for n in range(500)) + "#endif\n;"
        ),
        "parsed",
    ),
}


def step(pattern, more=""):
    return f"steps:\n  - {{language: cuda, match: '{pattern}', message: m{more}}}\n"


def entry(expression):
    return f"validate:\n  - {{kernel: k, file: a.cu, block: 1, grid: '{expression}'}}\n"


RECIPES = {
    "size": (lambda: RECIPE + "#" * 2_000_000, "1 MiB"),
    "nesting": (lambda: "steps: " + "[" * 400_000 + "]" * 400_000, "nest"),
    "aliases": (
        lambda: "a0: &a0 [x, x]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(35)),
        "200,000",
    ),
    "includes": (lambda: "steps: [{recipe: deep0.yaml}]", "limit of 16"),
    "steps": (lambda: "steps: [{recipe: wide0.yaml}]", "limit of 2000"),
    "long pattern": (lambda: step("f(" + "x, " * 10_000 + "x)"), "20000"),
    "deep pattern": (lambda: step("f(" * 3000 + "x" + ")" * 3000), "100"),
    "holes": (lambda: step("f(" + ", x, ".join(["$$$"] * 40) + ")"), "30"),
    "conditions": (lambda: step("f($X)", ", has: " + "{not: " * 33 + "g" + "}" * 33), "30"),
    "long expression": (lambda: entry("1 + " * 10_000 + "1"), "2000"),
    "deep expression": (lambda: entry("-" * 1500 + "1"), "100"),
}


def capped():
    resource.setrlimit(resource.RLIMIT_AS, (2 << 30, 2 << 30))
    resource.setrlimit(resource.RLIMIT_CPU, (15, 15))


@pytest.mark.parametrize("name", SOURCES)
def test_a_source_past_a_limit_is_listed_and_the_others_are_patched(repo, name):
    make, words = SOURCES[name]
    repo.write("r.yaml", RECIPE)
    repo.write("good.cu", kernel())
    repo.write(name, make().encode())
    report = repo.run("check", "r.yaml", "--format", "json", preexec_fn=capped).json
    assert "good.cu" in report["files"]
    assert any(note["path"] == name and words in note["reason"] for note in report["skipped"])


@pytest.mark.parametrize("name", RECIPES)
def test_a_recipe_past_a_limit_is_an_error_that_names_it(repo, name):
    make, words = RECIPES[name]
    repo.write("a.cu", kernel())
    repo.write("r.yaml", make().encode())
    for n in range(20):
        repo.write(f"deep{n}.yaml", f"steps: [{{recipe: deep{n + 1}.yaml}}]")
    for n in range(12):
        repo.write(f"wide{n}.yaml", "steps:\n" + f"  - recipe: wide{n + 1}.yaml\n" * 8)
    repo.write("wide12.yaml", "steps: [{codemod: warp-sync}]")
    done = repo.run("check", "r.yaml", preexec_fn=capped)
    assert done.code == 2 and ".yaml:" in done.err and words in done.err, done.err


@pytest.mark.parametrize(
    ("match", "replace", "code", "words"),
    [
        ("f($$$A, x, $$$B, x, $$$C, x, $$$D, y)", "g()", "y; f(" + "x, " * 400 + "x);", "too many ways"),
        ("f($X)", "g($X, $X)", "f(" * 60 + "x" + ")" * 60 + ";", "1 MB"),
    ],
    ids=["tries", "growth"],
)
def test_a_site_past_a_limit_is_listed(repo, match, replace, code, words):
    repo.write(
        "r.yaml",
        f"steps: [{{language: cuda, match: '{match}', replace: '{replace}', allow_side_effects: true}}]",
    )
    repo.write("a.cu", kernel(body=code))
    report = repo.run("check", "r.yaml", "--format", "json", preexec_fn=capped).json
    assert any(note["path"] == "a.cu" and words in note["reason"] for note in report["skipped"])
