"""What the options ask for, and what that comes to for one list of parameters."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal

from kernpatch import CannotEdit, Node, OptionError, Site, did_you_mean

Action = Literal["add", "remove", "rename", "retype", "order"]
_ACTIONS: tuple[Action, ...] = ("add", "remove", "rename", "retype", "order")
_NAME = r"[A-Za-z_]\w*"
_TYPE = r"(?:[\w\s:*&.]|<[^;{}]*>)+"
_C_PARAMETER = re.compile(rf"(?P<type>{_TYPE}?[\s*&])\s*(?P<name>{_NAME})")
_PYTHON_PARAMETER = re.compile(rf"(?P<name>{_NAME})\s*(?::\s*[\w.]+\s*)?(?:=.+)?")
_TYPE_WORDS = re.compile(r"int|long|short|char|float|double|unsigned|bool|const|__restrict__")


class Blocked(CannotEdit):
    """A reason that lies at some place, which it names."""

    def __init__(self, place: Node, reason: str) -> None:
        super().__init__(f"{place.where}: {reason}")


@dataclass(frozen=True)
class Change:
    action: Action
    name: str = ""  # of the parameter
    text: str = ""  # its declaration, its new name, or its new type
    type: str = ""  # of an added parameter, if it is given in C++
    names: tuple[str, ...] = ()  # their new order, or the one that an added parameter follows
    # What it comes to for one kernel:
    position: int = 0
    order: tuple[int, ...] = ()  # for each new position, the old one

    @classmethod
    def asked(cls, options: Any) -> "Change":
        """Raises `OptionError`."""
        actions = [action for action in _ACTIONS if getattr(options, action)]
        if len(actions) != 1:
            keys = ", ".join(f"`{action}`" for action in _ACTIONS)
            raise OptionError(f"give exactly one of {keys}; for several changes, use several steps")
        action = actions[0]
        for key in ("value", "rust_value", "python_value", "after"):
            if getattr(options, key) and action != "add":
                raise OptionError(f"`{key}` goes only with `add`", key)
        if action == "order":
            given = [options.order] if isinstance(options.order, str) else options.order
            names = tuple(name.strip() for part in given for name in part.split(","))
            if len(set(names)) < max(len(names), 2) or not all(map(str.isidentifier, names)):
                raise OptionError("`order` takes two or more different names, as in `a,b,c`", action)
            return cls(action, names=names)
        text = getattr(options, action).strip()
        if action == "add":
            return cls._added(text, options)
        forms = {
            "remove": ("", "NAME"),
            "rename": (f":({_NAME})", "OLD:NEW"),
            "retype": (f":({_TYPE})", "NAME:TYPE"),
        }
        found = re.fullmatch(rf"({_NAME})\s*{forms[action][0]}()", re.sub(r":\s+", ":", text))
        if found is None:
            raise OptionError(f"`{action}` takes {forms[action][1]}, not `{text}`", action)
        return cls(action, found[1], found[2])

    @classmethod
    def _added(cls, text: str, options: Any) -> "Change":
        found = _PYTHON_PARAMETER.fullmatch(text) or _C_PARAMETER.fullmatch(text)
        if found is None or _TYPE_WORDS.fullmatch(found["name"]):
            raise OptionError(f"`add` takes one parameter, as in `float scale`, not `{text}`", "add")
        if not (options.value or options.rust_value or options.python_value or "=" in text):
            raise OptionError("`add` needs `value`, which is what the launches pass", "add")
        after = (options.after.strip(),) if options.after else ()
        return cls("add", found["name"], text, found.groupdict().get("type", "").strip(), after)

    def placed(self, names: Sequence[str], defaults: Sequence[bool]) -> "Change | None":
        """For a kernel with these parameters; None if they are as wanted. Raises `CannotEdit`."""
        if self.action == "add" and self.name in names:
            return None
        if (
            self.action in ("remove", "rename")
            and self.name not in names
            and (not self.text or self.text in names)
        ):
            return None
        for name in self.names if self.action in ("add", "order") else [self.name]:
            if name not in names:
                raise CannotEdit(f"it has no parameter `{name}`{did_you_mean(name, names)}")
        if self.action == "order":
            moved = iter(map(names.index, self.names))
            order = tuple(next(moved) if name in self.names else at for at, name in enumerate(names))
            _require_defaults_last([defaults[at] for at in order])
            return replace(self, order=order) if list(order) != sorted(order) else None
        if self.action != "add":
            return None if self.text == self.name else replace(self, position=names.index(self.name))
        last = len(names) if "=" in self.text else [*defaults, True].index(True)
        position = names.index(self.names[0]) + 1 if self.names else last
        _require_defaults_last([*defaults[:position], "=" in self.text, *defaults[position:]])
        return replace(self, position=position)

    def done(self, kernel: str) -> str:
        return {
            "add": f"added `{self.text}` to `{kernel}`",
            "remove": f"removed `{self.name}` from `{kernel}`",
            "rename": f"renamed `{self.name}` to `{self.text}` in `{kernel}`",
            "retype": f"changed `{self.name}` of `{kernel}` to `{self.text}`",
            "order": f"reordered the parameters of `{kernel}`",
        }[self.action]


def _require_defaults_last(defaults: list[bool]) -> None:
    if defaults != sorted(defaults):
        raise CannotEdit("a parameter without a default would follow one that has a default")


def site(place: Node, message: str) -> Site:
    return place.document.site(place, message)
