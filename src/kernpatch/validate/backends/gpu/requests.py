"""What the GPU backend asks of its worker, and how it is sent."""

import pickle
import socket
import struct
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from kernpatch.validate.backends.protocol import Launch


@dataclass(frozen=True)
class Work:
    """The launch's buffers are empty: their contents are in the arena that comes with it."""

    launch: Launch
    starts: Mapping[str, int]  # of the buffers in the arena
    size: int
    variables: Mapping[str, int]  # the sizes of the module's variables that a kernel can change or be given
    timed: bool


@dataclass(frozen=True)
class Contract:
    """Run the device's contract checks."""


def send(channel: socket.socket, message: object, descriptors: Sequence[int] = ()) -> None:
    data = pickle.dumps(message)
    socket.send_fds(channel, [struct.pack("<Q", len(data))], descriptors)
    channel.sendall(data)


def receive(channel: socket.socket) -> tuple[Any, list[int]]:
    head, descriptors, _, _ = socket.recv_fds(channel, 8, 1)
    if len(head) < 8:
        raise EOFError
    data, size = bytearray(), struct.unpack("<Q", head)[0]
    while len(data) < size:
        if not (part := channel.recv(size - len(data))):
            raise EOFError
        data += part
    return pickle.loads(data), descriptors
