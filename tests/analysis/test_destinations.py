import pytest

from kernpatch import Project
from kernpatch.analysis.destinations import destination
from kernpatch.analysis.facts import facts
from kernpatch.model.snapshot import Snapshot

HEAD = "void take(int, double);\nvoid both(int);\nvoid both(float);\n"


@pytest.mark.parametrize(
    ("body", "kind", "wanted", "brackets"),
    [
        ("if (x) {}", "nothing", "", ""),
        ("*y = !x;", "nothing", "", ""),
        ("*y = 1 < x;", "comparison", "", ""),
        ("*y = (int)x;", "cast", "int", ""),
        ("take(1, x);", "argument", "double", ""),
        ("both(x);", "argument", "", ""),
        ("atomicAdd(y, x);", "argument", "float", ""),
        ("*y += x;", "assignment", "float", ""),
        ("return x;", "result", "short", ""),
        ("auto f = [&] { return x; };", "result", "", ""),
        ("double a[1][1] = {{x}};", "variable", "double", "{"),
        ("dim3 b(1, x);", "variable", "dim3", "("),
        ('asm("" :: "f"(x));', "asm", "", ""),
        ("*y = x + 1;", "other", "", ""),
    ],
)
def test_where_a_value_goes(body, kind, wanted, brackets):
    code = f"{HEAD}short run(float x, float* y) {{ {body} }}\n"
    project = Project(Snapshot.of({"a.cu": code.encode()}))
    types = facts(project, project.document("a.cu").functions[0])
    found = destination(types.scopes.variables[0].uses[0].node, types)
    assert (found.kind, found.type.name, found.brackets) == (kind, wanted, brackets)
