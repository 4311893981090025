"""Where `validate` takes its two versions from. These sources hold no kernel, so nothing is compiled."""

import shutil

import pytest

from kernpatch import KernpatchError, api

OLD = "".join(f"int v{n} = {n};\r\n" for n in range(20)).encode() + b"// \xe9 end"
NEW = OLD.replace(b"= 3;", b"= 33;").replace(b"end", b"the end\n")
PATH = "src/é a.cu"


@pytest.fixture
def tree(here):
    here.write(PATH, OLD)
    here.write("other.cu", "int other;\n")
    here.commit()
    here.write(PATH, NEW)
    return here


def versions(*paths, **options):
    files = api.validate_change(paths, **options).files
    return {path: (change.before.data, change.after) for path, change in files.items()}


def test_against_a_revision(tree):
    assert versions() == {PATH: (OLD, NEW)}
    assert versions("other.cu") == {}
    tree.commit()
    assert (versions(), versions(against="HEAD~")) == ({}, {PATH: (OLD, NEW)})
    with pytest.raises(KernpatchError, match="`nowhere` is not a git revision"):
        versions(against="nowhere")


def test_against_a_file_or_a_folder(tree, tmp_path):
    copy = shutil.copytree(tree.root, tmp_path / "copy")
    (copy / PATH).write_bytes(OLD)
    assert versions(PATH, against=copy / PATH) == {PATH: (OLD, NEW)}
    for against in (copy, copy / "src", copy / PATH):
        assert versions(against=against) == {PATH: (OLD, NEW)}


def test_a_patch_is_judged_whether_it_is_applied_or_not(tree, tmp_path):
    patch = tmp_path / "fix.patch"
    patch.write_bytes(tree.git("diff").stdout)
    assert versions(patch=patch) == {PATH: (OLD, NEW)}
    tree.write(PATH, b"// moved down\n" + OLD)
    assert versions(patch=patch) == {PATH: (b"// moved down\n" + OLD, b"// moved down\n" + NEW)}
    assert tree.files()[PATH].endswith(OLD)


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("not a patch\n", "no hunk"),
        ("--- a/other.cu\n+++ b/other.cu\n@@ -1 +1 @@\n-int gone;\n+int x;\n", "does not apply"),
        ("--- a/../x.cu\n+++ b/../x.cu\n@@ -1 +1 @@\n-a\n+b\n", "outside the root"),
    ],
)
def test_a_bad_patch_is_named(tree, text, words):
    with pytest.raises(KernpatchError, match=words):
        versions(patch=tree.write("bad.patch", text))


def test_changed_headers_come_along_and_other_changes_left_out_are_named(tree, monkeypatch):
    tree.write("k/main.cu", '#include "../inc/outer.h"\n')
    tree.write("inc/outer.h", "#include <inner.h>\n")
    tree.write("inc/inner.h", "int a;\n")
    tree.git("add", "k", "inc")
    tree.git("commit", "-qm", "headers")
    tree.write("inc/inner.h", "int b;\n")
    assert list(versions("k/main.cu")) == ["inc/inner.h"]
    monkeypatch.chdir("k")
    assert PATH in api.validate_change().warnings[0]


def test_a_recursive_diff_of_two_folders_is_no_rename(tree, tmp_path):
    lines = ["diff -ru old/other.cu new/other.cu", "--- old/other.cu", "+++ new/other.cu", "@@ -1 +1 @@"]
    patch = tree.write("fix.patch", "\n".join([*lines, "-int other;", "+int x;", ""]))
    assert versions(patch=patch) == {"other.cu": (b"int other;\n", b"int x;\n")}


def test_an_earlier_file_comes_with_the_headers_beside_it(here, tmp_path_factory):
    source = '#include "sub/c.h"\nint v = C;\n'
    here.write("src/a.cu", source)
    here.write("src/sub/c.h", "#define C 3\n")
    old = tmp_path_factory.mktemp("old")
    (old / "sub").mkdir()
    (old / "a.cu").write_text(source)
    (old / "sub/c.h").write_text("#define C 2\n")
    assert versions("src/a.cu", against=old / "a.cu") == {"src/sub/c.h": (b"#define C 2\n", b"#define C 3\n")}
