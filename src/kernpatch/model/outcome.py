"""What a codemod says about code. Offsets count bytes of the source that the step was given."""

from typing import Literal

from msgspec import Struct

# "numerics" changes results on purpose; "unsafe" may change behaviour in cases the codemod cannot see.
Safety = Literal["safe", "numerics", "unsafe"]


class Edit(Struct, frozen=True, order=True):
    """Replace the bytes from `start` to `end`. An insertion has `start == end`.

    The same edit in two fixes lands once, so each fix can add the `#include` that it needs.
    """

    path: str
    start: int
    end: int
    text: bytes


class Site(Struct, frozen=True):
    """A place in a file, and what there is to say about it."""

    path: str
    offset: int
    message: str


class SharedScale(Struct, frozen=True):
    """A kernel needs `factor` times the dynamic shared memory that its validation spec gives."""

    kernel: str
    factor: int


class Fix(Struct, frozen=True, tag=True):
    """Edits that land together, across files too. Each site is one change in reports and for `expect`."""

    edits: tuple[Edit, ...]
    sites: tuple[Site, ...]
    shared: tuple[SharedScale, ...] = ()


class Finding(Struct, frozen=True, tag=True):
    """A fault that the user has to fix. It makes `check` exit with 1."""

    site: Site
    related: tuple[Site, ...] = ()


class Refusal(Struct, frozen=True, tag=True):
    """A site left alone. The message is the reason."""

    site: Site


class Remark(Struct, frozen=True, tag=True):
    """Something worth knowing that is no fault, such as a helper that narrows a widened value again."""

    site: Site


class Present(Struct, frozen=True, tag=True):
    """A site that has the wanted form already. `expect` counts these on a second run and in assertions."""

    site: Site
    shared: tuple[SharedScale, ...] = ()


class Covered(Struct, frozen=True, tag=True):
    """One of the things that a step looks at. With `missed` it could not, and the message is the reason."""

    site: Site
    subject: str  # follows the numbers: "27 of 29 launches tied to a kernel"
    missed: bool = False


NEAR_MISS = "is close to the pattern; if it is meant too, add a pattern for it"
Outcome = Fix | Finding | Refusal | Remark | Present | Covered
