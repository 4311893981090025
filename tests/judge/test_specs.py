"""Expressions, and specs that cannot work."""

import io
import random

import msgspec
import numpy as np
import pytest

from kernpatch.model.errors import OptionError, RecipeError
from kernpatch.recipe.expression import ExpressionError, evaluate, integer
from kernpatch.recipe.spec import Entry, check_entry
from support.judging import ROW_SUM, ROW_SUM_SPEC, edited, judge

WIDE = edited(ROW_SUM, "float sum = 0.0f", "double sum = 0.0")


@pytest.mark.parametrize(
    ("text", "value"),
    [
        ("(n + 255) / 256", 4),
        ("ceil(n / 256)", 4),
        ("ceil_div(n, 256) * 2", 8),
        ("-7 / 2", -3),
        ("1 << 4 | 1", 17),
        ("where(n > 5, min(n, 3, 9), 0)", 3),
        ("next_power_of_two(n)", 1024),
        ("1e3", 1000),
    ],
)
def test_whole_numbers_divide_as_in_c(text, value):
    assert integer(text, {"n": 1000}) == value


def test_other_numbers_divide_exactly():
    assert evaluate("1 / n", {"n": 4}) == 0.25


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("__import__('os')", "unknown function"),
        ("n.real", "only numbers"),
        ("[n][0]", "only numbers"),
        ("'a' * 3", "only numbers"),
        ("9 ** 9 ** 9", "too large"),
        ("1 << 10 ** 9", "too large"),
        ("(" * 900 + "1" + ")" * 900, "not an arithmetic"),
        ("-" * 900 + "1", "nest"),
        ("1+" * 2000 + "1", "at most 2000"),
        ("n / 0", "division by zero"),
        ("sqr(n)", "did you mean `sqrt`"),
        ("m + 1", "unknown name `m`"),
        ("n ^ 2", r"\*\*"),
        ("n * 0.3", "not a whole number"),
        ("inf", "not a whole number"),
    ],
    ids=lambda value: value[:16],
)
def test_a_bad_expression_names_its_cause(text, cause):
    with pytest.raises(ExpressionError, match=cause):
        integer(text, {"n": 5})


def test_fuzzed_expressions_give_a_number_or_an_expression_error():
    rng = random.Random(0)
    parts = ["n", "0", "1", "-3", "2.5", "1e308", "99999999999", "inf", "nan", "1j", *"+-*/%&<()),\0"]
    parts += ["//", "**", "<<", ">>", "==", "min(", "ceil(", "log(", "ceil_div(", "next_power_of_two("]
    numbers = 0
    for _ in range(6000):
        text = " ".join(rng.choices(parts, k=rng.randint(1, 6)))
        try:
            numbers += isinstance(integer(text, {"n": 7}), int)
        except ExpressionError:
            continue
    assert numbers > 100


@pytest.mark.parametrize(
    ("keys", "cause", "place"),
    [
        ({"sizes": {"rows": 1}, "grid": "row * 2"}, "did you mean `rows`", ("grid",)),
        ({"block": [1, 2, 3, 4]}, "one to three", ("block",)),
        ({"args": {"x": {"shape": -1}}}, "negative", ("args", "x", "shape")),
        ({"args": {"x": {"shpe": 1, "fill": 0}}}, "did you mean `shape`", ("args", "x", "shpe")),
        ({"args": {"x": {"fill": "normall"}}}, "did you mean `normal`", ("args", "x", "fill")),
        ({"cases": [{"args": {"x": {"file": "no.npy"}}}]}, "no file", ("cases", 0, "args", "x", "file")),
        ({"reference": "oracle.py"}, "FILE.py:FUNCTION", ("reference",)),
        ({"tolerance": {"rtol": -1}}, "negative", ("tolerance",)),
        ({"arch": "hopper"}, "sm_80", ("arch",)),
    ],
)
def test_loading_finds_what_needs_no_compiler(tmp_path, keys, cause, place):
    with pytest.raises(OptionError, match=cause) as raised:
        check_entry(msgspec.convert({"kernel": "k", **keys}, Entry), tmp_path)
    assert raised.value.key == place


def saved(array):
    file = io.BytesIO()
    np.save(file, array)
    return file.getvalue()


FILES = {
    "cut.npy": saved(np.ones(37_000))[:500],
    "text.npy": "not an array",
    "short.npy": saved(np.ones(5)),
    "oracle.py": """
        def asks(rows, xs): ...
        def raises(x): return 1 // 0
        def forgets(x): x.sum(1)
        def misshapen(x): return x[0]
        def misnamed(x): return {"outs": x[:, 0]}
    """,
}


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("kernel: row_sum", "kernel: row_sun", "did you mean `row_sum`"),
        ("kernel: row_sum", "kernel: row_sum\n  file: k.cuh", "did you mean `k.cu`"),
        ("cols: cols", "colls: cols", "did you mean `cols`"),
        ("cols: cols", "cols: {shape: 3}", "takes a number"),
        ("cols: cols", "cols: 2 ** 31", "does not fit"),
        ("out: {shape: rows}", "out: 3", "is a pointer"),
        ("cols: 1000", "cols: 10 ** 9", "memory budget"),
        ("1000}\n  grid: ceil_div(rows, 32)", "10 ** 9}", "memory budget"),
        ("ceil_div(rows, 32)", "[2 ** 30, 60000]", "time budget"),
        ("block: 32", "block: [64, 64]", "no GPU runs this launch"),
        ("block: 32", "block: 32\n  expect: {out: [1, 2]}", "has 2 values, but `out` holds 37"),
        ("block: 32", "block: 32\n  expect: {outt: 1}", "did you mean `out`"),
        ("cols]}", "cols], file: cut.npy}", "cannot read the data file `cut.npy`"),
        ("cols]}", "cols], file: text.npy}", "cannot read the data file `text.npy`"),
        ("cols]}", "cols], file: short.npy}", "has 5 values"),
        ("cols]}", "cols], fill: x + 1}", "depends on itself"),
        ("block: 32", "block: 32\n  reference: oracle.py:ask", "did you mean `asks`"),
        ("block: 32", "block: 32\n  reference: oracle.py:asks", "did you mean `x`"),
        ("block: 32", "block: 32\n  reference: oracle.py:raises", "line 3: ZeroDivisionError"),
        ("block: 32", "block: 32\n  reference: oracle.py:forgets", "returned nothing"),
        ("block: 32", "block: 32\n  reference: oracle.py:misshapen", "returned 1000 values"),
        ("block: 32", "block: 32\n  reference: oracle.py:misnamed", "did you mean `out`"),
    ],
)
def test_a_spec_that_cannot_work_is_an_error_with_its_place(old, new, cause):
    with pytest.raises(RecipeError, match=cause) as raised:
        judge(ROW_SUM, WIDE, edited(ROW_SUM_SPEC, old, new), files=FILES)
    assert "spec.yaml:2: " in str(raised.value)


@pytest.mark.parametrize(
    "oracle",
    [
        "def f(x): return {'out': x.sum(1)}",
        "def f(cols, x): return x.reshape(-1, cols).sum(1)",
        "def f(x, out, rows, cols): out[:rows] = x.sum(1)",
        "def f(**given): print('noise'); return given['x'].sum(1)",
        "def f(args): return args['x'].sum(1)",
        "def f(matrix): return matrix.sum(1)",
        "def f(a, b, m, n): b[:m] = a.sum(1)",
        "def f(inputs, sizes): return inputs['x'].sum(1)[: sizes['rows']]",
    ],
)
def test_an_oracle_may_be_written_in_any_natural_way(oracle, capsys):
    spec = ROW_SUM_SPEC + "  reference: oracle.py:f\n"
    assert judge(ROW_SUM, WIDE, spec, files={"oracle.py": oracle}).reference == "oracle"
    wrong = oracle.replace("sum(1)", "max(1)")
    assert judge(ROW_SUM, WIDE, spec, files={"oracle.py": wrong}).verdict == "different"
    assert not capsys.readouterr().out


def test_data_files_give_inputs_and_expected_outputs():
    x = np.arange(37_000, dtype=np.float32).reshape(37, 1000) % 7
    spec = (
        edited(ROW_SUM_SPEC, "{shape: [rows, cols]}", "{file: x.npy}") + "  expect: {out: {file: out.npy}}\n"
    )
    files = {"x.npy": saved(x), "out.npy": saved(x.sum(1))}
    assert judge(ROW_SUM, ROW_SUM, spec, files=files).verdict == "identical"
    files["out.npy"] = saved(x.sum(1) + (np.arange(37) == 9))
    assert "out[9]" in judge(ROW_SUM, ROW_SUM, spec, files=files).reason
