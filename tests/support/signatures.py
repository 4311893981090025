"""For tests of `change-signature`. In their code, `«old¦new»` marks what it changes."""

import re

from kernpatch.testing import assert_rewrites, assert_unchanged

STEP = "change-signature"
ADD = {"add": "float by", "value": "1.0f"}
KERNEL = 'extern "C" __global__ void k(%s) { y[0] = 1; }\n'
PLAIN = KERNEL % "float* y, int n"
ADDED = KERNEL % "float* y, int n«¦, float by»"
REMOVED = KERNEL % "float* y«, int n¦»"
SWAPPED = KERNEL % "«float* y, int n¦int n, float* y»"
WIDENED = KERNEL % "float* y, «int¦size_t» n"


def version(files, side):
    files = {"k.cu": files} if isinstance(files, str) else files
    return {path: re.sub(r"(?s)«(.*?)¦(.*?)»", rf"\{side}", text) for path, text in files.items()}


def changes(files, function="k", **options):
    step = {"codemod": STEP, "function": function, "with": options}
    assert_rewrites(step, version(files, 1), version(files, 2))


def refuses(files, reason, function="k", **options):
    assert_unchanged(
        {"codemod": STEP, "function": function, "with": options}, version(files, 1), refused=reason
    )


def host(body):
    return f"void run(float* y, int n, size_t big) {{\n  {body}\n}}\n"
