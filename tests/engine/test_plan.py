import pytest

from kernpatch import Codemod, Fix, api, testing
from support.cli import FAST_EXP, kernel

EXP = {"language": "cuda", "match": "expf($X)", "replace": "__expf($X)"}


def test_lines_are_those_of_the_file_before_the_run():
    grow = {"text": "// top", "replace": "// one\n// two\n// three", "expect": 1}
    result = testing.run([grow, EXP], "// top\n" + kernel())
    assert [(note.line, note.function) for note in result.changes] == [(1, None), (3, "k")]


def test_a_step_sees_the_result_of_the_one_before():
    second = {"language": "cuda", "match": "__expf($X)", "replace": "exp2f($X)"}
    assert "exp2f(y[1])" in testing.run([EXP, second], kernel()).text


def test_a_result_that_parses_worse_is_rejected():
    result = testing.run({"text": "y[1]);", "replace": "y[1];", "expect": 1}, kernel())
    assert "example.cu:2" in result.errors[0]
    assert "does not parse" in result.errors[0]
    assert result.text == kernel()


def test_damage_that_was_there_does_not_stop_an_edit():
    broken = "int broken( { ] ;\n}\n\n"
    assert testing.run(EXP, kernel() + broken).text == kernel().replace("expf", "__expf") + broken


class Overlapping(Codemod):
    name = "overlapping"

    def run(self, document, context):
        for node in document.find("call_expression", "argument_list"):
            yield Fix((document.replace(node, "z"),), (document.site(node, "replaced"),))


def test_overlapping_fixes_are_reported_and_nothing_changes():
    result = testing.run(Overlapping, kernel())
    assert "conflict" in result.errors[0]
    assert result.text == kernel()


def test_expect_passes_a_second_run_and_fails_on_code_that_moved_on():
    step = {**EXP, "expect": 1, "function": "k"}
    testing.assert_rewrites(step, kernel(), kernel().replace("expf", "__expf"))
    (error,) = testing.run(step, kernel(body="y[0] = 1;") + kernel("k2")).errors
    assert "expected exactly 1 site, found 0" in error
    assert "k2" in error


def test_a_missed_expect_names_the_nearest_functions():
    files = {f"f{n}.cu": kernel(f"other_{n}") for n in range(30)} | {"a.cu": kernel("attention_row")}
    (error,) = testing.run({**EXP, "expect": {"min": 1}, "function": "atention_row"}, files).errors
    assert "no function matches `atention_row`; nearest: attention_row" in error


@pytest.mark.parametrize(("expect", "passes"), [(0, False), (1, True), (2, False), ({"max": 1}, True)])
def test_an_assertion_counts_matches(expect, passes):
    result = testing.run({"language": "cuda", "match": "expf($X)", "expect": expect}, kernel())
    assert (not result.errors) == passes


def test_a_deletion_is_applied_when_its_match_is_absent_from_a_function_that_exists():
    step = {"language": "cuda", "match": "trace();", "replace": "", "expect": 1, "function": "k"}
    assert not testing.run(step, kernel()).errors
    assert testing.run(step, kernel("renamed")).errors


CALLS = {
    "cuda": ("//", "void {}() {{", "  old({});", "}}"),
    "rust": ("//", "fn {}() {{", "    old({});", "}}"),
    "python": ("#", "def {}():", "    old({})", ""),
}


@pytest.mark.parametrize("language", CALLS)
@pytest.mark.parametrize(
    ("line", "comment", "changed"),
    [
        (3, " {} kernpatch: ignore", {2, 3}),
        (2, "\n    {} kernpatch: ignore[rename, other]", {2, 3}),
        (3, " {} kernpatch: ignore[other]", {1, 2, 3}),
        (2, " {} kernpatch: ignore", {3}),
        (1, "\n{} kernpatch: ignore[rename]", {3}),
        (0, "{} kernpatch: ignore\n", set()),
        (5, "\n{} kernpatch: ignore-file[rename]", set()),
    ],
)
def test_ignore_comments_cover_a_line_a_function_or_a_file(language, line, comment, changed):
    mark, head, call, end = CALLS[language]
    opening = {"cuda": "int x;", "rust": "use a::b;", "python": "import a"}[language]
    lines = ["", opening, head.format("f"), call.format(1), call.format(2), end.format()]
    lines += [head.format("g"), call.format(3), end.format(), ""]
    lines[line] += comment.format(mark)
    step = {"name": "rename", "language": language, "match": "old($X)", "replace": "fresh($X)"}
    text = testing.run(step, "\n".join(lines), language=language).text
    assert {n for n in (1, 2, 3) if f"fresh({n})" in text} == changed


def test_the_words_of_an_ignore_comment_in_a_string_mean_nothing():
    assert "__expf" in testing.run(EXP, kernel(body='y[0] = expf(f("// kernpatch: ignore"));')).text


def test_expect_counts_over_the_recipes_files_but_only_the_paths_change(here):
    here.write("r.yaml", "files: ['k/*.cu']" + FAST_EXP + "    expect: 2\n")
    for name in ("k/a.cu", "k/b.cu", "other.cu"):
        here.write(name, kernel())
    changes = api.plan("r.yaml", ["k/a.cu"]).changes
    assert (changes.errors, list(changes.files)) == ([], ["k/a.cu"])
    here.write("k/c.cu", kernel())
    assert "found 3" in api.plan("r.yaml", ["k/a.cu"]).changes.errors[0]
    assert not api.plan("r.yaml", ["k/a.cu"], hook=True).changes.errors


def test_workers_give_the_result_of_the_plain_path(here, monkeypatch):
    here.write("r.yaml", FAST_EXP)
    for n in range(12):
        here.write(f"k{n}.cu", "".join(kernel(f"k{i}") for i in range(n + 1)))
    plain = api.plan("r.yaml")
    monkeypatch.setattr("kernpatch.engine.scanner._WORTH_FORKING", 1)
    monkeypatch.setattr("kernpatch.engine.scanner._BATCH", 1)
    forked = api.plan("r.yaml")
    assert len(plain.changes.changes) == 78
    assert (api.diff(forked), forked.changes.changes) == (api.diff(plain), plain.changes.changes)


def test_a_codemod_that_breaks_on_one_file_refuses_only_that_file(here):
    here.write(
        "mods/fragile.py",
        """
        from kernpatch import Codemod, Fix

        class Fragile(Codemod):
            name = "fragile"

            def run(self, document, context):
                first = document.functions[0].node
                yield Fix((document.insert(first.start, "static "),), (document.site(first, "static"),))
        """,
    )
    here.write("kernpatch.toml", 'codemods = "mods"')
    here.write("a.cu", kernel())
    here.write("empty.cu", "int x;\n")
    changes = api.plan("fragile", ["a.cu", "empty.cu"]).changes
    assert list(changes.files) == ["a.cu"]
    assert [(note.path, "IndexError" in note.message) for note in changes.skipped] == [("empty.cu", True)]
    assert not (here.root / "mods/__pycache__").exists()


def test_a_second_run_passes_where_some_sites_were_right_from_the_start(here):
    here.write("r.yaml", FAST_EXP + "    expect: 1\n")
    here.write("a.cu", kernel(body="y[0] = expf(y[1]) + __expf(y[2]);"))
    assert [api.apply(api.plan("r.yaml")).status for _ in range(2)] == ["applied", "clean"]
    (error,) = testing.run({**EXP, "expect": 1}, here.read("a.cu")).errors  # with no record of the first run
    assert "2 in the wanted form" in error


def test_a_second_run_passes_despite_a_lasting_refusal_until_the_files_or_the_step_change(here):
    recipe = "steps:\n  - {language: cuda, match: sq($X), replace: $X * $X, expect: 1}\n"
    here.write("r.yaml", recipe)
    here.write("a.cu", kernel(body="y[0] = sq(y[1]) + sq(*y++);"))
    assert [api.apply(api.plan("r.yaml")).status for _ in range(2)] == ["applied", "clean"]
    here.write("other.yaml", recipe.replace("$X * $X", "$X + $X"))
    assert "1 refused" in api.plan("other.yaml").changes.errors[0]
    here.write("a.cu", here.read("a.cu") + "// edited\n")
    assert "1 refused" in api.plan("r.yaml").changes.errors[0]


@pytest.mark.parametrize(
    "covered",
    [
        "template <class T,\n  int N>\n__global__ void b(T* y) {\n  y[0] = expf(1);\n}",
        'extern "C"\n__global__ void b(float* y) {\n  y[0] = expf(1);\n}',
        "float a =\n  2 *\n  expf(1)\n  + expf(3);",
        "#define E(x) \\\n  expf(x)",
    ],
)
def test_an_ignore_comment_covers_what_continues_its_line(covered):
    code = f"int x;\n// kernpatch: ignore\n{covered}\nfloat z = expf(2);\n"
    testing.assert_rewrites(EXP, code, code.replace("expf(2)", "__expf(2)"))


def test_a_pattern_that_is_one_hole_gets_through_a_for_loop():
    step = {"language": "cuda", "match": "$X", "where": {"X": {"regex": "^n$"}}, "replace": "m"}
    code = kernel(body="for (int i = 0; i < n; ++i) y[i] = 0;")
    testing.assert_rewrites(step, code, code.replace("< n", "< m"))
