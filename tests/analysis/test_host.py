import pytest

from kernpatch.analysis.host import cupy, python
from kernpatch.analysis.host.imports import defined_in, imported
from kernpatch.analysis.host.variables import Variables
from support.launching import launches, project, texts


def test_an_arm_is_undone_and_its_declarations_end_with_their_scope():
    variables = Variables()
    variables.put("a", 1)
    variables.put("b", 2)
    mark = variables.mark()
    variables.put("a", 3)
    with variables.scope() as own:
        variables.declare("b", 4)
        variables.declare("c", 5)
        assert variables.changes(mark) == {"a": 3, "b": 2, "c": None}  # what a `break` would leave
    with variables.scope(own):
        assert variables == {"a": 3, "b": 4, "c": 5}
    assert variables.undo(mark) == {"a": 3, "b": 2, "c": None}
    assert variables == {"a": 1, "b": 2}


def first(code, kind):
    return next(project({"a.py": code}).document("a.py").find(kind))


def test_python_arguments():
    found = python.arguments(first("f(a, *b, c=(d), **e)", "Call"))
    assert [(key, value.text, starred) for key, value, starred in found] == [
        (0, "a", False),
        (1, "b", True),
        ("c", "(d)", False),
        (3, "e", True),
    ]


@pytest.mark.parametrize(
    ("code", "name"),
    [
        ("cp.RawKernel(code, 'add')", "add"),
        ("cp.RawKernel(name='add', code=code)", "add"),
        ("module.get_function('add<float>')", "add"),
        ("cp.RawKernel('add', names[0])", ""),
    ],
)
def test_the_name_of_a_raw_kernel(code, name):
    assert cupy.spelled_name(first(code, "Call")) == name


@pytest.mark.parametrize(
    ("code", "path"),
    [
        ("import cupy as xp\nxp", "cupy"),
        ("import torch\ntorch", "torch"),
        ("import os\ntorch", None),
        ("F", "torch.nn.functional"),
        ("def F(): pass\nF", None),
    ],
)
def test_imported_names(code, path):
    assert imported(first(code, "Expr").children[0]) == path


@pytest.mark.parametrize(
    ("code", "home"),
    [
        ("from .add import kernel\nkernel", "src/ops/add.py"),
        ("from ..other.add import kernel\nkernel", "src/other/add.py"),
        ("from ops import renamed\nrenamed", "src/ops/add.py"),
        ("from ops import helpers\nhelpers.kernel", "src/other/add.py"),
        ("from other.add import *\nkernel", "src/other/add.py"),
        ("from library import kernel\nkernel", None),
    ],
)
def test_a_name_is_followed_to_its_definition(code, home):
    files = project(
        {
            "src/ops/__init__.py": "from .add import kernel as renamed\nfrom other import add as helpers\n",
            "src/ops/add.py": "def kernel(): pass\n",
            "src/other/add.py": "def kernel(): pass\n",
            "src/ops/user.py": code,
        }
    )
    use = next(files.document("src/ops/user.py").find("Expr")).children[0]
    assert [(it.path, name) for it, name in defined_in(files, use)] == [(home, "kernel")] * bool(home)


@pytest.mark.parametrize(
    ("statements", "block"),
    [
        ("n = 64\nsizes = [n for n in range(3)]", "64"),
        ("n = 64\nf = lambda n: n", "64"),
        ("n = 64\nn: int", "64"),
        ("n = 64\nwhile (n := step()): pass", "n"),
        ("n = 2 ** k", "n"),
    ],
)
def test_what_a_python_variable_holds(statements, block):
    (launch,) = launches("a.py", f"import cupy\n{statements}\ncupy.RawKernel(code, 'add')((1,), (n,), ())\n")
    assert texts(launch.block)[0] == block


def test_a_structured_binding_hides_outer_names_and_does_not_hold_the_whole():
    code = "__global__ void k() {}\nvoid f() { int a = 8; { auto [a, b] = sizes(); k<<<a, b>>>(); } }"
    (launch,) = launches("a.cu", code)
    assert (texts(launch.grid)[0], texts(launch.block)[0]) == ("a", "b")
