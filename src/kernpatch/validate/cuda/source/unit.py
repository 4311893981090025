"""A translation unit, and the cut: the part of it that one kernel needs."""

import re
from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cache, cached_property

from kernpatch.model.snapshot import Snapshot
from kernpatch.preprocess.macros import Macro
from kernpatch.preprocess.tokens import Line, Token, Tokens, is_name, lex, outermost, split, text_at, words
from kernpatch.syntax.project import Project
from kernpatch.validate.cuda.source.callers import PREFIX, Caller, callers
from kernpatch.validate.cuda.source.declarations import (
    ACCESS,
    CLASS_KEYS,
    Declaration,
    declarations,
    names_used,
)
from kernpatch.validate.cuda.source.headers import STAND_IN, Headers, bundled
from kernpatch.validate.cuda.source.lambdas import with_functors
from kernpatch.validate.cuda.source.preprocess import Preprocessed, preprocess

# What `using namespace` may have brought in, for the libraries that take time to read.
_LIBRARY_NAMES = {
    "cooperative_groups": re.compile(
        r"this_(thread_block|grid|thread|cluster)|thread_(block|group)\w*|coalesced_\w+"
    ),
    "nvcuda": re.compile(r"wmma"),
    "thrust": re.compile(r"(make_)?(tuple|pair)|tie|complex"),
    "wmma": re.compile(r"fragment"),
    "cub": re.compile(r"(Block|Warp)[A-Z]\w+"),
}
# Only the host can use these, and their headers are not read.
_HOST_TYPE = re.compile(
    r"(at|torch|c10|ffi)::(Tensor(List|Options|View|Base)?|IValue|Device|Generator|Scalar|Stream|Storage|DataPtr"
    r"|CustomClassHolder|intrusive_ptr(_target)?|\w*ArrayRef)|CUDA(Stream|Event)|py(bind11)?::\w+"
    r"|cu(blas|dnn|sparse|solver)\w*(Handle|Descriptor)_t|curandGenerator_t|ncclComm_t"
)
_DROPPED = f"{STAND_IN}/dropped.h"
_BUILT_INTO_NVRTC = ("move", "forward")


class Index:
    """Declarations by the names that they declare."""

    def __init__(self, found: Iterable[Declaration]) -> None:
        self.all = list(found)
        self.named: dict[str, list[Declaration]] = defaultdict(list)
        for declaration in self.all:
            if declaration.kind != "using":
                for name in declaration.names:
                    self.named[name].append(declaration)

    def get(self, name: str) -> Sequence[Declaration]:
        return self.named.get(name, ())


@cache
def _stand_ins() -> Index:
    headers = Headers(Project(Snapshot.of({})), (), ())
    files = map(bundled, ("std.h", "torch.h", "dropped.h"))
    return Index(declarations(preprocess(files, headers, ()).tokens))


@dataclass(frozen=True)
class Cut:
    kernel: Declaration
    expression: Tokens  # the kernel's full name, with its template arguments
    declarations: Sequence[Declaration]  # in order, stand-ins first

    @cached_property
    def uses(self) -> frozenset[str]:
        return names_used(self.expression).union(*(declaration.uses for declaration in self.declarations))

    @property
    def own(self) -> list[Declaration]:
        """The declarations that are no stand-ins."""
        return [found for found in self.declarations if not found.at.path.startswith(STAND_IN)]

    @property
    def dropped(self) -> set[str]:
        """The functions that it calls and only older toolkits have."""
        return {it.name for it in self.declarations if it.at.path == _DROPPED}


class Unit:
    def __init__(self, path: str, preprocessed: Preprocessed, all_on_device: bool) -> None:
        self.path = path
        self.preprocessed = preprocessed
        self.index = Index(with_functors(declarations(preprocessed.tokens)))
        self._all_on_device = all_on_device  # NVRTC's `-default-device`
        self._operands: dict[Declaration, list[str]] = {}  # the classes that each operator takes
        self._cut_forms: dict[Declaration, Declaration] = {}

    @cached_property
    def kernels(self) -> dict[str, Declaration]:
        """The kernels that have a body, by name. The second overload of `scale` is `scale#2`."""
        found = [d for d in self.index.all if d.is_kernel and d in self._kernels_named(d.name)]
        named: dict[str, Declaration] = {}
        counts: dict[str, int] = defaultdict(int)
        for kernel in found:
            shared = any(other.qualified != kernel.qualified for other in self._kernels_named(kernel.name))
            name = kernel.qualified if shared else kernel.name
            counts[name] += 1
            named[name if counts[name] == 1 else f"{name}#{counts[name]}"] = kernel
        return named

    def _kernels_named(self, name: str) -> list[Declaration]:
        """A template stands for its specialisations, even if only they have a body."""
        found = [d for d in self.index.get(name) if d.is_kernel]
        defined = [d for d in found if d.body_at is not None and d.template != []]
        if any(d.template == [] and d.body_at is not None for d in found) and not any(
            d.template for d in defined
        ):
            defined += [d for d in found if d.template][:1]
        return defined

    @cached_property
    def callers(self) -> dict[str, Caller]:
        return dict(callers(self.index.all))

    def kernel(self, name: str) -> Declaration | None:
        """By its name in `kernels` or `callers`, or with any of its namespaces."""
        if name.startswith(PREFIX) and name in self.callers:
            return self.callers[name].kernel
        named = self._kernels_named(name.rpartition("::")[2])
        matching = (d for d in named if f"::{d.qualified}".endswith(f"::{name}"))
        return self.kernels.get(name) or next(matching, None)

    @cached_property
    def missing(self) -> list[str]:
        return [name for name, found in self.preprocessed.outside.items() if found == "missing"]

    @cached_property
    def namespaces(self) -> frozenset[str]:
        return frozenset(name for declaration in self.index.all for name in declaration.namespaces)

    @cached_property
    def _unnamed(self) -> list[Declaration]:
        """What code can depend on without naming it."""
        return [d for d in self.index.all if d.kind in ("using", "pragma") or d.name == "operator"]

    def from_outside(self, tokens: Tokens) -> list[Token]:
        """With `lib::cuda::index_t` for the `cuda::index_t` that was written inside `lib`."""
        out: list[Token] = []
        for at, token in enumerate(tokens):
            if text_at(tokens, at + 1) == "::" and text_at(tokens, at - 1) != "::":
                members = self.index.get(text_at(tokens, at + 2))
                homes = {d.namespaces[:-1] for d in members if d.namespaces[-1:] == (token.text,)}
                if len(homes) == 1:
                    out += lex("".join(f"{name}::" for name in homes.pop()), token)
            out.append(token)
        return out

    def users(self, name: str) -> list[Declaration]:
        return [declaration for declaration in self.index.all if name in declaration.uses]

    def macros_in(self, declaration: Declaration) -> list[Macro]:
        """The macros that went into a declaration."""
        everything, used = self.index.all, self.preprocessed.used
        whole = everything[bisect_left(everything, declaration.start, key=lambda found: found.start)]
        start, end = (
            bisect_left(used, whole.start + n, key=lambda use: use[0]) for n in (0, len(whole.tokens))
        )
        return [macro for _, macro in used[start:end]]

    def written_at(self, declaration: Declaration) -> Line:
        """Where a declaration's name stands, or the use of the macro that makes it."""
        if declaration.at.path.startswith(STAND_IN):  # a caller stands where its callee does
            declaration = next(it.callee for it in self.callers.values() if it.kernel is declaration)
        made, position = self.preprocessed.made, declaration.start + declaration.name_at
        before = bisect_right(made, position, key=lambda span: span[0]) - 1
        return made[before][2].place if before >= 0 and position < made[before][1] else declaration.at.place

    def usable(self, declaration: Declaration) -> bool:
        if declaration.on_device:
            return True
        return self._all_on_device and declaration.kind in ("function", "variable")

    def cut(self, kernel: Declaration, expression: Tokens) -> Cut:
        kept: dict[Declaration, Declaration] = {}
        needed: set[str] = set()
        waiting = [kernel, *self._companions(kernel)]
        names = list(names_used(expression))
        while waiting or names:
            while waiting:
                declaration = waiting.pop()
                if declaration not in kept:
                    kept[declaration] = self.cut_form(declaration)
                    names += kept[declaration].uses
            for name in set(names) - needed - {"operator"}:
                needed.add(name)
                waiting += [d for d in self.index.get(name) if self._follows(d, name)]
            names = []
            if not waiting:
                waiting = [d for d in self._unnamed if d not in kept and self._applies(d, needed)]
        own = sorted(kept.values(), key=lambda it: (it.start, it is kernel))
        return with_stand_ins(Cut(kernel, expression, own))

    def _companions(self, kernel: Declaration) -> list[Declaration]:
        """The kernel's specialisations, and prototypes, which may hold its default arguments."""
        return [
            other
            for other in (self.index.get(kernel.name) if kernel.template else ())
            if other.is_kernel and other.qualified == kernel.qualified
            if len(other.parameters) == len(kernel.parameters)
            if other.template == []
            or (other.body_at is None and len(other.template or ()) == len(kernel.template or ()))
        ]

    def _follows(self, declaration: Declaration, name: str) -> bool:
        if declaration.is_kernel or not self.usable(declaration):
            return False
        return name == declaration.name or name not in self.namespaces

    def _applies(self, declaration: Declaration, needed: set[str]) -> bool:
        if declaration.kind == "pragma":
            return True
        if declaration.kind == "using":
            if pattern := _LIBRARY_NAMES.get(declaration.name):
                return declaration.name in self.namespaces or any(map(pattern.fullmatch, needed))
            return declaration.name in self.namespaces or declaration.name in ("std", "at", "c10", "torch")
        if declaration not in self._operands:
            names = declaration.parameter_uses
            self._operands[declaration] = [
                it for it in names if any(d.kind == "type" for d in self.index.get(it))
            ]
        return self.usable(declaration) and needed.issuperset(self._operands[declaration])

    def cut_form(self, declaration: Declaration) -> Declaration:
        """A class without what only the host uses, and with its fields open to the description of parameters."""
        if declaration not in self._cut_forms and (members := declaration.members()):
            mixed = any(map(_HOST_TYPE.fullmatch, declaration.uses))
            kept = [
                self.cut_form(member)
                for member in members
                if member.tokens[0].text not in ACCESS
                if member.kind != "function" or self.usable(member) or _shapes_the_class(member)
                if not (
                    mixed and member.kind != "type" and self._is_the_hosts(member.tokens[: member.body_at])
                )
            ]
            opened = self._without_host_bases(declaration.with_members(kept))
            key = next(
                at for at in range(declaration.name_at, -1, -1) if opened.tokens[at].text in CLASS_KEYS
            )
            tokens = [
                t.but("struct") if at == key and t.text == "class" else t
                for at, t in enumerate(opened.tokens)
            ]
            self._cut_forms[declaration] = replace(opened, tokens=tokens)
        elif declaration.kind == "variable" and "__host__" in declaration.head:  # only nvcc overlooks it
            plain = declaration.rewritten([t for t in declaration.tokens if t.text != "__host__"])
            self._cut_forms.setdefault(declaration, plain)
        return self._cut_forms.get(declaration, declaration)

    def _is_the_hosts(self, tokens: Tokens) -> bool:
        found = (it.rpartition("::")[2] for it in names_used(tokens) if _HOST_TYPE.fullmatch(it))
        # A header may only announce it, as in `namespace at { class Tensor; }`.
        return any(
            all(it.kind == "type" and it.body_at is None for it in self.index.get(name)) for name in found
        )

    def _without_host_bases(self, type_: Declaration) -> Declaration:
        tokens, body = type_.tokens, type_.body_at or 0
        colon = next((at for at in outermost(tokens, type_.name_at, body) if tokens[at].text == ":"), body)
        if not self._is_the_hosts(tokens[colon:body]):
            return type_
        bases = (it for it in split(tokens[colon + 1 : body]) if not self._is_the_hosts(it))
        kept = [token for at, it in enumerate(bases) for token in (it[0].but("," if at else ":"), *it)]
        return type_.rewritten([*tokens[:colon], *kept, *tokens[body:]])


def _shapes_the_class(method: Declaration) -> bool:
    return "virtual" in method.head or text_at(method.tokens, len(method.tokens) - 2) in ("default", "delete")


def with_stand_ins(cut: Cut) -> Cut:
    """The cut with the stand-ins that it needs. They serve `cuda::std` too, if they have all it uses."""
    index = _stand_ins()
    if "cuda::std" in cut.uses and {name for name in cut.uses if name.startswith("cuda::")} == {"cuda::std"}:
        wanted = [name[5:] for name in cut.uses if name.startswith("std::")]
        if all(index.get(name) or name in _BUILT_INTO_NVRTC for name in wanted):
            plain = [
                d.rewritten(_without_cuda(d.tokens)) if "cuda::std" in d.uses else d for d in cut.declarations
            ]
            cut = replace(cut, declarations=plain)
    primary = (d for d in cut.declarations if d.kind != "using" and text_at(d.tokens, d.name_at + 1) != "<")
    own = {(*d.namespaces[-1:], name) for d in primary for name in d.names}
    declared = {key[-1] for key in own}
    declared.update(name for name in cut.uses if _is_dropped(name) and not _is_builtin_call(name, cut))
    opened = {d.name for d in cut.declarations if d.kind == "using"}
    opened.update(name for d in cut.declarations for name in (*d.namespaces, *_opened_within(d)))
    waiting = []
    for name in cut.uses:
        qualifier, _, bare = name.rpartition("::")
        for found in index.get(bare):
            if qualifier in found.namespaces:
                needed = (qualifier, bare) not in own
            else:
                needed = bare not in declared and opened.issuperset(found.namespaces)
            waiting += [found] * needed
    kept: set[Declaration] = set()
    while waiting:
        if (found := waiting.pop()) not in kept:
            kept.add(found)
            waiting += [d for name in found.uses for d in index.get(name) if _may_use(found, d)]
    return replace(cut, declarations=[*sorted(kept, key=lambda found: found.start), *cut.declarations])


def _is_dropped(name: str) -> bool:
    return any(it.at.path == _DROPPED for it in _stand_ins().get(name))


def _is_builtin_call(name: str, cut: Cut) -> bool:
    """Whether the name is only ever called: no variable or method has it, and nothing qualifies it."""
    texts = [word for it in cut.declarations for word in it.words]
    around = ((texts[at - 1], texts[at + 1]) for at, word in enumerate(texts) if word == name)
    return all(
        after == "(" and before not in ("::", ".", "->") and (before == "return" or not is_name(before))
        for before, after in around
    )


def _may_use(user: Declaration, other: Declaration) -> bool:
    return not other.namespaces or other.namespaces[0] in (*user.namespaces, *user.uses)


def _opened_within(declaration: Declaration) -> list[str]:
    if "namespace" not in declaration.uses:
        return []
    texts = words(declaration.tokens)
    return [texts[at + 1] for at in range(len(texts) - 1) if texts[at] == "namespace"]


def _without_cuda(tokens: Tokens) -> list[Token]:
    texts = words(tokens)
    starts = {at for at in range(len(texts)) if texts[at : at + 3] == ("cuda", "::", "std")}
    return [token for at, token in enumerate(tokens) if at not in starts and at - 1 not in starts]
