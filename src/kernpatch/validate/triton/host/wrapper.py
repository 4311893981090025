"""One call of a host function, and the launches of one kernel that it makes."""

import ast
import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import takewhile
from typing import Any

from kernpatch.analysis.host.modules import Jit, Module, annotation
from kernpatch.validate.triton.changes import fingerprint
from kernpatch.validate.triton.host import tensors
from kernpatch.validate.triton.host.expressions import FAILURES
from kernpatch.validate.triton.host.library import Config
from kernpatch.validate.triton.host.objects import Class, Function, Kernel, Library, Scope
from kernpatch.validate.triton.host.path import (
    ANY_REAL,
    Choices,
    Path,
    Retry,
    Size,
    Stuck,
    call,
    value_of,
)
from kernpatch.validate.triton.host.sighting import Host, Outcome, Sighting
from kernpatch.validate.triton.host.statements import Leave, Statements, TooLong
from kernpatch.validate.triton.host.tiles import Footing, Tiles, tile
from kernpatch.validate.triton.host.values import (
    ELEMENT,
    UNSET,
    Dims,
    DType,
    Free,
    Tensor,
    described,
    free,
    numeric,
)
from kernpatch.validate.triton.uses import COUNT, FLAG, Uses

CONFIG = "autotune's configuration"  # among the choices: its index
STATED = "what a spec states"  # by parameter: a number, a constant, or a buffer's `DType` or else `...`
_LOOP = "loops over its launch in another way"
_MOST_RETRIES = 40
STATED_URGENCY = 9
_OPTIONS = re.compile(  # what a launch takes beside the kernel's parameters
    r"num_\w+|enable_\w+|maxnreg|debug|stream|warmup|cluster_dims|launch_\w+|waves_per_eu|matrix_instr_nonkdim|kpack"
    r"|extern_libs|ptx_\w+|sanitize_overflow|reg_\w+|arch|ir_override|\w*allow\w+|default_dot_input_precision"
)
_KINDS = {"float": "real", "bool": "flag", "int": "size"}


class _Done(Exception):
    pass


class Wrapper(Statements):
    def __init__(self, kernel: Jit, host: Host, names: Sequence[str] = ()) -> None:
        """`names` are those of the function's parameters in the other version, where they were renamed."""
        super().__init__()
        self.kernel, self.host, self._names = kernel, host, names
        self.uses = Uses(kernel)
        self._sightings: list[Sighting] | None = None
        self._defaults: dict[str, str] = {}

    def follow(self, choices: Choices) -> Outcome:
        raised = True
        for _ in range(_MOST_RETRIES):
            self.begin(Path(dict(choices)))
            self._sightings, self._defaults = None, {}
            try:
                self._call_host()
                raised = False
            except Retry as retry:
                choices = self.path.after(retry.choices)
                continue
            except (_Done, Leave):
                raised = False
            except (Stuck, TooLong, RecursionError):
                pass
            break
        return Outcome(self.path, self._sightings or [], raised)

    def _call_host(self) -> None:
        module, node, owner = self.host
        if module is None:
            self._sightings = []
            found = self.global_of(self.kernel.module, self.kernel.node.name)
            own = isinstance(found, Kernel) and found.jit == self.kernel
            self._sight(found if own else Kernel(self.kernel), [], {}, self.kernel.node, self.kernel.module)
        elif node is None:
            self._sightings = []
            self.block(module.tree.body, Scope(module))
        else:
            function = self.function(node, Scope(module))
            names = self._inputs(function, self._names)
            for it in (it.func if isinstance(it, ast.Call) else it for it in node.decorator_list):
                defined = [definition for _, definition in module.definitions(ast.unparse(it))]
                self.path.unread |= {("has other decorators", text) for text in fingerprint(defined)}
            first = next(iter(names), "")
            if owner and first in ("self", "cls") and isinstance(names[first], Free):
                names[first].owner = Class(module, owner)
            if owner and names and node.name == "backward":
                self._after_forward(Class(module, owner), names)
            self._sightings = []
            self.enter(function, names)

    def _inputs(self, function: Function, others: Sequence[str] = ()) -> dict[str, Any]:
        listed, defaults = function.node.args, self.defaults(function)
        parameters = [*listed.posonlyargs, *listed.args, *listed.kwonlyargs]
        own = [it.arg for it in parameters]
        names: dict[str, Any] = {}
        for at, it in enumerate(parameters):
            default = UNSET
            with suppress(*FAILURES, Stuck):
                default = self.value(defaults[it.arg], function.scope)
                self._defaults[it.arg] = described(default)
            renamed = len(others) == len(own) and it.arg not in others and others[at] not in own
            names[it.arg] = value = free(
                self.path, others[at] if renamed else it.arg, default, computed=False
            )
            if isinstance(default, tuple | list) or callable(default):
                names[it.arg] = default
            elif value is not None:
                value.kind = _KINDS.get(re.sub(r"Optional\[|\]| \| None", "", annotation(it)))
                if re.fullmatch(r"(Optional\[)?(torch\.)?\w*Tensor(\]| \| None)?", annotation(it)):
                    value.tensor()
        return self.bound(function, [], names)

    def _after_forward(self, owner: Class, names: dict[str, Any]) -> None:
        """What `forward` leaves in `ctx` is known, and the gradients have the shapes of its results."""
        if not isinstance(forward := self.member_of(owner, "forward"), Function):
            return
        (_, context), *gradients = names.items()
        inputs = self._inputs(forward)
        result = self.enter(forward, inputs | dict.fromkeys(list(inputs)[:1], context))
        for (name, _), made in zip(
            gradients, result if isinstance(result, tuple) else [result], strict=False
        ):
            if isinstance(made, Tensor):
                names[name] = replace(tensors.new(made.shape, made.dtype, "given"), name=name)

    def launch(self, kernel: Kernel, node: ast.Call, scope: Scope) -> Any:
        if kernel.jit != self.kernel or self._sightings is None:
            return None
        given: list[Any] = []
        is_whole = True  # all that it passes is known by its place or name
        for part in node.args:
            try:
                values = self.listed([part], scope)
            except FAILURES:
                values = (free(self.path, ast.unparse(part)),)
            is_whole &= not isinstance(part, ast.Starred)
            if isinstance(values, Dims):
                values.need(self._alike(len(given)), exactly=True)
            given += values
        named: dict[str, Any] = {}
        for it in node.keywords:
            is_whole &= bool(it.arg)
            try:
                named |= {it.arg: self.value(it.value, scope)} if it.arg else self.named(it.value, scope)
            except FAILURES:
                named |= {it.arg: free(self.path, ast.unparse(it.value))} if it.arg else {}
        kernel = replace(kernel, grid=named.pop("grid", kernel.grid))
        if first := next((it for it in self._sightings if it.node is node), None):
            grid = kernel.grid if isinstance(kernel.grid, tuple | list) else ()
            first.unread.add((_LOOP, described([*map(value_of, (*grid, *given, *named.values()))])))
            raise _Done
        self._sight(kernel, given, named, node, scope.module, is_whole)
        return None

    def _alike(self, first: int) -> int:
        """How many parameters `*x.stride()` fills: `stride_xb` to `stride_xd`, or `x_stride_0` to `x_stride_2`."""
        names = [it.arg for it in self.kernel.parameters][first:]
        stems = (lambda it: it[:-1], lambda it: it.rpartition("_")[0] or it, lambda it: "stride" in it)
        runs = (len(list(takewhile(lambda it: stem(it) == stem(names[0]), names))) for stem in stems)  # noqa: B023
        return next((count for count in runs if count > 1), 1) if names else 0

    def _sight(
        self,
        kernel: Kernel,
        given: list[Any],
        named: dict[str, Any],
        node: ast.AST,
        module: Module,
        is_whole: bool = False,
    ) -> None:
        assert self._sightings is not None
        function = self.function(self.kernel.node, Scope(self.kernel.module))
        parameters, defaults = [it.arg for it in self.kernel.parameters], self.defaults(function)
        values = dict(zip(parameters, given, strict=False)) | named
        configs: list[Config] = []
        for kind, table in kernel.layers:
            if kind == "configs" and isinstance(table, list | tuple):
                if configs := [it for it in table if isinstance(it, Config)]:
                    values |= configs[min(self.path.choices.get(CONFIG, 0), len(configs) - 1)].values
            elif kind == "heuristics" and isinstance(table, dict):
                for name, rule in table.items():
                    try:
                        values[name] = rule(dict(values))
                    except FAILURES:
                        values[name] = free(self.path, name, computed=False)
        misfits = {
            f"has no parameter `{it}`": True
            for it in named
            if not (it in parameters or _OPTIONS.fullmatch(it))
        }
        misfits |= {f"gets `{it}` twice": is_whole for it in parameters[: len(given)] if it in named}
        misfits |= {"gets too many arguments": is_whole} if given[len(parameters) :] else {}
        is_whole &= all(table and isinstance(table, list | tuple | dict) for _, table in kernel.layers)
        misfits |= {f"gets no `{it}`": is_whole for it in parameters if not (it in values or it in defaults)}
        for name in (it for it in parameters if it not in values):
            with suppress(*FAILURES):
                default = self.value(defaults[name], function.scope)
                values[name] = default if self.host.module else free(self.path, name, default, computed=False)
            values.setdefault(name, UNSET)
            values[name] = free(self.path, name, computed=False) if values[name] is UNSET else values[name]
        stale = [name for name, it in self.path.choices[STATED].items() if self._state(values, name, it)]
        passed = {it.arg: self._passed(it, values[it.arg]) for it in self.kernel.parameters}
        grid = self._grid(kernel.grid, values | passed) if callable(kernel.grid) or not stale else None
        tiles, constexprs = Tiles(self, grid or (3, 2, 2)), self.kernel.constexprs
        tiles.through(kernel, [], {
            name: it if name in constexprs or it is None else tile(it.number() if isinstance(it, Free) else it, name)
            for name, it in passed.items()
        })  # fmt: skip
        arguments = {it.arg: self._decided(it, passed[it.arg], tiles.found) for it in self.kernel.parameters}
        options = {
            name: it for name in ("num_warps", "num_stages") if isinstance(it := values.get(name), int | Size)
        }
        for it in (it for it in passed.values() if isinstance(it, Tensor) and "float" in it.dtype.name):
            self._hold(it, "int32" if f"*{it.name}" in tiles.found.integers else None)
        self._check_ranks(tiles.found)
        self._wish(tiles.found, grid or (), options)
        for size in (size for it in passed.values() if isinstance(it, Tensor) for size in it.shape):
            if value_of(size) < 1:  # what is left of an image that its window outgrows
                self.path.wish(size > 1, 4)
        path = self.path
        unread = path.unread | {(_LOOP, it) for it in self.loops}
        unread |= {("gives its tuner other hooks", it) for it in kernel.hooks}
        seen = (
            list(path.decisions.values()),
            dict(path.wishes),
            tiles.found,
            path,
            self._defaults,
            unread,
            misfits if self.host.module else {},
            len(self._sightings),
            self._sightings,
        )
        self._sightings.append(Sighting(self.kernel, module, node, grid, arguments, options, configs, *seen))

    def _state(self, values: dict[str, Any], name: str, wanted: Any) -> bool:
        """Give a parameter what a spec says. True if that replaces a size which the host's grid may count on."""
        own, is_compiled = values.get(name), name in (*self.kernel.constexprs, "num_warps", "num_stages")
        if not is_compiled and (wanted is ... or isinstance(wanted, DType)):
            tensor = tensors.as_tensor(own if isinstance(own, Free | Tensor) else Free(self.path, name))
            values[name] = tensor if wanted is ... else replace(tensor, dtype=wanted)
        elif (
            isinstance(own, Size | Free) and isinstance(wanted, int | float) and not isinstance(wanted, bool)
        ):
            size = own.number(None, wanted) if isinstance(own, Free) else own
            if not isinstance(size.value, float):
                self.path.wish(size == wanted, STATED_URGENCY)
            if size.value != wanted and (is_compiled or isinstance(wanted, float)):
                values[name] = wanted
        elif is_compiled or own is None or wanted is None:
            values[name] = wanted
            return (
                isinstance(own, int)
                and not isinstance(own, bool)
                and own != wanted
                and not name.startswith("num_")
            )
        return False

    def _grid(self, grid: Any, values: dict[str, Any]) -> tuple[Any, ...] | None:
        with suppress(*FAILURES):
            made = grid(values) if callable(grid) else grid
            axes = tuple(map(numeric, made)) if isinstance(made, tuple | list) else ()
            if 0 < len(axes) <= 3 and all(isinstance(value_of(it), int) for it in axes):
                return axes
        return None

    def _passed(self, parameter: ast.arg, value: Any) -> Any:
        """An unknown value is what the kernel uses it as. A constexpr stays open until the kernel has tested it."""
        name, uses = parameter.arg, self.uses
        value = free(self.path, value.name) if isinstance(value, Library) else value
        if isinstance(value, Free) and (
            value.is_tensor or (uses.is_pointer(name) and name not in self.kernel.constexprs)
        ):
            value = value.tensor()
        if isinstance(value, Tensor):
            value.name = value.name or name
            self._hold(value, uses.element(name))
            return replace(value)
        if isinstance(value, Free) and name in self.kernel.constexprs:
            if name in uses.types or name.lower().endswith("dtype"):
                return tensors.as_dtype(value, DType(self.path.choices[ELEMENT]))
            if name in uses.switches or FLAG.fullmatch(name):
                value.kind = value.kind or (None if uses.choices[name] or name in uses.numbers else "flag")
        return value

    def _hold(self, tensor: Tensor, dtype: str | None) -> None:
        """Give an input this type, unless the host has asked for one."""
        given = tensor.dtype.of
        if given is None or given.name != tensor.name or f"{given.name} dtype" in self.path.choices:
            return
        if dtype and dtype != tensor.dtype.name:
            raise Retry({f"{given.name} dtype": dtype})

    def _decided(self, parameter: ast.arg, value: Any, footing: Footing) -> Any:
        name = parameter.arg
        if not isinstance(value, Free):
            return value
        if value.label is not UNSET:
            return value.label
        if name in self.kernel.constexprs:
            texts = [it for it in self.uses.choices[name] if isinstance(it, str)]
            return texts[0] if texts else value.number(None, 2 if "stages" in name.lower() else None)
        size = value.number()
        whole = name in footing.integers or COUNT.fullmatch(name) or COUNT.fullmatch(value.name)
        stated = value.kind or isinstance(value.default, int) or "int" in annotation(parameter)
        used = any(re.search(rf"\b{size.text}\b", it.holds or "") for it in self.path.decisions.values())
        if name in self.uses.switches and not (stated or whole or name in self.uses.numbers):
            self.path.kinds[size.text] = "flag"
        elif not (whole or stated or used or isinstance(size.value, float)):
            raise Retry({size.text: ANY_REAL})
        return size

    def _check_ranks(self, footing: Footing) -> None:
        """A kernel that steps along the last stride and also by single elements has one more axis in mind."""
        for address in (it for it in footing.addresses if value_of(it.most) > 0):
            for name, axis in filter(None, address.steps):
                given = self.path.known.get(name)
                grown = self.path.choices.get(f"{name} has grown")
                if (
                    axis == -1
                    and name == address.base
                    and given is not None
                    and given.is_tensor
                    and not grown
                ):
                    rank = given.tensor().shape.rank
                    asked = any(rank.text in (it.holds or "") for it in self.path.decisions.values())
                    raise Retry({f"{name} has grown": True, rank.text: rank.value + (not asked)})

    def _wish(self, footing: Footing, grid: Sequence[Any], options: dict[str, Any]) -> None:
        wish = self.path.wish
        for length in (*footing.shapes, *options.values()) if options else footing.shapes:
            if length is not options.get("num_stages") and isinstance(length, Size):
                wish(call("next_power_of_two", length) == length, 4)
        for length in footing.shapes:
            wish(length >= (16 if footing.multiplies or length.text == footing.shapes[-1].text else 2), 3)
            if rounded := re.fullmatch(r"next_power_of_two(\(.*\))", length.text):  # so that its masks matter
                self.path.wishes.setdefault(f"{length.text} - {rounded[1]} > 1", 2)
        wish(options.get("num_warps", 4) <= 8, 4)
        for count in (*footing.turns, *grid):
            wish(count > 1, 1)
            wish(count > 2, 0)
