import pytest

from support.patterns import Refused, check, step

TWICE = "twice($X) ==> 2 * $X"
SUM = "numpy.sum($X) ==> numpy.nansum($X)"

CASES = [
    ("$X[$I] ==> $X.get($I)", "y = a[1:2]", Refused("needs one expression")),
    ("$X[$I] ==> $X.get($I)", "a[1], b = c", Refused("assigned to")),
    (
        "k($G, ($$$A)) ==> launch($G, ($$$A))",
        "k(g, (a,))\nk(g, (a, b))",
        "launch(g, (a,))\nlaunch(g, (a, b))",
    ),
    (
        "try:\n  $$$B\nexcept:\n  pass ==> with quiet():\n  $$$B",
        "try:\n    a()  # a\nexcept:\n    pass",
        "with quiet():\n    a()  # a",
    ),
    ("f($X) ==> g($X)", "f(f(a))  # f(a)\na.f(1)\nh(f=1)", "g(g(a))  # f(a)\na.f(1)\nh(f=1)"),
    ("f($X) ==> g($X)", 'print(f"{f(a)} f(b)")', 'print(f"{g(a)} f(b)")'),
    ('f($X) ==> g($X, "a")', 'print(f"{f(a)}")', Refused("f-string")),
    ("f($$$A) ==> g($$$A)", "f(\n    a,  # one\n    b=2,\n)", "g(\n    a,  # one\n    b=2,\n)"),
    ("f($A, $$$R) ==> g($A, $$$R)", "f(a)\nf(a, *b, **c)", "g(a)\ng(a, *b, **c)"),
    ("$T.to('cuda') ==> $T.cuda()", 'a.to("cuda").to(\'cuda\').to("cpu")', 'a.cuda().cuda().to("cpu")'),
    (
        "f($$$A, device=$D, $$$B) ==> f($$$A, $$$B).to($D)",
        "f(1, device=d, dtype=t)\nf(1)",
        "f(1, dtype=t).to(d)\nf(1)",
    ),
    ("fp16=$X ==> half=$X", "fp16 = f(a, fp16=True)", "fp16 = f(a, half=True)"),
    ("$V = zero() ==> $V = 0", "a = zero()\nf(b=zero())", "a = 0\nf(b=zero())"),
    ("f($$$A) ==> g($$$A, 0)", "f(a, b=1)", Refused("positional argument would follow")),
    ("f($$$A) ==> g($$$A, out=o)", "f(a, out=p)", Refused("`out=` twice")),
    (TWICE, "y = twice(x=1)", Refused("needs one expression")),
    (TWICE, "y = twice(*a)", Refused("needs one expression")),
    (
        TWICE,
        "y = twice(a + 1) ** twice(-b) + twice(a if c else b)",
        "y = (2 * (a + 1)) ** (2 * -b) + 2 * (a if c else b)",
    ),
    (TWICE, "y = twice(a\n    .b)", "y = 2 * (a\n    .b)"),
    (TWICE, "y = twice(  # why\n    a)", "y = (  # why\n    2 * a)"),
    ("add($A, $B) ==> $A + $B", "y = add(a,\n        b)", "y = a + b"),
    ("sq($X) ==> $X ** 2", "y = -sq(-a) + sq(a ** b) + sq(a.b)", "y = -(-a) ** 2 + (a ** b) ** 2 + a.b ** 2"),
    ("lt($A, $B) ==> $A < $B", "y = lt(a < b, not c) == d", "y = ((a < b) < (not c)) == d"),
    (
        "real($X) ==> $X.real",
        "y = real(1) + real(1.5) + real(await a)",
        "y = (1).real + 1.5.real + (await a).real",
    ),
    ("sum($X) ==> total($X, 0)", "y = sum(a for a in b)", "y = total((a for a in b), 0)"),
    ("sum($X) ==> total($X)", "y = sum(a for a in b)", "y = total(a for a in b)"),
    ("return $X ==> return f($X)", "return a, b", "return f((a, b))"),
    (
        "id($X) ==> $X",
        "y = id(n := 1)\nz = [a for a in id(b if c else d)]",
        "y = (n := 1)\nz = [a for a in (b if c else d)]",
    ),
    ("sq($X) ==> $X * $X", "y = sq(a.pop())", Refused("side effects")),
    (
        "launch($X) ==> launch($X.contiguous())",
        "launch(a + b)\nlaunch(c.contiguous())",
        "launch((a + b).contiguous())\nlaunch(c.contiguous())",
    ),
    ("step() ==> a()\nb()", "step()\nif c: step()", "a()\nb()\nif c:\n    a()\n    b()"),
    ("step() ==> a()\nb()", "x = 1; step()", Refused("shares its line")),
    ("step() ==> a()\nb()", "x = step()", Refused("part of an expression")),
    (
        "step($X) ==> with lock:\n  step($X)",
        "step(1,\n)\nstep(2)",
        "with lock:\n    step(1,\n    )\nwith lock:\n    step(2)",
    ),
    ("$V = $V + 1 ==> $V += 1", "a.n = a.n + 1; b = c + 1", "a.n += 1; b = c + 1"),
    (
        "if True:\n    $$$B ==> $$$B",
        'if True:\n    a("""x\n    y""")\n    if b:\n        c()',
        'a("""x\n    y""")\nif b:\n    c()',
    ),
    (
        "with old(): $$$B ==> with new(): $$$B",
        "with old():\n  a()\n  b()\nwith old(): c()",
        "with new():\n  a()\n  b()\nwith new(): c()",
    ),
    (
        "with old():\n    $$$B ==> with new():\n    $$$B\n    end()",
        "with old():\n  a()\nwith old(): c()",
        "with new():\n  a()\n  end()\nwith new():\n    c()\n    end()",
    ),
    (
        "a.acquire()\n$$$B\na.release() ==> with a:\n    $$$B",
        "a.acquire()\nif x:\n    y()\n# why\nz()\na.release()\nend()",
        "with a:\n    if x:\n        y()\n    # why\n    z()\nend()",
    ),
    ("a.acquire()\n$$$B\na.release() ==> with a:\n    $$$B", "a.acquire()\na.release()", "with a:\n    pass"),
    (
        "def old($$$P):\n    $$$B ==> def new($$$P):\n    $$$B",
        "@cache\ndef old(a, b=1):\n    return a\ndef old(): pass",
        "@cache\ndef new(a, b=1):\n    return a\ndef new(): pass",
    ),
    ("@jit ==> @njit(cache=True)", "@jit\ndef f(): pass", "@njit(cache=True)\ndef f(): pass"),
]

IMPORTS = [
    (SUM, "import numpy as np\nnp.sum(a)\n", "import numpy as np\nnp.nansum(a)\n"),
    (SUM, "import numpy\nnumpy.sum(a)\n", "import numpy\nnumpy.nansum(a)\n"),
    (
        SUM,
        "from numpy import sum as s, nansum\ndef f():\n    return s(a)\n",
        "from numpy import sum as s, nansum\ndef f():\n    return nansum(a)\n",
    ),
    (SUM, "from numpy import sum\nsum(a)\n", Refused("`import: import numpy`")),
    (SUM, "import cupy as np\nnp.sum(a)\nsum(a)\n", None),
    (SUM, "import cupy as numpy\nnumpy.sum(a)\n", None),
    (SUM, "import numpy as np\ndef f(np):\n    return np.sum(a)\n", None),
    (SUM, "import numpy\ndef f(numpy):\n    return numpy.sum(a)\n", None),
    ("np.sum($X) ==> np.nansum($X)", "import numpy as np\nnp.sum(a)\n", "import numpy as np\nnp.nansum(a)\n"),
    (
        "numpy.sum($X) ==> float(numpy.sum($X))",
        "import numpy as np\nnp.sum(a)\n",
        "import numpy as np\nfloat(np.sum(a))\n",
    ),
    (
        "torch.nn.functional.relu($X) ==> torch.nn.functional.gelu($X)",
        "import torch.nn.functional as F\nF.relu(a)\n",
        "import torch.nn.functional as F\nF.gelu(a)\n",
    ),
    ("import cupy ==> import numpy", "import cupy\nimport cupyx\n", "import numpy\nimport cupyx\n"),
    ("f($X) ==> g($X)", "def a():\n    f(1 +* ])\n", Refused("could not be parsed")),
]


@pytest.mark.parametrize(("rule", "before", "after"), CASES)
def test_replace(rule, before, after):
    check(step("python", rule), before, after)


@pytest.mark.parametrize(("rule", "before", "after"), IMPORTS)
def test_names_are_resolved_through_imports(rule, before, after):
    check(step("python", rule), before, after, whole_file=True)


@pytest.mark.parametrize(
    ("rule", "before", "after"),
    [
        ("f($X, a=$A, b=$B) ==> g($X, $A, $B)", "f(x, b=2, a=1)", "g(x, 1, 2)"),
        ("f(a=$A, b=True) ==> g($A)", "f(b=True, a=h(x))", "g(h(x))"),
        ("f(h(a=$A, b=$B), c=1, d=2) ==> g($A, $B)", "f(h(b=4, a=3), d=2, c=1)", "g(3, 4)"),
        ("f($X, a=$A, $$$R) ==> g($X, $A, $$$R)", "f(x, b=2, c=3, a=1)", "g(x, 1, b=2, c=3)"),
        ("f($$$P, a=$A) ==> g($$$P)", "f(x, a=1, b=2)", Refused("close to the pattern")),
        ("f(a=$A, b=$B) ==> g($A, $B)", "f(b=pop(), a=pop())", Refused("close to the pattern")),
        ("f(a=$A, b=$B) ==> g($A, $B)", "f(b=2, c=3, a=1)", None),
        ("OLD ==> ", "modes = {OLD}", "modes = set()"),
        ("OLD ==> ", "modes = [{OLD, OLD}, {OLD, 1}]", "modes = [set(), {1}]"),
        ("{OLD, $$$R} ==> {$$$R}", "modes = {OLD}", Refused("is a dict")),
    ],
)
def test_keywords_in_any_order_and_emptied_sets(rule, before, after):
    check(step("python", rule), before, after)
