import re
from collections.abc import Iterator

from kernpatch import Codemod, Context, Document, Example, Finding, Fix, Node, Outcome, Present, Refusal
from kernpatch.analysis.arms import arms_around, conditions_of
from kernpatch.analysis.calls import calls, is_plain
from kernpatch.analysis.divergence import divergence
from kernpatch.analysis.expressions import arguments, callee, last_name
from kernpatch.analysis.messages import shown, unseen
from kernpatch.analysis.symbols import Symbols

_LEGACY = ("__shfl", "__shfl_up", "__shfl_down", "__shfl_xor", "__any", "__all", "__ballot")
_WORDS = re.compile(rb"__(?:shfl|any|all|ballot)(?:_up|_down|_xor)?(?:_sync)?\b")
_OTHER_TARGETS = re.compile(r"HIP|ROCM|AMD|MUSA|MACA|CUDA(RT|CC)?_VER|__CUDACC_VER")


class WarpSync(Codemod):
    """Move legacy warp shuffles and votes to their `_sync` forms.

    `__shfl`, `__shfl_up`, `__shfl_down`, `__shfl_xor`, `__any`, `__all` and `__ballot` do not compile for Volta or
    later. Each gets `_sync` and the full mask, where every thread of the warp is seen to arrive.

    Under a condition, loop bound or early exit that depends on the thread, here or in a caller, a full mask is
    wrong. That is a finding: only the author knows which threads take part. Conditions that are the same for a
    whole warp (`threadIdx.x < 32`, `threadIdx.x / 32 == 0`) do not count. One that cannot be followed, such as a
    member, a parameter of a helper with no caller in sight or a loop macro from a library, does.

    ## Refusals

    - Code for HIP or an old toolkit: `.hip` files, `#if` arms that test for one, and arms beside one that has the
      `_sync` form.
    - A name that the project overloads or defines for itself.
    """

    name = "warp-sync"
    examples = (
        Example(
            before="__device__ float warp_sum(float v) {\n  for (int d = 16; d > 0; d /= 2) v += __shfl_down(v, d);\n"
            "  return v;\n}\n",
            after="__device__ float warp_sum(float v) {\n"
            "  for (int d = 16; d > 0; d /= 2) v += __shfl_down_sync(0xffffffff, v, d);\n  return v;\n}\n",
        ),
        Example(
            note="Only some threads vote.",
            unchanged="__global__ void flag(int* y, int n) {\n"
            "  if (threadIdx.x < n) y[0] = __any(y[threadIdx.x]);\n}\n",
            findings=1,
        ),
        Example(
            note="The HIP arm of a portable macro.",
            unchanged="#ifdef USE_ROCM\n#define SHUFFLE(v, d) __shfl_down(v, d)\n#else\n"
            "#define SHUFFLE(v, d) __shfl_down_sync(0xffffffff, v, d)\n#endif\n",
        ),
    )

    def wants(self, data: bytes) -> bool:
        return _WORDS.search(data) is not None

    def run(self, document: Document, context: Context) -> Iterator[Outcome]:
        yield from unseen(document, document.find_words(*_LEGACY))
        for alias in (it for it in document.macros if it.body and it.body.text in _LEGACY):
            yield Refusal(document.site(alias.body_span[0], f"the calls of `{alias.name}` need a mask"))
        if context.counting:
            modern = calls(document, *(f"{name}_sync" for name in _LEGACY))
            yield from (Present(document.site(call, "it has a mask")) for call in modern)
        for call in calls(document, *_LEGACY):
            name, given = last_name(call.field("function")), arguments(call)
            if (
                name is None
                or not given
                or not is_plain(call)
                or document.unparsed_in(call.start, call.start + 1)
            ):
                continue
            if reason := _reason_to_keep(call, context.project.index(Symbols)):
                yield Refusal(document.site(call, reason))
            elif cause := divergence(context.project, call):
                message = f"`{name.text}` needs a mask of the threads that reach it; a full mask may be wrong"
                why = cause.document.site(cause, f"`{shown(cause)}` may differ within a warp")
                yield Finding(document.site(call, message), (why,))
            else:
                edits = document.insert(name.end, "_sync"), document.insert(given[0].start, "0xffffffff, ")
                yield Fix(edits, (document.site(call, f"`{name.text}` does not compile for Volta or later"),))


def _reason_to_keep(call: Node, symbols: Symbols) -> str | None:
    document, name = call.document, callee(call)
    if document.path.endswith((".hip", ".maca", ".mu")):
        return "this vendor's warps may not have 32 threads"
    for conditional, own_arm in arms_around(document, call.start):
        others = (document.text(*arm.body) for arm in conditional.arms if arm is not own_arm)
        if _OTHER_TARGETS.search(conditions := conditions_of(conditional)) or any(
            f"{name}_sync" in o for o in others
        ):
            return f"it stands under `#if {conditions}`, for another vendor or an old toolkit"
    around = document.macro_at(call.start) or document.function_at(call.start)
    own = symbols.lookup(document, name)
    if own.macros or (own.functions and not symbols.lookup(document, f"{name}_sync").functions):
        return f"the project defines its own `{name}`"
    return f"it implements `{around.name}`" if around and around.name in (name, f"{name}_sync") else None
