"""Settings and damaged files for the readers' fuzz tests. GRAPHC_FUZZ_EXAMPLES asks for a longer, unseeded run."""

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
