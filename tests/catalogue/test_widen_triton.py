"""Each case is the body of a Triton kernel, with `«»` where a conversion goes. Both sides must compile."""

import pytest

from kernpatch.testing import assert_rewrites, assert_unchanged, run
from support.triton_ir import front_end

STEP = "widen-indices"
HEAD = """import triton
import triton.language as L

@triton.jit
def first(row, n):
    if n > 4:
        return row
    return n

@triton.jit
def following(row):
    return row + 1

@triton.jit
def clear(at):
    L.store(at, 0)

@triton.jit
def own_id(axis):
    return L.program_id(axis).to(L.int64)

@triton.jit
def k(x, table, n, m, num_heads, BLOCK: L.constexpr, FLAG: L.constexpr):
"""
PID, WIDE_PID = "pid = L.program_id(axis=0)\n", "pid = L.program_id(axis=0)«»\n"
FACTOR = "\nL.store(x + pid«» * n, 0)"

REWRITES = [
    WIDE_PID + "at = pid * n + L.arange(0, 8)\nL.load(x + at, mask=at < m)",
    WIDE_PID + "at = pid * BLOCK + L.arange(0, BLOCK)\nL.store(x + at, at, mask=at < n)",
    WIDE_PID + "for _ in range(n):\n    x += pid * n\n    L.load(x)",
    WIDE_PID + "for row in range(pid, m, 4):\n    L.load(x + row * n)",
    WIDE_PID + "L.load((pid * n).to(L.int64) + x)",
    WIDE_PID + "clear(x + pid * n)",
    WIDE_PID + "L.store(x + pid * n, following(pid))",
    WIDE_PID + "L.store(x + pid * n, L.where(n > 4, pid, n))",
    WIDE_PID + "row = pid\nif n > 4:\n    row = pid + 1\nL.load(x + row * n)",
    "a, b = L.program_id(1)«», L.program_id(2)\nL.load(x + a * n + b)",
    PID + "page = L.load(table + pid)«»\nL.load(x + page * n)",
    PID + "page = L.load(table + pid).to(L.int32)\nL.load(x + page«» * n)",
    PID + "row = pid\nif FLAG:\n    row = L.load(table + pid)\nL.load(x + row«» * n)",
    PID + "if n > 4:\n    at = pid«» * n\nelse:\n    at = L.program_id(1)«» * m\nL.load(x + at)",
    WIDE_PID
    + "for i in range(n):\n    if FLAG:\n        at = pid * n\n    else:\n        at = i\n    L.load(x + at)",
    PID + "page = L.load(table + pid)«»\nL.load(x + (page * n).to(L.int64))",
    PID + "at = (L.load(x + pid) * n).to(L.int32)\nL.load(x + at«» * m)",
    PID + "base = L.load(table)«»\nfor i in range(pid):\n    L.load(x + (base + i) * n)",
    PID + "L.atomic_cas(table, 0, pid)" + FACTOR,
    PID + "L.atomic_add(table + pid«» * n, pid)",
    PID + "L.store(x, pid if n > 4 else n)" + FACTOR,
    PID + "L.store(x, pid.to(L.float32, bitcast=True))" + FACTOR,
    PID + "L.store(x, L.cast(pid + 1, L.float32, bitcast=True))" + FACTOR,
    PID + "L.store(x, (pid * 1103515245 + 12345) >> 16)" + FACTOR,
    PID + "L.store(x, (pid * m) % 1000)" + FACTOR,
    PID + "h = pid\nh ^= n\nL.store(x, h)" + FACTOR,
    PID + "L.store(x, L.rand(n, pid))" + FACTOR,
    PID + "L.store(x, L.umulhi(pid, n))" + FACTOR,
    PID + "L.store(x, first(pid, n))" + FACTOR,
    PID + "L.store(x, L.zeros([8], pid.dtype).shape[0])" + FACTOR,
    PID + "end = pid + 1\nif n > 0:\n    end = n\nL.store(x, end)" + FACTOR,
    PID + "if n > 0:\n    m = pid\nL.store(x, m)" + FACTOR,
    PID + "last = 0\nfor _ in range(n):\n    last = pid" + FACTOR,
    PID + "tiles = L.make_tensor_descriptor(x, [n, m], [m, 1], [8, 8])\ntiles.load([pid * 8, 0])" + FACTOR,
    PID + "L.make_tensor_descriptor(x + pid«» * n, [n, m], [m, 1], [8, 8]).load([pid * 8, 0])",
]
BLOCK = "L.make_block_ptr(%s, (n,), (1,), (%s,), (8,), (0,))"


def kernel(body):
    return HEAD + "".join(f"    {line}\n" for line in body.split("\n"))


def sides(body):
    return kernel(body.replace("«»", "")), kernel(body.replace("«»", ".to(L.int64)"))


@pytest.mark.parametrize(
    "body",
    [
        *REWRITES,
        PID + BLOCK % ("x + pid«» * n", "pid * 8"),
        PID + "if FLAG:\n    pid = L.load(table + pid«» * n)\n" + BLOCK % ("x", "pid * 8"),
    ],
)
def test_only_what_may_be_64_bit_is_converted(body):
    assert_rewrites({"codemod": STEP, "expect": {"min": 1}}, *sides(body), language="python")


def test_a_loop_counter_has_no_methods():
    body = PID + "for row in range(pid, m):\n    L.atomic_xchg(table + %s * n, row)"
    assert_rewrites(STEP, kernel(body % "row"), kernel(body % "L.cast(row, L.int64)"), language="python")


@pytest.mark.parametrize(
    "body",
    [
        "L.store(x + pid, pid * n)",
        "L.load(x + pid.to(L.int64) * n)",
        "pid = pid.to(L.int64)\nL.load(x + pid * n)",
        "n = L.cast(n, L.int64)\nL.load(x + pid * n)",
        "L.load(x + pid * 2 + pid * num_heads)",
        "L.load(x + pid * BLOCK + L.program_id(1).to(L.int64) * n)",
        "L.load(x + pid // n * n)",
        "L.load(x + pid * own_cast(n, L.int64))",
        "L.load(x + pid * n % m)",
        "L.load(x + (own_id(0) + L.load(table)) * n)",
        "u = L.load(x + pid)\nL.load(x + (u * n).to(L.int64))",
        "L.load(x + (L.load(x + pid) * (n - 1) + 0.5).to(L.int64))",
        "row = L.load(x + pid).to(L.float32)\nL.load(x + (row * n).to(L.int64))",
        "row = L.load(x + pid)\nL.load(x + L.cast(row / 2 * n, L.int64))",
        "if FLAG:\n    at = pid.to(L.int64) * n\nelse:\n    at = pid * n\nL.load(x + at)",
        BLOCK % ("x", "pid * n"),
    ],
)
def test_small_and_wide_offsets_stay(body):
    assert not assert_unchanged(STEP, kernel(PID + body), language="python").skipped


@pytest.mark.parametrize(
    ("body", "reason"),
    [
        ("at = pid * n\n" + BLOCK % ("x", "at"), "must be 32-bit"),
        ("at = 0\nfor _ in range(n):\n    at += pid * n", "change its type"),
        ("at = pid * n\nelsewhere(at)", "`elsewhere`"),
    ],
)
def test_refusals(body, reason):
    assert_unchanged(STEP, kernel(f"{PID}{body}\nL.load(x + at)"), language="python", refused=reason)


def own_kernel(parameters, body):
    return kernel(body).replace("table, n, m, num_heads", parameters)


IDS = "a = L.program_id(0)%s\nb = L.program_id(1)%s\nd = L.arange(0, BLOCK)\n"
WIDE = ".to(L.int64)"


def assert_widens(parameters, body, casts, host=""):
    before, after = (own_kernel(parameters, body % given) + host for given in (("",) * len(casts), casts))
    assert_rewrites(STEP, before, after, language="python")


def launcher(arguments, setup="pass", grid="n, m"):
    return f"\ndef launch(t, ids, n, m):\n    {setup}\n    k[{grid}](t, {arguments}, BLOCK=8, FLAG=1)\n"


@pytest.mark.parametrize(
    ("address", "casts"),
    [
        ("a * stride_0 + b * stride_1 + d * stride_2", (WIDE, "")),
        ("b * stride_0 + a * stride_1 + d", ("", WIDE)),
        ("a * stride_0 + b * stride_1 + (L.program_id(2) * BLOCK + d) * stride_2 + d", (WIDE, WIDE)),
        ("a * stride_1 * stride_2 + b * stride_2 + d", (WIDE, "")),
    ],
)
def test_an_inner_axis_is_as_long_as_the_indices_within_it(address, casts):
    assert_widens("stride_0, stride_1, stride_2", f"{IDS}L.load(x + {address})", casts)


def test_a_block_pointer_has_axes_of_its_own():
    assert_widens(
        "n, stride_0, stride_1", IDS + BLOCK % ("x + a * stride_0 + b * stride_1", "0"), (WIDE, WIDE)
    )


@pytest.mark.parametrize(
    ("host", "casts"),
    [
        (launcher("t.stride(0), t.stride(1)"), (WIDE, "")),
        (launcher("t.stride(1), t.stride(0)"), ("", WIDE)),
        (launcher("q=t.stride(0), p=last", "last = t.stride(-1)"), ("", WIDE)),
        (launcher("t.stride(0), t.stride(1)", "t = t.transpose(0, 1)"), (WIDE, WIDE)),
        (launcher("t.stride(0), t.stride(1)") + launcher("t.stride(1), t.stride(0)"), (WIDE, WIDE)),
        (launcher("*t.stride()"), (WIDE, WIDE)),
        (launcher("n, 4"), (WIDE, "")),
        (launcher("n, 4") + "table = {'k': k}\n", (WIDE, WIDE)),
        (launcher("n, m", "heads = m", "n, heads"), (WIDE, "")),
    ],
)
def test_the_launch_shows_which_stride_is_the_long_one(host, casts):
    assert_widens("p, q", IDS + "L.load(x + a * p + b * q)", casts, host)


def test_a_vector_has_no_rows():
    code = own_kernel("step", PID + "L.load(x + pid * step)") + launcher("t.stride(0)")
    assert_unchanged(STEP, code, language="python")


@pytest.mark.parametrize(
    ("parameters", "body", "casts"),
    [
        ("table, n, m", PID + "page = L.load(table + pid * m)%s\nL.load(x + page * n)", (WIDE,)),
        ("scales, n, m", IDS + "L.load(x + a * n)\nL.load(scales + b * m)", (WIDE, "")),
        (
            "seq_lens, stride_0, stride_1",
            IDS + "head = b\nL.load(x + a * stride_0 + head * stride_1 + d, mask=d < L.load(seq_lens + a))",
            ("", ""),
        ),
    ],
)
def test_tables_scales_and_one_token_for_each_sequence_are_small(parameters, body, casts):
    assert_widens(parameters, body, casts)


@pytest.mark.parametrize(("given", "cast"), [("ids.long()", ""), ("ids.int()", WIDE), ("ids", WIDE)])
def test_an_index_that_the_launch_makes_64_bit_stays(given, cast):
    body = PID + "page = L.load(table + pid)%s\nL.load(x + page * n)"
    assert_widens("table, n", body, (cast,), launcher(f"{given}, n"))


@pytest.mark.parametrize(
    ("setup", "cast"),
    [("n = t.shape[0]", ""), ("n = t.numel()", WIDE), ("t = t.flatten(); n = len(t)", WIDE)],
)
def test_one_axis_is_not_all_the_elements(setup, cast):
    body = "at = L.program_id(0)%s * BLOCK + L.arange(0, BLOCK)\nL.load(x + at, mask=at < n)"
    assert_widens("n", body, (cast,), launcher("n", setup))


def test_only_the_row_of_a_table_is_far():
    body = PID + "row = L.load(x)%s\nL.load(x + row * x_stride_b + pid * x_stride_s)"
    before, after = (own_kernel("x_stride_b, x_stride_s", body % cast) for cast in ("", ".to(L.int64)"))
    assert_rewrites(STEP, before, after, language="python")


@pytest.mark.parametrize("count", ["batch_size", "num_tokens", "num_seqs"])
def test_a_kernel_over_requests_stays(count):
    body = f"{PID}at = pid * BLOCK + L.arange(0, BLOCK)\nL.load(x + at, mask=at < {count})"
    assert_unchanged(STEP, own_kernel(count, body), language="python")


def test_a_kernel_with_a_switch_for_the_width_keeps_it():
    body = PID + "if not FLAG:\n    pid = pid.to(L.int64)\nL.load(x + pid * n)"
    code = kernel(body).replace("FLAG", "USE_INT32_IDX")
    assert_unchanged(STEP, code, language="python", refused="by `USE_INT32_IDX`")


def compiles(code, path):
    """Whether Triton's front end, which checks the types, takes the kernel with its flag on and off."""
    triton = pytest.importorskip("triton")
    signature = {"x": "*fp32", "table": "*i32", **dict.fromkeys(("n", "m", "num_heads"), "i32")}
    try:
        for flag in (False, True):
            front_end(code, path, signature, {"BLOCK": 8, "FLAG": flag})
    except triton.CompilationError:
        return False
    return True


def test_the_results_compile(tmp_path):
    results = {body: run(STEP, sides(body)[0], language="python").text for body in REWRITES}
    assert [
        body for n, body in enumerate(results) if not compiles(results[body], tmp_path / f"k{n}.py")
    ] == []
    assert not compiles(sides(WIDE_PID + "L.store(x, first(pid, n))")[1], tmp_path / "wrong.py")


def test_a_tiles_name_says_nothing_about_the_length_of_a_row():
    body = "row = L.program_id(0)%s\nd = L.arange(0, BLOCK_SIZE)\nL.load(x + row * stride + d, mask=d < n)"
    host = launcher("t.stride(0), m, BLOCK_SIZE", "BLOCK_SIZE = triton.next_power_of_2(m)", "(n,)")
    assert_widens("stride, n, BLOCK_SIZE: L.constexpr", body, (WIDE,), host)


@pytest.mark.parametrize(
    ("setup", "grid", "casts"),
    [
        ("pass", "n, m", (WIDE, WIDE)),
        ("pass", "n, 8", (WIDE, "")),
        ("pass", "n, min(m, 8)", (WIDE, "")),
        ("assert m <= 32", "n, m", (WIDE, "")),
        ("pass", "8, 8", (WIDE, WIDE)),
        ("pass", "1, 8", ("", WIDE)),
    ],
)
def test_an_axis_of_the_grid_is_small_only_beside_one_that_spans_the_work(setup, grid, casts):
    body = IDS + "L.load(x + a * p)\nL.load(x + b * q)"
    assert_widens("p, q", body, casts, launcher("t.shape[1], t.shape[2]", setup, grid))


@pytest.mark.parametrize(
    ("parameters", "body", "casts"),
    [
        ("rstd, n, m", IDS + "L.load(x + a * n + d)\nL.load(rstd + b * m + d)", (WIDE, "")),
        ("ids, n, m", IDS + "L.load(x + a * n + d)\nL.load(ids + b * m + d)", (WIDE, "")),
        ("ids, n, m", IDS + "L.load(x + a)\nL.load(ids + b * m + d)", ("", WIDE)),
        ("peak, n, m", IDS + "L.load(x + a.to(L.int64) * n + b + d)\nL.load(peak + a * m + b)", ("", "")),
        ("peak, n, m", IDS + "L.load(x + a.to(L.int64) * n + d)\nL.load(peak + b * m + d)", ("", WIDE)),
    ],
)
def test_a_buffer_that_lacks_an_axis_of_the_data_is_small(parameters, body, casts):
    assert_widens(parameters, body, casts)


@pytest.mark.parametrize(("grid", "cast"), [("(min(n, 132),)", ""), ("(triton.cdiv(n, 8),)", WIDE)])
def test_a_loop_that_strides_the_grid_starts_low(grid, cast):
    body = "for at in range(L.program_id(0)%s * BLOCK, n, L.num_programs(0) * BLOCK):\n    L.load(x + at)"
    assert_widens("n", body, (cast,), launcher("t.numel()", grid=grid))


def test_ids_of_two_axes_can_number_one_row_of_programs():
    body = "pid = L.program_id(1) * L.num_programs(0) + L.program_id(0)\nL.load(x + pid * BLOCK)"
    (change,) = run(STEP, kernel(body), language="python").changes
    assert "counts all the elements" in change.message


@pytest.mark.parametrize(("other", "cast"), [("padding_h", ""), ("m", WIDE)])
def test_a_window_moves_within_one_image(other, cast):
    body = IDS + "h_out = b\nL.load(x + a * n)\nh_in = h_out * stride_h\nL.load(x + h_in * out_w)"
    assert_widens(f"n, stride_h, out_w, {other}", body, (WIDE, cast))
