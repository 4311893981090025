"""Many kernels in one compiler job. Starting a compiler and reading headers costs more than most kernels do."""

from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from concurrent.futures import Executor
from dataclasses import replace
from typing import TypeVar

from kernpatch.preprocess.tokens import lex, spell
from kernpatch.validate.cuda import mathcalls
from kernpatch.validate.cuda.compile import Request, content
from kernpatch.validate.cuda.postponed import Answer, Answers, Gathering, Postponed, gathering
from kernpatch.validate.cuda.source.declarations import Declaration
from kernpatch.validate.cuda.source.headers import STAND_IN
from kernpatch.validate.cuda.source.unit import Cut
from kernpatch.validate.cuda.types import BuildError

T = TypeVar("T")
# When a job fails: from how many kernels a common cause is sought, and from how many it is halved.
_SOUGHT_FROM, _HALVED_FROM = 4, 8


def together(tasks: Sequence[Callable[[], T]], pool: Executor) -> list[tuple[T, Answers]]:
    """The result of each task, with what was compiled for it.

    A task runs until it needs a compile, and starts again when those of all tasks are made.
    So it must compile in its own thread, and ask for the same each time.
    """
    ready: dict[Hashable, Answer | None] = {}
    gatherings = [Gathering(ready) for _ in tasks]
    results: dict[int, T] = {}
    while len(results) < len(tasks):
        asked: dict[Request, Hashable] = {}
        for number in (it for it in range(len(tasks)) if it not in results):
            token = gathering.set(gatherings[number])
            try:
                results[number] = tasks[number]()
            except Postponed as postponed:
                asked[postponed.request] = postponed.key
            finally:
                gathering.reset(token)
        for answers in pool.map(_answers, _groups(asked)):
            ready |= {asked[request]: answer for request, answer in answers.items()}
    return [(results[number], it.taken) for number, it in enumerate(gatherings)]


def _place(declaration: Declaration) -> tuple[bool, int, str]:
    return not declaration.at.path.startswith(STAND_IN), declaration.start, declaration.name


class _Group:
    """Cuts that mean the same in one source as they do apart."""

    def __init__(self) -> None:
        self.requests: list[Request] = []
        self._contents: dict[Hashable, int] = {}
        self._math: set[str] = set()
        self._own_names: set[str] = set()

    def admits(self, request: Request) -> bool:
        """If it does, it takes it."""
        cut = request.cut
        contents: dict[Hashable, int] = {_place(it): content(it) for it in cut.declarations}
        if contents != self._contents:
            math, own_names = mathcalls.wrappable(cut), mathcalls.own_names(cut)
            rewritten = any(self._contents.get(place, it) != it for place, it in contents.items())
            if rewritten or math & self._own_names or own_names & self._math:
                return False
            self._contents |= contents
            self._math |= math
            self._own_names |= own_names
        self.requests.append(request)
        return True


def _groups(requests: Iterable[Request]) -> list[list[Request]]:
    alike: dict[Hashable, list[_Group]] = {}
    # By name: instantiations that fail mostly have their first argument in common.
    for request in sorted(requests, key=lambda it: spell(it.cut.expression)):
        cut = request.cut
        # A twin drops the overloads that its kernel does not call, and another's would bring them back.
        twin = request.preamble is not None and (request.preamble, request.contents)
        specialised = sum(it.is_kernel and it.body_at is not None for it in cut.declarations) > 1
        apart = specialised or len(set(map(_place, cut.declarations))) < len(cut.declarations)
        groups = alike.setdefault(request if apart else (request.compiler.setting(cut), twin), [])
        if not any(group.admits(request) for group in groups):
            groups.append(_Group())
            groups[-1].admits(request)
    return [group.requests for groups in alike.values() for group in groups]


def _united(requests: Sequence[Request]) -> Cut:
    cuts = [it.cut for it in requests]
    declarations = {_place(it): it for cut in cuts for it in cut.declarations}
    # The sort is stable, for what was made from one declaration and shares its start.
    ordered = [declarations[place] for place in sorted(declarations, key=lambda place: place[:2])]
    return Cut(cuts[0].kernel, [token for cut in cuts for token in (*cut.expression, *lex(","))], ordered)


def _answers(requests: Sequence[Request], whole: bool = True) -> Mapping[Request, Answer | None]:
    """None for one that has to be compiled alone. Its task does that, since it may learn from another's error."""
    first = requests[0]
    if len(requests) == 1:
        return {first: first.alone()}
    try:
        found = first.compiler.binaries(_united(requests), [it.cut for it in requests], first.preamble)
    except BuildError:
        error = _common_error(requests) if whole else None
        if error or len(requests) < _HALVED_FROM:
            return dict.fromkeys(requests, error)
        middle = len(requests) // 2
        return {**_answers(requests[:middle], False), **_answers(requests[middle:], False)}
    return dict(zip(requests, found, strict=True))


def _common_error(requests: Sequence[Request]) -> BuildError | None:
    """That of the code which all of them have, if it fails with nothing instantiated."""
    first = requests[0]
    if len(requests) >= _SOUGHT_FROM and all(it.contents == first.contents for it in requests):
        try:
            replace(first.compiler, machine_code=False).binaries(_united(requests), [], first.preamble)
        except BuildError as error:
            return error
    return None
