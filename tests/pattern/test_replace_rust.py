import pytest

from support.patterns import Refused, check, step

SYNC = "$D.sync() ==> $D.synchronize()"
TWICE = "twice($X) ==> 2 * $X"

CASES = [
    ("step(); ==> a(); b();", "#[cfg(test)]\nstep();", Refused("only the first")),
    (
        "#[derive($$$A)] ==> #[derive($$$A, Clone)]",
        "#[derive(Debug)]\nstruct S;",
        "#[derive(Debug, Clone)]\nstruct S;",
    ),
    (
        "launch($C, ($$$A)) ==> go($C, $$$A)",
        "launch(c, (a, &b)); launch(c, (a,));",
        "go(c, a, &b); go(c, a);",
    ),
    ("go($$$A) ==> launch(($$$A))", "go(a, b); go(a); go();", "launch((a, b)); launch((a,)); launch(());"),
    (
        "Device ==> Context",
        "use a::Device;\nDevice::new(b::Device);",
        "use a::Context;\nContext::new(b::Device);",
    ),
    (SYNC, "assert!(dev.sync().is_ok());", "assert!(dev.synchronize().is_ok());"),
    (SYNC, "a.sync()\n    // wait\n    .sync()?;", "a.synchronize()\n    // wait\n    .synchronize()?;"),
    (SYNC, 'sync(); a.sync; a.sync(1); let s = "a.sync()";', None),
    ("f($X) ==> g($X)", "m::f(1); a.f(1); f(1);", "m::f(1); a.f(1); g(1);"),
    ("f($A, $B) ==> g($A, $B)", "f(\n    a,\n    b,\n);", "g(\n    a,\n    b,\n);"),
    ("f($$$A) ==> g($$$A, 0)", "f(a,);", "g(a, 0,);"),
    ("f($$$A) ==> g($$$A, 0)", "f(\n    a,\n    b,\n);", "g(\n    a,\n    b,\n    0,\n);"),
    ("f($X) ==> ($X) * 2", "let y = f(a,);", "let y = (a) * 2;"),
    ("$X.unwrap() ==> $X?", "let y = (a + b).unwrap().f().unwrap();", "let y = (a + b)?.f()?;"),
    (
        "println!($$$A) ==> log::info!($$$A)",
        'println!("{}", a); println!();',
        'log::info!("{}", a); log::info!();',
    ),
    (TWICE, "let y = twice(a + 1).pow(2) + twice(b as u8);", "let y = (2 * (a + 1)).pow(2) + 2 * b as u8;"),
    (
        TWICE,
        "let y = twice(a) as f32; let r = &twice(0..n);",
        "let y = (2 * a) as f32; let r = &(2 * (0..n));",
    ),
    (
        "wide($X) ==> $X as usize",
        "if wide(a) < n && n > wide(a + 1) {}",
        "if (a as usize) < n && n > (a + 1) as usize {}",
    ),
    ("inc($X) ==> 1 + $X", "let y = inc(a as u8) << 2;", "let y = (1 + a as u8) << 2;"),
    ("same($A, $B) ==> $A == $B", "let y = same(a < b, c) == d;", "let y = ((a < b) == c) == d;"),
    ("size($X) ==> $X.len()", "let y = size(&v) + size(*p);", "let y = (&v).len() + (*p).len();"),
    ("call($F, $X) ==> $F($X)", "call(a.f, 1); call(|x| x, 1); call(g, 1);", "(a.f)(1); (|x| x)(1); g(1);"),
    (
        "origin() ==> P { x: 0 }",
        "if p == origin() { f(origin()); }",
        "if p == (P { x: 0 }) { f(P { x: 0 }); }",
    ),
    ("load($P) ==> unsafe { *$P }", "load(p) + 1;\nload(p).f();", "(unsafe { *p }) + 1;\nunsafe { *p }.f();"),
    ("sq($X) ==> $X * $X", "let y = sq(it.next()?);", Refused("side effects")),
    ("sq($X) ==> $X * $X", "let y = sq(v.len());", "let y = v.len() * v.len();"),
    ("sq($X) ==> let t = $X; t * t", "let y = 1 + sq(f());", "let y = 1 + { let t = f(); t * t };"),
    ("let $V = $E.clone(); ==> let $V = &$E;", "let a = b.clone();", "let a = &b;"),
    ("let $V = zero() ==> let $V = 0", "let a = zero();", "let a = 0;"),
    ("step(); ==> go()", "step();\nend();", "go();\nend();"),
    ("step($X) ==> check($X);\ngo($X)", "step(a);\nstep(b)", "check(a);\ngo(a);\ncheck(b);\ngo(b)"),
    ("step() ==> go();", "let y = { step() };", Refused("block's value")),
    ("launch($$$A) ==> unsafe { launch($$$A) }", "launch(a)?;", "unsafe { launch(a) }?;"),
    ("for $_ in $R {} ==> drain($R)", "for x in a {}\nend();", "drain(a);\nend();"),
    (
        "loop { $$$B } ==> loop {\n    $$$B\n    tick();\n}",
        "loop {\n    a();\n    b()\n}",
        "loop {\n    a();\n    b();\n    tick();\n}",
    ),
    ("Vec<$T> ==> Buffer<$T>", "let a: Vec<Vec<u8>> = f();", "let a: Buffer<Buffer<u8>> = f();"),
    ("dev ==> device", "f(dev, S { dev }, a.dev);", "f(device, S { dev: device }, a.dev);"),
    (
        "Config { grid: $G, $$$R } ==> Config { grid_dim: $G, $$$R }",
        "f(Config { grid: 1, b: 2, });",
        "f(Config { grid_dim: 1, b: 2, });",
    ),
    (
        "match $X { $$$ARMS } ==> match $X.kind() { $$$ARMS }",
        "match a {\n    A => 1,\n    B => { 2 }\n};",
        "match a.kind() {\n    A => 1,\n    B => { 2 }\n};",
    ),
    (
        "fn old($$$P) { $$$B } ==> fn new($$$P) { $$$B }",
        "pub fn old(a: u8) {\n    a\n}",
        "pub fn new(a: u8) {\n    a\n}",
    ),
    ("use a::B; ==> use c::B;", "use a::B;\nuse a::C;", "use c::B;\nuse a::C;"),
]


@pytest.mark.parametrize(("rule", "before", "after"), CASES)
def test_replace(rule, before, after):
    check(step("rust", rule), before, after)
