"""NumPy's, pandas's and torch's part of the closed list. It is imported when the first such value crosses."""

import ast
import sys
from typing import Any

import numpy

from .kinds import Kind, Parts, by_fields


def _dtype_text(dtype: Any) -> str:
    return repr(dtype.descr) if dtype.names else "T" if dtype.kind == "T" else str(dtype.str)


def _dtype_from(text: str) -> Any:
    return numpy.lib.format.descr_to_dtype(ast.literal_eval(text)) if text.startswith("[") else numpy.dtype(text)


def _array_parts(array: Any) -> Parts:
    # The bytes of an array of objects are addresses.
    items = numpy.asarray(array).ravel().tolist() if array.dtype.hasobject else [array.tobytes()]
    return [array.shape, *items]


def _array_from(dtype: Any, shape: tuple[int, ...], *items: Any) -> Any:
    """It takes no more memory than its items brought, whatever the shape says."""
    if dtype.hasobject:
        return numpy.fromiter(items, dtype, len(items)).reshape(shape)
    return numpy.ndarray(shape, dtype, buffer=bytearray(bytes.__bytes__(*items)))


def _fill_array(array: Any, parts: Parts) -> None:
    filled = _array_from(array.dtype, *parts)
    if array.size == 0 and array.flags.owndata:  # it is new, and has no memory that a view could share
        array.resize(filled.shape, refcheck=False)
    array[...] = filled.reshape(array.shape)


def _frozen(array: Any) -> tuple[Any, ...]:
    """An array as a value that is part of another."""
    return _dtype_text(array.dtype), *_array_parts(array)


def _thawed(frozen: tuple[Any, ...]) -> Any:
    return _array_from(_dtype_from(frozen[0]), *frozen[1:])


def _pandas() -> Any:
    return sys.modules["pandas"]


def _frozen_column(column: Any) -> tuple[Any, ...]:
    """Of a series or an index."""
    if isinstance(column.dtype, numpy.dtype):
        return "numpy", _frozen(column.to_numpy())
    if column.dtype.name == "category":
        return "category", _frozen(column.array.codes), column.dtype.categories, column.dtype.ordered
    return str(column.dtype), *column.array


def _thawed_column(frozen: tuple[Any, ...]) -> Any:
    dtype, *parts = frozen
    if dtype == "numpy":
        return _thawed(parts[0])
    if dtype == "category":
        return _pandas().Categorical.from_codes(_thawed(parts[0]), *parts[1:])
    return _pandas().array(parts, dtype=str.__str__(dtype))


def _series_from(frozen: tuple[Any, ...], **labels: Any) -> Any:
    values = _thawed_column(frozen)
    return _pandas().Series(values, dtype=values.dtype, **labels)  # or texts would get another dtype


def _index_parts(index: Any) -> Parts:
    return [_frozen_column(index), index.name, getattr(index, "freqstr", None)]


def _build_index(cls: Any, frozen: tuple[Any, ...], name: Any, frequency: str | None) -> Any:
    values = _thawed_column(frozen)
    index = cls(values, dtype=values.dtype, name=name, tupleize_cols=False)
    if frequency and not isinstance(index, _pandas().PeriodIndex):
        index.freq = frequency
    return index


def _frame_parts(frame: Any) -> Parts:
    return [frame.index, frame.columns, *(_frozen_column(column) for _, column in frame.items())]


def _fill_frame(frame: Any, parts: Parts) -> None:
    index, names, *columns = parts
    filled = _pandas().DataFrame(dict(enumerate(map(_series_from, columns))), index=range(len(index)))
    frame.__init__(filled.set_axis(index, axis=0).set_axis(names, axis=1))


def _fill_series(series: Any, parts: Parts) -> None:
    frozen, index, name = parts
    series.__init__(_series_from(frozen, index=index), name=name)


def _build_timestamp(cls: Any, utc: Any, zone: Any) -> Any:
    return cls(utc) if zone is None else cls(utc, tz="UTC").tz_convert(zone)


def _tensor_parts(tensor: Any) -> Parts:
    raw = tensor.detach().contiguous().reshape(-1).view(sys.modules["torch"].uint8)
    return [tuple(tensor.shape), raw.numpy().tobytes()]


def _empty_tensor(_: type, dtype_name: str) -> Any:
    torch = sys.modules["torch"]
    return torch.empty(0, dtype=vars(torch)[dtype_name])


def _fill_tensor(tensor: Any, parts: Parts) -> None:
    shape, data = parts
    flat = sys.modules["torch"].frombuffer(bytearray(bytes.__bytes__(data)), dtype=tensor.dtype) if data else tensor
    filled = flat.reshape(shape)
    if tensor.numel():
        tensor.data.copy_(filled)
    else:
        tensor.data = filled


_ARRAY = Kind(
    _array_parts,
    lambda cls, dtype: numpy.ndarray.__new__(cls, (0, 0), _dtype_from(dtype)),
    _fill_array,
    lambda array: [_dtype_text(array.dtype)],
)
_SCALAR = Kind(lambda scalar: [_frozen(numpy.asarray(scalar))], lambda cls, frozen: _thawed(frozen)[()])
ARRAY_KINDS = {
    "numpy.ndarray": _ARRAY,
    "numpy.matrix": _ARRAY,
    "numpy.generic": _SCALAR,
    "numpy.str_": _SCALAR,
    "numpy.bytes_": _SCALAR,
    "numpy.dtype": Kind(lambda dtype: [_dtype_text(dtype)], lambda cls, text: _dtype_from(text)),
    "pandas.DataFrame": Kind(_frame_parts, lambda cls: cls(), _fill_frame),
    "pandas.Series": Kind(
        lambda series: [_frozen_column(series), series.index, series.name], lambda cls: cls(), _fill_series
    ),
    "pandas.Index": Kind(_index_parts, _build_index),
    "pandas.RangeIndex": Kind(
        by_fields("start", "stop", "step", "name").parts, lambda cls, *fields: cls(*fields[:3], name=fields[3])
    ),
    "pandas.MultiIndex": Kind(
        lambda index: [index.get_level_values(level) for level in range(index.nlevels)],
        lambda cls, *levels: cls.from_arrays(levels),
    ),
    "pandas.Timestamp": Kind(lambda moment: [moment.asm8, moment.tz], _build_timestamp),
    "pandas.Timedelta": by_fields("asm8"),
    "pandas.Period": Kind(lambda period: [str(period), period.freqstr], lambda cls, *fields: cls(*fields)),
    "pandas.Interval": by_fields("left", "right", "closed"),
    "pandas.NAType": Kind(lambda missing: [], lambda cls: _pandas().NA),
    "pandas.NaTType": Kind(lambda missing: [], lambda cls: _pandas().NaT),
    "torch.Tensor": Kind(
        _tensor_parts,
        _empty_tensor,
        _fill_tensor,
        lambda tensor: [str(tensor.dtype).removeprefix("torch.")],
    ),
}
