"""How a command declares its parameters, without importing Typer. `app` and `direct` both read these."""

from collections.abc import Callable, Iterator
from typing import Any, get_args


class Parameter:
    """Stands in `Annotated`, with the arguments of Typer's function of the same name."""

    def __init__(self, *flags: str, **settings: Any) -> None:
        self.flags = flags
        self.settings = settings


class Option(Parameter):
    pass


class Argument(Parameter):
    pass


def declared(command: Callable[..., None]) -> Iterator[tuple[str, Any, Parameter]]:
    """The name, type and declaration of each parameter that is declared in this way."""
    for name, annotation in command.__annotations__.items():
        match get_args(annotation):
            case (kind, Parameter() as parameter):
                yield name, kind, parameter
