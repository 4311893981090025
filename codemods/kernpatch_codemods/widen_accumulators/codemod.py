import re
from collections.abc import Iterator
from typing import Literal

import kernpatch
from kernpatch import Codemod, Context, Document, Example, Function, Outcome, listed

_REPEATS = ("for", "while", "[&", "[=")
_TRITON_WORDS = ("zeros", "zeros_like", "full", "float16", "bfloat16")
# These two spare the parsing of host code, so they must match whatever `on_device` accepts.
_DEVICE_MARK = re.compile(
    rb"__global__|__device__|(?:GLOBAL|KERNEL)_*+[\s\\]++[\w/#]|KOKKOS_INLINE|INLINE_\w*D(?:EV)?(?![A-Z])"
    rb"|(?:DEVICE|HD|DINLINE|D(?<![A-Z]D)(?:EV)?_\w*INLINE)(?![A-Za-z])\w*+(?<!_TYPE)(?<!_ID)[\s\\]*+[\w/#({]"
)
_MARKED_LAMBDA = re.compile(r"\]\s*+(?:[(<][^;{}]*?\)\s*+)?[\w#]")
_KERNEL = """\
__global__ void log_sum_exp(const float* x, float* out, int n) {
  %s peak = -INFINITY, sum = %s;
  for (int i = 0; i < n; ++i) {
    %s next = x[i] > peak ? x[i] : peak;
    sum = sum * %s(peak - next) + %s(x[i] - next);
    peak = next;
  }
  *out = peak + %s(sum);
}
"""
_HALF = """\
__global__ void total(const half* x, half* out, int n) {
  %s;
  for (int i = 0; i < n; ++i) sum += %s;
  *out = %s;
}
"""
_RUST = """\
fn total(x: &[f32]) -> f32 {
    let mut sum = 0.0%s;
    for i in 0..x.len() {
        sum += x[i]%s;
    }
    sum%s
}
"""
_TRITON = """\
import triton
import triton.language as tl

@triton.jit
def scores(q_ptr, k_ptr, v_ptr, out_ptr, n, BLOCK: tl.constexpr):
    at = tl.arange(0, BLOCK)[:, None] * BLOCK + tl.arange(0, BLOCK)[None, :]
    acc = tl.zeros((BLOCK, BLOCK), dtype=tl.%s)
    for i in range(n):
        q = tl.load(q_ptr + i * BLOCK * BLOCK + at)
        k = tl.load(k_ptr + i * BLOCK * BLOCK + at)
        acc += tl.dot(q, k, out_dtype=tl.%s)
    tl.store(out_ptr + at, tl.dot(%s, tl.load(v_ptr + at)))
"""


class WidenAccumulators(Codemod):
    """Give sums, products and running maxima a wider floating type.

    It finds the floating variables that carry a value across loop iterations (`+=`, `a = a * r + p`, `fmaf`,
    a running maximum; scalars and local arrays) and the locals computed from them that feed back into one.
    Loop counters stay, and so do temporaries that feed nothing and a maximum that meets no sum, which is exact
    as it is. Math calls on widened values become their double forms. A wider value is cast back where it would
    not compile, and where it is compared with a narrow result of the same sums.

    Left to itself, it changes the sums of device code that lose digits, and says which length causes that:

    - a sum in half or bfloat16 of more than four terms, also where a template is instantiated with one;
    - a float sum or product to which one thread adds some 500 terms or more. A length that is known only at
      run time counts as long, unless its name, an array or the launches show that it is short.

    A float sum stays if its result is rounded to half or only scores a candidate, if its terms are halves or
    quantised, if it is a tile of a matrix product, or if a launched block shares one row of many, as in a
    softmax: their errors average out. In a layer norm a warp is enough. State arrays, the bounds of a search and
    values that are iterated together stay too. A note gives the reason for each.

    With `function`, `variables` or `all`, every accumulator there changes, and `function` reaches host code. In
    Rust it works only on named functions, where `f32` sums become `f64`. In `@triton.jit` functions, an
    accumulator, a `tl.dot` or a `tl.sum` in half becomes float32, and a float32 one stays.

    Options:

    - `to`: `float` or `double`. By default half and bfloat16 go to float, and float goes to double. A
      widened half is marked with a comment, so that a second run leaves it. A template's type goes to
      double, unless `when` is given.
    - `variables`: widen exactly the variables with these names.
    - `all`: also widen the sums that are not seen to lose digits.
    - `shared`: also widen the shared arrays and shuffle helpers of a reduction, and the dynamic shared size
      at every launch site.
    - `math`: `narrow` leaves calls such as `expf` and `sqrtf` in float.
    - `when`: a constant condition on the function's template parameters, such as `sizeof(T) == 4`. Only the
      instantiations in which it holds get the wide type.

    It refuses a parameter, a vector or a struct, a variable whose address or reference escapes, one that a
    macro or inline assembly changes, and a template type that is also instantiated with an integer. It says
    where a float-only helper narrows the value again, and refuses a sum that one narrows in every turn.
    """

    name = "widen-accumulators"
    languages = ("cuda", "rust", "python")
    safety = "numerics"
    triggers = ("for", "while", "loop", "float", "double", "half", "template", "f32", "f64")
    examples = (
        Example(
            note="A running maximum, a sum, and the local between them",
            before=_KERNEL % ("float", "0.0f", "float", "expf", "expf", "logf"),
            after=_KERNEL % ("double", "0.0", "double", "exp", "exp", "log"),
        ),
        Example(
            note="Half goes to float, with its conversions",
            before=_HALF % ("half sum = 0", "x[i]", "sum"),
            after=_HALF
            % ("float sum = 0 /* widened from half */", "__half2float(x[i])", "__float2half(sum)"),
        ),
        Example(
            language="rust",
            note="A named Rust function",
            set={"function": "total"},
            before=_RUST % ("f32", "", ""),
            after=_RUST % ("f64", " as f64", " as f32"),
        ),
        Example(
            language="python",
            note="Triton: it is a half again where another dot needs one",
            before=_TRITON % ("float16", "float16", "acc"),
            after=_TRITON % ("float32", "float32", "acc.to(tl.float16)"),
        ),
        Example(
            note="A loop counter, and a temporary that feeds nothing",
            unchanged="""\
__global__ void ramp(float* out) {
  for (float t = 0.0f; t < 1.0f; t += 0.25f) {
    float y = t * t;
    *out++ = y;
  }
}
""",
        ),
        Example(
            note="A few terms, and a result that keeps only a half's digits",
            unchanged="""\
__global__ void pool(const float* x, float* near, half* far, int n) {
  float window = 0.0f, total = 0.0f;
  for (int i = 0; i < 9; ++i) window += x[i];
  for (int i = 0; i < n; ++i) total += x[i];
  *near = window;
  *far = __float2half(total);
}
""",
        ),
        Example(
            note="Its address escapes",
            unchanged="""\
__global__ void total(const float* x, float* out, int n) {
  float sum = 0.0f;
  for (int i = 0; i < n; ++i) sum += x[i];
  store(out, &sum);
}
""",
        ),
    )

    class Options(kernpatch.Options, frozen=True):
        to: Literal["float", "double", "f64"] | None = None
        variables: str | tuple[str, ...] = ()
        shared: bool = False
        all: bool = False
        math: Literal["wide", "narrow"] = "wide"
        when: str | None = None

        def __post_init__(self) -> None:
            if self.when and self.shared:
                raise ValueError("`when` does not go with `shared`")

    options: Options

    def run(self, document: Document, context: Context) -> Iterator[Outcome]:
        from kernpatch.analysis.control import head_words
        from kernpatch.analysis.ctype import DOUBLE, FLOAT
        from kernpatch.analysis.host.triton import is_kernel
        from kernpatch_codemods.widen_accumulators.choose import Settings
        from kernpatch_codemods.widen_accumulators.outcomes import unnamed_helpers, widen
        from kernpatch_codemods.widen_accumulators.rust import widen_rust
        from kernpatch_codemods.widen_accumulators.triton import widen_triton

        to, names, named = self.options.to, listed(self.options.variables), bool(context.functions)
        every = named or bool(names) or self.options.all
        if document.language == "rust":
            for function in document.functions if named and to != "float" else ():
                if context.selects(function):
                    yield from widen_rust(function, names, context.counting)
            return
        if document.language == "python":
            marks = (*_TRITON_WORDS, "float32") if context.counting else _TRITON_WORDS
            for function in document.functions_with(*marks) if b"jit" in document.source.data else ():
                if is_kernel(context.project, function) and context.selects(function):
                    yield from widen_triton(function, context, names, to not in (None, "float"), every)
            return
        if not named and not _DEVICE_MARK.search(document.source.data, *document.span):
            return
        wanted = to and (FLOAT if to == "float" else DOUBLE)
        settings = Settings(
            wanted, names, self.options.shared, every, named, self.options.math == "narrow", self.options.when
        )
        words = (*_REPEATS, "float", "double", "__shared__") if settings.shared else _REPEATS
        for function in document.functions_with(*names, *words, *head_words(document)):
            if context.selects(function) and (named or _has_device_code(function)):
                yield from widen(function, context, settings)
        for function in document.functions if named and not names else ():
            if context.selects(function):
                yield from unnamed_helpers(function, context, settings)


def _has_device_code(function: Function) -> bool:
    from kernpatch.analysis.text import body_code

    if function.on_device or not _MARKED_LAMBDA.search(body_code(function)):
        return function.on_device
    return any(node.document.on_device(node.end - 1) for node in function.body.find("lambda_expression"))
