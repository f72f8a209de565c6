"""The verifier refuses a graph that breaks any one of its invariants, and the pipeline runs it."""

from dataclasses import replace

import pytest

from graphc import sym
from graphc.passes import pipeline
from graphc.passes.ir.nodes import Origin
from graphc.passes.ir.primitives import Compute, Graph, RoutineCall, Write, axes_for
from graphc.passes.ir.verify import verify
from graphc.runtime.errors import UNKNOWN
from graphc.runtime.ir import expr
from graphc.runtime.ir.loops import Routine
from graphc.runtime.routines import patterns
from tests.support.plans import planned

ORIGINS = (Origin("node", "op", UNKNOWN),)
COUNT = expr.size("count", 4, bound=4)
IDS, DISTINCT = expr.Buffer("ids", (4,), "int64"), expr.Buffer("distinct", (4,), "int64")
X, DOUBLED, TABLE = (expr.Buffer(name, (4,), "float32") for name in ("x", "doubled", "table"))
[EACH], [FOUND] = axes_for((4,)), axes_for((COUNT,))

GROUP = RoutineCall(Routine(patterns.group, (IDS,), (DISTINCT,), finds=COUNT), ORIGINS)
DOUBLE = Compute(DOUBLED, (EACH,), X[EACH] * 2, ORIGINS)
WRITE = Write(TABLE, (FOUND,), (FOUND,), DOUBLED[FOUND], ORIGINS)

FAULTS = {
    "two computes of one buffer": ([GROUP, DOUBLE, replace(DOUBLE), WRITE], "two producers"),
    "two calls that fill one buffer": ([GROUP, replace(GROUP), DOUBLE, WRITE], "two producers"),
    "a buffer read too early": ([GROUP, WRITE, DOUBLE], "comes before what it reads"),
    "a size used before it is found": ([DOUBLE, WRITE, GROUP], "comes before what it reads"),
    "a compute that reads itself": ([replace(DOUBLE, value=DOUBLED[EACH])], "comes before what it reads"),
    "a compute without an origin": ([replace(DOUBLE, origins=())], "lost its source line"),
    "a call without an origin": ([replace(GROUP, origins=())], "lost its source line"),
    "a compute of another dtype": ([replace(DOUBLE, value=IDS[EACH])], "another dtype"),
    "a scatter of another dtype": ([replace(WRITE, value=IDS[FOUND])], "another dtype"),
    "an index too many": ([replace(DOUBLE, index=(EACH, expr.var(2)))], "another rank"),
    "a value with another loop's variable": ([replace(DOUBLE, value=X[expr.var(4)])], "unbound variable"),
    "an index with another loop's variable": ([replace(WRITE, index=(EACH,))], "unbound variable"),
    "a function's argument left in": ([replace(DOUBLE, value=X[EACH] + expr.arg(0, "float32"))], "placeholder"),
}


def graph_of(primitives):
    return Graph(tuple(primitives), {DOUBLED: "forward"}, {TABLE: "step"})


@pytest.mark.parametrize("fault", FAULTS)
def test_a_sound_graph_passes_and_one_with_a_fault_does_not(fault):
    verify(graph_of([GROUP, DOUBLE, WRITE]))
    primitives, message = FAULTS[fault]
    with pytest.raises(AssertionError, match=message):
        verify(graph_of(primitives))


@pytest.mark.parametrize(
    "name",
    [
        "push_gathers",
        "inline_views",
        "find_products",
        "partition_batches",
        "find_transpositions",
        "split_reductions",
        "inline_arithmetic",
    ],
)
def test_a_pass_that_spoils_the_graph_is_caught_before_the_next_one_runs(name, monkeypatch):
    spoilt = []

    def drop_origins(graph, *_):
        spoilt.append(replace(graph, primitives=tuple(replace(p, origins=()) for p in graph.primitives)))
        return spoilt[-1]

    drop_origins.__name__ = name
    monkeypatch.setattr(pipeline, name, drop_origins)
    with pytest.raises(AssertionError, match="lost its source line") as caught:
        planned(sym.tanh(sym.var("x")), x=(4, 3))
    assert caught.traceback[-1].locals["graph"] is spoilt[-1]
