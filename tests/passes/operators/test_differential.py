"""Every operator's compiled code against its record's reference, on each of its samples.

By default the combinations of storage and dtype are dealt out among an operator's samples, which keeps the test
quick. GRAPHC_TEST_EXHAUSTIVE=1 runs every combination on every sample.
"""

import itertools
import os
import zlib

import numpy as np
import pytest

import graphc
from graphc import nd, sym
from graphc.passes.operators import OPERATORS
from graphc.passes.operators.binary import FAMILIES
from graphc.passes.operators.samples import Ids
from tests.support.operator_samples import (
    RECORDS,
    call,
    draw,
    expected_outputs,
    finite_differences,
    storage_choices,
    stored_by,
)

pytestmark = pytest.mark.generated

# The members of a family share one function, so each needs only a few of the combinations.
SIBLINGS = {operator for family in FAMILIES.values() for operator in vars(family).values()}
SIBLINGS |= {OPERATORS[name] for name in OPERATORS if name.startswith("broadcast_") and "rhs" in OPERATORS[name].inputs}
DTYPES = ("float32", "float64")
TOLERANCE = {"float32": {"rtol": 2e-4, "atol": 2e-5}, "float64": {"rtol": 1e-9, "atol": 1e-11}}


def cases(operator):
    everything = [(k, stypes) for k, sample in enumerate(operator.samples) for stypes in storage_choices(sample)]
    if os.environ.get("GRAPHC_TEST_EXHAUSTIVE"):
        return [(*case, dtype) for case in everything for dtype in DTYPES]
    ids = [[isinstance(spec, Ids) for spec in sample.inputs] for sample in operator.samples]
    plain = [(k, s) for k, s in everything if all(t == "default" or not i for t, i in zip(s, ids[k], strict=True))]
    rng = np.random.default_rng(zlib.crc32(operator.name.encode()))
    most = 2 if operator in SIBLINGS else 9
    chosen, samples, storages = [], set(), set()
    for k, stypes in (plain[i] for i in rng.permutation(len(plain))):
        if k not in samples or (stypes[:2] not in storages and len(storages) < most):
            chosen.append((k, stypes))
            samples.add(k)
            storages.add(stypes[:2])
    return [(*case, dtype) for case, dtype in zip(chosen, itertools.cycle(DTYPES), strict=False)]


CASES = [
    pytest.param(operator, operator.samples[k], stypes, dtype, id=f"{operator.name}-{k}-{'-'.join(stypes)}-{dtype}")
    for operator in RECORDS
    for k, stypes, dtype in cases(operator)
]


def assert_close(got, expected, dtype, sparse):
    """An unstored zero times anything, or divided by anything, is zero, where the reference has NaN."""
    assert got.shape == expected.shape
    expected = np.where(np.isnan(expected) & (got == 0), 0, expected) if sparse else expected
    np.testing.assert_allclose(got, expected, **TOLERANCE[dtype])


@pytest.mark.parametrize(("operator", "sample", "stypes", "dtype"), CASES)
@pytest.mark.sampled(10)
def test_values_storage_and_gradients_match_the_reference(operator, sample, stypes, dtype):
    if operator.on_csr and stypes[0] == "csr":
        pytest.skip("csr data is another operator's")
    rng, attrs = np.random.default_rng(0), operator.parse(sample.attrs)
    values = [draw(spec, stype, rng) for spec, stype in zip(sample.inputs, stypes, strict=True)]
    names = operator.input_names(attrs, len(values))
    stored = stored_by(values[0], stypes[0]) if values else None
    arrays = {n: nd.array(x, dtype=dtype).tostype(s) for n, x, s in zip(names, values, stypes, strict=True)}
    wanted = [
        name
        for name, spec in zip(names, sample.inputs, strict=True)
        if not isinstance(spec, Ids) and name not in operator.labels + operator.auxiliary
    ]
    symbol = call(sym, operator, [sym.var(name) for name in names], sample.attrs)
    exe = symbol.simple_bind(
        grad_req=dict.fromkeys(wanted, "write"),
        type_dict=dict.fromkeys(names, dtype),
        stype_dict=dict(zip(names, stypes, strict=True)),
        fallback="ignore",
        **{name: x.shape for name, x in arrays.items()},
    )
    for name, array in arrays.items():
        {**exe.arg_dict, **exe.aux_dict}[name][:] = array

    def reference(inputs):
        return expected_outputs(operator, inputs, attrs, stored)

    expected, inferred, sparse = reference(values), exe.storage_types(), set(stypes) - {"default"}
    outputs = exe.forward()
    for name, got, right in zip(symbol.list_outputs(), outputs, expected, strict=True):
        assert got.stype == inferred[name]
        assert_close(got.asnumpy(), right, "float32" if got.dtype == "float32" else dtype, sparse)
        if got.dtype.kind == "f" and values and "dtype" not in attrs:
            assert got.dtype == dtype
    if not wanted or outputs[0].dtype.kind != "f" or differs_in_training(operator, attrs):
        return

    heads = [rng.uniform(0.5, 1.5, x.shape).astype("float32").astype(float) for x in expected]
    exe.forward(is_train=True)
    exe.backward([nd.array(head, dtype=out.dtype) for head, out in zip(heads, outputs, strict=True)])
    for name in wanted:
        position, got = names.index(name), exe.grad_dict[name].asnumpy()
        assert exe.grad_dict[name].stype == inferred[f"grad({name})"]
        if operator.reference_gradient:
            right = operator.reference_gradient(heads[0], *values, **attrs)
        else:
            right = finite_differences(reference, values, position, heads)
        compared = ~np.isnan(right)
        assert sparse or compared.all()
        if not all(np.isfinite(x).all() for x in expected):
            regular = [
                x if isinstance(spec, Ids) else draw(spec, "default", rng)
                for spec, x in zip(sample.inputs, values, strict=True)
            ]
            compared &= np.isfinite(got) | ~feeding_non_finite(expected, reference, regular, position)
        if operator.reads_pattern and position == 0 and attrs.get("stored", True):
            compared &= stored
        np.testing.assert_allclose(got[compared], right[compared], rtol=1e-3, atol=1e-4, err_msg=name)


def feeding_non_finite(outputs, reference, regular, position):
    """The elements of one input on which an infinite or NaN output depends. Only their gradients may be such too.

    A NaN among `regular` inputs, whose outputs are finite, shows what depends on it.
    """
    assert all(np.isfinite(x).all() for x in reference(regular))
    found = np.zeros(regular[position].shape, bool)
    for index in np.ndindex(found.shape):
        marked = [x.copy() for x in regular]
        marked[position][index] = np.nan
        reached = zip(reference(marked), outputs, strict=True)
        found[index] = any((np.isnan(new) & ~np.isfinite(old)).any() for new, old in reached)
    return found


def differs_in_training(operator, attrs):
    """These have tests of their own, in test_layers.py."""
    return operator.name in ("Dropout", "BatchNorm") or attrs.get("act_type") == "rrelu"


@pytest.mark.parametrize("operator", [op for op in RECORDS if len(op.samples) > 1 and op not in SIBLINGS], ids=repr)
@pytest.mark.sampled(6)
def test_nd_matches_the_reference_on_sizes_that_vary(operator):
    exhaustive = os.environ.get("GRAPHC_TEST_EXHAUSTIVE")
    for sample in operator.samples if exhaustive else operator.samples[-1:]:
        choices = [s for s in storage_choices(sample) if not (operator.on_csr and s[0] == "csr")]
        for stypes in choices if exhaustive else choices[:1]:
            rng = np.random.default_rng(1)
            values = [draw(spec, stype, rng) for spec, stype in zip(sample.inputs, stypes, strict=True)]
            arrays = [nd.array(x).tostype(stype) for x, stype in zip(values, stypes, strict=True)]
            with graphc.fallback("ignore"):
                results = call(nd, operator, arrays, sample.attrs)
            stored = stored_by(values[0], stypes[0]) if values else None
            expected = expected_outputs(operator, values, operator.parse(sample.attrs), stored)
            for got, right in zip(results if isinstance(results, list) else [results], expected, strict=True):
                assert_close(got.asnumpy(), right, "float32", set(stypes) - {"default"})


@pytest.mark.parametrize("operator", RECORDS, ids=lambda operator: operator.name)
def test_a_record_has_a_text_an_example_a_reference_and_samples(operator):
    assert operator.doc and operator.example and operator.reference and operator.samples
