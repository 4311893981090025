"""The user's NumPy reference: `oracle.py:drift`."""

import contextlib
import inspect
import runpy
import sys
import threading
import traceback
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from kernpatch.model.errors import OptionError, did_you_mean
from kernpatch.recipe.spec import oracle_parts
from kernpatch.validate.cases.layout import Array, Planes, is_float
from kernpatch.validate.cases.plan import Side, Slots

Names = Sequence[str]
_MAPPINGS = ("arguments", "params", "buffers", "case", "ctx", "env")
_LOCK = threading.Lock()  # an oracle need not be thread-safe, and its prints must not reach stdout


class Oracle:
    """Takes arguments and sizes by name. Returns its outputs, by name or in order, or fills them."""

    def __init__(self, reference: str, folder: Path, slots: Slots) -> None:
        self.reference = reference
        self.slots = slots
        file, name = oracle_parts(reference)
        self.path = folder / file
        with self._user_code():
            sys.path.insert(0, str(self.path.parent))
            try:
                module = runpy.run_path(str(self.path), run_name="kernpatch_oracle")
            finally:
                sys.path.remove(str(self.path.parent))
        if not callable(module.get(name)):
            hint = did_you_mean(name, (key for key, value in module.items() if callable(value)))
            raise OptionError(f"`{file}` has no function `{name}`{hint}", "reference")
        self.function: Callable[..., Any] = module[name]

    def __call__(self, side: Side, inputs: Planes) -> dict[str, Array]:
        arrays = {}
        for name, contents in side.buffers.items():
            if name in inputs:
                data = inputs[name].astype(np.float64 if is_float(inputs[name].dtype) else inputs[name].dtype)
                lanes = () if data.size == contents.count else (-1,)
                arrays[name] = data.reshape(*contents.shape, *lanes)
        offered = {**dict.fromkeys(self.slots), **side.sizes, **side.scalars, **arrays}
        positional, named = self._arguments(offered, side.sizes)
        with self._user_code(), np.errstate(all="ignore"):
            returned = self.function(*positional, **named)
        if returned is None:
            given = (*positional, *named.values())
            writable = [data for name, data in arrays.items() if not self.slots[name].type.const]
            if not any(isinstance(it, _Fields) or any(it is data for data in writable) for it in given):
                raise self._error("returned nothing, and was given no output to fill")
            returned = {
                name: data
                for name, data in arrays.items()
                if not np.array_equal(data.ravel(), inputs[name].astype(data.dtype), equal_nan=True)
            }
        elif not isinstance(returned, Mapping):
            returned = self._name(returned, side, arrays)
        return {name: self._output(name, value, arrays) for name, value in returned.items()}

    def _arguments(
        self, offered: dict[str, Any], sizes: Mapping[str, Any]
    ) -> tuple[list[Any], dict[str, Any]]:
        values = {name: value for name, value in offered.items() if name.isidentifier()}
        for name, value in offered.items():
            owner, dot, member = name.partition(".")
            if dot and owner not in offered:
                values.setdefault(owner, _Fields())[member] = value
        parameters = inspect.signature(self.function).parameters.values()
        owners = list(dict.fromkeys(slot.owner for slot in self.slots.values()))
        asked = [parameter.name for parameter in parameters]
        inputs = [name for name in owners if name in self.slots and self.slots[name].type.const]
        positional = []
        named: dict[str, Any] = {}
        for place, parameter in enumerate(parameters):
            if parameter.kind is parameter.VAR_KEYWORD:
                named |= {name: value for name, value in values.items() if name not in asked}
            elif parameter.kind is parameter.VAR_POSITIONAL:
                positional += [values.get(owner) for owner in owners[place:]]
            else:
                name = parameter.name
                keys = {"args": values, "inputs": values, "sizes": sizes}
                if name in values:
                    value = values[name]
                elif parameter.default is not parameter.empty:
                    value = parameter.default
                elif name in keys or (len(asked) == 1 and (len(inputs) != 1 or name in _MAPPINGS)):
                    value = _Fields(keys.get(name, values))
                else:
                    value = values[self._by_place(name, place, asked, owners, inputs, values)]
                if parameter.kind is parameter.KEYWORD_ONLY:
                    named[name] = value
                else:
                    positional.append(value)
        return positional, named

    def _by_place(
        self, name: str, place: int, asked: Names, owners: Names, inputs: Names, known: Collection[str]
    ) -> str:
        """The parameter that an unknown name stands for, if the oracle has all of them, or all inputs, in order."""
        if name.rstrip("_") in known:  # `in_`
            return name.rstrip("_")
        for names in (owners, inputs):
            in_order = all(
                mine == theirs or mine not in known for mine, theirs in zip(asked, names, strict=False)
            )
            unknown = [mine for mine in asked[len(names) :] if mine not in known]
            if place < len(names) <= len(asked) and in_order and not unknown and names[place] not in asked:
                return names[place]
        hint = did_you_mean(name, known) or f"; it can have {', '.join(known)}"
        raise self._error(f"asks for `{name}`, which is no parameter or size{hint}")

    def _name(self, returned: Any, side: Side, arrays: Planes) -> dict[str, Any]:
        """Which buffers an oracle means when it gives no names."""
        writable = [
            name for name in arrays if not self.slots[name].type.const and not self.slots[name].symbol
        ]
        asked = inspect.signature(self.function).parameters
        choices = (
            writable,
            [name for name in writable if name not in asked],
            [name for name in writable if side.buffers[name].free],
            [name for name in writable if "out" in name or "dst" in name],
        )
        several = isinstance(returned, tuple) and len(returned) > 1
        for names in choices if several else ():
            if len(names) == len(returned):
                return dict(zip(names, returned, strict=True))
        for names in choices:
            fitting = [name for name in names if arrays[name].size == self._array(returned).size]
            for candidates in (names, fitting):
                if len(candidates) == 1:
                    return {candidates[0]: returned}
        raise self._error(f"must return a dict by buffer name: the kernel may write {', '.join(writable)}")

    def _array(self, value: Any) -> Array:
        try:
            data = np.asarray(value)
            return data if data.dtype.kind in "iub" else data.astype(np.float64)
        except (TypeError, ValueError):
            raise self._error(f"returned a {type(value).__name__}, not an array of numbers") from None

    def _output(self, name: Any, value: Any, arrays: Planes) -> Array:
        if name not in arrays:
            raise self._error(f"returned `{name}`, which is no buffer{did_you_mean(str(name), arrays)}")
        data = self._array(value).ravel()
        if data.size != arrays[name].size:
            raise self._error(f"returned {data.size} values for `{name}`, which holds {arrays[name].size}")
        return data

    def _error(self, cause: str) -> OptionError:
        return OptionError(f"the reference `{self.reference}` {cause}", "reference")

    @contextlib.contextmanager
    def _user_code(self) -> Iterator[None]:
        try:
            with _LOCK, contextlib.redirect_stdout(sys.stderr):
                yield
        except (Exception, SystemExit) as error:
            frames = traceback.extract_tb(error.__traceback__)
            lines = [frame.lineno for frame in frames if frame.filename == str(self.path)]
            place = f" at line {lines[-1]}" if lines else ""
            raise self._error(f"failed{place}: {type(error).__name__}: {error}") from None


class _Fields(dict[str, Any]):
    """A struct's fields, by key or as attributes."""

    def __getattr__(self, name: str) -> Any:
        if name not in self:
            raise AttributeError(name)
        return self[name]
