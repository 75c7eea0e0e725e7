"""A running program: its calls, its memory and its output. The other end of the line is stand_in/forward.c."""

import codecs
import contextlib
import ctypes
import functools
import mmap
import os
import select
import socket
import struct
import subprocess
import sys
import weakref
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TextIO

import numpy as np

_WORDS, _FRAMES = 24, 32
_MESSAGE, _ORDER = struct.Struct(f"4Q16s{_WORDS}Q{_FRAMES}Q"), struct.Struct("7Q")
_PAGE = 4096
_READ_WRITE = mmap.PROT_READ | mmap.PROT_WRITE
_libc = ctypes.CDLL(None)
_libc.mmap.restype, _libc.mmap.argtypes = ctypes.c_long, [ctypes.c_void_p, *[ctypes.c_long] * 5]
_libc.munmap.argtypes = ctypes.c_void_p, ctypes.c_size_t


class BadAddress(Exception):
    """The program has no memory at an address that it gave."""


class Ended(Exception):
    """The program has exited, or been killed."""


@dataclass(frozen=True)
class Call:
    name: str
    thread: int
    floats: bytes
    """The first two floating-point registers."""
    words: tuple[int, ...]
    frames: tuple[int, ...]
    """The callers' offsets in the executable, innermost first."""


class Process:
    """As a context manager, it leaves no process behind. `answer` gives each call's result."""

    def __init__(self, executable: Path, args: Sequence[str], answer: Callable[[Call], int]) -> None:
        self._answer, self._dlsym, self._malloc = answer, 0, 0
        self._names, self._functions, self._texts = dict[int, str](), dict[str, int](), dict[str, int]()
        self._line, theirs = socket.socketpair(socket.AF_UNIX, socket.SOCK_SEQPACKET)
        with theirs:
            self._child = subprocess.Popen(
                [executable, *args],
                env=os.environ | {"WORKBENCH_STAND_IN": str(theirs.fileno())},
                pass_fds=[theirs.fileno()],
                stdout=subprocess.PIPE,
                stderr=subprocess.PIPE,
            )
        assert self._child.stdout and self._child.stderr
        self._pipes = {self._child.stdout.fileno(): _relay(sys.stdout), self._child.stderr.fileno(): _relay(sys.stderr)}
        self._stack = contextlib.ExitStack()

    def __enter__(self) -> "Process":
        return self

    def __exit__(self, *_: object) -> None:
        with self._stack, self._line, self._child:
            self._child.kill()

    def run(self) -> int:
        """Answer calls until the program ends. Gives its exit status, or minus the signal that ended it."""
        with contextlib.suppress(Ended):
            self._serve()
        return self._child.wait()

    def call(self, function: int | str, *words: int) -> int:
        """Run a function in the program, on the thread whose call is being answered."""
        self._order(self.address_of(function) if isinstance(function, str) else function, words)
        return self._serve()

    def address_of(self, name: str) -> int:
        """Of a function in the program or its libraries, or 0."""
        if name not in self._functions:
            self._functions[name] = self.call(self._dlsym, 0, self.text(name))
        return self._functions[name]

    def text(self, text: str) -> int:
        """The address of a C string that lasts as long as the program."""
        if text not in self._texts:
            data = np.frombuffer(text.encode() + b"\0", np.uint8)
            self._texts[text] = self.call(self._malloc, data.size)
            self.write(self._texts[text], data)
        return self._texts[text]

    def share(self, address: int, size: int) -> np.ndarray:
        """Fresh bytes that the program has at this address."""
        number = self.call("memfd_create", self.text("CUDA"), os.MFD_CLOEXEC) & 0xFFFFFFFF
        with open(f"/proc/{self._child.pid}/fd/{number}", "r+b") as file:
            file.truncate(size)
            own = _libc.mmap(None, size, _READ_WRITE, mmap.MAP_SHARED, file.fileno(), 0)  # Python's would hold it open.
        theirs = self.call("mmap", address, size, _READ_WRITE, mmap.MAP_SHARED, number, 0)
        self.call("close", number)
        if own == -1 or theirs != address:
            raise MemoryError
        weakref.finalize(memory := (ctypes.c_uint8 * size).from_address(own), _libc.munmap, own, size)
        return np.ctypeslib.as_array(memory)

    def read_into(self, array: np.ndarray, address: int) -> None:
        self._transfer(os.preadv, array, address)

    def write(self, address: int, array: np.ndarray) -> None:
        self._transfer(os.pwritev, array, address)

    def read(self, address: int, size: int) -> bytes:
        self.read_into(array := np.empty(size, np.uint8), address)
        return array.tobytes()

    def text_at(self, address: int) -> str:
        data = b""
        while b"\0" not in data:  # Page by page, since the next may not exist.
            data += self.read(address + len(data), _PAGE - (address + len(data)) % _PAGE)
        return data.partition(b"\0")[0].decode(errors="replace")

    @functools.cached_property
    def _memory(self) -> int:
        return self._stack.enter_context(open(f"/proc/{self._child.pid}/mem", "r+b", buffering=0)).fileno()

    def _transfer(self, move: Callable[[int, list[memoryview], int], int], array: np.ndarray, address: int) -> None:
        memory, done = self._memory, 0
        while done < array.nbytes:
            try:
                count = move(memory, [array[done:].data], address + done)
            except (OSError, OverflowError):
                raise BadAddress(address + done) from None
            if not count:
                raise Ended
            done += count

    def _order(self, function: int, words: Sequence[int]) -> None:
        with contextlib.suppress(ConnectionError):  # The next wait finds that it has ended.
            self._line.send(_ORDER.pack(function, *(word % (1 << 64) for word in (*words, *[0] * 6)[:6])))

    def _serve(self) -> int:
        """Answer calls until the result of an order comes."""
        while True:
            name, self._dlsym, self._malloc, thread, floats, *numbers = _MESSAGE.unpack(self._receive())
            if not name:
                return int(numbers[0])
            self._names[name] = self._names.get(name) or self.text_at(name)
            call = Call(
                self._names[name], thread, floats, tuple(numbers[:_WORDS]), tuple(filter(None, numbers[_WORDS:]))
            )
            self._order(0, [self._answer(call)])

    def _receive(self) -> bytes:
        """The next message, after all that the program printed before it."""
        waiting = select.poll()
        for each in (self._line.fileno(), *self._pipes):
            waiting.register(each, select.POLLIN)
        while True:
            ended = self._child.poll() is not None  # A process that it started may hold the pipes open.
            ready = [number for number, _ in waiting.poll(0 if ended else 100)]
            if pipes := [number for number in ready if number in self._pipes]:
                for number in pipes:
                    self._pipes[number](data := os.read(number, 1 << 16))
                    if not data:
                        del self._pipes[number]
                        waiting.unregister(number)
            elif ready:
                with contextlib.suppress(ConnectionError):
                    if message := self._line.recv(_MESSAGE.size):
                        return message
                waiting.unregister(self._line)
                if not self._pipes:
                    raise Ended
            elif ended:
                raise Ended


def _relay(stream: TextIO) -> Callable[[bytes], None]:
    """Bytes go on as they are. A notebook's stream takes only text."""
    decoder = codecs.getincrementaldecoder("utf-8")("replace")

    def relay(data: bytes) -> None:
        if hasattr(stream, "buffer"):
            stream.flush()
            stream.buffer.write(data)
            stream.flush()
        else:
            stream.write(decoder.decode(data, final=not data))

    return relay
