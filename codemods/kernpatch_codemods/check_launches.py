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
from kernpatch.analysis.expressions import arguments, callee
from kernpatch_codemods._checks.flow import following
from kernpatch_codemods._checks.macros import Check, Checks
from kernpatch_codemods._code import callers, calls, code_of, is_plain, launches, refusal, unseen

_RUNTIME_CALL = re.compile(
    rb"\bcuda(?:Malloc|Free|Mem(?:cpy|set|Get|Pool|Prefetch|Advise|Range)|Device[A-Z]|Stream[A-Z]|Event[A-Z]"
    rb"|[SG]etDevice|GetSymbol|GetLastError|PeekAtLastError|Func[SG]et|Graph|Host(?:Alloc|Reg|Unreg|Get)|Launch"
    rb"|Occupancy|Ipc|(?:Unb|B)indTexture|(?:Create|Destroy)(?:Texture|Surface)Object|PointerGet|Profiler"
    rb"|Thread(?:Sync|Exit)|(?:Driver|Runtime)GetVersion)\w*"
)
_ROUTINE_ERRORS = (
    "cudaStreamQuery",
    "cudaEventQuery",
    "cudaDeviceEnablePeerAccess",
    "cudaDeviceDisablePeerAccess",
)
_BARE_READ = re.compile(r"(\(\s*void\s*\))?\s*cuda(GetLastError|PeekAtLastError)\s*\(\s*\)\s*;?\s*")
_NO_CHECK = "no error-check macro is defined or included here; name one with the option `macro`"
_MACRO = "#define CUDA_CHECK(call) report((call), __FILE__, __LINE__)\nvoid report(cudaError_t, const char*, int);\n"


class CheckLaunches(Codemod):
    """Check for errors after each kernel launch, and around each CUDA status that is thrown away.

    A launch that fails reports nothing by itself; the error surfaces at some later call, or never. This adds
    `MACRO(cudaGetLastError());` after a launch and wraps calls such as `cudaMemcpy(...);`.

    It uses the check that the file uses most, else one that the file defines or includes, else PyTorch's
    `C10_CUDA_CHECK` in a file written against ATen. A macro made for launches is preferred after them. One that
    returns from its caller is used only in functions that use it already.

    A launch counts as checked if the last error is read before the next launch, also after the `if`, `switch` or
    dispatch macro around it.

    ## Options

    - `macro`: the check to use, such as `CUDA_CHECK`.
    - `include`: the header that defines it, such as `"common.cuh"`; added to each changed file.
    - `statuses` (default true): false checks launches only.

    ## Refusals

    - No check is visible in the file.
    - A bare `cudaGetLastError();`, and the call or launch before it: it may clear an error on purpose.
    - An allocation whose pointer is tested next, and calls whose errors are routine
      (`cudaStreamQuery`, `cudaEventQuery`, enabling peer access).
    - Device code, destructors and `noexcept` functions, where a check that throws or exits does not belong.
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
        return b"<<<" in data or (
            self.options.statuses and b"cuda" in data and bool(_RUNTIME_CALL.search(data))
        )

    def run(self, document: Document, context: Context) -> Iterator[Outcome]:
        names = {name.decode() for name in _RUNTIME_CALL.findall(document.source.data, *document.span)}
        found = list(calls(document, *names)) if self.options.statuses else []
        started = [call for call, _ in launches(document)]
        yield from unseen(document, document.find_words("<<<"))
        bare = [call for call in found if _is_statement(call) and is_plain(call)]
        if context.counting:
            wrapped = (
                c for c in found if c.parent and c.parent.kind == "argument_list" and "Error" not in callee(c)
            )
            yield from (Present(document.site(call, "its status is checked")) for call in wrapped)
        if not started and not bare:
            return
        checks = Checks(document, context.project)
        for call in (*started, *bare):
            if context.selects_at(document, call.start):
                try:
                    yield from self._launch(call, checks) if call in started else self._status(call, checks)
                except CannotEdit as error:
                    yield refusal(call, error)

    def _launch(self, call: Node, checks: Checks) -> Iterator[Outcome]:
        document = call.document
        macro = document.macro_at(call.start)
        uses = callers(checks.project, document, macro.name) if macro else []
        if _is_checked(call, checks) or (uses and all(_is_checked(use, checks) for use in uses)):
            yield Present(document.site(call, "the launch is checked"))
            return
        if not _is_statement(call):
            raise CannotEdit("the launch is part of a larger expression")
        if call.parent and call.parent.kind == "macro_body" and not all(map(_is_statement, uses)):
            raise CannotEdit("the macro that launches it is used inside an expression")
        check = self._choose(call, checks, launch=True)
        text = check.launch or f"{check.name}(cudaGetLastError())"
        edits = [*insert_after(call, f"{text};"), *self._include(call, check)]
        yield Fix(tuple(edits), (document.site(call, f"a failed launch would go unnoticed: added `{text}`"),))

    def _status(self, call: Node, checks: Checks) -> Iterator[Outcome]:
        document, name = call.document, callee(call)
        macro, function = document.macro_at(call.start), document.function_at(call.start)
        own = checks.symbols.lookup(document, name)
        if own.functions or (macro and call.parent and call.parent.kind == "macro_body"):
            return  # the project's own function, or a macro whose value its users may check
        if name in ("cudaGetLastError", "cudaPeekAtLastError"):
            raise CannotEdit(f"a bare `{name}()` may be clearing an error on purpose")
        if name in _ROUTINE_ERRORS:
            raise CannotEdit(f"`{name}` returns errors in normal use")
        if (after := next(following(call), None)) and re.search("cuda(GetLast|PeekAtLast)Error", after.text):
            if _BARE_READ.fullmatch(after.text):
                raise CannotEdit("the `cudaGetLastError()` after it may be clearing its error on purpose")
            return
        result = (
            arguments(call)[0].text.rpartition("&")[2]
            if name.startswith("cudaMalloc") and arguments(call)
            else ""
        )
        tested = after.field("condition") if after and after.kind == "if_statement" else None
        if result and tested and re.search(rf"\b{re.escape(result)}\b", tested.text):
            raise CannotEdit(f"the code after it handles a failure by testing `{result}`")
        check = self._choose(call, checks, launch=False)
        if (around := macro or function) and around.name in (check.name, *check.reaches):
            return  # the check itself, or the clean-up that it calls
        statement = call.parent
        assert statement is not None
        unbraced = (
            statement.role in ("consequence", "body")
            or getattr(statement.parent, "kind", "") == "else_clause"
        )
        braces = check.needs_braces and unbraced
        edits = [
            document.insert(call.start, "{ " * braces + f"{check.name}("),
            document.insert(call.end, ")"),
        ]
        edits += [document.insert(statement.end, " }")] * braces
        message = f"the status of `{name}` was thrown away: wrapped in `{check.name}`"
        yield Fix((*edits, *self._include(call, check)), (document.site(call, message),))

    def _choose(self, call: Node, checks: Checks, *, launch: bool) -> Check:
        document = call.document
        if document.on_device(call.start):
            raise CannotEdit("it is in device code, where the host's error check cannot run")
        function = document.function_at(call.start)
        head = document.text(function.node.start, function.body.start) if function else ""
        if re.search(r"~\s*\w+\s*\(|\bnoexcept\b(?!\s*\(\s*false)", head):
            raise CannotEdit("it is in a destructor or a noexcept function, where a check must not throw")
        if self.options.macro:
            return checks.named(self.options.macro, self.options.include)
        check = (checks.after_launch(call) if launch else None) or checks.best(call)
        if check is None:
            raise CannotEdit(_NO_CHECK)
        return check

    @staticmethod
    def _include(call: Node, check: Check) -> list[Edit]:
        header = check.include
        if header and not header.startswith("#"):
            header = f"#include {header}" if header[0] in '<"' else f'#include "{header}"'
        return add_import(call.document, header, at=call) if header else []


def _is_statement(call: Node) -> bool:
    return call.parent is not None and call.parent.kind in ("expression_statement", "macro_body")


def _is_checked(launch: Node, checks: Checks) -> bool:
    for statement in following(launch):
        code = code_of(launch.document, statement.start, statement.end)
        if _BARE_READ.fullmatch(code):
            raise CannotEdit("the bare `cudaGetLastError()` after it may be clearing its error on purpose")
        code, launches_again, _ = code.partition("<<<")
        if checks.reads_last_error(code):
            return True
        if launches_again:
            break
    return False
