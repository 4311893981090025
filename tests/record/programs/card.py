"""What a recorded test program uses in place of CUDA: NumPy arrays as device memory, over driver.cpp."""

import ctypes
import os

import numpy as np

_driver = ctypes.CDLL(os.environ["KERNPATCH_CUPTI"])
_driver.start()
_alive = []
PLAIN, EXTENDED, COOPERATIVE, PACKED, CAPTURED = range(5)


def aligned(size):
    room = np.zeros(size + 256, np.uint8)
    _alive.append(room)
    return room[-room.ctypes.data % 256 :][:size]


def allocated(array, variable=None):
    _driver.allocate(
        ctypes.c_uint64(array.ctypes.data), ctypes.c_size_t(array.nbytes), variable and variable.encode()
    )
    return array


def device(values, dtype="f4", variable=None):
    values = np.asarray(values, dtype)
    array = aligned(values.nbytes).view(dtype)
    array[:] = values
    return allocated(array, variable)


def load(path):
    with open(path, "rb") as file:
        cubin = file.read()
    _driver.load(cubin, ctypes.c_size_t(len(cubin)))


def launch(name, grid, block, *arguments, does, how=PLAIN):
    """An array is passed by its address; `does` plays the kernel."""
    values = [np.uint64(it.ctypes.data) if isinstance(it, np.ndarray) else it for it in arguments]
    buffers = [ctypes.create_string_buffer(it if isinstance(it, bytes) else it.tobytes()) for it in values]
    sizes = (ctypes.c_size_t * len(values))(*(len(it) - 1 for it in buffers))
    pointers = (ctypes.c_void_p * len(values))(*map(ctypes.addressof, buffers))
    _driver.launch(
        name.encode(), grid, block, len(values), sizes, pointers, how, ctypes.CFUNCTYPE(None)(does)
    )
