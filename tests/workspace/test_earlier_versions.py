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
