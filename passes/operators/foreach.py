"""The two operators in which a user's own loop is written. Its body is ordinary calls between them."""

from graphc.passes.ir import core
from graphc.passes.ir.nodes import Node
from graphc.passes.operators import looping
from graphc.passes.operators.all_steps import placeholder
from graphc.passes.operators.parameters import Count
from graphc.passes.operators.record import operator
from graphc.runtime.errors import InvalidValueError


@operator("_step", moves=True, selects=True, in_loops="start")
def step(data: Node, *, is_sequence: bool) -> Node:
    """Inside a loop's body: this step's slice of a sequence, or the state that starts as `data`."""
    return placeholder((data.shape[1:] or (1,)) if is_sequence else data.shape, data.dtype)


@operator(
    "_loop",
    takes_masks=True,
    in_loops="end",
    numbered_outputs=True,
    outputs=lambda attrs: attrs["num_outputs"] + attrs["num_states"],
)
def loop(*values: Node, num_sequences: Count, num_states: int, num_outputs: int) -> list[Node]:
    """The outputs of all steps, and the last states.

    It takes the sequences and the first states, the `_step` of each, the body's outputs and next states, and perhaps
    each example's length.
    """
    groups, rest = [], list(values)
    for count in (num_sequences, num_states, num_sequences, num_states, num_outputs, num_states):
        if not 0 <= count <= len(rest):
            raise InvalidValueError(f"the loop has {len(values)} inputs, which do not fit its settings")
        groups.append(rest[:count])
        del rest[:count]
    sequences, states, *body = groups
    sequences = [x if x.ndim > 1 else core.reshape(x, (*x.shape, 1)) for x in sequences]
    outputs, last = looping.repeat(looping.Step(*body), sequences, states, rest[0] if rest else None)
    return [*outputs, *last]
