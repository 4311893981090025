"""Reading PTX: odd text, limits and fuzzing."""

import random
import re
from contextlib import suppress
from dataclasses import replace

import pytest

from kernpatch.validate.backends.cpu.translate import translate
from kernpatch.validate.backends.protocol import Unsupported
from kernpatch.validate.backends.ptx.model import Address, Float, Group, Name
from kernpatch.validate.backends.ptx.parser import parse_module, parse_operands
from support.conformance import suite
from support.conformance.cases import Case
from support.conformance.fragments import fragments

HEAD = ".version 8.0\n.target sm_80\n.address_size 64\n"
JUNK = [
    *'{}[]();,|!@%<>=+-."\n',
    "/*",
    "//",
    "0f",
    "0x",
    "_",
    ".reg",
    ".loc 1",
    "ret;",
    "9" * 30,
    "-1",
    "%out",
    "\0",
    "é",
]


def test_operands():
    assert parse_operands("%r1|%p, [%rd2+-8], {a, _}, -0x10U, 0f3F800000, !%p, (), table+4") == [
        Group("|", (Name("%r1"), Name("%p"))),
        Address("%rd2", -8),
        Group("{", (Name("a"), Name("_"))),
        -16,
        Float(0x3F800000, 32),
        Name("%p", negated=True),
        Group("(", ()),
        Name("table", 4),
    ]


def test_a_path_is_no_comment():
    assert parse_module(HEAD + '.file 1 "/my dir//é;{.cu", 0, 0 // note\r\n').files == {1: "/my dir//é;{.cu"}


def test_inline_assembly_may_repeat_its_labels_and_names():
    loop = "{ .reg .pred p; AGAIN: @p bra AGAIN; }"
    assert not translate(f"{HEAD}.entry k() {{ {loop} {loop} ret; }}", "k").unsupported


@pytest.mark.parametrize(
    ("text", "words"),
    [
        (".entry other() { ret; }", "no kernel `k`"),
        (".entry k() { ret;", "ends inside"),
        (".entry k() {" + "{" * 5000, "nests more than"),
        (".entry k() { .local .b8 a[99999999]; }", "local memory"),
        (".entry k() { .shared .b8 a[99999999]; .reg .b32 r; mov.u32 r, a; }", None),
        (".entry k() { .reg .b32 %r<999999999>; frobnicate.u32 %r5; }", None),
        (".entry k() { .reg .b32 r; add.magic.u32 r, r, r; }", None),
        (".address_size 32\n", "64-bit"),
        (".global .b8 a" + " " * 100_000 + "b;", "cannot read"),  # once took cubic time
    ],
    ids=range(9),
)
def test_refusals(text, words):
    if words is None:
        assert len(translate(HEAD + text, "k").unsupported) == 1
    else:
        with pytest.raises(Unsupported, match=words):
            translate(HEAD + text, "k")


def mutants(seed, count):
    chance = random.Random(seed)
    cases = [Case(name, code, *rest) for name, code, *rest in fragments()]
    cases = [case for case in cases if len(case.code) < 1500]
    for _ in range(count):
        launch = suite.build([chance.choice(cases)])
        tokens = re.findall(r"[\w%$]+|\s+|.", launch.ptx)
        for _ in range(chance.randint(1, 3)):
            at = chance.choice([chance.randrange(len(tokens)), -chance.randint(1, 150)])
            tokens[at] = chance.choice(
                ["", chance.choice(JUNK), chance.choice(tokens), chance.choice(tokens[-150:])]
            )
        yield replace(launch, ptx="".join(tokens), seconds=0.2)


def test_damaged_ptx_is_translated_or_refused():
    translated = 0
    for launch in mutants(seed=1, count=400):
        with suppress(Unsupported):
            translated += bool(translate(launch.ptx, launch.entry).source)
    assert 100 < translated < 400


@pytest.mark.slow
def test_damaged_ptx_never_breaks_the_compiler_or_the_runner(cpu):
    for launch in mutants(seed=2, count=60):
        try:
            outcome = str(cpu.run(launch).faults)
        except Unsupported as error:
            outcome = str(error)
        assert not re.search("C compiler|CPU runner", outcome), launch.ptx
