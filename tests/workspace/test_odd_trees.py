"""Roots, branches and ignore files as they turn up in real repositories."""

import os
import subprocess

import pytest

from kernpatch import KernpatchError, api
from support.cli import ENVIRONMENT, FAST_EXP, kernel


@pytest.fixture
def tree(here):
    here.write("r.yaml", FAST_EXP)
    here.write("sub/a.cu", kernel())
    return here


def changed(*paths, **options):
    return list(api.plan("r.yaml", paths, **options).changes.files)


@pytest.mark.parametrize("root", [".", "sub"])
def test_git_applies_the_patch_in_a_subfolder_whichever_is_the_root(tree, root):
    tree.commit()
    patch = api.diff(api.plan("r.yaml", root=root)).encode()
    subprocess.run(["git", "apply"], input=patch, cwd="sub", env=ENVIRONMENT, check=True)
    assert "__expf" in tree.read("sub/a.cu")


def test_from_outside_the_root_a_path_may_start_at_it(tree):
    assert changed("a.cu", root="sub") == changed("sub/a.cu", root="sub") == ["a.cu"]


def test_a_malformed_line_of_gitignore_matches_nothing(tree):
    tree.write(".gitignore", "!\nend\\\n[z-a]\ngen.cu\n")
    tree.write("gen.cu", kernel())
    assert changed() == ["sub/a.cu"]


@pytest.mark.parametrize(
    ("name", "text", "words"),
    [
        ("kernpatch.toml", "tool = 3", "unknown key `tool`"),
        ("pyproject.toml", "[tool]\nkernpatch = 3", "must be a table"),
        ("kernpatch.toml", "exclude = ['!']", "bad glob"),
        ("r.yaml", "files: ['!']" + FAST_EXP, "r.yaml:1: `!` is not a glob"),
        ("r.yaml", f"files: ['{'{a,b}' * 40}']" + FAST_EXP, "r.yaml:1: .* the limit"),
    ],
)
def test_a_malformed_setting_is_named(tree, name, text, words):
    tree.write(name, text)
    with pytest.raises(KernpatchError, match=words):
        changed()


def test_a_folder_that_cannot_be_read_is_listed(tree, monkeypatch):
    def scandir(path, real=os.scandir):  # permissions do not stop root
        if path == tree.root / "sub":
            raise PermissionError
        return real(path)

    monkeypatch.setattr(os, "scandir", scandir)
    assert [note.path for note in api.plan("r.yaml").changes.skipped] == ["sub/"]


def test_since_passes_over_renames_and_what_the_other_branch_did(tree):
    old = kernel() + "// padding\n" * 9
    tree.write("old.cu", old)
    tree.commit()
    tree.git("checkout", "-qb", "other")
    tree.write("sub/a.cu", kernel(body="y[0] = 1;"))
    tree.commit()
    tree.git("checkout", "-q", "-")
    tree.git("mv", "old.cu", "new.cu")
    tree.write("new.cu", old + kernel("added"))
    assert [(n.path, n.line) for n in api.plan("r.yaml", since="other").changes.changes] == [("new.cu", 14)]


def test_a_named_file_that_git_does_not_know_never_passes_for_unchanged(tree):
    tree.write(".gitignore", "sub/\n")
    tree.commit()
    assert "ignored" in api.plan("r.yaml", ["sub"], since="HEAD").changes.skipped[0].message
    report = api.validate_change(["sub/a.cu"], strict=True)
    assert (report.status, [row.verdict for row in report.validation]) == ("rejected", ["skipped"])


def test_a_kernel_saved_in_a_form_that_cannot_be_read_is_skipped_for_that_reason(tree):
    tree.commit()
    tree.write("sub/a.cu", kernel().encode("utf-16"))
    (row,) = api.validate_change().validation
    assert (row.verdict, "UTF-16" in row.reason) == ("skipped", True)


def test_sites_that_expect_counted_outside_the_paths_are_not_passed_over_in_silence(tree):
    tree.write("r.yaml", "files: ['*.cu']" + FAST_EXP + "    expect: 1\n")
    tree.write("other.cu", "int x;\n")
    assert "sub/a.cu" in api.plan("r.yaml", ["other.cu"]).changes.warnings[0]


def test_braces_in_a_glob_are_spelt_out(tree):
    tree.write("r.yaml", "files: ['{sub,build}/*.{cu,cuh}']" + FAST_EXP)
    for path in ("build/b.cuh", "sub/c.h", "d.cu"):
        tree.write(path, kernel())
    assert changed() == ["build/b.cuh", "sub/a.cu"]
