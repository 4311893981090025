from collections import defaultdict
from collections.abc import Iterable, Iterator

from kernpatch import Codemod, Context, Document, Example, Finding, Fix, Node, Outcome, Project, Remark, Site
from kernpatch.analysis.dynamic_shared import declares_dynamic_shared
from kernpatch.analysis.kernels import Kernel, kernels_in
from kernpatch.analysis.launches import (
    Launch,
    host_files,
    kernels_of,
    launches_by_address,
    launches_in,
    launches_without_shared,
    may_launch_by_address,
)
from kernpatch.analysis.macros import Units
from kernpatch.analysis.shared_need import needs_shared
from kernpatch.retyping.arguments import conversion, describe
from kernpatch_codemods.launch_contract.arguments import Mismatch, compare
from kernpatch_codemods.launch_contract.loading import Loading, builds_source

_SCALE = """\
import cupy as cp

scale = cp.RawKernel(r'''
extern "C" __global__ void scale(float* x, float by, int n) {
    if (threadIdx.x < n) x[threadIdx.x] *= by;
}''', "scale")
x = cp.ones(32, dtype=cp.float32)
"""
_REVERSE = """\
__global__ void reverse(float* x) {
    extern __shared__ float tile[];
    tile[threadIdx.x] = x[threadIdx.x];
    __syncthreads();
    x[threadIdx.x] = tile[blockDim.x - 1 - threadIdx.x];
}
"""


class LaunchContract(Codemod):
    """Check cudarc, CuPy and `cudaLaunchKernel` launches against the kernels that they launch.

    No compiler compares a kernel's signature with a launch in Rust or Python, or with an array of arguments
    in C++. This does, over the whole repository, whether you name the kernel's file or the launcher's. Each
    finding shows both places. It follows a project's own loaders, caches, launch helpers and macros; name
    those that it cannot read under `wrappers` in the configuration.

    It reports:

    - too few or too many arguments;
    - an integer narrower than its parameter, a float of another width, or one kind for the other;
    - a float or a short integer for a pointer, and a buffer for such a number;
    - a buffer whose element type is not the kernel's;
    - a kernel name that does not exist, is in another module, or is not `extern "C"`;
    - a kernel that needs `extern __shared__` memory and is launched with none, from C++ too.

    It fixes what has one right answer: it converts a narrow integer, a float of the wrong width or a bare
    literal to the parameter's type, and adds a missing `extern "C"`. It does not convert when the launch
    has another fault, or when two arguments look swapped. An integer that is wider than its parameter
    works for small values, and gets a remark.

    A launch whose arguments cannot be counted, as when a loop pushes them, gets a remark. It is silent
    where syntax does not decide a type: generic types, structs, `long`, and a variable whose type comes
    from other uses.
    """

    name = "launch-contract"
    languages = ("cuda", "rust", "python")
    examples = (
        Example(
            language="python",
            note="A Python float arrives as 64 bits, and the kernel would read 0.",
            before=_SCALE + "scale((1,), (32,), (x, 1.5, 32))\n",
            after=_SCALE + "scale((1,), (32,), (x, cp.float32(1.5), 32))\n",
        ),
        Example(
            language="python",
            note="An argument is missing. Which value it should have is not known.",
            unchanged=_SCALE + "scale((1,), (32,), (x, cp.float32(1.5)))\n",
            findings=1,
        ),
        Example(
            language="python",
            note="The type of `by` is not known.",
            unchanged=_SCALE + "def run(by):\n    scale((1,), (32,), (x, by, 32))\n",
            findings=0,
        ),
        Example(
            note="`tile` gets no bytes.",
            unchanged=_REVERSE + "void run(float* x) { reverse<<<1, 64>>>(x); }\n",
            findings=1,
        ),
        Example(
            unchanged=_REVERSE + "void run(float* x) { reverse<<<1, 64, 64 * sizeof(float)>>>(x); }\n",
            findings=0,
        ),
    )

    def run(self, document: Document, context: Context) -> Iterable[Outcome]:
        project = context.project
        data, hosts = document.source.data, host_files(project)
        if hosts and (
            document.path in hosts
            or b"__global__" in data
            or b"__shared__" in data
            or kernels_in(project, document.path)
        ):
            yield from project.index(_across_languages).get(document.path, ())
        if document.source.language == "cuda":
            yield from _within_cuda(project, document)
            yield from _argument_arrays(project, document)


def _within_cuda(project: Project, document: Document) -> Iterator[Finding]:
    """C++ checks arguments itself, but not the size of shared memory."""
    unit = project.index(Units).of(document)
    if not any(map(declares_dynamic_shared, unit.visible)):
        return
    for kernel in (kernel for seen in unit.visible for kernel in kernels_in(project, seen.document.path)):
        own = kernel.document is document
        if (own or unit.holds(kernel.name)) and needs_shared(kernel):
            for launch in launches_without_shared(project, kernel, None if own else unit):
                if own or document.path in _paths(launch):
                    yield from _no_bytes(launch, kernels_of(project, launch))


def _argument_arrays(project: Project, document: Document) -> Iterator[Outcome]:
    """The C++ launches that pass an array of addresses, if they or their kernels are in this file."""
    unit = project.index(Units).of(document)
    launches = [*launches_in(project, document.path)] if may_launch_by_address(unit) else []
    for kernel in kernels_in(project, document.path):
        launches += launches_by_address(project, kernel)
    arrays = [it for it in launches if it.document.language == "cuda" and not it.is_checked]
    for concerned, outcome in _launch_outcomes(project, arrays):
        if document.path in concerned:
            yield outcome


def _across_languages(project: Project) -> dict[str, list[Outcome]]:
    """Every outcome for Rust and Python launches, under each file that it concerns."""
    found: dict[str, list[Outcome]] = defaultdict(list)
    launches = [launch for path in host_files(project) for launch in launches_in(project, path)]
    for paths, outcome in (*Loading(project).check(), *_launch_outcomes(project, launches)):
        for path in paths:
            found[path].append(outcome)
    return found


def _launch_outcomes(project: Project, launches: Iterable[Launch]) -> Iterator[tuple[set[str], Outcome]]:
    sites: dict[Node, list[tuple[Launch, list[Kernel]]]] = defaultdict(list)
    for launch in launches:
        kernels, path = kernels_of(project, launch), launch.document.path
        if launch.document.language == "cuda":
            kernels = kernels if len({len(kernel.parameters) for kernel in kernels}) == 1 else []  # overloads
        elif builds_source(project, path):
            kernels = [kernel for kernel in kernels if kernel.document.path == path]
        sites[launch.listed_at].append((launch, kernels))
    wanted: dict[Node, set[object]] = defaultdict(set)  # an argument may go to several kernels
    for launch, kernels in (pair for pairs in sites.values() for pair in pairs):
        for position, argument in enumerate(launch.arguments or ()):
            types = [k.parameters[position].type if position < len(k.parameters) else None for k in kernels]
            if argument.node:
                wanted[argument.node].update(types or [None])
    for pairs in sites.values():
        paths = {path for launch, kernels in pairs for path in (*_paths(launch), *_homes(kernels))}
        tied = [(launch, kernels) for launch, kernels in pairs if kernels]
        # A condition may rule out some of a site's names, but not all.
        all_wrong = all(kernels and any(compare(launch, kernels[0])) for launch, kernels in pairs)
        judged = [(launch, kernels) for launch, kernels in tied if launch.certain or all_wrong]
        if tied and all(launch.arguments is None for launch, _ in tied):
            (launch, kernels), *_ = tied
            message = f"not checked against `{kernels[0].name}`: its arguments cannot be counted"
            yield paths, Remark(launch.document.site(launch.node, message))
        for outcome in _site_outcomes(judged, wanted):
            related = outcome.related if isinstance(outcome, Finding) else ()
            yield paths | {site.path for site in related}, outcome


def _site_outcomes(
    pairs: list[tuple[Launch, list[Kernel]]], wanted: dict[Node, set[object]]
) -> Iterator[Outcome]:
    """One outcome for each fault of a site, however many kernels it may launch."""
    faults: dict[Mismatch | None, list[Outcome]] = defaultdict(list)
    for launch, kernels in pairs:
        each = [{m.position: m for m in compare(launch, kernel)} for kernel in kernels]
        for position, mismatch in each[0].items():
            # A computed name may mean any of its kernels, so a fault must be one for all of them.
            if all(position in other for other in each):
                faults[mismatch] += _report(launch, kernels[0], mismatch, wanted)
        if launch.document.language != "cuda":
            faults[None] += _no_bytes(launch, kernels)
    for outcomes in filter(None, faults.values()):
        related = (site for outcome in outcomes if isinstance(outcome, Finding) for site in outcome.related)
        first = outcomes[0]
        yield Finding(first.site, tuple(dict.fromkeys(related))) if isinstance(first, Finding) else first


def _report(
    launch: Launch, kernel: Kernel, mismatch: Mismatch, wanted: dict[Node, set[object]]
) -> Iterator[Outcome]:
    arguments, language = launch.arguments or (), launch.document.language
    if mismatch.position < 0:
        count = f"{len(arguments)} argument{'' if len(arguments) == 1 else 's'}"
        message = f"`{kernel.name}` takes {len(kernel.parameters)} and gets {count}: {mismatch.effect}"
        names = ", ".join(parameter.name or parameter.spelling for parameter in kernel.parameters)
        yield Finding(
            launch.listed_at.document.site(launch.listed_at, message),
            (kernel.site(f"`{kernel.name}` takes ({names})"),),
        )
        return
    argument, parameter = arguments[mismatch.position], kernel.parameters[mismatch.position]
    node = next(iter(argument.places), None) if language == "cuda" else argument.node
    node = node or launch.listed_at
    declared = f"{parameter.spelling} {parameter.name}".strip()
    message = (
        f"`{kernel.name}` takes `{declared}` and gets {describe(argument.type, language)}: {mismatch.effect}"
    )
    place = kernel.document.where(kernel.offset)
    if mismatch.grade == "harmless":
        if language != "python":  # every plain Python integer is this wide
            yield Remark(node.document.site(node, f"{message} ({place})"))
    elif (
        mismatch.grade == "fixable"
        and len(wanted.get(node, ())) == 1
        and (edits := conversion(node, parameter))
    ):
        yield Fix(tuple(edits), (node.document.site(node, f"{message} ({place})"),))
    else:
        yield Finding(
            node.document.site(node, message),
            (kernel.site(f"parameter {mismatch.position + 1} is `{declared}`"),),
        )


def _no_bytes(launch: Launch, kernels: list[Kernel]) -> Iterator[Finding]:
    if (
        launch.certain
        and launch.shared
        and launch.shared.constant == 0
        and kernels
        and all(map(needs_shared, kernels))
    ):
        kernel, node = (
            kernels[0],
            launch.via[0] if launch.via and launch.document.language == "cuda" else launch.node,
        )
        array = kernel.dynamic_shared[0]
        message = f"`{kernel.name}` uses `extern __shared__` memory and is launched with 0 bytes of it"
        yield Finding(
            node.document.site(node, message),
            (Site(array.path, array.offset, f"`{array.message}` is declared here"),),
        )


def _paths(launch: Launch) -> set[str]:
    return {node.document.path for node in (launch.node, *launch.via, *launch.origins)}


def _homes(kernels: list[Kernel]) -> set[str]:
    """The files that decide these kernels' signatures."""
    units = (
        unit for kernel in kernels for unit in (kernel.unit, *(define.unit for define in kernel.expanded))
    )
    return {unit.document.path for unit in units}
