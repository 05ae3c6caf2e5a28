"""NumPy's arrays and scalars, to and from plain values. The program has loaded NumPy already."""

import sys
from typing import Any, get_args

import msgspec


def plain_scalar(scalar: Any) -> object:
    is_plain = scalar.dtype.kind in "biuSU" or scalar.dtype.char in "efd"
    return scalar.item() if is_plain else plain_array(scalar)


def plain_array(array: Any) -> dict[str, object]:
    if array.dtype.hasobject or hasattr(array, "mask"):
        raise TypeError("an array cannot hold objects or have a mask; send its tolist()")
    dtype = sys.modules["numpy"].lib.format.dtype_to_descr(array.dtype)
    return {"dtype": dtype, "shape": array.shape, "data": array.tobytes()}


def build_array(kind: Any, payload: Any) -> Any:
    """`NDArray[np.float32]` also says which dtype it must have."""
    numpy = sys.modules["numpy"]
    (wanted,) = get_args(get_args(kind)[-1] if get_args(kind) else None) or (None,)
    wanted = wanted if isinstance(wanted, type) and wanted is not Any else numpy.generic
    if type(payload) is list:
        array = numpy.array(payload)
        if array.dtype.kind not in "biuf":
            raise ValueError("Expected an array of numbers")
        if not issubclass(array.dtype.type, wanted):
            array = _cast(array, wanted)
    else:
        array = _map_as_array(payload)
    if not issubclass(array.dtype.type, wanted):
        raise ValueError(f"Expected an array of {wanted.__name__}, got one of {array.dtype}")
    return array


def build_scalar(kind: Any, payload: Any) -> Any:
    numpy = sys.modules["numpy"]
    is_plain = type(payload) in (bool, int, float, str, bytes)
    scalar = (_cast(numpy.array(payload), kind) if is_plain else _map_as_array(payload))[()]
    if not isinstance(scalar, kind):
        raise ValueError(f"Expected `{kind.__name__}`, got `{type(scalar).__name__}`")
    return scalar


def _cast(array: Any, kind: Any) -> Any:
    """Plain numbers have no dtype. They may be rounded to a float, and not otherwise changed."""
    numpy = sys.modules["numpy"]
    have, want = array.dtype.kind, numpy.dtype(kind).kind
    if have == want or not array.size or (have in "iu" and want in "iufc"):
        cast = array.astype(kind)
        if want in "fc" or (cast == array).all():
            return cast
    raise ValueError(f"Expected values that `{kind.__name__}` can hold")


class _Array(msgspec.Struct):
    dtype: str | list[Any]
    shape: list[int]
    data: bytes


def _map_as_array(payload: Any) -> Any:
    numpy, parts = sys.modules["numpy"], msgspec.convert(payload, _Array)
    dtype = numpy.lib.format.descr_to_dtype(parts.dtype)
    # `frombuffer` refuses objects. The copy is what makes the array writable.
    return numpy.frombuffer(bytearray(parts.data), dtype).reshape(parts.shape)
