"""Changes that reach a kernel from outside its unit: the build's flags, a linked helper, another launch."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from kernpatch.analysis import builds
from kernpatch.analysis.facts import unit_of
from kernpatch.analysis.mentions import mentions
from kernpatch.model.source import encode
from kernpatch.preprocess.includes import includers
from kernpatch.preprocess.tokens import lex, words
from kernpatch.syntax.document import Function
from kernpatch.syntax.project import Project
from kernpatch.validate.cuda import Builder, BuildOptions
from kernpatch.validate.cuda.files import kernel_files
from kernpatch.validate.select.launch import shaping_words
from kernpatch.validate.select.order import reordered
from kernpatch.validate.select.reached import Unreached
from kernpatch.validate.select.relaunched import with_users

_ARITHMETIC = ("--use_fast_math", "--ftz=true", "--fmad=false", "--prec-div=false", "--prec-sqrt=false")
_MOST_UNITS = 8  # that are read for one macro or helper


def afar(before: Builder, after: Builder, paths: Sequence[str], options: BuildOptions) -> Iterator[Unreached]:
    projects = before.project, after.project
    kept = [path for path in paths if all(it.snapshot.read(path) is not None for it in projects)]
    scripts = [path for path in kept if after.project.snapshot.language(path) != "cuda"]
    if scripts:
        yield from _flags(*projects, scripts)
        yield from _defines(before, after.project, scripts, options)
    for path in (it for it in kept if it not in scripts):
        yield from reordered(*projects, path)
        if not includers(after.project, path):
            yield from _helpers(before.project, after, path, options)


def _flags(before: Project, after: Project, scripts: Sequence[str]) -> Iterator[Unreached]:
    for flag in _ARITHMETIC:
        if place := _mention(before, after, scripts, flag.lstrip("-")):
            for path in sorted({*kernel_files(before)} & {*kernel_files(after)}):
                had, has = (bool(builds.flag_for(it, path, flag)) for it in (before, after))
                if had != has:
                    yield Unreached(*place, f"{path} is now built {'with' if has else 'without'} `{flag}`")
                    break


def _defines(
    before: Builder, after: Project, scripts: Sequence[str], options: BuildOptions
) -> Iterator[Unreached]:
    old, new = (it.index(builds.defines) for it in (before.project, after))
    for name in sorted(it for it in {*old, *new} if old.get(it) != new.get(it)):
        if place := _mention(before.project, after, scripts, name):
            given = [(it[name],) if name in it else () for it in (old, new)]
            for path in _reading(before.project, name):
                then, now = (
                    _kernels(before, path, replace(options, defines=(*it, *options.defines))) for it in given
                )
                if kernel := next((it for it in then if it in now and then[it] != now[it]), None):
                    how = f"with `-D{new[name]}`" if name in new else f"without `-D{name}`"
                    yield Unreached(*place, f"`{kernel}` is now built {how}, which changes it")
                    break


def _mention(
    before: Project, after: Project, scripts: Sequence[str], word: str
) -> tuple[str, tuple[int]] | None:
    """The first line with the word that only one version has."""
    for path in scripts:
        old, new = ((it.snapshot.read(path) or b"").splitlines() for it in (before, after))
        for own, others in ((new, set(old)), (old, set(new))):
            for number, line in enumerate(own, 1):
                if encode(word) in line and line not in others:
                    return path, (number,)
    return None


def _reading(project: Project, name: str) -> list[str]:
    """The files with kernels that name it, themselves or in a header."""
    naming = [it.path for it in project.naming(name) if it.language == "cuda"]
    return sorted({*naming, *includers(project, *naming)}.intersection(kernel_files(project)))[:_MOST_UNITS]


def _kernels(builder: Builder, path: str, options: BuildOptions) -> dict[str, object]:
    return {
        name: ([it.words for it in unit.cut(kernel, []).own], shaping_words(unit, kernel))
        for unit in builder.readable_units(path, options)
        for name, kernel in unit.kernels.items()
    }


def _helpers(before: Project, after: Builder, path: str, options: BuildOptions) -> Iterator[Unreached]:
    for function in _changed_functions(before, after.project, path):
        naming = [it for it in after.project.naming(function.name) if it.path != path and b"<<<" in it.data]
        calling = {it.document.path for it in mentions(after.project, function)} if naming else set()
        homes = [it.path for it in naming if not calling.isdisjoint(_with_headers(after.project, it.path))]
        units = (unit for it in homes[:_MOST_UNITS] for unit in after.readable_units(it, options))
        shaped = (
            name
            for unit in units
            if not any(it.body_at is not None for it in unit.index.get(function.name))
            for name, kernel in unit.kernels.items()
            if function.name in shaping_words(unit, kernel)
        )
        if kernel := next(shaped, None):
            reason = f"`{function.name}` shapes the launch of `{kernel}` in another unit"
            yield Unreached(path, (function.node.line,), reason, function.name)


def _with_headers(project: Project, path: str) -> list[str]:
    document = project.document(path)
    return [it.document.path for it in unit_of(project, document).visible] if document else []


def _changed_functions(before: Project, after: Project, path: str) -> list[Function]:
    """The host's, with the file's functions that call those."""
    old, new = (
        {it: words(lex(it.node.text)) for it in (document.functions if document else ()) if not it.on_device}
        for document in (before.document(path), after.document(path))
    )
    unchanged = set(old.values())
    names = with_users({it.name for it, text in new.items() if text not in unchanged}, new)
    names &= {it.name for it in old}
    return [it for it in new if it.name in names]
