"""Arrays that a spec names: `.npy`, `.npz` with one array, text, or raw bytes."""

from pathlib import Path
from tokenize import TokenError
from zipfile import BadZipFile

import numpy as np

from kernpatch.model.errors import OptionError
from kernpatch.validate.cases.layout import Array, DType


def read_array(path: Path, dtype: DType) -> Array:
    """`dtype` is the buffer's: raw files hold it, and so do `.npy` files of a type that NumPy lacks."""
    try:
        data = _read(path, dtype)
    except (OSError, ValueError, EOFError, BadZipFile, TokenError, SyntaxError) as error:
        cause = "it is not an array that NumPy saved" if "pickle" in str(error).lower() else error
        raise OptionError(f"cannot read the data file `{path.name}`: {cause}") from None
    if data.dtype.kind == "V" and data.dtype.itemsize == dtype.itemsize and not data.dtype.names:
        return data.view(dtype)
    if data.dtype != dtype and data.dtype.kind not in "fiub":
        raise OptionError(f"the data file `{path.name}` holds {data.dtype}, not numbers")
    return data


def _read(path: Path, dtype: DType) -> Array:
    if path.suffix in (".bin", ".raw"):
        return np.frombuffer(path.read_bytes(), dtype)
    if path.suffix in (".txt", ".csv"):
        return np.array(path.read_text(encoding="utf-8-sig").replace(",", " ").split(), np.float64)
    loaded = np.load(path, mmap_mode="r", allow_pickle=False)  # mapped: a header may claim any size
    if isinstance(loaded, np.ndarray):
        return loaded
    with loaded:
        if len(loaded.files) != 1:
            raise ValueError(f"it holds {len(loaded.files)} arrays, not one")
        return np.asarray(loaded[loaded.files[0]])
