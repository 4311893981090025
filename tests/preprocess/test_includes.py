import json

import pytest

from kernpatch.analysis.symbols import Symbols
from kernpatch.validate.cuda import BuildOptions
from support.building import builder

HEADERS = ("src/a.h", "lib/a.h", "src/cpu/b.h", "src/gpu_old/c.h", "src/c.h", "port/unistd.h", "lib/d.h")


def project_with(include, flags):
    database = json.dumps([{"file": "src/k.cu", "command": f"nvcc {flags}"}])
    files = {"src/k.cu": include, "compile_commands.json": database, "src/gpu/via.h": '#include "c.h"'}
    return builder(dict.fromkeys(HEADERS, "") | files | {"lib/d.inc": '#include "d.h"'})


def seen_by_codemods(project):
    return {document.path for document in project.index(Symbols).visible(project.document("src/k.cu"))}


@pytest.mark.parametrize(
    ("include", "flags", "found"),
    [
        ('#include "a.h"', "-Ilib", ["src/a.h"]),
        ("#include <a.h>", "-Ilib", ["lib/a.h"]),
        ('\ufeff#include "../cpu/b.h"', "", ["src/cpu/b.h"]),
        ('#include "gpu/via.h"', "", ["src/c.h"]),
        ('#include "gpu/via.h"', "-Isrc/gpu_old", ["src/gpu_old/c.h"]),
        ('#include "d.inc"', "", ["lib/d.h"]),
        ("#include <unistd.h>", "", []),
        ("#include <unistd.h>", "-Iport", ["port/unistd.h"]),
        ('// #include "a.h"', "", []),
    ],
)
def test_codemods_and_the_validator_see_the_same_headers(include, flags, found):
    built = project_with(include, flags)
    (unit,) = built.units("src/k.cu", BuildOptions())
    assert [path for path in HEADERS if path in unit.preprocessed.files] == found
    assert [path for path in HEADERS if path in seen_by_codemods(built.project)] == found


def test_only_the_validator_reads_outside_the_root(tmp_path):
    (tmp_path / "far.h").write_text("int far;")
    built = project_with("#include <far.h>", f"-I{tmp_path}")
    (unit,) = built.units("src/k.cu", BuildOptions())
    assert str(tmp_path / "far.h") in unit.preprocessed.files
    assert seen_by_codemods(built.project) == {"src/k.cu"}
