import pytest

from support.patterns import Refused, check, step

USES = {"cuda": "int y = %s(1);\n", "rust": "fn f() { %s(1); }\n", "python": "%s(1)\n"}
HALF = "#include <cuda_fp16.h>"

# `@` is the code that changes; `+` marks each line that is added.
CASES = [
    ("cuda", HALF, "#  include <cuda_fp16.h> // half\n@"),
    ("cuda", HALF, '#include "cuda_fp16.h"\n@'),
    ("cuda", HALF, f'#include <a.h> // a\n+{HALF}\n#include "b.h"\n\n@'),
    ("cuda", "cuda_fp16.h", f"// {HALF}\n\n+{HALF}\n+\n// about y\n@"),
    ("cuda", HALF, f"+{HALF}\n+\n@"),
    ("cuda", HALF, f"\ufeff#include <a.h>\n+{HALF}\n@"),
    ("cuda", HALF, f"#pragma once\n+\n+{HALF}\n@"),
    ("cuda", HALF, f"/* licence */\n#ifndef A_H\n#define A_H\n+\n+{HALF}\n@#endif\n"),
    ("cuda", HALF, f"#ifndef A_H\n#define A_H\n#include <a.h>\n+{HALF}\n@#endif // A_H\n"),
    ("cuda", HALF, f"+{HALF}\n+\n#ifndef N\n#define N 4\n#endif\n@"),
    ("cuda", HALF, f"#include <a.h>\n+{HALF}\n#ifdef DEBUG\n{HALF}\n#endif\n@"),
    ("cuda", HALF, f"#ifdef HIP\n#include <hip_fp16.h>\n#else\n{HALF}\n#endif\n@"),
    ("cuda", HALF, f"#include <a.h>\n+{HALF}\n@#include <late.inl>\n"),
    ("cuda", ["<a.h>", '"b.h"', "<c.h>"], '#include <c.h>\n+#include <a.h>\n+#include "b.h"\n@'),
    (
        "cuda",
        HALF,
        f"#ifdef ACCEL\n#include <cuda.h>\n+{HALF}\n#endif\n#include <a.h>\n#ifdef ACCEL\n@#endif\n",
    ),
    ("cuda", HALF, f"#ifdef ACCEL\n{HALF}\n#endif\n#if defined(ACCEL)\n@#endif\n"),
    ("cuda", HALF, f"#include <cuda.h>\n+{HALF}\n#ifdef WITH_CUDA\n@#endif\n"),
    ("rust", "use a::b::C;", "use a::{d, b::{self, C}};\n@"),
    ("rust", "a::b::C", "use a::b::*;\n@"),
    ("rust", "a::{B, C}", "use a::B;\n+use a::C;\n\n@"),
    ("rust", "a::B", "//! Docs.\n+\n+use a::B;\n\n@"),
    ("rust", "a::B", "#![no_std]\n+\n+use a::B;\n@"),
    ("rust", "a::B", "+use a::B;\n+\n/// Docs.\n#[inline]\n@"),
    ("rust", "a::B", "use a::B;\nmod m {\n    use c::D;\n+    use a::B;\n    @}\n"),
    ("rust", "a::B", "use a::B;\nmod m {\n    use super::*;\n    @}\n"),
    ("python", "import numpy as np", "import os, numpy as np\n@"),
    ("python", "numpy", "import numpy.linalg\n@"),
    ("python", "from a import b, c", "from a import (\n    b,\n)  # why\n+from a import c\n\n@"),
    ("python", "import torch", '#!/usr/bin/env python\n"""Docs."""\n+\n+import torch\n\n@'),
    ("python", "import torch", "#!/usr/bin/env python\n+import torch\n+\n@"),
    ("python", "import torch", "from __future__ import annotations\n+import torch\n@"),
    ("python", "import torch", "+import torch\n+\n+\ndef g():\n    import torch\n@"),
    ("python", "import torch", "try:\n    import torch\nexcept ImportError:\n    torch = None\n@"),
]


@pytest.mark.parametrize(("language", "imports", "marked"), CASES)
def test_imports_are_added_once_in_their_place(language, imports, marked):
    lines = marked.splitlines(keepends=True)
    before = "".join(line for line in lines if not line.startswith("+")).replace("@", USES[language] % "old")
    after = "".join(line.removeprefix("+") for line in lines).replace("@", USES[language] % "fresh")
    check(step(language, "old($X) ==> fresh($X)", import_=imports), before, after, whole_file=True)


@pytest.mark.parametrize(
    ("language", "imports", "code"),
    [
        ("rust", "a::B", "use c::B;\nfn f() { old(); }\n"),
        ("python", "import numpy as np", "import cupy as np\nold()\n"),
    ],
)
def test_a_name_that_is_taken_is_refused(language, imports, code):
    rule = step(language, "old() ==> fresh()", import_=imports)
    check(rule, code, Refused("already stands for"), whole_file=True)


def test_no_change_no_import():
    check(step("cuda", "old() ==> fresh()", import_=HALF), "int y = other();\n", None, whole_file=True)


def test_many_changes_one_import():
    rule = step("python", "old()", insert_before="a.b()", import_="a")
    check(rule, "old()\nold()\n", "import a\n\na.b()\nold()\na.b()\nold()\n", whole_file=True)


def test_an_import_alone():
    check(
        step("cuda", "half", import_=HALF),
        "half a, b;\nhalf c;\n",
        f"{HALF}\n\nhalf a, b;\nhalf c;\n",
        whole_file=True,
    )


def test_an_import_takes_the_place_of_a_deleted_one():
    rule = step("python", "import cupy", replace="", import_="numpy")
    check(rule, "import os\nimport cupy\nx = 1\n", "import os\nimport numpy\nx = 1\n", whole_file=True)


@pytest.mark.parametrize("first", ['"""Docs."""', "import os"])
def test_an_import_comes_before_a_use_on_the_same_line(first):
    rule = step("python", "old($X) ==> math.sqrt($X)", import_="math")
    check(rule, f"{first}; old(1)\n", f"{first}; import math; math.sqrt(1)\n", whole_file=True)
