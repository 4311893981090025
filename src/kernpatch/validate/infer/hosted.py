"""The launch that a site makes, in both versions, as formulas over the host's variables."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from kernpatch.analysis.launches import Launch, evaluate
from kernpatch.analysis.scalars import c_bytes
from kernpatch.validate.cases.layout import is_float
from kernpatch.validate.cases.program import Program, Version
from kernpatch.validate.compile.flow import flow_of
from kernpatch.validate.compile.pairing import is_new, passed, unpaired
from kernpatch.validate.infer.geometry import (
    BLOCK,
    Formulas,
    Geometry,
    Variable,
    any_grid,
    most_threads,
    substituted,
    variable_for,
    variables_in,
    variables_of,
)
from kernpatch.validate.infer.tensors import laid_out
from kernpatch.validate.select.sites import Site, host_inputs
from kernpatch.validate.select.specialised import JitSite
from kernpatch.validate.triton.host.path import ANY_REAL
from kernpatch.validate.triton.variant import Form

_EQUALS = re.compile(r"(\w+) == (\d+)")
_SIZE = re.compile(r"sizes?$|numel|len$|shape$|dims?$|strides?$|elem_count|num_elements")

Templates = Mapping[Version, Mapping[str, str]]  # each version's template arguments, by the parameters' names


def _formulas(launch: Launch, program: Program, site: Site) -> tuple[Formulas, list[str]] | None:
    """With the conditions that hold there."""
    if launch.block is None:
        return None
    scalars = {name: variable_for(slot) for name, slot in program.slots.items() if slot.is_inferred_scalar}
    nulls = set()
    arguments = passed(launch, program)
    for name, argument in arguments.items():
        slot = program.slots[name]
        if slot.is_texture and argument.node and not slot.path:
            # By what the host calls it: a variable that starts as 0 is filled in through its address.
            scalars[name] = "texture_" + re.sub(r"\W+", "_", argument.node.text).strip("_")
        elif argument.value and name in scalars and not slot.is_texture:
            scalars[name] = argument.value.text
        elif slot.type.kind == "pointer" and argument.node and argument.node.text in ("nullptr", "NULL", "0"):
            nulls.add(name)
    x, y, z = (value.text for value in launch.block)
    shared = launch.shared.text if launch.shared else None
    formulas = Formulas(("1", "1", "1"), (x, y, z), shared, scalars, frozenset(nulls))
    if launch.grid and (arguments or not scalars):
        formulas = replace(formulas, grid=(launch.grid[0].text, launch.grid[1].text, launch.grid[2].text))
    else:
        formulas = any_grid(formulas, program)
    layout = laid_out(program, scalars, launch, site)
    formulas = formulas.substituted(layout)
    facts = [substituted(it.text, layout) for it in launch.facts]
    return formulas if site.changed else _with_loose_axes(formulas, program), facts


def _with_loose_axes(formulas: Formulas, program: Program) -> Formulas:
    """A grid or a shared size that shares no variable with the rest says nothing about it."""
    numbers = [text for name, text in formulas.scalars.items() if not program.slots[name].is_texture]
    tied = set(variables_in(*numbers, *formulas.block))
    if {name for name in variables_in(formulas.shared) if not name.startswith("sizeof_")} - tied:
        formulas = replace(formulas, shared=None)
    untied = (
        axis
        for axis, text in enumerate(formulas.grid)
        if variables_in(text) and tied.isdisjoint(variables_in(text))
    )
    return replace(formulas, loose=frozenset(untied))


def from_site(site: Site, before: Program, after: Program, templates: Templates) -> Geometry | None:
    """None if the site's block is not understood."""
    if isinstance(site, JitSite):
        return _worked_out(site, before, after)
    then, now = _formulas(site.before, before, site), _formulas(site.after, after, site)
    if then is None or now is None:
        return None
    (old, old_facts), (new, new_facts) = then, now
    reshaped = site.retemplated or bool(unpaired(before, after) or unpaired(after, before))
    # What both versions of the host function take was not renamed.
    inputs = host_inputs(site.before) & host_inputs(site.after)
    aliases, gone, come = _renamed(old, new, inputs)
    variables = variables_of((old, new), after, site.after.hints.values, before)
    for name in _real_numbers(site, (before, after)) & variables.keys():
        if variables[name].role == "size":
            variables[name] = Variable("real", site.after.hints.values.get(name) or (2.625,))
    card = _from_the_card(site, variables, min(map(most_threads, (before, after))))
    variables |= card
    aliases |= {a: b for a in come for b in gone if a in card and card[a] == card.get(b)}
    # A kernel that turns to another variable in device memory finds other values there.
    slots = ((it, other) for one, other in ((before, after), (after, before)) for it in one.slots.values())
    stored = {variable_for(it) for it, other in slots if it.symbol and it.name not in other.slots}
    gone, come = ([it for it in side if it not in card and it not in stored] for side in (gone, come))
    constants = _template_constants(site, templates)
    facts = dict.fromkeys((*old_facts, *new_facts))
    sizes = _element_sizes(site, templates)
    variables |= {
        it: Variable("fixed", (sizes[it],)) for it in (*variables, *variables_in(*facts)) if it in sizes
    }
    conditions = [it for it in facts if variables_in(it) and variables.keys() >= {*variables_in(it)}]
    lone = {
        it: f"only one version is given `{it}`, whose contents may depend on the other arguments"
        for it in _strange_buffers(site, before, after)
    }
    doubts: list[str] = []
    picking = {*old_facts} ^ {*new_facts}
    if site.retemplated or site.branched:
        picked = "instantiation" if site.retemplated else "launch"
        # Like any new parameter that only the project's users give, a switch runs with every value.
        free = site.switches & site.after.hints.outside
        unseen = (it for it in picking - {*conditions} if free.isdisjoint(variables_in(it)))
        doubts += [f"the host picks the {picked} by `{it}`" for it in sorted(unseen)]
    if site.retemplated:
        decided = {*constants, *variables_in(*picking.intersection(conditions))}
        gone, come = ([it for it in side if it not in decided] for side in (gone, come))
        constants |= _by_name(old, gone, templates["after"]) | _by_name(new, come, templates["before"])
        constants |= {it[1]: int(it[2]) for it in map(_EQUALS.fullmatch, conditions) if it}
    if len(gone) == len(come):
        pairs = {a: b for a, b in zip(come, gone, strict=True) if not {a, b} <= inputs}
        aliases |= pairs
        for a, b in pairs.items() if not reshaped else ():
            if (a in site.after.hints.asked) != (b in site.before.hints.asked):
                doubts.append(f"the host now computes the launch from `{a}`, and no longer from `{b}`")
    exchanged = bool(gone and come)
    for names, launch, other in ((gone, site.before, site.after), (come, site.after, site.before)):
        hints = launch.hints
        for name in names if reshaped or len(gone) != len(come) else ():
            if variables[name].role == "fixed":  # such as `sizeof(T)`
                continue
            own = name in host_inputs(launch) and (name not in inputs or site.moved)
            if name in hints.closed and not exchanged and (reshaped or own):
                values = hints.values[name]
                variables[name] = Variable("flag" if values[1:] else "fixed", values, attested=True)
                doubtful = site.moved and bool(values[1:])  # each caller may stand for another former site
            elif reshaped or own:
                doubtful = (
                    site.retemplated or exchanged or not (name in hints.outside and is_new(name, other))
                )
            else:
                # A grid that is computed out of sight is most likely computed from the arguments.
                hidden = name not in (
                    *host_inputs(launch),
                    *variables_in(*old.scalars.values(), *new.scalars.values()),
                )
                doubtful = exchanged or hidden or _asks_again(name, launch, other)
            if doubtful:
                lone[name] = f"only one version is given `{name}`, which may depend on the other arguments"
    variables |= {name: Variable("fixed", (value,)) for name, value in constants.items() if name in variables}
    variables = {key: variable for key, variable in variables.items() if key not in aliases}
    exact = all(launch.grid and (launch.arguments or not old.scalars) for launch in (site.before, site.after))
    doubt = next(iter((*doubts, *lone.values())), None)
    # Those that were taken for each other have one value, which may be neither's.
    guessed = doubts or any(it in lone for pair in aliases.items() for it in pair) or constants.keys() & lone
    made = Geometry(old, new, variables, tuple(conditions), site, exact, aliases, doubt=doubt)
    least = {name: it for name, it in _least(site.before, before) if variables.keys() >= {*variables_in(it)}}
    made = replace(made, least=least, truncates=site.after.api != "cupy")
    return made if guessed else replace(made, lone=tuple(lone))


def _least(launch: Launch, program: Program) -> Iterator[tuple[str, str]]:
    for name, argument in passed(launch, program).items():
        slot = program.slots[name]
        if slot.is_buffer and slot.type.element and argument.least and (value := argument.least()):
            yield name, value.text


def _worked_out(site: JitSite, before: Program, after: Program) -> Geometry:
    variant = site.variant

    def formulas(form: Form, program: Program) -> Formulas:
        tiling, names = program.binary.tiling, (it.name for it in program.binary.parameters)
        assert tiling
        # The program's parameters may have the other version's names.
        scalars = {
            name: form.scalars[it.name]
            for name, it in zip(names, form.signature.arguments, strict=True)
            if not it.pointer
        }
        made = Formulas(
            form.grid or ("1", "1", "1"), (str(tiling.threads), "1", "1"), str(tiling.shared), scalars
        )
        return made if form.grid else any_grid(made, program)

    new = formulas(variant.after, after)
    old = formulas(variant.before, before) if site.before is not site.after else new
    variables = variables_of((old, new), after, {}, before)
    for name, (kind, example) in variant.variables.items():
        if kind == "real" and variables.get(name, Variable("size")).role == "real" and example == ANY_REAL:
            continue
        choices = (int(example), int(not example)) if kind == "flag" else (example,)
        variables[name] = Variable(
            "flag" if kind == "flag" else "real" if kind == "real" else "size", choices
        )
    exact = bool(variant.before.grid and variant.after.grid)
    made = Geometry(old, new, variables, tuple(variant.conditions), site, exact, doubt=variant.doubt)
    return replace(made, fills=variant.fills, zeroed=variant.counters)


def _from_the_card(site: Site, variables: Mapping[str, Variable], threads: int) -> dict[str, Variable]:
    """They take what cards answer, as a block takes what the host's callers give. A loose axis stays loose."""
    found = {}
    for name, values in {**site.before.hints.card, **site.after.hints.card}.items():
        if name in variables and variables[name].role != "grid":
            is_block = any(it.text == name for it in (*(site.before.block or ()), *(site.after.block or ())))
            fitting = tuple(it for it in values if it <= threads) if is_block and values[1:] else values
            found[name] = Variable("block", fitting or (threads,), attested=True)
    return found


def _real_numbers(site: Site, programs: Sequence[Program]) -> set[str]:
    """The host's floating variables that only feed parameters. One that is an integer cuts them short."""
    launches = site.before, site.after
    given = (
        it
        for launch, program in zip(launches, programs, strict=True)
        for it in passed(launch, program).values()
    )
    shapes = (
        it for launch in launches for it in (*(launch.grid or ()), *(launch.block or ()), launch.shared)
    )
    found = {
        it.value.text for it in given if it.value and it.type and it.type.floating and not it.type.pointer
    }
    return found - {name for it in shapes if it for name in it.variables}


def _asks_again(name: str, launch: Launch, other: Launch) -> bool:
    """Whether it is a size of something that the other version asks for its sizes too, so that they are related."""

    def measured(question: Sequence[str]) -> set[str]:
        return {it for it in question if it.startswith("$")} if any(map(_SIZE.match, question)) else set()

    def is_axis(question: Sequence[str]) -> bool:
        return len(question) == 3 and question[0] == "size" and question[2].isdigit()

    own = launch.hints.asked.get(name, ())
    related = (it for it in other.hints.asked.values() if measured(own) & measured(it))
    return any(not (is_axis(own) and is_axis(it)) for it in related)  # two axes may have any lengths


def _template_constants(site: Site, templates: Templates) -> dict[str, int]:
    """The host's names for template arguments, with the values that they have in this instantiation."""
    return {
        written: value
        for launch, arguments in ((site.before, templates["before"]), (site.after, templates["after"]))
        for written, wanted in zip(launch.template_arguments, arguments.values(), strict=False)
        if (value := _literal(wanted)) is not None
    }


def _element_sizes(site: Site, templates: Templates) -> dict[str, int]:
    """The `sizeof` of the host's types that are template arguments, in this instantiation."""
    return {
        f"sizeof_{written}": size
        for launch, arguments in ((site.before, templates["before"]), (site.after, templates["after"]))
        for written, wanted in zip(launch.template_arguments, arguments.values(), strict=False)
        if (size := c_bytes(wanted))
    }


def _renamed(old: Formulas, new: Formulas, inputs: set[str]) -> tuple[dict[str, str], list[str], list[str]]:
    """The variables that feed one parameter under another name, then the others that went and that came."""
    then, now = variables_in(*old.texts), variables_in(*new.texts)
    gone, come = [it for it in then if it not in now], [it for it in now if it not in then]
    aliases = {}
    for name, text in new.scalars.items():
        if text in come and (earlier := old.scalars.get(name, "")) in gone and not {text, earlier} <= inputs:
            aliases[text] = earlier
            come.remove(text)
            gone.remove(earlier)
    return aliases, gone, come


def _literal(text: str) -> int | None:
    digits = {"true": "1", "false": "0"}.get(text, text.rstrip("uUlL"))
    return int(digits) if digits.isdigit() else None


def _by_name(formulas: Formulas, free: list[str], template: Mapping[str, str]) -> dict[str, int]:
    """Where a macro dispatches, `head_dim` is taken to have become `HEAD_DIM` or `kHeadDim`."""

    def plain(name: str) -> str:
        return re.sub(r"^k(?=[A-Z])|_", "", name).lower()

    values = {plain(name): _literal(text) for name, text in template.items()}
    found = ((text, values.get(plain(name))) for name, text in formulas.scalars.items() if text in free)
    return {text: value for text, value in found if value is not None}


def _strange_buffers(site: Site, before: Program, after: Program) -> Iterator[str]:
    """A buffer that one version lacks holds free data only if it is plainly a new input of the host function."""
    sides = (site.after, after, site.before, before), (site.before, before, site.after, after)
    for launch, program, other_launch, other in sides:
        inputs = host_inputs(launch)
        for slot in (it for it in unpaired(program, other) if it.is_buffer):
            argument, element = passed(launch, program).get(slot.name), slot.type.element
            names = inputs.intersection(re.findall(r"\w+", argument.source if argument else ""))
            indices = not (element and (element.fields or "float" in (element.dtype or "")))
            if (indices or not any(is_new(it, other_launch) for it in names)) and _loads(program, slot.name):
                yield slot.name


def _loads(program: Program, buffer: str) -> bool:
    return any(f"*{buffer}" in it for it in flow_of(program).inputs.values())


def loosened(geometry: Geometry, program: Program) -> Geometry:
    """The site's block with sizes of our own, for a site whose sizes are constants or too hard to meet."""
    block = set(geometry.before.block) - {"1"}
    scalars = dict(geometry.before.scalars)
    for name, text in scalars.items():
        slot = program.slots[name]
        small = not variables_in(text) and abs(evaluate(text, {})) <= 32
        if not (is_float(slot.dtype) or small or (text in block and BLOCK.match(name))):
            scalars[name] = variable_for(slot)
    scalars |= {name: geometry.before.scalars[name] for name in scalars if len(program.slots[name].path) > 1}
    old, new = (any_grid(replace(it, scalars=scalars), program) for it in (geometry.before, geometry.after))
    if set(variables_in(old.shared)) - set(variables_in(*old.block)):
        old, new = replace(old, shared=None), replace(new, shared=None)
    hints = geometry.site.after.hints.values if geometry.site else {}
    varied = any(
        scalars[name] != text and not variables_in(text) for name, text in geometry.before.scalars.items()
    )
    instead_of = geometry if varied else None
    variables = variables_of((old, new), program, hints)
    conditions = (_about_arguments(it, geometry.before.scalars, scalars) for it in geometry.conditions)
    kept = tuple(it for it in conditions if it and variables.keys() >= {*variables_in(it)})
    return Geometry(old, new, variables, kept, geometry.site, instead_of=instead_of)


def _about_arguments(condition: str, passed: Mapping[str, str], loose: Mapping[str, str]) -> str | None:
    """A condition of the host with the kernel's names for its values. None unless the kernel gets them all."""
    names = {text: loose[name] for name, text in passed.items() if variables_in(text)}
    if not names:
        return None
    # A formula is one value only at the start of an operand.
    either = "|".join(
        rf"(?<![\w.]){re.escape(it)}\b"
        if it.isidentifier()
        else rf"(?:^|(?<=\()){re.escape(it)}(?= [%<>=!]|\))"
        for it in sorted(names, key=len, reverse=True)
    )
    if variables_in(re.sub(either, "0", condition)):
        return None
    return re.sub(either, lambda found: f"({names[found[0]]})", condition)
