import pytest

from support.patterns import Refused, check, step

AFTER = [
    ("cuda", "step();", "step();\nsync();"),
    ("cuda", "{\n\tstep();\n}", "{\n\tstep();\n\tsync();\n}"),
    ("cuda", "step();  // why\nend();", "step();  // why\nsync();\nend();"),
    ("cuda", "step(); end();", "step(); sync(); end();"),
    ("cuda", "step();\n// wait\nsync ( ) ;", None),
    ("cuda", "y = step() + step();", "y = step() + step();\nsync();"),
    ("cuda", "if (ok) step(); else stop();", "if (ok) { step(); sync(); } else stop();"),
    (
        "cuda",
        "if (ok)  // why\n    step();\nelse\n    step();",
        "if (ok) {  // why\n    step();\n    sync();\n} else {\n    step();\n    sync();\n}",
    ),
    ("cuda", "do\n    step();\nwhile (ok);", "do {\n    step();\n    sync();\n} while (ok);"),
    ("cuda", "for (;;) step();\nsync();", "for (;;) { step(); sync(); }\nsync();"),
    (
        "cuda",
        "switch (n) {\ncase 1: step(); break;\ndefault:\n    step();\n}",
        "switch (n) {\ncase 1: step(); sync(); break;\ndefault:\n    step();\n    sync();\n}",
    ),
    (
        "cuda",
        "#if A\nstep();\n#else\nstep();\n#endif",
        "#if A\nstep();\nsync();\n#else\nstep();\nsync();\n#endif",
    ),
    ("cuda", "auto f = [] { step(); };", "auto f = [] { step(); sync(); };"),
    ("cuda", "return step();", Refused("nothing after this `return`")),
    ("cuda", "if (step()) a();", Refused("condition")),
    ("cuda", "while (step()) a();", Refused("head of a loop")),
    ("rust", "step();  // why", "step();  // why\nsync();"),
    ("rust", "unsafe { step() }?;", "unsafe { step() }?;\nsync();"),
    ("rust", "step()", "step();\nsync();"),
    ("rust", "if a { step() }\nend();", "if a { step(); sync(); }\nend();"),
    ("rust", "let y = { a(); step() };", Refused("block's value")),
    (
        "rust",
        "match a {\n    A => step(),\n    B => {}\n}\nend();",
        "match a {\n    A => { step(); sync(); },\n    B => {}\n}\nend();",
    ),
    ("rust", "let y = match a { A => step() };", Refused("arm's value")),
    ("rust", "a.map(|x| step());", Refused("closure")),
    (
        "rust",
        '#[cfg(feature = "cuda")]\nstep();',
        '#[cfg(feature = "cuda")]\nstep();\n#[cfg(feature = "cuda")]\nsync();',
    ),
    ("python", "step()  # why\nend()", "step()  # why\nsync()\nend()"),
    ("python", "y = f(\n    step(),\n)", "y = f(\n    step(),\n)\nsync()"),
    ("python", "if a: step()\nelse: stop()", "if a: step(); sync()\nelse: stop()"),
    ("python", "step(); end()", "step(); sync(); end()"),
    ("python", "return step()", Refused("nothing after")),
    ("python", "y = [step() for a in b]", Refused("comprehension")),
]

BEFORE = [
    ("cuda", "// why\nstep();", "// why\nsync();\nstep();"),
    ("cuda", "return step();", "sync();\nreturn step();"),
    ("cuda", "if (a) b(); else if (step()) c();", "if (a) b(); else { sync(); if (step()) c(); }"),
    (
        "cuda",
        "#pragma unroll\nfor (int i = step();;) {}",
        "sync();\n#pragma unroll\nfor (int i = step();;) {}",
    ),
    ("rust", "let y = match a { A => step() };", "let y = match a { A => { sync(); step() } };"),
    ("rust", "#[allow(unused)]\nlet y = step();", "sync();\n#[allow(unused)]\nlet y = step();"),
    ("rust", "if a {} else if step() {}", Refused("condition")),
    ("python", "if a: step()", "if a: sync(); step()"),
    ("python", "if step():\n    pass", "sync()\nif step():\n    pass"),
    ("python", "if a:\n    pass\nelif step():\n    pass", Refused("condition")),
]

MACROS = [
    (
        "#define S \\\n  { \\\n    step(); \\\n  }\n",
        "#define S \\\n  { \\\n    step(); \\\n    sync(); \\\n  }\n",
    ),
    ("#define S step()\n", "#define S do { step(); sync(); } while (0)\n"),
    ("#define S step();\n", "#define S { step(); sync(); }\n"),
    ("#define S a(); step()\n", "#define S a(); step(); sync()\n"),
    ("#define S if (a) step()\n", "#define S if (a) do { step(); sync(); } while (0)\n"),
    ("#define S (1 + step())\n", Refused("macro that is an expression")),
    ("#define S step()\nvoid f() { y = S; }\n", Refused("value of the macro")),
]

OTHERS = [
    ("cuda", "f($X);", {"insert_after": "check($X * 2)"}, "f(a + b);", "f(a + b);\ncheck((a + b) * 2);"),
    ("cuda", "f($X)", {"insert_after": "log($X);"}, "y = f(a) + f(b);", "y = f(a) + f(b);\nlog(a);\nlog(b);"),
    ("cuda", "f($X);", {"insert_after": "log($X);"}, "f(i++);", Refused("repeats `$X`")),
    ("cuda", "$F();", {"insert_after": "check();"}, "a();\nb();", "a();\ncheck();\nb();\ncheck();"),
    (
        "cuda",
        "f();",
        {"insert_before": "a();", "insert_after": "b();"},
        "if (c) f();",
        "if (c) { a(); f(); b(); }",
    ),
    ("cuda", "f();", {"insert_after": "if (e) {\n  a();\n}"}, "f();", "f();\nif (e) {\n    a();\n}"),
    ("cuda", "f();", {"insert_after": "a(); // why"}, "{ f(); }", "{ f();\na(); // why\n}"),
    ("cuda", "f();", {"insert_before": "// why"}, "f();", "// why\nf();"),
    (
        "cuda",
        "for ($$$) $_",
        {"insert_before": "#pragma unroll"},
        "if (a)\n  for (;;) {}",
        "if (a)\n  #pragma unroll\n  for (;;) {}",
    ),
    (
        "cuda",
        "f();",
        {"insert_before": "Timer t(1);"},
        "switch (n) { case 1: f(); case 2: g(); }",
        "switch (n) { case 1: { Timer t(1); f(); } case 2: g(); }",
    ),
    ("cuda", "a(); b();", {"insert_after": "c();"}, "a();\nb();\na();", "a();\nb();\nc();\na();"),
    (
        "python",
        "f()",
        {"insert_after": "if e:\n  a()"},
        "if c: g(); f()  # why",
        "if c:\n    g()\n    f()  # why\n    if e:\n        a()",
    ),
    (
        "python",
        "for $_ in $_:\n    $$$",
        {"insert_after": "end()"},
        "for a in b:\n    c()  # why",
        "for a in b:\n    c()  # why\nend()",
    ),
    ("python", "def f(): $$$", {"insert_before": "@cache"}, "def f(): pass", "@cache\ndef f(): pass"),
    ("rust", "fn f() { $$$ }", {"insert_before": "#[inline]"}, "pub fn f() {}", "#[inline]\npub fn f() {}"),
]


@pytest.mark.parametrize(("language", "before", "after"), AFTER)
def test_after(language, before, after):
    check(step(language, "step()", insert_after="sync()"), before, after)


@pytest.mark.parametrize(("language", "before", "after"), BEFORE)
def test_before(language, before, after):
    check(step(language, "step()", insert_before="sync()"), before, after)


@pytest.mark.parametrize(("before", "after"), MACROS)
def test_in_macros(before, after):
    check(step("cuda", "step()", insert_after="sync();"), before, after, whole_file=True)


@pytest.mark.parametrize(("language", "pattern", "keys", "before", "after"), OTHERS)
def test_other_insertions(language, pattern, keys, before, after):
    check(step(language, pattern, **keys), before, after)
