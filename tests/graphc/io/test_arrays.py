import numpy as np
import pandas as pd
import pytest
import scipy.sparse

import graphc.random
from graphc import GraphcError, nd
from graphc.io import DataBatch, DataDesc, DataIter, NDArrayIter


def epoch(iterator):
    rows = [batch.data[0].asnumpy().tolist() for batch in iterator]
    iterator.reset()
    return rows


@pytest.mark.parametrize(
    ("mode", "epochs"),
    [
        ("pad", [[[0, 1, 2], [3, 4, 5], [6, 0, 1]]] * 2),
        ("keep", [[[0, 1, 2], [3, 4, 5], [6]]] * 2),
        ("discard", [[[0, 1, 2], [3, 4, 5]]] * 2),
        ("roll_over", [[[0, 1, 2], [3, 4, 5]], [[6, 0, 1], [2, 3, 4]], [[5, 6, 0], [1, 2, 3], [4, 5, 6]]] * 2),
    ],
)
def test_last_batch_modes(mode, epochs):
    iterator = NDArrayIter(np.arange(7), batch_size=3, last_batch_handle=mode)
    assert [(len(iterator), epoch(iterator)) for _ in epochs] == [(len(rows), rows) for rows in epochs]
    assert [batch.pad for batch in iterator][-1] == (2 if mode == "pad" else 0)


def test_a_batch_larger_than_the_data():
    (batch,) = NDArrayIter(np.arange(2), batch_size=5)
    assert batch.data[0].asnumpy().tolist() == [0, 1, 0, 1, 0] and batch.pad == 3
    rolling = NDArrayIter(np.arange(2), batch_size=5, last_batch_handle="roll_over")
    assert [epoch(rolling) for _ in range(5)] == [[], [], [[0, 1, 0, 1, 0]], [], [[1, 0, 1, 0, 1]]]
    assert list(NDArrayIter(np.zeros((0, 3)), batch_size=2)) == []


MATRIX = scipy.sparse.random(11, 6, 0.2, "csr", np.float32, 0)
KINDS = {
    **{name: (MATRIX.asformat(name), "csr") for name in ("csr", "csc", "coo", "lil", "dok", "bsr", "dia")},
    "numpy": (np.asfortranarray(MATRIX.toarray(), np.float64), "default"),
    "frame": (pd.DataFrame(MATRIX.toarray()), "default"),
    "lists": (MATRIX.toarray().tolist(), "default"),
    **{f"nd {stype}": (nd.array(MATRIX.toarray()).tostype(stype), stype) for stype in ("default", "csr", "row_sparse")},
}


@pytest.mark.parametrize("shuffle", [False, True])
@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.generated
def test_rows_keep_their_labels_and_their_storage(kind, shuffle):
    data, stype = KINDS[kind]
    iterator = NDArrayIter(data, pd.Series(range(11), index=range(11, 0, -1)), 4, shuffle)
    assert iterator.provide_data == [("data", (4, 6))] and iterator.provide_label == [("softmax_label", (4,))]
    seen = []
    for batch in iterator:
        rows = batch.label[0].asnumpy()
        assert (batch.data[0].stype, batch.data[0].dtype) == (stype, np.float32) and (batch.index == rows).all()
        assert (batch.data[0].asnumpy() == MATRIX.toarray()[rows]).all()
        seen += rows[: 4 - batch.pad].tolist()
    assert sorted(seen) == list(range(11)) and (seen != sorted(seen)) == shuffle


def test_a_matrix_too_wide_to_be_dense_is_shuffled():
    matrix = scipy.sparse.coo_array(([1, 2], ([0, 1], [5, 10**12])), shape=(2, 10**12 + 1))
    (batch,) = NDArrayIter(matrix, batch_size=2, shuffle=True)
    assert sorted(batch.data[0].indices.asnumpy().tolist()) == [5, 10**12]


@pytest.mark.parametrize("dtype", [np.int64, np.uint32, np.float64])
def test_an_id_never_becomes_its_neighbour(dtype):
    assert epoch(NDArrayIter(np.array([16_777_217], dtype))) == [[16_777_217]]


def test_later_changes_to_the_callers_matrix_are_not_seen():
    matrix = MATRIX.copy()
    iterator = NDArrayIter(matrix, batch_size=11)
    matrix.indices[:] = 10**6
    assert epoch(iterator) == [MATRIX.toarray().tolist()]


@pytest.mark.parametrize("data", [MATRIX, MATRIX.toarray()])
def test_changing_a_batch_leaves_the_data_alone(data):
    iterator = NDArrayIter(data, batch_size=11)
    next(iterator).data[0] *= 2
    iterator.reset()
    assert epoch(iterator) == [MATRIX.toarray().tolist()]


@pytest.mark.parametrize("mode", ["pad", "roll_over"])
def test_the_order_follows_from_the_seed_and_the_epoch(mode):
    def shuffled(seed):
        graphc.random.seed(seed)
        return NDArrayIter(np.arange(20), batch_size=3, shuffle=True, last_batch_handle=mode)

    straight, resumed = shuffled(1), shuffled(1)
    epochs = [epoch(straight) for _ in range(3)]
    resumed.set_epoch(2)
    assert epoch(resumed) == epochs[2] != epochs[1] != epochs[0] != epoch(shuffled(2))
    if mode == "roll_over":
        assert np.bincount(np.concatenate(epochs).ravel()).tolist() == [3] * 20


@pytest.mark.parametrize("shuffle", [False, True])
def test_parts_are_the_slices_of_the_joined_batches(shuffle):
    whole = epoch(NDArrayIter(MATRIX, None, 9, shuffle, "keep"))
    parts = [epoch(NDArrayIter(MATRIX, None, 3, shuffle, num_parts=3, part_index=k)) for k in range(3)]
    assert [sum(batches, []) for batches in zip(*parts, strict=True)] == whole and parts[2][-1] == []


def test_several_inputs_are_named_as_in_mxnet():
    iterator = NDArrayIter([np.ones((4, 2)), np.ones(4)], {"z": np.ones(4), "a": np.ones(4)}, 2, dtype="float64")
    assert [d.name for d in iterator.provide_data + iterator.provide_label] == ["_0_data", "_1_data", "a", "z"]
    assert iterator.provide_data[0].dtype == next(iterator).data[0].dtype == np.float64


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"label": np.ones(3)}, r"softmax_label has shape \(3,\)"),
        ({"label": pd.Series(list("abcd"))}, "softmax_label has dtype"),
        ({"batch_size": 0}, "batch_size"),
        ({"last_batch_handle": "rollover"}, "Did you mean 'roll_over'"),
        ({"num_parts": 2, "part_index": 2}, "part_index"),
        ({"shufle": True}, "Did you mean 'shuffle'"),
    ],
)
def test_bad_arguments_are_named(arguments, message):
    with pytest.raises(GraphcError, match=message):
        NDArrayIter(np.ones(4), **arguments)


def test_an_iterator_can_be_defined_by_its_getters():
    class Countdown(DataIter):
        left = 3

        def iter_next(self):
            self.left -= 1
            return self.left > 0

        def getdata(self):
            return [nd.array([self.left])]

    assert epoch(Countdown()) == [[2], [1]]
    assert dict([DataDesc("x", [2, 3])]) == {"x": (2, 3)}
    with pytest.raises(GraphcError, match="lists of arrays"):
        DataBatch(np.ones(3))


def test_a_sparse_frame_gives_csr_batches():
    values = [[0, 1.5], [0, 0], [2, 0]]
    frame = pd.DataFrame(values).astype(pd.SparseDtype(float, 0))
    mixed = pd.get_dummies(pd.DataFrame({"id": [2**24 + 1, 0, 3], "site": list("aba")}), sparse=True)
    for data, expected in [(frame, values), (mixed, [[2**24 + 1, 1, 0], [0, 0, 1], [3, 1, 0]])]:
        batches = NDArrayIter(data, batch_size=3)
        [array] = next(batches).data
        assert (batches.provide_data[0].stype, array.stype, array.asnumpy().tolist()) == ("csr", "csr", expected)
    assert next(NDArrayIter(frame)).data[0].dtype == "float32" and mixed["id"].dtype == "int64"


@pytest.mark.filterwarnings("ignore:Concatenating sparse arrays")
def test_unstored_values_of_a_frame_that_are_not_zero_are_kept():
    frame = pd.DataFrame({"a": pd.arrays.SparseArray([1, np.nan]), "b": pd.arrays.SparseArray([7, 2], fill_value=7)})
    for data in (frame, frame.assign(b=pd.arrays.SparseArray([7, 2], fill_value=0))):
        np.testing.assert_array_equal(next(NDArrayIter(data, batch_size=2)).data[0].asnumpy(), [[1, 7], [np.nan, 2]])


def test_an_id_that_a_sparse_frames_floats_would_change_is_refused():
    frame = pd.DataFrame({"id": [2**53 + 1, 0], "x": pd.arrays.SparseArray([0.5, 0], fill_value=0)})
    with pytest.raises(GraphcError, match="9007199254740993"):
        NDArrayIter(frame)


def test_a_large_id_beside_floats_or_a_missing_value_is_kept_or_refused():
    large = 2**53 + 1
    assert next(NDArrayIter(pd.DataFrame({"id": [large], "x": [2.0]}))).data[0].asnumpy().tolist() == [[large, 2]]
    with_a_gap = pd.Series([large, None], dtype="Int64")
    for data in (pd.DataFrame({"id": [large], "x": [0.5]}), with_a_gap, {"id": with_a_gap}):
        with pytest.raises(GraphcError, match=str(large)):
            NDArrayIter(data)
