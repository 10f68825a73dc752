"""Shows wick's tensors in gdb. Load it with `source wick_gdb.py`, perhaps in ~/.gdbinit.

`print` only reads the program's memory, so it is safe anywhere, and works on a core file. The command `wick-print` has
the program fetch the values that are not in that memory: those on a GPU, and those that are still to be computed.

The library needs no debug information, since it describes its own layout in src/tensor/debugger.cpp.
"""

import math
import re
import struct
from collections.abc import Sequence
from typing import Any

import gdb

MAX_RANK = 8
WORD = 8
LINK_BIT = 1  # As in <wick/tensor.h>.

# A larger tensor shows only the ends of its long dimensions, and no tensor shows more elements than this.
MOST_SHOWN = 216
EDGE_ITEMS = 3

# For the `struct` module. A bfloat16 is read as an integer, and is then widened.
FORMATS = {
    "boolean": "?",
    "uint8": "B",
    "int8": "b",
    "int16": "h",
    "int32": "i",
    "int64": "q",
    "float16": "e",
    "bfloat16": "H",
    "float32": "f",
    "float64": "d",
}


class UnreadableError(Exception):
    """Says why a tensor cannot be shown."""


def read(address: int, form: str) -> Any:
    """The first value of that `struct` format in the program's memory."""
    try:
        return struct.unpack("<" + form, gdb.selected_inferior().read_memory(address, struct.calcsize("<" + form)))[0]
    except (gdb.MemoryError, OverflowError) as error:
        raise UnreadableError(f"there is no memory at {address:#x}") from error


def require_sense(condition: bool) -> None:
    if not condition:
        raise UnreadableError("it is not constructed yet, or is destroyed")


def read_shape(address: int) -> list[int]:
    rank = read(address + MAX_RANK * WORD, "i")
    require_sense(0 <= rank <= MAX_RANK)
    return [read(address + dim * WORD, "q") for dim in range(rank)]


def interface_address() -> int:
    try:
        return int(gdb.parse_and_eval("(unsigned long) &'wick::detail::debugger_interface'"))
    except gdb.error as error:
        raise UnreadableError("the program has no symbols of a wick that this script knows") from error


def read_offsets() -> dict[str, int]:
    offsets = {}
    entry = read(interface_address() + WORD, "Q")
    while name := read(entry, "Q"):
        offsets[gdb.Value(name).cast(gdb.lookup_type("char").pointer()).string()] = read(entry + WORD, "Q")
        entry += 2 * WORD
    return offsets


def dtype_name(number: int) -> str:
    try:
        constants = gdb.lookup_type("wick::DType").fields()
    except gdb.error as error:
        raise UnreadableError("wick::DType has no debug information; compile with -g, or -fstandalone-debug") from error
    names: dict[int, str] = {constant.enumval: constant.name.rpartition("::")[2] for constant in constants}
    require_sense(number in names)
    return names[number]


class Tensor:
    """A copy of what a `TensorImpl` and its storage say. It raises `UnreadableError` unless that makes sense."""

    def __init__(self, address: int) -> None:
        at = read_offsets()
        require_sense(0 < read(address, "Q") < 2**32)  # It starts with its count of references.
        self.shape = read_shape(address + at["shape"])
        self.strides = read_shape(address + at["strides"])
        self.count = read(address + at["numel"], "q")
        offset = read(address + at["offset"], "q")
        require_sense(len(self.shape) == len(self.strides) and self.count == math.prod(self.shape))
        require_sense(min([offset, *self.shape, *self.strides]) >= 0)
        self.dtype = dtype_name(read(address + at["dtype"], "B"))
        self.element_size = struct.calcsize(FORMATS[self.dtype])

        storage = read(address + at["storage"], "Q")
        last = offset + sum((size - 1) * stride for size, stride in zip(self.shape, self.strides, strict=True))
        require_sense(self.count == 0 or last * self.element_size < read(storage + at["bytes"], "Q"))
        is_on_gpu = read(storage + at["device"], "?")
        self.device = f"cuda:{read(storage + at['device'] + 4, 'i')}" if is_on_gpu else "cpu"
        self.is_pinned = read(storage + at["pinned"], "?")
        self.is_pending = read(storage + at["pending"], "Q") != 0
        data = read(storage + at["data"], "Q")
        self.first_element = data and data + offset * self.element_size
        self.elements_left = MOST_SHOWN

    def __str__(self) -> str:
        note = ", pinned: a download may not have arrived" if self.is_pinned else ""
        return f"tensor({self.values()}, shape={self.shape}, dtype={self.dtype}, device={self.device}{note})"

    def values(self) -> str:
        if self.count == 0:
            return "[]"
        if self.is_pending:
            return "<not computed yet; use wick-print>"
        if self.device != "cpu":
            return "<on the GPU; use wick-print>"
        if not self.first_element:
            return "<no elements yet>"
        try:
            return self.block(self.first_element, 0)
        except UnreadableError as error:
            return f"<{error}>"

    def block(self, address: int, dim: int) -> str:
        """The elements from `address` on, along `dim` and the later dimensions."""
        if dim == len(self.shape):
            return self.element(address)
        size = self.shape[dim]
        positions: Sequence[int | None] = range(size)
        if self.count > MOST_SHOWN and size > 2 * EDGE_ITEMS:
            positions = [*range(EDGE_ITEMS), None, *range(size - EDGE_ITEMS, size)]
        parts = []
        for position in positions:
            if position is None or self.elements_left == 0:
                parts.append("...")
                if self.elements_left == 0:
                    break
            else:
                parts.append(self.block(address + position * self.strides[dim] * self.element_size, dim + 1))
        return f"[{', '.join(parts)}]"

    def element(self, address: int) -> str:
        self.elements_left -= 1
        value = read(address, FORMATS[self.dtype])
        if self.dtype == "bfloat16":
            (value,) = struct.unpack("f", struct.pack("I", value << 16))
        if isinstance(value, float):
            return format(value, ".15g" if self.dtype == "float64" else ".7g")
        return str(value).lower()


def target_of(handle: gdb.Value) -> int:
    """The address of the `TensorImpl`, or 0. A module's member holds the address of another handle, with a bit set."""
    address: int = int(handle["impl_"]) if handle.address is None else read(int(handle.address), "Q")
    return int(read(address - LINK_BIT, "Q")) if address & LINK_BIT else address


def as_tensor(value: gdb.Value) -> gdb.Value | None:
    if value.type.strip_typedefs().code in (gdb.TYPE_CODE_REF, gdb.TYPE_CODE_RVALUE_REF):
        value = value.referenced_value()
    return value if value.type.strip_typedefs().tag in ("wick::Tensor", "wick::Selection") else None


class TensorPrinter:
    def __init__(self, handle: gdb.Value) -> None:
        self.handle = handle

    def to_string(self) -> str:
        try:
            address = target_of(self.handle)
            return str(Tensor(address)) if address else "tensor(undefined)"
        except (UnreadableError, gdb.error) as error:
            return f"tensor(<unreadable: {error}>)"


def printer_for(value: gdb.Value) -> TensorPrinter | None:
    try:
        handle = as_tensor(value)
    except gdb.error:  # Such as a reference that was optimised away.
        return None
    return None if handle is None else TensorPrinter(handle)


def check_that_a_call_is_safe() -> None:
    """The call allocates memory and starts a thread, so it would hang on a lock of the C library that stays held."""
    if gdb.parameter("non-stop") or gdb.parameter("scheduler-locking") == "on":
        raise gdb.GdbError("wick-print: other threads must be able to run; turn non-stop and scheduler-locking off.")
    frame = gdb.newest_frame()
    is_own_code = (
        frame.find_sal().symtab is not None
        and not re.search(r"/(libc|libpthread|ld)[-.][^/]*$", gdb.solib_name(frame.pc()) or "")
        and not (frame.name() or "").startswith("wick::")
    )
    while frame is not None:
        is_own_code = is_own_code and frame.type() != gdb.SIGTRAMP_FRAME
        frame = frame.older()
    if not is_own_code:
        raise gdb.GdbError("wick-print: this thread is in a library or a signal handler; `finish` until it has left.")


class PrintCommand(gdb.Command):  # type: ignore[misc]
    """Print a tensor's values, even if they are on a GPU or are still to be computed.

    Usage: wick-print EXPRESSION
    The program does the work, and its other threads run meanwhile. It gives up after 20 seconds.
    """

    def __init__(self) -> None:
        super().__init__("wick-print", gdb.COMMAND_DATA, gdb.COMPLETE_EXPRESSION)

    def invoke(self, argument: str, _from_terminal: bool) -> None:
        try:
            handle = as_tensor(gdb.parse_and_eval(argument))
            if handle is None:
                raise gdb.GdbError(f"wick-print: {argument} is not a wick::Tensor.")
            address = target_of(handle)
            if address == 0:
                print("tensor(undefined)")
                return
            Tensor(address)  # The program must never be handed garbage.
            check_that_a_call_is_safe()
            text_of = read(interface_address(), "Q")
            print(gdb.parse_and_eval(f"((const char* (*)(unsigned long)) {text_of}ul)({address}ul)").string())
        except (UnreadableError, gdb.error) as error:
            raise gdb.GdbError(f"wick-print: {error}") from error


gdb.pretty_printers.append(printer_for)
PrintCommand()
