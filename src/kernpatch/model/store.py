"""A folder of results that cost time to make. A damaged or missing one is simply made again."""

import hashlib
import os
import tempfile
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple


def digest(data: bytes) -> bytes:
    return hashlib.sha256(data).digest()


class Store(NamedTuple):
    folder: Path
    sealed: bool = True  # a checksum ends each file

    def read(self, key: str) -> bytes | None:
        with suppress(OSError):
            data = (self.folder / key).read_bytes()
            if not self.sealed:
                return data
            if digest(data[:-32]) == data[-32:]:
                return data[:-32]
        return None

    def write(self, key: str, data: bytes, mode: int = 0o600) -> None:
        """Readers see all of it or none. Raises `OSError`."""
        self.folder.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=self.folder) as scratch:
            partial = Path(scratch, key)
            partial.write_bytes(data + digest(data) if self.sealed else data)
            partial.chmod(mode)
            os.replace(partial, self.folder / key)
