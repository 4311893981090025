import pytest

from kernpatch.model.errors import Unavailable
from kernpatch.validate.backends import open_backend
from kernpatch.validate.backends.cpu.compiler import Compiler


def test_code_is_kept_by_content(tmp_path):
    first = Compiler(tmp_path).kernel("int a;", 1)
    written = first.stat().st_mtime_ns
    assert Compiler(tmp_path).kernel("int a;", 1).stat().st_mtime_ns == written
    assert set((tmp_path / "cpu").iterdir()) == {first}
    assert Compiler(tmp_path).kernel("int b;", 1) != first


@pytest.mark.parametrize("damage", [lambda data: b"", lambda data: data[:999] + b"junk" + data[1003:]])
def test_a_damaged_file_is_compiled_again(tmp_path, damage):
    file = Compiler(tmp_path).kernel("int a;", 1)
    whole = file.read_bytes()
    file.write_bytes(damage(whole))
    assert Compiler(tmp_path).kernel("int a;", 1).read_bytes() == whole


def test_a_cache_that_cannot_be_made_is_done_without(tmp_path):
    (tmp_path / "file").touch()
    assert Compiler(tmp_path / "file").kernel("int a;", 1).exists()


def test_a_missing_compiler_is_named(monkeypatch):
    monkeypatch.setenv("CC", "no-such-cc")
    with pytest.raises(Unavailable, match="no-such-cc"):
        open_backend("cpu")
