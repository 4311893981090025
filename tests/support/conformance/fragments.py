"""Cases for memory, warps, tensor cores and control flow: a name, PTX and perhaps input and result types."""

from itertools import product

_FILL_SLOT = "st.global.v2.b64 [%slot], {%in0, %in1}; st.global.v2.b64 [%slot+16], {%in2, %in3};"
_FILL_MINE = "st.shared.v2.b64 [%mine], {%in0, %in1}; st.shared.v2.b64 [%mine+16], {%in2, %in3};"
_NEIGHBOUR = (
    ".reg .b32 other; xor.b32 other, %thread, 33; mov.u32 %d, common; mad.lo.u32 other, other, 64, %d;"
)


def fragments():
    for part in (_moves, _loads, _atomics, _warps, _barriers, _copies, _control, _mma, _wmma, _matrices):
        yield from part()


def _names(prefix, count):
    return "{" + ", ".join(f"{prefix}{i}" for i in range(count)) + "}"


def _mix(prefix, count):
    return "".join(f"mix {prefix}{i};" for i in range(count))


def _moves():
    yield (
        "mov pack",
        ".reg .b16 h<4>; mov.b64 {h0, h1, h2, h3}, %in0; mov.b32 %a, {h3, h0}; mov.b64 %out, {%b, %a};",
    )
    yield "mov bytes", ".reg .b8 y<4>; mov.b32 {y0, y1, y2, y3}, %a; mov.b32 %a, {y2, y0, y3, y1}; mix %a;"
    yield (
        "mov 128",
        ".reg .b128 w; mov.b128 w, {%in0, %in1}; mov.b128 {%in1, %in0}, w; sub.u64 %out, %in0, %in1;",
    )
    yield (
        "mov literals",
        """.reg .f32 f; .reg .f64 g; mov.f32 f, 1.5; mov.b32 %a, f; mix %a; mov.f32 f, 0d3FB999999999999A;
        mov.b32 %a, f; mix %a; mov.b32 %a, 0f3F800001; mix %a; mov.s32 %a, -017; mix %a; mov.u32 %a, 0b101U; mix %a;""",
    )
    for name in ("tid.y", "ntid.x", "ctaid.x", "nctaid.x", "nctaid.z", "dynamic_smem_size"):
        yield f"%{name}", f"mov.u32 %a, %{name}; mix %a;"
    for name in ("eq", "lt", "le", "gt", "ge"):
        yield f"%lanemask_{name}", f"mov.u32 %a, %lanemask_{name}; mix %a;"
    yield (
        "isspacep",
        """.reg .pred p<3>; .reg .b64 at; setp.lt.s64 p0, %in0, 0; selp.b64 at, %slot, %here, p0;
        isspacep.global p0, at; isspacep.shared p1, at; isspacep.local p2, at;
        @p0 add.u64 %out, %out, 1; @p1 add.u64 %out, %out, 2; @p2 add.u64 %out, %out, 4;""",
    )


def _loads():
    for type_ in ("s8", "u8", "b8", "s16", "u16", "s32", "u32", "s64"):
        yield f"ld.{type_}", f"{_FILL_SLOT} ld.global.{type_} %out, [%slot+8];"
        yield f"st.{type_}", f"{_FILL_SLOT} st.global.{type_} [%slot], %in3; ld.global.b64 %out, [%slot];"
    for count, bits in product((2, 4), (8, 16, 32)):
        names = _names("v", count)
        yield (
            f"v{count}.{bits}",
            f""".reg .b32 v<4>; {_FILL_MINE} ld.shared.v{count}.s{bits} {names}, [%mine+16];
            {_mix("v", count)} st.v{count}.b{bits} [%here], {names}; ld.shared.b32 %a, [%mine]; mix %a;""",
        )
    for load, store in (
        ("ld.volatile.global", "st.volatile.global"),
        ("ld.acquire.gpu", "st.release.gpu"),
        ("ld.relaxed.cta.global", "st.relaxed.sys.global"),
        ("ld.global.cs", "st.global.cg"),
    ):
        yield load, f"{store}.u64 [%slot], %in0; membar.gl; fence.acq_rel.cta; {load}.u64 %out, [%slot];"
    yield "ld.nc", "prefetch.global.L2 [%inputs]; ld.global.nc.L1::no_allocate.L2::128B.u64 %out, [%inputs];"
    yield (
        "createpolicy",
        """createpolicy.fractional.L2::evict_first.b64 %in1, 1.0;
        ld.global.L1::evict_first.L2::cache_hint.u64 %out, [%inputs], %in1;""",
    )
    yield (
        "ld.const",
        """and.b64 %in0, %in0, 12; mov.u64 %in1, table; add.u64 %in1, %in1, %in0; ld.const.s32 %out, [%in1];
        ld.const.u32 %a, [table+4]; mix %a;""",
    )
    yield (
        "initialisers",
        "ld.global.u64 %in0, [second_weight]; ld.b64 %out, [%in0]; ld.global.u32 %a, [weights+4]; mix %a;",
    )
    yield (
        "local",
        """.local .align 16 .b8 own[16]; st.local.v2.b64 [own], {%in0, %in1}; and.b64 %in2, %in2, 12;
        mov.u64 %in3, own; add.u64 %in3, %in3, %in2; ld.local.u32 %a, [%in3]; mix %a; cvta.local.u64 %in3, %in3;
        st.u16 [%in3], %c; cvta.to.local.u64 %in3, %in3; ld.local.u32 %a, [%in3]; mix %a;""",
    )


def _atomics():
    kinds = [
        *product(("and", "or", "xor", "exch", "cas"), ("b32", "b64")),
        *product(("add", "min", "max"), ("u32", "s32", "u64")),
        *product(("min", "max"), ("s64",)),
        *product(("inc", "dec"), ("u32",)),
        *product(("add",), ("f32", "f64")),
        *product(("add.noftz",), ("f16", "f16x2", "bf16", "bf16x2")),
        ("cas", "b16"),
    ]
    for (operation, type_), (space, at), name in product(
        kinds, (("global", "%slot"), ("shared", "%mine")), ("atom", "red")
    ):
        bits = 32 if type_.endswith("x2") else int(type_[-2:])
        opcode = f"{name}.{space}.{operation}.{type_}"
        code = f".reg .b{bits} x<3>, old; " + "".join(f"cvt.u{bits}.u64 x{i}, %in{i};" for i in range(3))
        if type_.endswith("x2"):
            # Given the low word of a 64-bit register, driver 580's code adds only one half in shared memory.
            code += "st.volatile.global.b32 [%slot+8], x1; ld.volatile.global.b32 x1, [%slot+8];"
        code += f"""st.{space}.b{bits} [{at}], x0;
            {opcode} {"old," * (name == "atom")} [{at}], x1{", x2" * (operation == "cas")};
            ld.{space}.u{bits} %out, [{at}];"""
        if name == "atom" and type_ != "f64":
            code += f"cvt.u32.u{bits} %a, old; mix %a;"
        yield opcode, code, (type_,) * 4, type_
    yield (
        "atom contended",
        """.reg .pred first; setp.eq.u32 first, %lane, 0; @first st.shared.u32 [%tile], 0; bar.sync 0;
        atom.shared.add.u32 %b, [%tile], %a; bar.sync 0; ld.shared.u32 %out, [%tile];""",
    )


def _warps():
    halves = ".reg .b32 mask; and.b32 mask, %lane, 16; shl.b32 mask, 0xffff, mask;"
    for mode, width in product(("up", "down", "bfly", "idx"), (32, 8, 0)):
        bounds = (32 - width) << 8 | (0 if mode == "up" else 31) if width else "%c"
        yield (
            f"shfl.{mode} {width}",
            f""".reg .pred p; shfl.sync.{mode}.b32 %a|p, %a, %b, {bounds}, -1; mix %a;
            @p add.u64 %out, %out, 1;""",
        )
    yield "shfl halves", f"{halves} shfl.sync.bfly.b32 %a, %a, 5, 31, mask; mix %a; bar.warp.sync mask;"
    for mode, limit in product(("all", "any", "uni"), (0x08000000, 0xF8000000)):
        yield (
            f"vote.{mode} {limit}",
            f""".reg .pred p; {halves} setp.lt.u32 p, %a, {limit};
            vote.sync.{mode}.pred p, !p, mask; selp.b64 %out, 1, 0, p;""",
        )
    yield "vote.ballot", ".reg .pred p; setp.lt.s32 p, %a, 0; vote.sync.ballot.b32 %a, p, -1; mix %a;"
    for bits in (32, 64):
        few = f".reg .b{bits} x; cvt.u{bits}.u64 x, %in0; shr.u{bits} x, x, {bits - 5};"
        yield (
            f"match.any.b{bits}",
            f"{few} shl.b{bits} x, x, {bits - 3}; match.any.sync.b{bits} %a, x, -1; mix %a;",
        )
        yield (
            f"match.all.b{bits}",
            f""".reg .pred p; {few} min.u{bits} x, x, 1; match.all.sync.b{bits} %a|p, x, -1; mix %a;
            @p add.u64 %out, %out, 1;""",
        )
    for operation in ("add.s32", "min.s32", "max.s32", "min.u32", "max.u32", "and.b32", "or.b32", "xor.b32"):
        yield f"redux.{operation}", f"{halves} redux.sync.{operation} %a, %a, mask; mix %a;"
    yield "elect", ".reg .pred p; griddepcontrol.wait; elect.sync %a|p, -1; @p add.u32 %a, %a, 64; mix %a;"
    yield "activemask", "nanosleep.u32 10; bar.warp.sync -1; activemask.b32 %a; mix %a;"


def _barriers():
    swap = f"{_NEIGHBOUR} st.shared.b64 [%mine], %in0; {{}}; ld.shared.b64 %out, [other];"
    yield "bar.sync", swap.format("bar.sync 0")
    yield "barrier.sync", swap.format("barrier.sync 3")
    yield "bar.sync counted", swap.format("shr.u32 %b, %thread, 6; add.u32 %b, %b, 1; bar.sync %b, 64")
    yield (
        "bar.arrive",
        f""".reg .pred giver; {_NEIGHBOUR} and.b32 %b, %thread, 32; setp.eq.u32 giver, %b, 0;
        @giver st.shared.b64 [%mine], %in0; @giver bar.arrive 4, 128; @!giver bar.sync 4, 128;
        @!giver ld.shared.b64 %out, [other];""",
    )
    vote = ".reg .pred p; setp.lt.u32 p, %a, 0x02000000;"
    yield "bar.red.popc", f"{vote} bar.red.popc.u32 %a, 0, !p; mix %a;"
    yield "bar.red.or", f"{vote} bar.red.or.pred p, 0, p; selp.b64 %out, 1, 0, p;"
    yield "bar.red.and", f"{vote} barrier.red.and.pred p, 0, !p; selp.b64 %out, 1, 0, p;"
    start = f""".reg .pred first, done; .reg .b64 state; {_NEIGHBOUR} setp.eq.u32 first, %thread, 0;
        @first mbarrier.init.shared.b64 [common+32], 128; bar.sync 0;"""
    end = "@!done bra WAIT; ld.shared.b64 %out, [other]; bar.sync 0; @first mbarrier.inval.shared.b64 [common+32];"
    yield (
        "mbarrier",
        f"""{start} st.shared.b64 [%mine], %in0; mbarrier.arrive.shared.b64 state, [common+32];
        WAIT: mbarrier.test_wait.shared.b64 done, [common+32], state; {end}""",
    )
    yield (
        "mbarrier copy",
        f"""{start} cp.async.ca.shared.global [%mine], [%inputs], 8;
        cp.async.mbarrier.arrive.noinc.shared.b64 [common+32];
        WAIT: mbarrier.try_wait.parity.shared.b64 done, [common+32], 0; {end}""",
    )


def _copies():
    read = f".reg .b32 v<4>; ld.shared.v4.b32 {_names('v', 4)}, [%mine]; {_mix('v', 4)}"
    start = f"{_FILL_SLOT} {_FILL_MINE} membar.gl;"
    for size, rest in ((4, ""), (8, ""), (16, ""), (16, ", 12"), (16, ", 0"), (16, ", skip")):
        yield (
            f"cp.async {size}{rest}",
            f""".reg .pred skip; setp.lt.s32 skip, %a, 0; {start}
            cp.async.{"cg" if size == 16 else "ca"}.shared.global [%mine], [%slot+16], {size}{rest};
            cp.async.wait_all; {read}""",
        )
    yield (
        "cp.async groups",
        f"""{start} cp.async.cg.shared.global [%mine], [%slot+16], 16; cp.async.commit_group;
        cp.async.cg.shared.global [%mine+16], [%slot], 16; cp.async.commit_group; cp.async.wait_group 1; {read}
        cp.async.wait_group 0;""",
    )


def _control():
    yield (
        "loop",
        """.reg .pred more; and.b32 %a, %a, 7; AGAIN: mix %a; sub.s32 %a, %a, 1; setp.ge.s32 more, %a, 0;
        @more bra AGAIN; setp.gt.s32 more, %a, 0; @more trap;""",
    )
    yield (
        "brx",
        """rem.u32 %a, %a, 3; LIST: .branchtargets ONE, TWO, THREE; brx.idx %a, LIST;
        ONE: mix %b; TWO: mix %c; THREE: mix %d;""",
    )
    call = """.param .b32 given; .param .b32 got; and.b32 %a, %a, 7; st.param.b32 [given], %a;
        {}; ld.param.b32 %a, [got]; mix %a;"""
    yield "call", call.format("call (got), triangle, (given)")
    yield (
        "call indirect",
        """.reg .pred p; .reg .b64 f<2>; setp.lt.s32 p, %b, 0; mov.u64 f0, triangle; mov.u64 f1, square;
        selp.b64 f0, f0, f1, p; SHAPE: .callprototype (.param .b32 _) _ (.param .b32 _);"""
        + call.format("call (got), f0, (given), SHAPE"),
    )


_BITS = {
    "f16": 16,
    "bf16": 16,
    "tf32": 32,
    "f32": 32,
    "f64": 64,
    "s32": 32,
    "s8": 8,
    "u8": 8,
    "s4": 4,
    "u4": 4,
}
# Few significant bits, so that every sum is exact: the ISA does not say how tensor cores round.
_SHORT = {"f16": (0x82008200, 0x3C003C00), "bf16": (0x80E080E0, 0x40004000), "tf32": (0x80E00000, 1 << 30)}
_SHORT["f32"] = _SHORT["f64"] = _SHORT["tf32"]


def _random(prefix, count, type_):
    code = f".reg .b{64 if type_ == 'f64' else 32} {prefix}<{count}>;"
    keep, put = _SHORT.get(type_, (0xFFFFFFFF, 0))
    for i in range(count):
        code += f"mad.lo.u32 %a, %a, 0x2c9277b5, %b; brev.b32 %a, %a; lop3.b32 %c, %a, {keep}, {put}, 0xea;"
        code += f"cvt.f64.f32 {prefix}{i}, %c;" if type_ == "f64" else f"mov.b32 {prefix}{i}, %c;"
    return code


def _sizes(shape):
    return map(int, shape[1:].replace("n", " ").replace("k", " ").split())


def _count(elements, type_):
    return elements // 32 * _BITS[type_] // max(_BITS[type_], 32)


def _mma():
    kinds = [
        *product(("m16n8k8", "m16n8k16"), ("f16.f16.f16.f16", "f32.f16.f16.f32", "f32.bf16.bf16.f32")),
        *product(("m16n8k4", "m16n8k8"), ("f32.tf32.tf32.f32",)),
        ("m8n8k4", "f64.f64.f64.f64"),
        *product(("m8n8k16", "m16n8k16", "m16n8k32"), ("s32.s8.s8.s32", "satfinite.s32.u8.s8.s32")),
        *product(("m8n8k32", "m16n8k32", "m16n8k64"), ("s32.s4.u4.s32",)),
    ]
    for shape, types in kinds:
        (m, n, k), (_, a, b, c) = _sizes(shape), types.split(".")[-4:]
        parts = [("x", _count(m * k, a), a), ("y", _count(k * n, b), b), ("z", _count(m * n, c), c)]
        x, y, z = (_names(*part[:2]) for part in parts)
        opcode = f"mma.sync.aligned.{shape}.row.col.{types}"
        result = "mad.lo.u64 %out, z0, 3, z1;" if c == "f64" else _mix(*parts[2][:2])
        yield opcode, "".join(_random(*part) for part in parts) + f"{opcode} {z}, {x}, {y}, {z}; {result}"


def _wmma():
    """Through memory, since only that is specified."""
    shapes = ("m16n16k16", "m8n32k16", "m32n8k16")
    kinds = [
        *product(shapes, (("f16", "f16"), ("f16", "f32"), ("bf16", "f32"), ("s8", "s32"), ("u8", "s32"))),
        ("m16n16k8", ("tf32", "f32")),
        ("m8n8k4", ("f64", "f64")),
    ]

    def load(role, prefix, count, type_, rest):
        words, step = (8, 8) if type_ == "f64" else (16, 4)
        fill = "".join(f"st.shared.b{8 * step} [%mine+{step * i}], w{i};" for i in range(words))
        return f"""{{ {_random("w", words, type_)} {fill} }} bar.warp.sync -1; .reg .b{8 * step} {prefix}<{count}>;
            wmma.load.{role}.sync.aligned.{rest}.shared.{type_} {_names(prefix, count)}, [%tile],
                {16 if type_ == "f64" else 32};
            bar.warp.sync -1;"""

    for number, (shape, (given, summed)) in enumerate(kinds):
        m, n, k = _sizes(shape)
        a, b = (("row", "col"), ("col", "row"), ("row", "row"))[number % 3]
        # A stride of 32 elements fits the tile only along a matrix's longer side, or for narrow types.
        c = "row" if m <= n else "col"
        if given == "tf32":
            a, b = "row", "col"
        x, y = (8 if given == "f16" else _count(size, given) for size in (m * k, k * n))
        z = _count(m * n, summed)
        types = f"{summed}.{summed}" if given == "f16" else f"{summed}.{given}.{given}.{summed}"
        opcode = f"wmma.mma.sync.aligned.{a}.{b}.{shape}.{types}"
        yield (
            opcode,
            f"""{load("a", "x", x, given, f"{a}.{shape}")} {load("b", "y", y, given, f"{b}.{shape}")}
            {load("c", "z", z, summed, f"{c}.{shape}")}
            {opcode} {_names("z", z)}, {_names("x", x)}, {_names("y", y)}, {_names("z", z)};
            wmma.store.d.sync.aligned.{c}.{shape}.shared.{summed} [%tile], {_names("z", z)}; bar.warp.sync -1;
            {"".join(f"ld.shared.b32 %c, [%mine+{4 * i}]; mix %c;" for i in range(16))}""",
        )


def _matrices():
    for count, transposed in product((1, 2, 4), ("", ".trans")):
        opcode = f"ldmatrix.sync.aligned.m8n8.x{count}{transposed}.shared.b16"
        yield (
            opcode,
            f""".reg .b32 v<4>; {_FILL_MINE} bar.warp.sync -1; {opcode} {_names("v", count)}, [%mine+16];
            {_mix("v", count)}""",
        )
        opcode = opcode.replace("ldmatrix", "stmatrix")
        yield (
            opcode,
            f"""{_random("v", 4, "s32")} {_FILL_MINE} bar.warp.sync -1;
            {opcode} [%mine], {_names("v", count)};
            bar.warp.sync -1; ld.shared.v4.b32 {_names("v", 4)}, [%mine]; {_mix("v", 4)}""",
        )
    yield "movmatrix", "movmatrix.sync.aligned.m8n8.trans.b16 %a, %a; mix %a;"
