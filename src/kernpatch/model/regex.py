"""Regular expressions that compile on first use. A short run needs few of the hundreds that modules define."""

import re
from typing import Any, AnyStr, cast


class _Lazy:
    def __init__(self, pattern: str | bytes, flags: int) -> None:
        self.pattern = pattern
        self._flags = flags

    def __getattr__(self, name: str) -> Any:
        value = getattr(re.compile(self.pattern, self._flags), name)
        setattr(self, name, value)
        return value


def regex(pattern: AnyStr, flags: int = 0) -> re.Pattern[AnyStr]:
    """As `re.compile`, for a module's constants. The result has a pattern's methods, but is no argument for `re`."""
    return cast("re.Pattern[AnyStr]", _Lazy(pattern, flags))
