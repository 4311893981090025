"""Turns the launch that a function makes into one `Launch` for each kernel name that it may have."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise

from kernpatch.analysis.control import guards
from kernpatch.analysis.kernels import find_kernels
from kernpatch.analysis.launches.arguments import Arguments
from kernpatch.analysis.launches.card import answers
from kernpatch.analysis.launches.folding import Folder, Keys
from kernpatch.analysis.launches.names import Names
from kernpatch.analysis.launches.render import Renderer, question
from kernpatch.analysis.launches.resolve import Resolver
from kernpatch.analysis.launches.shapes import checked_dense, checked_rank, compared
from kernpatch.analysis.launches.shared_size import shared_size
from kernpatch.analysis.launches.terms import (
    AXES,
    CONFIG,
    INSTANCE,
    Fact,
    RawLaunch,
    Summary,
    Term,
    bare,
    from_parameter,
    leaves,
    lookup_key,
    operator,
    record,
    unknown,
)
from kernpatch.analysis.launches.types import Hints, Launch, Value
from kernpatch.preprocess.tokens import listed
from kernpatch.syntax.node import Node
from kernpatch.syntax.project import Project

_OTHER_LOOPS = (
    "For",
    "While",
    "for_expression",
    "while_expression",
    "loop_expression",
)  # Python's and Rust's
_MAX_VARIANTS = 200
_MAX_CALLERS = 24  # read for hints, at each level
_MAX_LEVELS = 4


@dataclass(frozen=True)
class Frame:
    """A function on the way to a launch, with the call that it makes to the next."""

    summary: Summary
    call: Term | None = None
    facts: tuple[Fact, ...] = ()


Path = tuple[Frame, ...]  # outermost first; the last one launches


def resolvers(names: Names, path: Path, facts: Folder) -> list[Resolver]:
    found = [Resolver(names, facts)]
    for outer, inner in pairwise(path):
        found.append(found[-1].inside(inner.summary, outer.call or unknown(None)))
    return found


@dataclass
class Name:
    """A kernel's name, as far as it is known."""

    text: str = "*"
    node: Node | None = None
    template: Sequence[Term] = ()
    module: Term | None = None
    loaded: bool = False  # it is a handle, loaded by name
    undecided: Term | None = None  # a condition on which it depends
    open: bool = False  # a caller decides it
    origins: tuple[Node, ...] = ()


def read_name(term: Term, resolver: Resolver) -> Name:
    name = Name()
    while True:
        name.origins += (term.node,) if term.node else ()
        if term.op in ("local", "cast", "address", "builder"):
            term = term.args[0]
        elif term.op == "if":
            name.undecided = term.args[0]
            return name
        elif term.op == "handle":
            name.loaded, name.module = True, term.args[1]
            name.text = re.sub(r"\*+", "*", _string(term.args[0], name))
            return name
        elif term.op in ("field", "name") and (stored := resolver.names.stored(term)):
            term = Resolver(resolver.names, resolver.facts).resolve(_any_of(stored))
        elif held := _held_handle(term):
            term = held
        elif key := lookup_key(term):
            text = re.sub(r"\*+", "*", _string(key, name))
            if name.undecided or not (stored := resolver.names.entries(text)):
                if re.search(r"[A-Za-z]", text) and find_kernels(resolver.names.project, text):
                    # The map is taken to hold each kernel under its own name.
                    name.text, name.loaded, name.module = text, True, Term("module")
                name.open = name.open or from_parameter(term)
                return name
            name.node, term = None, Resolver(resolver.names, resolver.facts).resolve(_any_of(stored))
        else:
            if term.op == "name":
                name.text, name.node, name.template = term.data, term.node, term.args
            name.open = from_parameter(term)
            return name


def _held_handle(term: Term) -> Term | None:
    """The one handle in a struct that wraps it."""
    parts = list(term.args[1:]) if term.op == "call" and str(term.args[0].data)[:1].isupper() else []
    while term.op == "with":
        parts.append(term.args[1])
        term = bare(term.args[0])
    handles = [part for part in parts if bare(part).op == "handle"]
    return handles[0] if len(handles) == 1 else None


def _any_of(stored: list[Term]) -> Term:
    result = stored[-1]
    for value in stored[-2::-1]:
        result = Term("if", None, (Term("name", f"stored {id(value)}"), value, result))
    return result


def _string(term: Term, name: Name) -> str:
    while term.op == "local" or (term.op == "cast" and term.type is None):  # `.into()`
        term = term.args[0]
    if term.op == "concat":
        return "".join(_string(part, name) for part in term.args)
    if term.op == "if":
        if any(bare(leaf).op in ("text", "concat", "number", "cast") for leaf in leaves(term)):
            name.undecided = name.undecided or term.args[0]
    elif term.op == "text" or (term.op == "number" and isinstance(term.data, int)):
        name.node = name.node or term.node
        name.origins += (term.node,) if term.node else ()
        return str(term.data)
    name.open = name.open or (term.type is None and from_parameter(term))
    return "*"


def variants(names: Names, path: Path, term: Term) -> Iterator[tuple[Name, list[Resolver]]]:
    """Splits on the conditions that choose a name, so that all else is resolved under the same choice."""
    keys = Keys()
    pending: list[dict[Term, bool]] = [{}]
    for tried in range(2 * _MAX_VARIANTS + 1):
        if not pending:
            return
        assumed = pending.pop()
        chain = resolvers(names, path, Folder(keys, assumed))
        name = read_name(chain[-1].resolve(term), chain[-1])
        if name.undecided is None or tried + 2 * len(pending) >= 2 * _MAX_VARIANTS - 2:
            yield name, chain
        else:
            atom = chain[-1].facts.open_atom(name.undecided)
            pending += [{**assumed, atom: False}, {**assumed, atom: True}]


def lifted(
    names: Names, path: Path, term: Term, raw: RawLaunch | None = None
) -> Iterator[tuple[Path, Name, list[Resolver]]]:
    """`variants`, seen from each caller where the callers decide the name, the configuration or the list."""
    found = list(variants(names, path, term))
    is_open = any(name.open or (raw and _left_to_callers(raw, chain[-1])) for name, chain in found)
    callers = list(names.callers(path[0].summary)) if is_open and len(path) < _MAX_LEVELS else []
    for caller in callers:
        yield from lifted(names, (Frame(*caller), *path), term, raw)
    if not callers:
        yield from ((path, name, chain) for name, chain in found)


def _left_to_callers(raw: RawLaunch, resolver: Resolver) -> bool:
    listed = bare(resolver.resolve(raw.arguments))
    open_ended = any(item.op == "many" and item.data == "open" for item in listed.args)
    return open_ended or from_parameter(listed) or from_parameter(resolver.resolve(raw.config))


def _is_cudarc(raw: RawLaunch) -> bool:
    """Whether its form shows that, as other libraries have methods named `launch` too."""
    in_form = (
        raw.kernel.data is not None if raw.kernel.op == "builder" else bare(raw.arguments).op == "record"
    )
    return "LaunchConfig" in (raw.config.spelling or "") or bool(
        in_form and raw.node.enclosing("unsafe_block")
    )


def sighted(path: Path, raw: RawLaunch, name: Name, chain: list[Resolver]) -> Launch | None:
    """The launch with only its place and its kernel's name, which is a small part of the work.

    None if this name is never launched here, or if the call only looks like a launch.
    """
    resolver, facts = chain[-1], chain[-1].facts
    if raw.api == "cupy" and not (name.module and bare(name.module).op == "module"):
        return None
    if raw.api.startswith("cudarc") and not (
        name.loaded or _setting(resolver, raw.config, CONFIG[0]) or _is_cudarc(raw)
    ):
        return None
    if facts.assumed and any(facts.truth(term) is False for _, term in _known(path, raw, chain)):
        return None
    text = name.text.partition("<")[0]
    return Launch(
        raw.node,
        raw.api,
        text.strip() if text.strip("*_") else None,
        name.node,
        module_name(name.module),
        via=(*reversed(raw.via), *(f.call.node for f in reversed(path) if f.call and f.call.node)),
        origins=name.origins,
    )


def _known(path: Path, raw: RawLaunch, chain: list[Resolver]) -> list[tuple[Fact, Term]]:
    outer = [(it, chain[level].resolve(it.term)) for level, frame in enumerate(path) for it in frame.facts]
    return outer + [(fact, chain[-1].resolve(fact.term)) for fact in raw.facts]


def build(path: Path, raw: RawLaunch, name: Name, chain: list[Resolver]) -> Launch | None:
    """What is `sighted`, with its configuration, its arguments and its conditions."""
    resolver = chain[-1]
    facts, renderer = resolver.facts, Renderer(resolver.facts)
    grid, block, shared = (_setting(resolver, raw.config, member) for member in CONFIG)
    if (launch := sighted(path, raw, name, chain)) is None:
        return None
    known, written = _known(path, raw, chain), name.text.partition("<")[2]
    arguments = Arguments(resolver, renderer)
    launch = replace(
        launch,
        template_arguments=tuple(_template_argument(it, renderer) for it in name.template)
        or tuple(listed(f"<{written}")),
        grid=_axes(resolver, renderer, grid),
        block=_axes(resolver, renderer, block),
        shared=renderer.value(shared) if shared else None,
        shared_size=shared_size(shared, facts, raw.via[0] if raw.via else raw.node),
        stream=raw.stream,
        loops=tuple(loop for it in (launch.node, *launch.via) for loop in _loops(resolver.names.project, it)),
        arguments=arguments.of(raw),
        enum_places=frozenset(at for at, it in enumerate(name.template) if _named(it).spelling == "enum"),
    )
    used = set(renderer.free)
    plain = renderer.without_assumptions()
    assumed = {atom: truth for atom, truth in facts.assumed.items() if atom.spelling != INSTANCE}
    chosen = [plain.value(a if truth else operator("not", a)) for a, truth in assumed.items()]
    undecided = [(fact, renderer.value(term)) for fact, term in known if facts.truth(term) is None]
    parts = [
        renderer.value(part) for _, term in known for part in _conjuncts(term) if facts.truth(part) is None
    ]
    holding = tuple(dict.fromkeys(value for value in (*chosen, *parts) if value.variables))

    def hints() -> Hints:
        tested = {name for it in holding for name in it.variables if renderer.free[name].op == "parameter"}
        # A variable in an `if` around the launch may keep its place and be read from another.
        conditions = (fact.node.field("condition") for fact, _ in undecided if fact.kind == "branch")
        named = {word for it in conditions if it for word in re.findall(r"\w+", it.text)}
        wanted = used | arguments.in_members | tested | named
        free = {name: term for name, term in renderer.free.items() if name in wanted}
        tests = [part for _, term in known for part in _conjuncts(term)]
        return replace(
            _hints(resolver.names, path, free),
            ranks={question(tensor): rank for tensor, rank in filter(None, map(checked_rank, tests))},
            equal=tuple((question(a), question(b)) for a, b in filter(None, map(compared, tests))),
            dense=frozenset(map(question, filter(None, map(checked_dense, tests)))),
        )

    return replace(
        launch,
        conditions=tuple(value for value in holding if value.variables <= used),
        facts=holding,
        certain=not assumed or not any(_may_exclude(fact, value, name, chosen) for fact, value in undecided),
        find_hints=hints,
    )


def _loops(project: Project, node: Node) -> list[Node]:
    if node.document.language == "cuda":
        around = (it for it in guards(project, node) if it.repeats and it.owner.contains(node))
        return [it.head.use if it.head else it.owner for it in around]
    return [it for it in node.ancestors() if it.kind in _OTHER_LOOPS]


def shared_bytes(raw: RawLaunch, resolver: Resolver) -> int | float | None:
    """None unless it is a constant."""
    config = raw.config
    if config.op == "record" and config.data == CONFIG:  # the grid and the block need not be resolved
        config = record(config.args[2:], None, CONFIG[2:])
    shared = _setting(resolver, config, CONFIG[2])
    return resolver.facts.fold(shared) if shared else None


def _conjuncts(term: Term, holds: bool = True) -> Iterator[Term]:
    inner = bare(term)
    if inner.op == "operator" and inner.data in ("not", "and" if holds else "or"):
        for part in inner.args:
            yield from _conjuncts(part, holds != (inner.data == "not"))
    else:
        yield term if holds else operator("not", term)


def _may_exclude(fact: Fact, value: Value, name: Name, chosen: list[Value]) -> bool:
    """Whether a condition may go with the choice of the name in a way that is not seen."""
    if name.node is not None and name.node.document is fact.node.document and fact.node.contains(name.node):
        return False  # it is the choice
    return fact.kind == "branch" or any(value.variables & other.variables for other in chosen)


def _setting(resolver: Resolver, config: Term, member: str) -> Term | None:
    result = resolver.resolve(Term("field", member, (config,)))
    inner = bare(result)
    return None if inner.op == "field" and inner.data == member else result


def _axes(resolver: Resolver, renderer: Renderer, term: Term | None) -> tuple[Value, Value, Value] | None:
    if term is None:
        return None
    x, y, z = (renderer.value(resolver.project(term, Term("field", a, spelling="dim3"))) for a in AXES)
    return x, y, z


def module_name(term: Term | None) -> str | None:
    inner = bare(term) if term else None
    return inner.data.rpartition("::")[2] if inner and inner.op in ("text", "name") else None


def _named(term: Term) -> Term:
    """The term behind variables, or the member of an enum on the way to it."""
    while term.op == "local" and term.spelling != "enum":
        term = term.args[0]
    return term


def _template_argument(term: Term, renderer: Renderer) -> str:
    inner = _named(term)
    if inner.op in ("type", "name", "local"):
        return str(inner.data)
    value = renderer.value(term)
    if value.constant is not None and inner.type and inner.type.scalar == "bool":
        return "true" if value.constant else "false"
    return value.text


def _hints(names: Names, path: Path, free: dict[str, Term]) -> Hints:
    """Resolves each free variable again as the callers see it."""
    values: dict[str, dict[int | float, None]] = {variable: {} for variable in free}
    types: dict[str, dict[str, None]] = {parameter.data: {} for parameter in path[0].summary.template}
    wanted = {**free, **{parameter.data: parameter for parameter in path[0].summary.template}}
    paths: list[Path] = [(Frame(path[0].summary),)]
    computed: set[str] = set()
    outside: set[str] = set()
    for _ in range(_MAX_LEVELS + 1):
        outer: list[Path] = []
        for seen in paths[:_MAX_CALLERS]:
            resolver = resolvers(names, seen, Folder(Keys(), {}))[-1]
            passed_on: list[tuple[str, Term]] = []
            for variable, term in wanted.items():
                for leaf in leaves(resolver.resolve(term)):
                    inner = bare(leaf)
                    if (constant := resolver.facts.fold(leaf)) is not None:
                        values.setdefault(variable, {})[constant] = None
                    elif variable in types and inner.op in ("type", "name"):
                        types[variable][inner.data] = None
                    elif from_parameter(inner):
                        passed_on.append((variable, inner))
                    else:
                        computed.add(variable)
            callers = list(names.callers(seen[0].summary)) if passed_on else []
            outer += [(Frame(*caller), *seen) for caller in callers]
            for variable, parameter in () if callers else passed_on:
                default = seen[0].summary.defaults.get(parameter)
                if default and (constant := resolver.facts.fold(resolver.resolve(default))) is not None:
                    values.setdefault(variable, {})[constant] = None
                else:
                    outside.add(variable)
        computed.update(free if paths[_MAX_CALLERS:] else ())
        paths = outer
    card = {name: found for name, term in free.items() if (found := answers(term))}
    return Hints(
        {variable: tuple(found) for variable, found in values.items() if found},
        {variable: tuple(found) for variable, found in types.items() if found},
        frozenset(() if paths else free.keys() - computed - outside),
        frozenset(() if paths else outside - computed),
        {
            name: question(it)
            for name, it in free.items()
            if bare(it).op in ("method", "call", "field", "index") and name not in card
        },
        card,
    )
