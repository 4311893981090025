"""What `record` prints at its end."""

from collections import Counter
from collections.abc import Iterator, Sequence

from typer import style

from kernpatch.recipe.scope import shown
from kernpatch.report.wording import counted
from kernpatch.validate.recorder.results import Kept, Session

_NAMED = 5  # kernels of a list


def render_text(session: Session, quiet: bool, verbose: bool) -> str:
    return "\n".join(_lines(session, quiet, verbose))


def _lines(session: Session, quiet: bool, verbose: bool) -> Iterator[str]:
    kernels: dict[tuple[str, str], list[Kept]] = {}
    for it in session.kept:
        kernels.setdefault((it.kernel, it.path), []).append(it)
    if kernels and not quiet:
        yield style("Kept", bold=True)
        for (name, path), launches in kernels.items():
            yield f"  {style(name, bold=True)}  {path}: {_launches(len(launches))}, {_replayed(launches)}"
            if rough := dict.fromkeys(name for it in launches for name in it.rough):
                names = ", ".join(f"`{it}`" for it in rough)
                yield style(f"      the allocator hides the exact bounds of {names}", dim=True)
    lists = [
        (session.unwanted, "that `--kernel` does not name"),
        (session.foreign, "that the project does not define"),
    ]
    others = [
        f"  {counted(len(names), 'kernel')} {why}: {_some(names, verbose)}" for names, why in lists if names
    ]
    others *= not (quiet and kernels)
    if session.left_out or others or session.remarks:
        yield style("Left out", bold=True)
        for (name, reason), count in Counter(session.left_out).items():
            yield f"  {style(name, fg='yellow', bold=True)}  {_launches(count)}: {reason}"
        yield from (*others, *(f"  {it}" for it in session.remarks))
    if not kernels:
        yield style("Nothing was recorded: ", fg="red", bold=True) + f"{session.failure}."
    elif not quiet:
        size = sum(it.size for it in session.kept)
        amount = f"{size / 2**20:.1f} MB" if size >> 20 else f"{-(-size // 1024)} KB"
        replaced = f", in place of {session.replaced} earlier" * bool(session.replaced)
        what = f"{_launches(len(session.kept))} of {counted(len(kernels), 'kernel')}"
        yield f"Recorded {what} in {shown(session.folder)} ({amount}){replaced}. They hold your program's data."
    if session.status:
        yield f"The command ended with status {session.status}."


def _launches(count: int) -> str:
    return f"{count} launch{'es' * (count != 1)}"


def _replayed(launches: Sequence[Kept]) -> str:
    if not (compared := [it.exact for it in launches if it.exact is not None]):
        return "replayed on the CPU, but it changes no buffer that could be compared"
    how = "bit for bit" if all(compared) else "within rounding"
    sampled = sum(it.sampled for it in launches)
    return f"replayed on the CPU {how}" + f" ({sampled} on a sample of blocks)" * bool(sampled)


def _some(names: Sequence[str], verbose: bool) -> str:
    more = not verbose and len(names) > _NAMED
    return ", ".join(names[: _NAMED if more else None]) + ", ... (`--verbose` lists all)" * more
