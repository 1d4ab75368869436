"""The kinds of NumPy's, pandas's and torch's values. This module is imported when the first such value crosses."""

import ast
import sys
from typing import Any

import numpy

from .kinds import Kind, Parts, by_fields


def _dtype_text(dtype: Any) -> str:
    if dtype.names:  # a structured dtype
        return repr(dtype.descr)
    if dtype.kind == "T":  # NumPy's strings of variable length
        return "T"
    return str(dtype.str)


def _parse_dtype(text: str) -> Any:
    if text.startswith("["):
        return numpy.lib.format.descr_to_dtype(ast.literal_eval(text))
    return numpy.dtype(text)


def _array_parts(array: Any) -> Parts:
    if array.dtype.hasobject:  # the bytes of an array of objects are addresses
        items = numpy.asarray(array).ravel().tolist()
        return [array.shape, *items]
    return [array.shape, array.tobytes()]


def _build_array(dtype: Any, shape: tuple[int, ...], *items: Any) -> Any:
    """Build an array. It takes no more memory than its items brought, whatever the shape says."""
    if dtype.hasobject:
        return numpy.fromiter(items, dtype, len(items)).reshape(shape)
    return numpy.ndarray(shape, dtype, buffer=bytearray(bytes.__bytes__(*items)))


def _fill_array(array: Any, parts: Parts) -> None:
    filled = _build_array(array.dtype, *parts)
    if array.size == 0 and array.flags.owndata:  # it is new, and has no memory that a view could share
        array.resize(filled.shape, refcheck=False)
    array[...] = filled.reshape(array.shape)


def _pack_array(array: Any) -> tuple[Any, ...]:
    """Return an array as a tuple, to cross as part of another value and not as a shared value of its own."""
    return _dtype_text(array.dtype), *_array_parts(array)


def _unpack_array(packed: tuple[Any, ...]) -> Any:
    return _build_array(_parse_dtype(packed[0]), *packed[1:])


def _pandas() -> Any:
    return sys.modules["pandas"]


def _pack_column(column: Any) -> tuple[Any, ...]:
    """Return the data of a series or an index as a tuple, which starts with the name of its dtype."""
    if isinstance(column.dtype, numpy.dtype):
        return "numpy", _pack_array(column.to_numpy())
    if column.dtype.name == "category":
        return "category", _pack_array(column.array.codes), column.dtype.categories, column.dtype.ordered
    return str(column.dtype), *column.array


def _unpack_column(packed: tuple[Any, ...]) -> Any:
    dtype, *parts = packed
    if dtype == "numpy":
        return _unpack_array(parts[0])
    if dtype == "category":
        return _pandas().Categorical.from_codes(_unpack_array(parts[0]), *parts[1:])
    return _pandas().array(parts, dtype=str.__str__(dtype))


def _build_series(packed: tuple[Any, ...], **labels: Any) -> Any:
    values = _unpack_column(packed)
    return _pandas().Series(values, dtype=values.dtype, **labels)  # or texts would get another dtype


def _index_parts(index: Any) -> Parts:
    return [_pack_column(index), index.name, getattr(index, "freqstr", None)]


def _build_index(cls: Any, packed: tuple[Any, ...], name: Any, frequency: str | None) -> Any:
    values = _unpack_column(packed)
    index = cls(values, dtype=values.dtype, name=name, tupleize_cols=False)
    if frequency and not isinstance(index, _pandas().PeriodIndex):
        index.freq = frequency
    return index


def _frame_parts(frame: Any) -> Parts:
    return [frame.index, frame.columns, *(_pack_column(column) for _, column in frame.items())]


def _fill_frame(frame: Any, parts: Parts) -> None:
    index, names, *columns = parts
    # The labels are set last, since they may repeat.
    by_position = dict(enumerate(map(_build_series, columns)))
    filled = _pandas().DataFrame(by_position, index=range(len(index)))
    frame.__init__(filled.set_axis(index, axis=0).set_axis(names, axis=1))


def _fill_series(series: Any, parts: Parts) -> None:
    packed, index, name = parts
    series.__init__(_build_series(packed, index=index), name=name)


def _build_timestamp(cls: Any, utc: Any, zone: Any) -> Any:
    if zone is None:
        return cls(utc)
    return cls(utc, tz="UTC").tz_convert(zone)


def _tensor_parts(tensor: Any) -> Parts:
    raw = tensor.detach().contiguous().reshape(-1).view(sys.modules["torch"].uint8)
    return [tuple(tensor.shape), raw.numpy().tobytes()]


def _empty_tensor(_: type, dtype_name: str) -> Any:
    torch = sys.modules["torch"]
    return torch.empty(0, dtype=vars(torch)[dtype_name])


def _fill_tensor(tensor: Any, parts: Parts) -> None:
    shape, data = parts
    flat = tensor
    if data:  # `frombuffer` refuses an empty buffer
        flat = sys.modules["torch"].frombuffer(bytearray(bytes.__bytes__(data)), dtype=tensor.dtype)
    filled = flat.reshape(shape)
    if tensor.numel():  # in place, so that views of the tensor see the change
        tensor.data.copy_(filled)
    else:
        tensor.data = filled


_ARRAY = Kind(
    parts=_array_parts,
    build=lambda cls, dtype: numpy.ndarray.__new__(cls, (0, 0), _parse_dtype(dtype)),
    fill=_fill_array,
    shape=lambda array: [_dtype_text(array.dtype)],
)
_SCALAR = Kind(
    parts=lambda scalar: [_pack_array(numpy.asarray(scalar))],
    build=lambda cls, packed: _unpack_array(packed)[()],
)
ARRAY_KINDS = {
    "numpy.ndarray": _ARRAY,
    "numpy.matrix": _ARRAY,
    "numpy.generic": _SCALAR,
    "numpy.str_": _SCALAR,
    "numpy.bytes_": _SCALAR,
    "numpy.dtype": Kind(lambda dtype: [_dtype_text(dtype)], lambda cls, text: _parse_dtype(text)),
    "pandas.DataFrame": Kind(_frame_parts, lambda cls: cls(), _fill_frame),
    "pandas.Series": Kind(
        parts=lambda series: [_pack_column(series), series.index, series.name],
        build=lambda cls: cls(),
        fill=_fill_series,
    ),
    "pandas.Index": Kind(_index_parts, _build_index),
    "pandas.RangeIndex": Kind(
        parts=by_fields("start", "stop", "step", "name").parts,
        build=lambda cls, *fields: cls(*fields[:3], name=fields[3]),
    ),
    "pandas.MultiIndex": Kind(
        parts=lambda index: [index.get_level_values(level) for level in range(index.nlevels)],
        build=lambda cls, *levels: cls.from_arrays(levels),
    ),
    "pandas.Timestamp": Kind(lambda moment: [moment.asm8, moment.tz], _build_timestamp),
    "pandas.Timedelta": by_fields("asm8"),
    "pandas.Period": Kind(lambda period: [str(period), period.freqstr], lambda cls, *fields: cls(*fields)),
    "pandas.Interval": by_fields("left", "right", "closed"),
    "pandas.NAType": Kind(lambda missing: [], lambda cls: _pandas().NA),
    "pandas.NaTType": Kind(lambda missing: [], lambda cls: _pandas().NaT),
    "torch.Tensor": Kind(
        parts=_tensor_parts,
        build=_empty_tensor,
        fill=_fill_tensor,
        shape=lambda tensor: [str(tensor.dtype).removeprefix("torch.")],
    ),
}
