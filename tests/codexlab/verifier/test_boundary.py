"""Values go through the boundary and back unchanged, and nothing that arrives can do more than fail a sample."""

import collections
import copy
import datetime
import json
import pickle
import re
import socket
import struct
import threading
import time
import tracemalloc
import types

import numpy
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays

from codexlab import Problem
from codexlab.verifier.harness.boundary.guard import Guard
from codexlab.verifier.harness.boundary.mirrors import Mirror
from codexlab.verifier.harness.boundary.peer import Peer


class Broken(BaseException):
    pass


def break_off(error):
    raise Broken from error


class Ends:
    """Both ends in this process, with no socket between them."""

    def __init__(self):
        self.tests = Guard(-1, break_off).wire
        self.sample = Peer(-1).wire

    def there(self, value):
        return self.sample.decode(as_json(self.tests.encode([value])))[0]

    def back(self, value):
        return self.tests.decode(as_json(self.sample.encode([value])))[0]


def as_json(message):
    return json.loads(json.dumps(message, ensure_ascii=False))


def shown(value):
    """Unlike `==`, it tells 1 from True and 0.0 from -0.0, and NaN equals itself."""
    if isinstance(value, set | frozenset):
        return type(value), sorted(map(repr, map(shown, value)))
    if isinstance(value, dict):
        return type(value), [(shown(key), shown(item)) for key, item in value.items()]
    if isinstance(value, list | tuple | collections.deque):
        return type(value), list(map(shown, value))
    if isinstance(value, types.SimpleNamespace):
        return shown(vars(value))
    if isinstance(value, numpy.ndarray):
        return value.dtype, value.shape, value.tobytes()
    return type(value), hex(value) if type(value) is int else repr(value)


zones = st.none() | st.builds(
    datetime.timezone, st.timedeltas(datetime.timedelta(hours=-9), datetime.timedelta(hours=9))
)
hashable = st.recursive(
    st.one_of(
        *(st.none(), st.booleans(), st.integers(), st.integers(-(10**400), 10**400), st.floats(), st.binary()),
        *(st.text(st.characters()), st.complex_numbers(), st.fractions(), st.decimals(allow_nan=False), st.uuids()),
        *(st.dates(), st.times(timezones=zones), st.datetimes(timezones=zones), st.timedeltas(), st.ip_addresses()),
        *(st.builds(range, st.integers(), st.integers()), st.sampled_from([..., int, re.compile("a+", re.I)])),
    ),
    lambda inner: st.lists(inner, max_size=3).map(tuple) | st.frozensets(inner, max_size=3),
    max_leaves=4,
)
values = st.recursive(
    hashable | st.binary().map(bytearray) | arrays.arrays(arrays.scalar_dtypes() | arrays.array_dtypes(), (2, 1)),
    lambda inner: st.one_of(
        *(st.lists(inner, max_size=4).map(kind) for kind in (list, tuple, collections.deque)),
        *(
            st.dictionaries(hashable, inner, max_size=3).map(kind)
            for kind in (dict, collections.OrderedDict, lambda items: collections.defaultdict(list, items))
        ),
        st.sets(hashable, max_size=3),
        st.builds(types.SimpleNamespace, a=inner),
    ),
    max_leaves=10,
)


@pytest.mark.slow
@settings(max_examples=300)
@given(values)
def test_a_value_crosses_unchanged_both_ways(value):
    assert shown(Ends().there(value)) == shown(Ends().back(value)) == shown(value)


@given(values, values)
def test_a_change_is_copied_back_into_the_same_object(first, second):
    ends = Ends()
    inner = [first]
    argument = {"a": inner, "b": inner}
    received = ends.there(argument)
    received["a"].append(second)
    assert received["a"] is received["b"] and ends.back(received) is argument
    assert argument["b"] is inner and shown(inner) == shown([first, second])


def test_values_that_are_no_longer_used_are_forgotten():
    ends = Ends()
    kept = [[number] for number in range(1000)]
    for value in kept:
        ends.back(len(ends.there([value, {}])))
    assert len(ends.tests._shared.by_handle) + len(ends.sample._shared.by_handle) == 0


def test_frames_and_tensors_cross_and_are_copied_back():
    pandas = pytest.importorskip("pandas")
    moments = pandas.date_range("2020-01-01", periods=2, tz="UTC", name="day")
    columns = {
        "text": ["a", None],
        "count": pandas.array([1, None], dtype="Int64"),
        "kind": pandas.Categorical(["x", "y"], ordered=True),
        "mixed": [[1], 2.5],
        "when": moments,
        "span": pandas.to_timedelta([1, None], unit="s"),
        3: [0.5, float("nan")],
    }
    frame = pandas.DataFrame(columns, index=moments)
    grouped = frame.groupby(["kind", "text"], observed=True)[3].sum()
    pandas.testing.assert_frame_equal(Ends().back(frame), frame)
    pandas.testing.assert_series_equal(Ends().back(grouped), grouped)

    ends = Ends()
    argument = frame.copy()
    received = ends.there(argument)
    ends.back(None)
    assert not ends.tests.has_changed_ours
    received["new"] = frame["new"] = 1
    ends.back(None)
    pandas.testing.assert_frame_equal(argument, frame)

    torch = pytest.importorskip("torch")
    tensor = torch.arange(6, dtype=torch.bfloat16).reshape(2, 3).T
    torch.testing.assert_close(Ends().back(tensor), tensor, rtol=0, atol=0)


def receive(data):
    """What the tests' end makes of these bytes: a result, the sample's exception, or the end of the conversation."""
    ours, theirs = socket.socketpair()

    def speak():
        with theirs:
            try:
                theirs.sendall(data)
                theirs.shutdown(socket.SHUT_WR)
                while theirs.recv(2**16):
                    pass
            except OSError:
                pass

    speaker = threading.Thread(target=speak)
    speaker.start()
    try:
        with ours:
            return Guard(ours.fileno(), break_off).ask("command", "load", [1], print)
    finally:
        speaker.join()


def framed(text):
    return struct.pack("Q", len(text)) + text


def honest_reply():
    class Own(dict):
        def method(self):
            pass

    value = [(1, b"a", 2**400), {frozenset([1]): Own(a=KeyError(1))}, numpy.eye(2), datetime.date.min, iter(""), Own]
    return as_json(Peer(-1).wire.encode(["result", value]))


REPLY = honest_reply()
words = st.sampled_from(
    ["@", "class", "proxy", "copy", "named", "coroutine", "ask", "error", "__call__", "__getattr__", "object", "os"]
    + [f"builtins.{name}" for name in ("tuple", "list", "bytes", "int", "range", "code", "type", "eval")]
    + ["numpy.ndarray", "numpy.generic", "re.Match", "|O", "<f8", "V99999999", "twin A"]
)
nodes = st.recursive(
    words | st.integers(-9, 9) | st.sampled_from([None, 10**9, 10**18, 1e999]),
    lambda inner: st.lists(inner, max_size=4),
)


@st.composite
def damaged_replies(draw):
    message = copy.deepcopy(REPLY)
    for _ in range(draw(st.integers(1, 3))):
        parent = message
        while isinstance(parent[place := draw(st.integers(0, len(parent) - 1))], list) and parent[place]:
            if not draw(st.integers(0, 5)):
                break
            parent = parent[place]
        parent[place] = draw(nodes)
    return framed(json.dumps(message).encode())


def within_bounds(data):
    tracemalloc.start()
    began = time.thread_time()
    try:
        return receive(data)
    except Broken as broken:
        return broken
    finally:
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        assert time.thread_time() - began < 5 and peak < 2**24 + 100 * len(data)


@given(st.binary() | st.binary().map(framed) | nodes.map(lambda node: framed(json.dumps(node).encode())))
def test_bytes_that_are_no_message_end_the_conversation(data):
    assert isinstance(within_bounds(data), Broken)


@pytest.mark.slow
@settings(max_examples=400)
@given(damaged_replies())
def test_a_damaged_message_gives_only_data_or_ends_the_conversation(data):
    """Some damage only changes a value, which the tests then judge."""
    if isinstance(result := within_bounds(data), Broken):
        return
    for item in result if type(result) is list else [result]:
        assert Mirror in (type(item), type(type(item))) or type(item).__module__ in ("builtins", "numpy", "datetime")


def reply_with(value, shells="[]", contents="[]"):
    return framed(f'[[],{shells},[],{contents},[],["result",{value}]]'.encode())


HOSTILE = {
    "a pickle": framed(pickle.dumps(print)),
    "a length that never comes": struct.pack("Q", 2**28),
    "a length past the limit": struct.pack("Q", 2**62),
    "deep nesting": framed(b"[" * 10**6),
    "a long decimal": reply_with("9" * 10**6),
    "a count for bytes": reply_with('["builtins.bytes",1000000000000]'),
    "a count for a bytearray": reply_with('["@",-1]', '[[-1,"builtins.bytearray"]]', "[[-1,[1000000000000]]]"),
    "a vast array": reply_with('["@",-1]', '[[-1,"numpy.ndarray","|O"]]', '[[-1,[["builtins.tuple",30000000]]]]'),
    "a vast scalar": reply_with(
        '["numpy.generic",["builtins.tuple","V999999999",["builtins.tuple"],["builtins.bytes",""]]]'
    ),
    "addresses for objects": reply_with(
        '["numpy.generic",["builtins.tuple","|O",["builtins.tuple",2],["builtins.bytes","AAAAAAAAAAAAAAAA"]]]'
    ),
    "a handle of the tests": reply_with('["@",1]', '[[1,"builtins.list"]]'),
    "an unlisted class": reply_with('["subprocess.Popen","true"]'),
}


@pytest.mark.parametrize("name", HOSTILE)
def test_a_hostile_message_is_refused_cheaply(name):
    assert isinstance(within_bounds(HOSTILE[name]), Broken)


@pytest.mark.parametrize("name", ["a pickle", "deep nesting", "a vast array", "a length past the limit"])
def test_it_fails_the_sample_even_where_an_error_is_expected(grade, name):
    test = "try:\n    f()\nexcept BaseException as error:\n    assert error\n"
    completion = f"    import os\n    os.write(4, {HOSTILE[name]!r})\n    raise ValueError\n"
    assert grade(Problem("own", "def f():\n", "    raise ValueError\n", test, "f"), completion).failure == "bad_message"
