"""Settings and damaged files for the readers' fuzz tests. GRAPHC_FUZZ_EXAMPLES asks for a longer, unseeded run."""

import functools
import json
import operator
import os

from hypothesis import HealthCheck, settings
from hypothesis import strategies as st

_EXAMPLES = os.environ.get("GRAPHC_FUZZ_EXAMPLES")
FUZZ = settings(
    max_examples=int(_EXAMPLES or 300),
    derandomize=not _EXAMPLES,
    database=None,
    deadline=None,
    suppress_health_check=list(HealthCheck),
)
SLOW_FUZZ = settings(FUZZ, max_examples=int(_EXAMPLES or 40))

_SIZES = [n.to_bytes(8, "little", signed=True) for n in (-1, 0, 1, 2, 2**31, 2**40, 2**62, -(2**63))]
_PATCHES = st.binary(min_size=1, max_size=4) | st.sampled_from(
    [*_SIZES, *(bytes([c]) for c in b'\x00\x01\x02\x06019-.e,:"[')]
)


@st.composite
def mutations(draw, samples):
    """One of the samples, with a few places overwritten, inserted or cut out."""
    content = bytearray(draw(st.sampled_from(samples)))
    for _ in range(draw(st.integers(1, 3))):
        start, patch = draw(st.integers(0, len(content))), draw(_PATCHES)
        length = draw(st.sampled_from([len(patch)] * 6 + [0, 9, len(content)]))
        content[start : start + length] = patch
    return bytes(content)


_VALUES = [None, True, -1, 0, 2**31, 2**63, 10**400, 1.5, float("nan"), "", "..", "a\0", "\ud800", [], [1], [[]], {}]


def _parsed(content):
    """Of a file of graphc's arrays: the header, the description in it, and where the tensors start."""
    start = 8 + int.from_bytes(content[:8], "little")
    header = json.loads(content[8:start])
    return header, json.loads(header["__metadata__"]["contents"]), start


def without_checksums(content):
    """The file as format version 1 has it. Damage to that reaches the checks that come after the checksums."""
    header, _, start = _parsed(content)
    header["__metadata__"] = {"format": "graphc", "version": "1", "contents": header["__metadata__"]["contents"]}
    return _joined(header, content[start:])


def _joined(header, tensors):
    text = json.dumps(header, separators=(",", ":")).encode()
    return len(text).to_bytes(8, "little") + text + tensors


def with_header(content, place, value):
    """The file, without checksums, with another value at that place in its description."""
    header, description, start = _parsed(content := without_checksums(content))
    functools.reduce(operator.getitem, place[:-1], description)[place[-1]] = value
    header["__metadata__"]["contents"] = json.dumps(description)
    return _joined(header, content[start:])


def with_tensor(content, name, index, value):
    """The file, without checksums, with another value in an int64 tensor."""
    header, _, start = _parsed(content := without_checksums(content))
    at = start + range(*header[name]["data_offsets"], 8)[index]
    return content[:at] + value.to_bytes(8, "little", signed=True) + content[at + 8 :]


def _places(value):
    for key in value if isinstance(value, dict) else range(len(value)) if isinstance(value, list) else ():
        yield [key]
        yield from ([key, *rest] for rest in _places(value[key]))


def edits(content):
    """A file of graphc's arrays with one wrong value, which is still well formed, as few of `mutations` are."""
    header, description, _ = _parsed(content)
    places = [["notes", *place] for place in _places(description["notes"])] or [["notes"]]
    integers = [name for name, its in header.items() if its.get("dtype") == "I64" and all(its["shape"])]
    numbers = st.sampled_from([-1, 0, 1, 2**30 - 1, 2**30, 2**63 - 1, -(2**63)])
    return st.builds(with_header, st.just(content), st.sampled_from(places), st.sampled_from(_VALUES)) | st.builds(
        with_tensor, st.just(content), st.sampled_from(integers), st.sampled_from([0, -1]), numbers
    )
