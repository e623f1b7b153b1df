"""The C structures of c/types.h as ctypes classes. Reading that file keeps the two in step."""

import ctypes
import re
from typing import Any

from podrace.core.spaces import Array
from podrace.native.library import SOURCES

_HEADER = re.sub(r"/\*.*?\*/", "", (SOURCES / "types.h").read_text("utf-8"), flags=re.DOTALL)
CONSTANTS = {name: int(value) for name, value in re.findall(r"#define (\w+) (\d+)", _HEADER)}
TILE, ROW = CONSTANTS["TILE"], CONSTANTS["ROW"]


def _read_structs() -> dict[str, Any]:
    types: dict[str, Any] = {
        "int": ctypes.c_int,
        "float": ctypes.c_float,
        "uint64_t": ctypes.c_uint64,
    }
    for body, name in re.findall(r"typedef struct \{(.*?)\} (\w+);", _HEADER, flags=re.DOTALL):
        fields = [
            (field, ctypes.c_void_p if pointer else types[type_name])
            for type_name, pointer, field in re.findall(r"(\w+) (\*?)(\w+);", body)
        ]
        # With no slots, a misspelt field is an error and not a new attribute.
        types[name] = type(name, (ctypes.Structure,), {"_fields_": fields, "__slots__": ()})
    return types


_TYPES = _read_structs()


def new(name: str, /, **fields: Any) -> Any:
    """Make a structure. It does not keep alive the arrays whose `address` it is given."""
    return _TYPES[name](**fields)


def array_of(name: str, items: list[Any]) -> Any:
    return (_TYPES[name] * len(items))(*items)


def address(array: Array | None) -> int | None:
    """The kernels know no strides, so the array must be contiguous."""
    if array is None:
        return None
    assert array.flags.c_contiguous
    return array.__array_interface__["data"][0]
