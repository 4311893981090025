import pytest

from kernpatch import KernpatchError, api
from support.cli import FAST_EXP, kernel


@pytest.fixture
def tree(here):
    here.write("r.yaml", FAST_EXP)
    here.write("a.cu", kernel())
    return here


def changed(*paths, **options):
    return list(api.plan("r.yaml", paths, **options).changes.files)


def test_ignored_files_submodules_and_build_folders_are_left_out_unless_named(tree):
    tree.write(".gitignore", "gen/\n*.tmp.cu\n!keep.tmp.cu\n")
    tree.write("src/.gitignore", "/local.cu\n")
    tree.write("vendored/.git", "gitdir: ../.git/modules/vendored\n")
    tree.write("out/CMakeCache.txt", "")
    left = ["gen/k.cu", "x.tmp.cu", "src/local.cu", "vendored/k.cu", "build/k.cu", "out/k.cu"]
    for path in [*left, "keep.tmp.cu", "src/deep/local.cu"]:
        tree.write(path, kernel())
    assert changed() == ["a.cu", "keep.tmp.cu", "src/deep/local.cu"]
    assert changed("gen", "x.tmp.cu", "src/local.cu", "vendored", "build", "out") == sorted(left)
    tree.write("r.yaml", "files: ['build/**/*.cu']" + FAST_EXP)
    assert changed() == ["build/k.cu"]


def test_globs_start_at_the_root_and_paths_at_the_current_folder(tree, monkeypatch):
    tree.write("r.yaml", "files: ['k/**/*.cu']\nexclude: ['k/old/']" + FAST_EXP)
    for path in ("k/a.cu", "k/sub/b.cu", "k/old/c.cu"):
        tree.write(path, kernel())
    tree.commit()
    assert changed() == ["k/a.cu", "k/sub/b.cu"]
    monkeypatch.chdir("k/sub")
    assert changed() == ["k/sub/b.cu"]


def test_a_glob_that_matches_nothing_is_not_silent(tree):
    tree.write("r.yaml", "files: ['kernals/*.cu']" + FAST_EXP)
    assert "kernals/*.cu" in api.plan("r.yaml").changes.warnings[0]


@pytest.mark.parametrize(
    ("name", "table"), [("kernpatch.toml", ""), ("pyproject.toml", "[tool.kernpatch]\n")]
)
def test_configuration_gives_recipes_excludes_and_extensions(tree, name, table):
    tree.write(name, table + 'recipes = ["r.yaml"]\nexclude = ["third/"]\nextensions = {".cl" = "cuda"}\n')
    for path in ("third/k.cu", "k.cl"):
        tree.write(path, kernel())
    for arguments in ([], ["."], ["a.cu", "k.cl", "third/k.cu"]):
        done = tree.run("check", *arguments, "--format", "json")
        assert (done.code, done.json["files"]) == (1, ["a.cu", "k.cl"])


def test_a_bad_configuration_is_named(tree):
    tree.write("kernpatch.toml", "recipe = []")
    with pytest.raises(KernpatchError, match=r"kernpatch.toml: unknown key `recipe`; did you mean `recipes`"):
        changed()


def test_since_keeps_to_changed_lines_and_new_files(tree):
    tree.write("r.yaml", FAST_EXP + "    expect: 99\n")
    tree.write("same.cu", kernel())
    tree.commit()
    tree.write("a.cu", kernel() + kernel("added"))
    tree.write("new file.cu", kernel())
    changes = api.plan("r.yaml", since="HEAD").changes
    assert (changes.errors, [(n.path, n.line) for n in changes.changes]) == (
        [],
        [("a.cu", 5), ("new file.cu", 2)],
    )
    with pytest.raises(KernpatchError, match="not a git revision"):
        changed(since="--output=x")


def test_a_link_survives_and_its_file_is_edited_once(tree):
    (tree.root / "link.cu").symlink_to("a.cu")
    (tree.root / "loop").symlink_to(".")
    report = api.apply(api.plan("r.yaml", ["link.cu", "a.cu", "loop/a.cu", "."]))
    assert len(report.changes) == 1
    assert (tree.root / "link.cu").is_symlink()
    assert "= __expf(y[1])" in tree.read("link.cu")


def test_no_link_or_glob_leads_outside_the_root(tree, tmp_path):
    outside = tmp_path / "outside/k.cu"
    outside.parent.mkdir()
    outside.write_text(kernel())
    (tree.root / "out.cu").symlink_to(outside)
    (tree.root / "folder").symlink_to(outside.parent)
    tree.write("r.yaml", "files: ['*.cu', 'folder/k.cu', 'folder/*.cu']" + FAST_EXP)
    report = api.apply(api.plan("r.yaml"))
    assert list(report.files) == ["a.cu"]
    assert all("outside the root" in note.message for note in report.skipped)
    assert "out.cu" in [note.path for note in report.skipped]
    for path in ("folder", "folder/k.cu", outside):
        with pytest.raises(KernpatchError, match="outside the root"):
            changed(path)
    assert outside.read_text() == kernel()


def test_unreadable_files_are_listed_and_do_not_end_the_run(tree):
    tree.write("wide.cu", kernel().encode("utf-16"))
    tree.write("blob.cu", b"\x7fELF\0\0\x01expf")
    tree.write("huge.cu", kernel().encode() + b" " * (17 << 20))
    changes = api.plan("r.yaml").changes
    reasons = {note.path: note.message for note in changes.skipped}
    assert list(changes.files) == ["a.cu"]
    assert (
        "UTF-16" in reasons["wide.cu"],
        "binary" in reasons["blob.cu"],
        "limit" in reasons["huge.cu"],
    ) == (True,) * 3
