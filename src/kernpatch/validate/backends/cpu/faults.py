"""Puts the runner's reports into words."""

from dataclasses import dataclass
from math import prod

from kernpatch.validate.backends.cpu import layout
from kernpatch.validate.backends.cpu.job import Attempt
from kernpatch.validate.backends.cpu.structures import NO_SITE, Report, Stop, What
from kernpatch.validate.backends.protocol import Dim3, Fault, FaultKind, Line, Unsupported
from kernpatch.validate.backends.ptx.model import plain_name

_VERBS = ("reads", "writes", "atomically updates")
_STOPS: dict[int, tuple[FaultKind, str]] = {
    Stop.TRAP: ("trap", "the kernel traps"),
    Stop.STACK: ("crash", "the calls nest too deeply for the thread's stack"),
    Stop.CALL: ("crash", "a call or jump has no valid target"),
    Stop.FREE: ("crash", "frees what `malloc` did not give, or what is free already"),
}


@dataclass(frozen=True)
class _Place:
    words: str
    buffer: str | None = None
    offset: int | None = None


def explain(attempt: Attempt) -> list[Fault]:
    """The faults of a run, the fatal one first and each kind once for a line."""
    faults: dict[object, Fault] = {None: attempt.crash} if attempt.crash else {}
    for report in attempt.reports:
        place = _place(attempt, report.address) if report.what <= What.RACE else _Place("")
        kind, message = _message(attempt, report, place)
        line = _line(attempt, report.site)
        block, thread = (
            _index(_block(attempt, report), attempt.launch.grid),
            _index(report.thread, attempt.launch.block),
        )
        fatal, lockstep = bool(report.fatal), report.what == What.UNSYNCED
        fault = Fault(kind, message, line, block, thread, place.buffer, place.offset, fatal, lockstep)
        faults.setdefault((kind, line, place.buffer, lockstep), fault)
    return list(faults.values())


def undefined(attempt: Attempt) -> Fault:
    """For a run whose results depend on the poison."""
    if attempt.job.undefined:
        site, what = (
            attempt.job.undefined - 1,
            "a shuffle reads from a lane that has exited or is not in its mask",
        )
    else:
        site, what = attempt.program.unset or 0, "a local variable is read before it is set"
    return Fault("unwritten", f"{what}, and the value reaches an output", _line(attempt, site), fatal=False)


def _block(attempt: Attempt, report: Report) -> int:
    number, sample = int(report.block), attempt.mode.sample
    return number * (prod(attempt.launch.grid) - 1) // (sample - 1) if sample > 1 else number


def _line(attempt: Attempt, site: int) -> Line | None:
    return attempt.program.sites[site].line if site < len(attempt.program.sites) else None


def _at(attempt: Attempt, site: int) -> str:
    line = _line(attempt, site)
    return f" at {line[0]}:{line[1]}" if line else ""


def _index(number: int, shape: Dim3) -> Dim3:
    return number % shape[0], number // shape[0] % shape[1], number // (shape[0] * shape[1])


def _named(number: int, shape: Dim3) -> str:
    return str(number if prod(shape) == shape[0] else _index(number, shape))


def _message(attempt: Attempt, report: Report, place: _Place) -> tuple[FaultKind, str]:
    what, launch = What(report.what), attempt.launch
    other = f"thread {_named(report.other_thread, launch.block)}"
    if what <= What.RACE:
        access = f"{_VERBS[report.detail]} {report.size} byte{'s' * (report.size > 1)} {place.words}"
        if what == What.UNSYNCED:
            did = f"wrote{_at(attempt, report.other_site)}"
            return "race", f"{access}, which {other} {did} with no barrier between; a shuffle or vote is none"
        if what == What.RACE:
            if report.other_block != report.block & NO_SITE:
                other += f" of block {_named(report.other_block, launch.grid)}"
            did = f"{'wrote' if report.other_wrote else 'read'}{_at(attempt, report.other_site)}"
            return "race", f"{access}, which {other} {did} with no barrier between"
        problems: dict[What, tuple[FaultKind, str]] = {
            What.OUT_OF_BOUNDS: ("bounds", "out of bounds"),
            What.MISALIGNED: ("misaligned", f"at an address that is not a multiple of {report.size}"),
            What.READ_ONLY_WRITE: ("bounds", "which is read-only"),
            What.UNWRITTEN: ("unwritten", "which no thread has written"),
        }
        return problems[what][0], f"{access}, {problems[what][1]}"
    if what == What.STOPPED:
        if report.detail == Stop.UNSUPPORTED:
            instruction = attempt.program.unsupported[report.site]
            raise Unsupported(f"the CPU backend cannot run {instruction}{_at(attempt, report.site)}")
        if report.detail == Stop.HEAP:
            limits = "up to 64 allocations of 4 MB for each thread, which no other thread may use"
            raise Unsupported(f"the CPU backend's `malloc` gives {limits}{_at(attempt, report.site)}")
        return _STOPS[report.detail]
    if what == What.OUT_OF_TIME:
        return "hang", _out_of_time(attempt, report)
    elsewhere = f"{other} waits{_at(attempt, report.other_site) or ' elsewhere'}"
    if what == What.DEADLOCK:
        awaited = f"the lanes {report.detail:#010x} of its warp" if report.detail else "a barrier"
        return "barrier", f"waits for ever for {awaited}" + (
            f": {elsewhere}" if report.other_site != NO_SITE else ""
        )
    messages: dict[What, tuple[FaultKind, str]] = {
        What.SKIPPED_BARRIER: ("barrier", f"divergent barrier: {other} goes past it without arriving"),
        What.SPLIT_BARRIER: ("barrier", f"divergent barrier: {elsewhere}"),
        What.BAD_BARRIER: ("barrier", f"there is no barrier {report.detail} for {report.size} threads"),
        What.NOT_IN_MASK: (
            "barrier",
            f"the warp mask {report.detail:#010x} leaves out the thread that uses it",
        ),
        What.ENDLESS_LOOP: (
            "hang",
            "is in a loop that never ends: nothing that its condition depends on changes",
        ),
        What.ENDLESS_WAIT: ("hang", "waits for a value that no running thread writes"),
        What.ASSERTION: ("trap", f"assertion `{report.text.decode(errors='replace')}` failed"),
    }
    return messages[what]


def _out_of_time(attempt: Attempt, report: Report) -> str:
    """A launch whose blocks still finish is too large, which is no fault of the kernel."""
    job, seconds = attempt.job, attempt.launch.seconds
    if report.detail:
        blocks = prod(attempt.launch.grid)
        raise Unsupported(f"too slow on the CPU: {job.finished} of {blocks} blocks ran in {seconds:g} s")
    return f"still running after {seconds:g} s"


def _within(name: str, offset: int, size: int, buffer: str | None) -> _Place:
    return _Place(f"at byte {offset} of {name} ({size} bytes)", buffer, offset)


def _place(attempt: Attempt, address: int) -> _Place:
    """An address belongs to the region or window whose start is nearest."""
    placed = attempt.program.layout
    index = address + (1 << layout.REGION_SHIFT - 1) >> layout.REGION_SHIFT
    offset = address - (index << layout.REGION_SHIFT)
    window, inside = offset >> layout.WINDOW_SHIFT, offset % (1 << layout.WINDOW_SHIFT) - layout.WINDOW_MIDDLE
    if index == layout.SHARED_REGION:
        if window == layout.DYNAMIC_WINDOW:
            return _within(
                "dynamic shared memory", inside - placed.dynamic_start, attempt.dynamic_shared, "shared"
            )
        if 0 < window - layout.DYNAMIC_WINDOW <= len(placed.arrays):
            array, start = placed.arrays[window - layout.DYNAMIC_WINDOW - 1]
            return _within(f"the shared array `{plain_name(array.name)}`", inside - start, array.size, None)
        return _Place("far from any shared array")
    if index == layout.LOCAL_REGION:
        return _Place(f"at byte {inside} of the thread's local arrays")
    if index == layout.HEAP_REGION:
        return _Place(f"at byte {offset % (1 << 24) - (1 << 22)} of memory from `malloc`")
    if index == layout.PARAM_REGION:
        return _within("the kernel's parameters", offset, attempt.regions[index].size, None)
    if layout.FIRST_VARIABLE <= index < attempt.first_buffer:
        variable = placed.variables[index - layout.FIRST_VARIABLE]
        return _within(f"`{plain_name(variable.name)}`", offset, variable.size, None)
    if attempt.first_buffer <= index < len(attempt.regions):
        name = [*attempt.buffers, *attempt.tables][index - attempt.first_buffer]
        return _within(f"`{name}`", offset, attempt.regions[index].size, name)
    return _Place(
        "through a null pointer" if 0 <= address < 1 << 24 else f"through the wild pointer {address:#x}"
    )
