"""Exports a model, and runs the file in ONNX Runtime."""

import numpy as np
import onnx
import onnxruntime
import scipy.sparse

import graphc

RUN_FAILED = (
    onnxruntime.capi.onnxruntime_pybind11_state.InvalidArgument,
    onnxruntime.capi.onnxruntime_pybind11_state.Fail,
)


def session_of(path):
    onnx.checker.check_model(path, full_check=True)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    return onnxruntime.InferenceSession(path, options)


def exported(model, folder, **options):
    graphc.onnx.export(model, folder / "model.onnx", **options)
    return session_of(folder / "model.onnx")


def run(session, **arrays):
    """The outputs by name, for graphc's, SciPy's or NumPy's arrays, of which those that the file lacks are left out."""
    feed = {}
    for name, x in arrays.items():
        if getattr(x, "stype", None) == "csr" or scipy.sparse.issparse(x):
            x = x if scipy.sparse.issparse(x) else x.asscipy()
            feed |= {f"{name}.{part}": getattr(x, part).astype("int64") for part in ("indices", "indptr")}
            feed[f"{name}.data"] = x.data
        else:
            feed[name] = x.asnumpy() if hasattr(x, "asnumpy") else x
    results = session.run(None, {given.name: feed[given.name] for given in session.get_inputs()})
    return {output.name: result for output, result in zip(session.get_outputs(), results, strict=True)}


def as_dense(results, name, shape):
    if name in results:
        return results[name]
    data, indices = results[f"{name}.data"], results[f"{name}.indices"]
    if f"{name}.indptr" in results:
        matrix = scipy.sparse.csr_array((data, indices, results[f"{name}.indptr"]), shape)
        assert matrix.has_canonical_format
        return matrix.toarray()
    assert (np.diff(indices) > 0).all()
    whole = np.zeros(shape, data.dtype)
    whole[indices] = data
    return whole
