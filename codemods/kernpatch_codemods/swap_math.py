from collections.abc import Iterator
from typing import Annotated, Literal

from msgspec import Meta

import kernpatch
from kernpatch import Codemod, Context, Document, Example, Fix, Outcome, Present, Refusal
from kernpatch.analysis.calls import swappable_calls
from kernpatch.analysis.expressions import callee, last_name
from kernpatch.analysis.facts import facts
from kernpatch.analysis.mathlib import FAST_FORMS
from kernpatch.analysis.symbols import Symbols

_SOFTPLUS = "__device__ float softplus(float x) { return %s(1.0f + %s(x)) * %s(-x); }\n"


class SwapMath(Codemod):
    """Use the fast or the precise form of a math function, in single calls of device code.

    The pairs are `expf`, `exp10f`, `logf`, `log2f`, `log10f`, `sinf`, `cosf`, `tanf` and `powf` with their
    intrinsics, `__fdiv_rn` with `__fdividef`, and `__frsqrt_rn` with `rsqrtf`. The fast forms lose digits on large
    arguments, and `__powf` takes no negative base. Under `--use_fast_math`, both forms of the first nine are fast.

    Options:

    - `to`: `fast` or `precise`.
    - `call`: only this function, by either name.
    - `nth`: only that call of it in each function, counted from 1 over both forms.

    It refuses a name that the project defines for itself, and a function that also runs on the host.
    """

    name = "swap-math"
    safety = "numerics"
    triggers = tuple(it.removeprefix("__") for pair in FAST_FORMS.items() for it in pair)
    examples = (
        Example(
            set={"to": "fast", "call": "expf", "nth": 2},
            before=_SOFTPLUS % ("logf", "expf", "expf"),
            after=_SOFTPLUS % ("logf", "expf", "__expf"),
        ),
        Example(
            set={"to": "precise"},
            before=_SOFTPLUS % ("__logf", "__expf", "expf"),
            after=_SOFTPLUS % ("logf", "expf", "expf"),
        ),
        Example(set={"to": "fast"}, unchanged="float decay(float x) { return expf(-x); }\n"),
    )

    class Options(kernpatch.Options, frozen=True):
        to: Literal["fast", "precise"] = "precise"
        call: str | None = None
        nth: Annotated[int, Meta(ge=1)] | None = None

        def __post_init__(self) -> None:
            if self.call and self.call not in (*FAST_FORMS, *FAST_FORMS.values()):
                raise ValueError(f"`call` takes one of {', '.join(FAST_FORMS)}, or its fast form")

    options: Options

    def run(self, document: Document, context: Context) -> Iterator[Outcome]:
        for function in document.functions_with(*FAST_FORMS, *FAST_FORMS.values()):
            found = swappable_calls(function) if function.on_device and context.selects(function) else {}
            for (precise, nth), call in found.items():
                forms, name = (precise, FAST_FORMS[precise]), last_name(call.field("function"))
                if not name or self.options.call not in (None, *forms) or self.options.nth not in (None, nth):
                    continue
                wanted = forms[self.options.to == "fast"]
                own = (context.project.index(Symbols).lookup(document, it) for it in forms)
                scopes = facts(context.project, function).scopes
                if callee(call) == wanted:
                    yield Present(document.site(call, f"it is `{wanted}`"))
                elif scopes.variable(name) or any(it.functions or it.macros for it in own):
                    yield Refusal(
                        document.site(call, f"the project defines its own `{precise}` or `{forms[1]}`")
                    )
                elif function.space == "both" and wanted.startswith("__"):
                    yield Refusal(
                        document.site(call, f"its function also runs on the host, which has no `{wanted}`")
                    )
                else:
                    site = document.site(call, f"`{name.text}` becomes the {self.options.to} `{wanted}`")
                    yield Fix((document.replace(name, wanted),), (site,))
