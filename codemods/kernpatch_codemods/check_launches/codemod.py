import re
from collections.abc import Iterator

from kernpatch import (
    CannotEdit,
    Codemod,
    Context,
    Document,
    Edit,
    Example,
    Fix,
    Node,
    OptionError,
    Options,
    Outcome,
    Present,
    add_import,
    insert_after,
)
from kernpatch.analysis.calls import (
    LAUNCH,
    call_of,
    is_plain,
    launch_calls,
    launch_offsets,
    macro_uses,
    name_at,
)
from kernpatch.analysis.checks import LAST_ERROR, RUNTIME_CALL
from kernpatch.analysis.cleanup import is_last_resort, must_not_throw
from kernpatch.analysis.dropped import is_lost, why_dropped, why_left
from kernpatch.analysis.expressions import callee
from kernpatch.analysis.last_error import Fate, fate, name_of
from kernpatch.analysis.messages import refusal, unseen
from kernpatch_codemods.check_launches.macros import Check, Checks, contract_of

_CALLED = re.compile(rf"{RUNTIME_CALL}(?=\s*\()".encode())
_RELEASES = re.compile(r"Synchronize|Free|Destroy|Unregister|Unmap|Unbind|Close|Reset")
_NO_CHECK = (
    "no error-check macro is within reach of this file; name one with the options `macro` and `include`"
)
_MACRO = "#define CUDA_CHECK(call) report((call), __FILE__, __LINE__)\nvoid report(cudaError_t, const char*, int);\n"


class CheckLaunches(Codemod):
    """Check for errors after each kernel launch, and around each CUDA status that is thrown away.

    A launch that fails reports nothing by itself; the error surfaces at some later call, or never. This adds
    `MACRO(cudaGetLastError());` after a launch and wraps calls such as `cudaMemcpy(...);`.

    It uses the check that the function uses, else the one that the file uses most, else one that the file defines
    or includes (the commonest in its folder), else PyTorch's `C10_CUDA_CHECK` in a file written against ATen.
    Failing those, it includes a header of the project's that
    has one, if that lies beside the file or its other headers, holds no kernel, needs no further library and
    redefines nothing. A file that reports by throwing gets no check that exits, unless it uses that one already.
    A macro made for launches is preferred after them. One that returns from its caller is used only in functions
    that use it already, or have the same result type and return no computed number.

    A check is passed over if it does nothing about a failure in some build, or if only some builds can see it.

    An error stays until it is read, so one check serves all the launches before it. A launch is left as it is if the
    last error is read later in its function, or after each call of that function, in any file and also through
    a parameter that it is passed as. A checked synchronisation is not enough: it does not report a launch that never
    started. `cudaGetDevice` needs no check if a checked call follows, since that fails too. Nor do the version
    queries.

    A launch with an empty grid fails too. If a size can be 0, return early for it, or the new check reports it.

    ## Options

    - `macro`: the check to use, such as `CUDA_CHECK`.
    - `include`: the header that defines it, such as `"common.cuh"`; added to each changed file.
    - `statuses` (default true): false checks launches only.

    ## Refusals

    - No check is within reach. None is made up: whether to exit, throw or log is the project's decision.
    - A function that is `extern "C"` or returns a `cudaError_t`, where the only check throws (or, for the second,
      exits) and no such function of the file uses it.
    - A query for an attribute whose variable has a default to fall back on.
    - A launch whose error one caller handles and another does not: a check would take it from the first.
    - Clean-up after a failure or at exit, where a second error would hide the first; also in a function or macro
      that is used for that.
    - Hints, which fail where a system lacks them: `cudaMemAdvise`, `cudaMemPrefetchAsync` and the profiler's calls.
    - A call that names a variable of the macro's own, or that an `#if` splits.
    - A bare `cudaGetLastError();`, and the call or launch before it: it may clear an error on purpose.
    - An allocation or device count whose result is tested next, and calls whose errors are routine
      (`cudaStreamQuery`, `cudaEventQuery`, enabling peer access).
    - Device code, destructors, deleters and `noexcept` functions, where a check that throws or exits does not belong.
    """

    name = "check-launches"
    triggers = ("<<<", "cuda")
    safety = "unsafe"
    examples = (
        Example(
            before=_MACRO
            + "void run(float* y, int n) {\n  cudaMemset(y, 0, n);\n  if (n) fill<<<n, 32>>>(y);\n}\n",
            after=_MACRO + "void run(float* y, int n) {\n  CUDA_CHECK(cudaMemset(y, 0, n));\n"
            "  if (n) { fill<<<n, 32>>>(y); CUDA_CHECK(cudaGetLastError()); }\n}\n",
        ),
        Example(
            note="One check after the branches covers both launches.",
            unchanged=_MACRO + "void run(float* y, int n) {\n  if (n > 1) big<<<n, 32>>>(y);\n"
            "  else small<<<1, 32>>>(y);\n  CUDA_CHECK(cudaGetLastError());\n}\n",
        ),
        Example(
            note="The error is cleared on purpose.",
            unchanged=_MACRO
            + "void probe(int* count) {\n  cudaGetDeviceCount(count);\n  cudaGetLastError();\n}\n",
        ),
    )

    class Options(Options, frozen=True):
        macro: str | None = None
        include: str | None = None
        statuses: bool = True

    def __init__(self, options: Options | None = None) -> None:
        super().__init__(options)
        if self.options.macro is not None and not re.fullmatch(r"[A-Za-z_][\w:]*", self.options.macro):
            raise OptionError("`macro` is the bare name of a macro or function that takes a status", "macro")

    def wants(self, data: bytes) -> bool:
        return bool(LAUNCH.search(data) or (self.options.statuses and _CALLED.search(data)))

    def run(self, document: Document, context: Context) -> Iterator[Outcome]:
        yield from unseen(document, launch_offsets(document))
        sites = [(call, self._launch) for call, _ in launch_calls(document)]
        for call in _runtime_calls(document, wrapped_too=context.counting) if self.options.statuses else ():
            if _is_statement(call):
                sites.append((call, self._status))
            elif call.parent and call.parent.kind == "argument_list" and callee(call) not in LAST_ERROR:
                yield Present(document.site(call, "its status is checked"))
        checks = Checks(document, context.project)
        for call, mend in sites:
            try:
                yield from mend(call, checks) if context.selects_at(document, call.start) else ()
            except CannotEdit as error:
                yield refusal(call, error)

    def _launch(self, call: Node, checks: Checks) -> Iterator[Outcome]:
        document = call.document
        macro = document.macro_at(call.start)
        uses = macro_uses(checks.project, document, macro.name) if macro else []
        whole = _with_dispatch(call, checks)
        end = fate(checks.project, call)
        if reason := why_left(checks.project, end):
            raise CannotEdit(reason)
        if end.lost is None:
            yield Present(document.site(call, f"`{name_of(end.readers[0])}` reads its error"))
            return
        if not _is_statement(whole):
            raise CannotEdit("the launch is part of a larger expression")
        if _is_whole_macro(whole) and not all(_is_statement(use) for use in uses):
            raise CannotEdit("the macro that launches it is used inside an expression")
        check = self._choose(whole, checks, launch=True)
        text = check.launch or f"{check.name}(cudaGetLastError())"
        edits = [*insert_after(whole, f"{text};"), *_include(call, check)]
        yield Fix(tuple(edits), (document.site(call, f"{_unread(call, end)}: added `{text}`"),))

    def _status(self, call: Node, checks: Checks) -> Iterator[Outcome]:
        document, name = call.document, callee(call)
        if _is_whole_macro(call) or checks.symbols.lookup(document, name).functions:
            return  # a macro whose value its users may check, or the project's own function
        if reason := why_dropped(checks.project, call):
            raise CannotEdit(reason)
        if not is_lost(checks.project, call):
            return
        check = self._choose(call, checks, launch=False)
        around = document.macro_at(call.start) or document.function_at(call.start)
        if not check.takes_status or (
            around and (around.name == check.name or f"{around.name}(" in check.reaches)
        ):
            return  # the check itself, or the clean-up that it calls
        if hidden := check.hides & {node.text for node in call.find("identifier")}:
            raise CannotEdit(
                f"`{check.name}` has a variable `{min(hidden)}` of its own, which would hide this one"
            )
        if document.directives_in(call.start, call.end) and not document.macro_at(call.start):
            raise CannotEdit("a directive stands in the call, and may not stand in a macro's argument")
        message = f"the status of `{name}` was thrown away: wrapped in `{check.name}`"
        yield Fix((*_wrap(call, check), *_include(call, check)), (document.site(call, message),))

    def _choose(self, call: Node, checks: Checks, *, launch: bool) -> Check:
        document = call.document
        if document.on_device(call.start):
            raise CannotEdit("it is in device code, where the host's error check cannot run")
        if must_not_throw(call):
            raise CannotEdit(
                "it is in a destructor, deleter or noexcept function, where a check must not throw"
            )
        if not launch and _RELEASES.search(callee(call)) and is_last_resort(checks.project, call):
            raise CannotEdit("it cleans up after a failure or at exit, where a check would hide the cause")
        if self.options.macro:
            return checks.named(self.options.macro, self.options.include)
        if check := checks.best(call, launch=launch):
            return check
        if idle := checks.idle:
            raise CannotEdit(f"`{idle}` does nothing about a failure in some build, and {_NO_CHECK}")
        if foreign := checks.foreign(call):
            raise CannotEdit(
                f"its function {contract_of(call)}, which `{foreign}` does not suit; name a check with `macro`"
            )
        raise CannotEdit(_NO_CHECK)


def _runtime_calls(document: Document, *, wrapped_too: bool) -> Iterator[Node]:
    """Most calls are plainly arguments or values, and their functions need not be parsed."""
    data = document.source.data
    for found in _CALLED.finditer(data, *document.span):
        start = found.start()
        if wrapped_too or not data[max(0, start - 2) : start].rstrip(b" ").endswith((b"(", b"=")):
            name = name_at(document, start)
            if name and (call := call_of(name)) and is_plain(call):
                yield call


def _wrap(call: Node, check: Check) -> list[Edit]:
    document, statement = call.document, call.parent
    assert statement is not None
    if not (check.needs_braces and document.head_before(statement.start)):
        return [document.insert(call.start, f"{check.name}("), document.insert(call.end, ")")]
    closing = document.insert(call.end, ")"), document.insert(statement.end, " }")
    return [document.insert(call.start, f"{{ {check.name}("), *closing]


def _include(call: Node, check: Check) -> list[Edit]:
    header = check.include
    if header and header[0] not in '#<"':
        header = f'"{header}"'
    return add_import(call.document, header, at=call, cuda=True) if header else []


def _with_dispatch(launch: Node, checks: Checks) -> Node:
    """The launch, or the `DISPATCH(type, k<T><<<g, b>>>(x))` that takes it as an argument."""
    node = launch
    while (holder := node.parent) and holder.kind in ("argument_list", "parenthesized_expression"):
        outer = holder.parent if holder.kind == "argument_list" else holder
        if outer is None or (outer is not holder and not checks.may_be_macro(callee(outer))):
            break
        node = outer
    return node


def _is_whole_macro(call: Node) -> bool:
    return call.parent is not None and call.parent.kind == "macro_body"


def _is_statement(call: Node) -> bool:
    return call.parent is not None and call.parent.kind in ("expression_statement", "macro_body")


def _unread(launch: Node, end: Fate) -> str:
    assert end.lost is not None
    own, last = name_of(launch), name_of(end.lost)
    if end.readers:
        return f"nothing reads this launch's error when it comes from `{last}`"
    return f"nothing reads this launch's error in `{own}`" + (
        f" or its callers, up to `{last}`" if last != own else ""
    )
