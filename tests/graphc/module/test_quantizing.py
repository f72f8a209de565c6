import json
import struct

import numpy as np
import pytest
import scipy.sparse

from graphc import FormatError, InvalidValueError, UnsupportedError, nd, sym
from graphc.io import DataDesc, NDArrayIter
from graphc.module import Module
from graphc.runtime.process import counters
from tests.support.fuzzing import without_checksums

HEIGHT, WIDTH, BATCH = 40_000, 64, 8
RNG = np.random.default_rng(0)
VALUES = (RNG.normal(size=(HEIGHT, WIDTH)) * 10.0 ** RNG.integers(-2, 2, (HEIGHT, 1))).astype(np.float32)
VALUES[::5] = 0
IDS = RNG.integers(0, HEIGHT, (BATCH, 3))
BAGS = scipy.sparse.csr_matrix(
    (np.ones(IDS.size, np.float32), IDS.ravel(), np.arange(0, IDS.size + 1, 3)), (BATCH, HEIGHT)
).sorted_indices()
ERROR = {"int8": 1.005 / 254, "float16": 2**-11}  # as a share of a row's largest value


def table(stype=None, width=WIDTH):
    return sym.KeyedTable("t", width) if stype == "keyed" else sym.Variable("t", shape=(HEIGHT, width), stype=stype)


def module(net, data, values=VALUES, **options):
    made = Module(net, label_names=None, **options)
    made.bind(NDArrayIter(data, None, BATCH).provide_data, for_training=False)
    made.init_params()
    own = made.get_params()[0]["t"]
    if isinstance(own, nd.sparse.KeyedNDArray):
        own[np.arange(len(values))] = values
    else:
        own[:] = values
    return made


def rounded(values):
    """Each row's largest value is 1, and the others are whole 127ths, so that int8 holds them."""
    codes = np.random.default_rng(1).integers(-127, 128, values.shape)
    codes[:, 0] = 127
    return (codes / 127 * values.any(1, keepdims=True)).astype(np.float32)


EXACT = rounded(VALUES)
ids, csr = sym.Variable("data"), sym.Variable("data", stype="csr")


@pytest.mark.parametrize("codes", ERROR)
@pytest.mark.parametrize("stype", [None, "row_sparse", "keyed"])
def test_a_lookup_is_within_half_a_step_and_decodes_only_its_rows(stype, codes):
    full = module(table(stype)[ids], IDS, fallback="error", table_scans="error")
    small = full.quantized(codes)
    before = counters.totals["allocated_bytes"]
    found = small.predict(IDS).asnumpy()
    assert counters.totals["allocated_bytes"] - before < VALUES.nbytes / 100
    assert (abs(found - VALUES[IDS]) <= ERROR[codes] * abs(VALUES[IDS]).max(-1, keepdims=True)).all()


READERS = {
    "csr product": (lambda t: csr @ t, BAGS, BAGS @ EXACT),
    "csr product of squares": (
        lambda t: csr @ sym.sum(t * t, axis=1, keepdims=True),
        BAGS,
        BAGS @ (EXACT**2).sum(1)[:, None],
    ),
    "csr bags": (lambda t: sym.embedding_bag(csr, t, mode="mean"), BAGS, BAGS @ EXACT / 3),
    "padded bags": (lambda t: sym.embedding_bag(ids, t, mode="max", padding_id=-1), IDS, EXACT[IDS].max(1)),
}


@pytest.mark.parametrize("stype", [None, "row_sparse"])
@pytest.mark.parametrize("reader", READERS)
@pytest.mark.sampled(2)
def test_products_and_bags_decode_only_their_rows(reader, stype):
    build, data, expected = READERS[reader]
    small = module(build(table(stype)), data, EXACT, fallback="error", table_scans="error").quantized()
    before = counters.totals["allocated_bytes"]
    np.testing.assert_allclose(small.predict(data).asnumpy(), expected, atol=1e-4)
    assert counters.totals["allocated_bytes"] - before < VALUES.nbytes / 20
    assert small.get_params()[0]["t"].dtype == np.int8


def test_one_row_decodes_no_whole_table_after_a_large_batch_was_bound():
    full = Module(csr @ table(), label_names=None)
    full.bind([DataDesc("data", (2048, HEIGHT))], for_training=False)
    full.set_params({"t": EXACT})
    small, before = full.quantized(), counters.totals["allocated_bytes"]
    np.testing.assert_allclose(small.predict(BAGS[:1]).asnumpy(), BAGS[:1] @ EXACT, atol=1e-5)
    assert counters.totals["allocated_bytes"] - before < VALUES.nbytes / 20


def test_the_weight_of_a_layer_on_csr_data_is_stored_by_feature():
    net = sym.FullyConnected(csr, sym.Variable("t"), num_hidden=WIDTH, no_bias=True)
    small = module(net, BAGS, EXACT.T, table_scans="error").quantized()
    assert small.get_params()[0]["t"].shape == (HEIGHT, WIDTH + 2)
    np.testing.assert_allclose(small.predict(BAGS).asnumpy(), BAGS @ EXACT, atol=1e-5)


@pytest.mark.parametrize(("codes", "share"), [("int8", 0.3), ("float16", 0.55)])
def test_tables_of_width_64_take_that_share_of_the_memory_and_of_the_disk(codes, share, tmp_path):
    full = module(table()[ids], IDS)
    before = counters.totals["allocated_bytes"]
    small = full.quantized(codes)
    small.predict(IDS)
    assert counters.totals["allocated_bytes"] - before <= share * VALUES.nbytes
    small.save_params(tmp_path / "small")
    assert (tmp_path / "small").stat().st_size <= share * VALUES.nbytes


@pytest.mark.parametrize("codes", ERROR)
def test_rows_of_any_size_keep_their_precision(codes):
    values = VALUES[1:5, :] / abs(VALUES[1:5]).max(1, keepdims=True) * np.float32([[9e37], [1e-30], [1], [-3e4]])
    values[2, 1:8] = 10.0 ** -np.arange(5, 12)  # which become subnormal half floats
    small = module(sym.Variable("t", shape=values.shape)[ids], np.arange(BATCH) % 4, values).quantized(codes)
    error = abs(small.predict(np.arange(4)).asnumpy() - values)
    assert (error <= ERROR[codes] * abs(values).max(1, keepdims=True)).all()
    assert codes == "int8" or (error[2] <= abs(values[2]) * 2**-11 + 2**-40).all()


def fitted(stype):
    net = sym.LogisticRegressionOutput(sym.FullyConnected(table(stype, 8)[ids], num_hidden=1, name="top"))
    batches, made = NDArrayIter(IDS, IDS[:, 0] % 2, BATCH), Module(net)
    made.fit(batches, num_epoch=2, optimizer="adagrad", progress=False)
    return made, batches


@pytest.mark.parametrize("stype", [None, "row_sparse", "keyed"])
def test_it_is_saved_and_loaded_as_bytes_and_is_apart_from_its_source(stype, tmp_path):
    full, batches = fitted(stype)
    full.save_checkpoint(tmp_path / "full", 0)
    small = full.quantized()
    expected = small.predict(IDS).asnumpy()
    np.testing.assert_allclose(expected, full.predict(IDS).asnumpy(), atol=1e-3)
    assert (small.get_params()[0]["top_weight"].asnumpy() == full.get_params()[0]["top_weight"].asnumpy()).all()
    full.fit(batches, num_epoch=1, progress=False)
    small.save_checkpoint(tmp_path / "small", 0)
    loaded = Module.load(tmp_path / "small", 0)
    assert loaded.get_params()[0]["t"].dtype == np.int8
    for each in (small, loaded, Module.load(tmp_path / "full", 0).quantized()):
        assert (each.predict(IDS).asnumpy() == expected).all()
    with pytest.raises(UnsupportedError, match="only predicts"):
        loaded.fit(batches, num_epoch=1)


def test_every_way_to_train_is_refused():
    full, batches = fitted(None)
    small, batch = full.quantized(), next(batches)
    for call in (
        lambda: small.fit(batches, num_epoch=1),
        lambda: small.bind([DataDesc("data", IDS.shape)], force_rebind=True),
        lambda: small.forward_backward(batch),
        small.init_optimizer,
        small.backward,
        small.update,
    ):
        with pytest.raises(UnsupportedError, match="a quantized module only predicts"):
            call()
    assert small.score(batches, "acc") == full.score(batches, "acc")


def test_what_cannot_be_quantized_is_named():
    full = module(table()[ids], IDS)
    with pytest.raises(InvalidValueError, match="expected 'int8' or 'float16'"):
        full.quantized("int4")
    with pytest.raises(UnsupportedError, match="quantized already"):
        full.quantized().quantized()
    full.get_params()[0]["t"][7, 3] = np.nan
    with pytest.raises(InvalidValueError, match="'t' holds nan"):
        full.quantized()
    with pytest.raises(InvalidValueError, match="wide enough"):
        module(table(None, 1)[ids], IDS, 1).quantized("float16")


def test_a_table_that_is_also_read_whole_stays_as_it_is():
    t, other = table(), sym.Variable("other", shape=(HEIGHT, WIDTH))
    with pytest.warns(UserWarning, match="prediction reads 't' whole") as caught:
        small = module((t[ids] + other[ids]).sum(1) @ t.T, IDS).quantized()
    assert caught[0].filename == __file__
    assert {name: x.dtype for name, x in small.get_params()[0].items()} == {"t": np.float32, "other": np.int8}


def with_notes(content, change):
    (length,) = struct.unpack("<Q", content[:8])
    header = json.loads(content[8 : 8 + length])
    described = json.loads(header["__metadata__"]["contents"])
    change(described["notes"])
    header["__metadata__"]["contents"] = json.dumps(described)
    text = json.dumps(header).encode()
    return struct.pack("<Q", len(text)) + text + content[8 + length :]


def test_damaged_and_mismatched_files_are_refused(tmp_path):
    full = module(table()[ids], IDS)
    small, prefix, path = full.quantized(), tmp_path / "small", tmp_path / "small-0000.params"
    small.save_checkpoint(prefix, 0)
    full.save_checkpoint(tmp_path / "full", 0)
    good = without_checksums(path.read_bytes())  # as 0.2.0 wrote it, with only the checksums of the tables
    for message, content in {
        "'t' is damaged: checksum": good[:-1] + bytes([good[-1] ^ 1]),
        "small-0000.params": good[:-1],
        "format version 2": with_notes(good, lambda notes: notes["quantized"].update(version=2)),
        "lacks a valid 'version'": with_notes(good, lambda notes: notes.update(quantized=[])),
        "lacks a valid 't'": with_notes(good, lambda notes: notes["quantized"].update(tables={})),
    }.items():
        path.write_bytes(content)
        for load in (lambda: Module.load(prefix, 0), lambda: small.load_params(path)):
            with pytest.raises(FormatError, match=message):
                load()
    with pytest.raises(FormatError, match="does not hold 't' as the int8 table"):
        small.load_params(tmp_path / "full-0000.params")
    path.write_bytes(good)
    with pytest.raises(FormatError, match="its tables are quantized, and the graph's are not"):
        full.load_params(path)
    with pytest.raises(InvalidValueError, match="Use another prefix"):
        small.save_checkpoint(tmp_path / "full", 1)
    assert (Module.load(tmp_path / "full", 0).predict(IDS).asnumpy() == VALUES[IDS]).all()


CODES = np.float32(np.random.default_rng(2).integers(1, 1000, (HEIGHT, 3)))
CODES[:, 2] = 39_999
USES_OF_CODES = {
    "cast to ids": lambda rows: table()[sym.cast(rows, dtype="int64")],
    "as ids": lambda rows: table()[rows],
    "summed to ids": lambda rows: table()[rows[:, :, :2].sum(axis=2)],
    "cast to an output": lambda rows: sym.Group([sym.cast(rows, dtype="int64"), table()[ids]]),
    "rounded": lambda rows: sym.Group([sym.floor(rows / 10), table()[ids]]),
    "compared": lambda rows: sym.Group([(rows == float(CODES[IDS[0, 0], 0])) * 1.0, table()[ids]]),
    "frozen": lambda rows: sym.Group([rows, table()[ids]]),
}


@pytest.mark.parametrize("use", USES_OF_CODES)
def test_a_float_table_of_ids_or_codes_is_left_exact(use):
    net = USES_OF_CODES[use](sym.Variable("codes", shape=CODES.shape, dtype="float32")[ids])
    full = module(net, IDS, EXACT, fixed_param_names=["codes"] if use == "frozen" else None)
    full.get_params()[0]["codes"][:] = CODES
    small = full.quantized()
    assert {name: x.dtype for name, x in small.get_params()[0].items()} == {"codes": np.float32, "t": np.int8}
    for found, expected in zip(*(m.predict(IDS, always_output_list=True) for m in (small, full)), strict=True):
        np.testing.assert_allclose(found.asnumpy(), expected.asnumpy(), rtol=0, atol=1e-5)


@pytest.mark.parametrize(
    "use", [sym.LeakyReLU, lambda x: x * (x > 0), lambda x: sym.where(x == x, x, x * 0), lambda x: x.sum(axis=2) > 0.5]
)
def test_a_frozen_table_of_vectors_is_quantized_under_a_comparison_that_needs_no_exact_value(use):
    small = module(use(table()[ids]), IDS, fixed_param_names=["t"]).quantized()
    assert small.get_params()[0]["t"].dtype == np.int8


def test_a_model_whose_only_table_holds_ids_says_so():
    with pytest.raises(InvalidValueError, match="'t' serve as ids"):
        module(sym.cast(table()[ids], dtype="int64"), IDS).quantized()
