"""What can go wrong with a pattern, and with an edit at one site."""

from kernpatch.model.errors import KernpatchError


class PatternError(KernpatchError):
    """A pattern or template that cannot work anywhere."""


class CannotEdit(KernpatchError):
    """An edit that would be wrong at this site. The message is the reason, fit for a `Refusal`."""
