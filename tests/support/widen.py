"""Short ways to state what widen-accumulators does to the body of a kernel."""

from textwrap import dedent, indent

from kernpatch.testing import assert_rewrites, assert_unchanged

STEP = "widen-accumulators"
HEADERS = "#include <cuda_fp16.h>\n#include <cuda_bf16.h>\n"
LOOP = "for (int i = 0; i < n; ++i)"


def kernel(body, before="", element="float"):
    """`LOOP` in the body stands for a loop over `i`. With `element="T"` it is a template."""
    template = "template <typename T>\n" if element == "T" else ""
    lines = indent(dedent(body).strip().replace("LOOP", LOOP), "  ")
    head = f"__global__ void k(const {element}* x, {element}* out, int n, float r)"
    return f"{dedent(before).lstrip()}{template}{head} {{\n{lines}\n}}\n"


def sides(marked):
    """The text before and after, from one that has each change as «old→new»."""
    pieces = marked.replace("»", "«").split("«")
    return tuple(
        "".join(piece.split("→")[side] if at % 2 else piece for at, piece in enumerate(pieces))
        for side in (0, 1)
    )


def rewrites(marked, **settings):
    return assert_rewrites(STEP, *sides(marked), **settings)


def stays(code, refused=None, **settings):
    result = assert_unchanged(STEP, code, refused=refused, **settings)
    assert refused or not result.skipped
    return result
