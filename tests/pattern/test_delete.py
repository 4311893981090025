import pytest

from support.patterns import Refused, check, step

CASES = [
    ("cuda", "log($$$)", "a();\nlog(1);\nlog(2);\nb();", "a();\nb();"),
    ("cuda", "log($$$);", "// above\nlog(1);  // beside\nb();", "// above\n// beside\nb();"),
    ("cuda", "log($$$);", "a(); log(1); b(); log(2); log(3);", "a(); b();"),
    ("cuda", "log($$$);", "if (a) log(1); else b();", "if (a) {} else b();"),
    (
        "cuda",
        "log($$$);",
        "switch (n) { case 1: log(1); case 2: log(2); }",
        "switch (n) { case 1: case 2: ; }",
    ),
    ("cuda", "log($$$);", "log(i++);", Refused("deletion drops")),
    ("cuda", "log($$$)", "y = log(1);", Refused("value is used")),
    ("cuda", "old", "f(old, a, old, b, old, old); g(old);", "f(a, b); g();"),
    ("cuda", "old", "f(a,\n  old);", "f(a);"),
    ("cuda", "old", "f(a, // first\n  old);", "f(a // first\n  );"),
    ("cuda", "old", "int v[] = {\n    a,\n    old,\n};", "int v[] = {\n    a,\n};"),
    ("cuda", "volatile", "volatile float* p;", "float* p;"),
    ("cuda", "a(); b();", "a();\n// why\nb();\nc();", "// why\nc();"),
    ("cuda", "for (;;) {}", "a();\n#pragma unroll\nfor (;;) {}\nb();", "a();\nb();"),
    ("rust", "dbg!($$$)", "#[cfg(test)]\ndbg!(a);\nb();", "b();"),
    ("rust", "log()", "let y = { log() };", Refused("block's value")),
    ("rust", "old", "f((a, old), [old, b]);", "f((a,), [b]);"),
    ("rust", "old: $_", "f(S { a: 1, old: 2 });", "f(S { a: 1 });"),
    (
        "python",
        "log($$$)",
        "if a:\n    log(1)\n    log(2)\nelse:\n    log(3)\n    b()",
        "if a:\n    pass\nelse:\n    b()",
    ),
    ("python", "log($$$)", "if a: log(1)\nb(); log(2)\nlog(3); c()", "if a: pass\nb()\nc()"),
    ("python", "log($$$)", "log(1); log(2)", "pass"),
    ("python", "verbose=$_", "f(a, verbose=True)\nf(\n    verbose=1,\n    b=2,\n)", "f(a)\nf(\n    b=2,\n)"),
    ("python", "old", "y = (a, old)", "y = (a,)"),
    ("python", "@jit", "@jit\ndef f(): pass", "def f(): pass"),
]

FILES = [
    ("python", "import cupy", "# GPU arrays\nimport cupy\nimport os\n", "# GPU arrays\nimport os\n"),
    ("python", "import cupy", "import os\nimport cupy", "import os\n"),
    ("cuda", "log();", "#define S \\\n  a(); \\\n  log();\nint n;\n", "#define S \\\n  a();\nint n;\n"),
    ("cuda", "log();", "#define S \\\n  log(); \\\n  a();\n", "#define S \\\n  a();\n"),
    ("cuda", "void old($$$) { $$$ }", "template <class T>\nvoid old(T a) { a++; }\nint n;\n", "int n;\n"),
    ("cuda", "struct Old { $$$ };", "struct Old { int a; };\nint n;\n", "int n;\n"),
]


@pytest.mark.parametrize(("language", "pattern", "before", "after"), CASES)
def test_in_a_function(language, pattern, before, after):
    check(step(language, pattern, replace=""), before, after)


@pytest.mark.parametrize(("language", "pattern", "before", "after"), FILES)
def test_in_a_file(language, pattern, before, after):
    check(step(language, pattern, replace=""), before, after, whole_file=True)
