import os
import subprocess

import pytest

from kernpatch.cli import main
from kernpatch.recipe.load import Loader
from kernpatch.testing import assert_examples
from support.cli import CHECKOUT, FAST_EXP, kernel

FINDING = "steps:\n  - {language: cuda, match: expf($X), message: 'slow, 100%'}\n"


@pytest.fixture
def tree(repo):
    repo.write("r.yaml", FAST_EXP)
    repo.write("a.cu", kernel())
    return repo


def test_exit_codes_and_statuses_through_a_runs_life(tree):
    def outcome(*arguments):
        done = tree.run(*arguments, "r.yaml", "--format", "json")
        return done.code, done.json["status"]

    assert [outcome("check"), outcome("apply", "--dry-run")] == [(1, "pending"), (0, "pending")]
    report = tree.run("apply", "r.yaml", "--format", "json").json
    assert {
        "version": 1,
        "status": "applied",
        "findings": [],
        "skipped": [],
        "validation": [],
        "verify": [],
    }.items() <= report.items()
    assert {"path": "a.cu", "line": 2, "step": "fast-exp"}.items() <= report["changes"][0].items()
    assert [outcome("apply"), outcome("check")] == [(0, "clean"), (0, "clean")]
    tree.write("r.yaml", FAST_EXP + "    expect: 2\n")
    assert outcome("apply") == (1, "rejected")


def test_a_piped_dry_run_is_a_patch_and_nothing_else(tree):
    tree.write("sub/é b.cu", kernel().replace("\n", "\r\n").encode() + b"// \xe9")
    patch = tree.run("apply", "r.yaml", "--dry-run")
    assert (patch.raw.startswith(b"diff --git"), "Would make 2 changes" in patch.err) == (True, True)
    tree.git("apply", input=patch.raw)
    assert tree.run("check", "r.yaml").code == 0


def test_a_rejected_recipe_changes_no_file_and_prints_no_patch(tree):
    tree.write("r.yaml", FAST_EXP + "  - {language: cuda, match: logf($X), replace: __logf($X), expect: 1}\n")
    done = tree.run("apply", "r.yaml", "--format", "diff")
    assert (done.code, done.raw, tree.read("a.cu")) == (1, b"", kernel())
    assert "r.yaml:6" in done.err


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["apply", "bad.yaml"], "bad.yaml:5: unknown key `replce`; did you mean `replace`?"),
        (["apply", "r.yml"], "did you mean `r.yaml`?"),
        (["apply", "r.yaml", "b.cu"], "b.cu: no such file or folder"),
        (["apply", "r.yaml", "--report", "absent/r.html"], "cannot write"),
        (["apply", "r.yaml", "--report", "a.cu"], "would overwrite a.cu"),
        (["apply", "r.yaml", "--interactive"], "needs a terminal"),
        (["apply", "r.yaml", "--allow", "diferent"], "did you mean `different`?"),
        (["check"], "no recipe"),
        (["check", "r.yaml", "bad.yaml"], "bad.yaml is a recipe"),
        (["apply", "r.yaml", ""], "an argument is empty"),
        (["undo", "7"], "no run `7`"),
        (["validate"], "not in a git repository"),
        (["new", "r.yaml"], "exists already"),
    ],
)
def test_bad_usage_exits_with_2_and_changes_nothing(tree, arguments, words):
    tree.write("bad.yaml", FAST_EXP.replace("replace", "replce"))
    before = tree.files()
    done = tree.run(*arguments)
    assert (done.code, tree.files()) == (2, before)
    assert words in done.err


def test_a_finding_fails_check_and_a_hook_but_not_apply(tree):
    tree.write("r.yaml", FINDING)
    assert [tree.run(*a, "r.yaml").code for a in (["check"], ["apply"], ["apply", "--hook"])] == [1, 0, 1]
    annotation = tree.run("check", "r.yaml", "--format", "github").out
    assert annotation == "::error file=a.cu,line=2,col=10,title=kernpatch (r)::slow, 100%25\n"


def test_quiet_says_nothing_when_all_is_well(tree):
    done = tree.run("apply", "r.yaml", "--quiet")
    assert (done.code, done.out, done.err, "__expf" in tree.read("a.cu")) == (0, "", "", True)


def test_a_closed_pipe_ends_it_quietly(tree):
    reader, writer = os.pipe()
    os.close(reader)
    process = tree.start("apply", "r.yaml", "--dry-run", stdout=writer, stderr=subprocess.PIPE)
    os.close(writer)
    assert process.communicate()[1] == b""


def test_the_starter_passes_its_own_examples_and_applies(tree):
    assert tree.run("new", "mine/fast").code == 0
    assert tree.run("test", "mine").out.endswith("2 passed, 0 failed\n")
    assert tree.run("check", "mine").code == 1


def test_the_test_command_tells_failures_apart(tree):
    examples = """
examples:
  - {before: "void f() { g(1); }", after: "void f() { h(1); }"}
  - {unchanged: "void f() { swap(a, b); }"}
  - {before: "void f() { swap(a, b); }", after: "void f() { swap(b, b); }"}
  - {before: "void f() { swap(a, b); }", after: "void f() { swap(b, a); }"}
"""
    step = "steps:\n  - language: cuda\n    match: swap($A, $B)\n    replace: swap($B, $A)\n"
    tree.write("r.yaml", step + examples)
    done = tree.run("test", "r.yaml")
    kinds = [line.split(": ")[1] for line in done.out.splitlines() if line.startswith("FAIL")]
    assert (done.code, kinds) == (1, ["missed match", "false match", "wrong result", "not idempotent"])
    tree.write("r.yaml", step + "    once: true\n" + examples)
    assert "1 passed, 3 failed" in tree.run("test", "r.yaml").out
    tree.write("r.yaml", step)
    assert tree.run("test", "r.yaml").code == 1


def test_list_explain_tree_and_version(tree):
    assert [line.split()[0] for line in tree.run("list").out.splitlines()] == Loader().names()
    assert "```diff" in tree.run("explain", "widen-accumulators").out
    assert "function: identifier expf" in tree.run("tree", "a.cu", "--function", "k").out
    assert tree.run("--version").out.startswith("kernpatch 0.")


def test_shell_completion(tree):
    words = {"_KERNPATCH_COMPLETE": "complete_bash", "COMP_WORDS": "kernpatch apply --dry", "COMP_CWORD": "2"}
    assert tree.run(env=words).out.split() == ["--dry-run"]


@pytest.mark.parametrize("name", Loader().names())
def test_each_built_in_has_passing_examples_and_near_misses(name):
    assert_examples(name)
    assert any(example.unchanged and not example.findings for example in Loader().describe(name).examples)


def test_a_fault_of_its_own_is_not_taken_for_a_finding(monkeypatch, capsys):
    monkeypatch.setattr("sys.argv", ["kernpatch", "check", "warp-sync"])
    monkeypatch.setattr("kernpatch.api.plan", lambda *_, **__: 1 / 0)
    for name in ("freeze", "set_threshold"):
        monkeypatch.setattr(f"gc.{name}", lambda *_: None)
    with pytest.raises(SystemExit) as end:
        main()
    assert (end.value.code, "ZeroDivisionError" in capsys.readouterr().err) == (2, True)


def test_quiet_and_verbose_go_with_any_command_and_on_either_side_of_it(tree):
    assert tree.run("-q", "apply", "r.yaml").out == ""
    (row, _) = tree.run("-v", "test", "--format", "json", CHECKOUT / "src/kernpatch/cli/starter.yaml").json[
        "examples"
    ]
    assert (row["result"], row["reason"]) == ("passed", None)


def test_help_spells_arguments_as_the_manual_does(tree):
    text = tree.run("apply", "-h").out
    assert (text.splitlines()[0], "<list" in text) == (
        "Usage: kernpatch apply [OPTIONS] [RECIPE] [PATH]...",
        False,
    )


def test_completion_offers_built_in_names_beside_files(tree):
    tree.write("warm.yaml", FAST_EXP)
    words = {"_KERNPATCH_COMPLETE": "complete_bash", "COMP_WORDS": "kernpatch apply war", "COMP_CWORD": "2"}
    assert {"warp-sync", "warm.yaml"} <= set(tree.run(env=words).out.split())
