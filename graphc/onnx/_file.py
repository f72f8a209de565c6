"""Writes a graph as an ONNX file. Large weights go from the model's own memory to a second file, through no copy."""

from __future__ import annotations

import contextlib
import mmap
import os
import re
import secrets
from collections.abc import Mapping
from pathlib import Path
from types import ModuleType
from typing import Any, BinaryIO

import numpy as np

from graphc._disk.atomic import replacing, replacing_all
from graphc._version import __version__
from graphc.ndarray._values import row_blocks
from graphc.onnx._graph import Array, Body, Declared, Graph, Operation, Rows, Tensor
from graphc.runtime.errors import InvalidValueError, UnsupportedError

IR_VERSION, OPSETS = 8, {"": 18, "ai.onnx.ml": 2}
MOST_INSIDE = 1 << 24  # bytes of weights in the model's own file. Protobuf copies them twice, and holds under 2 GiB.
_SMALL = 1024  # bytes. Such an array may be a shape, which a runtime wants in the model itself.
_ALIGNMENT = 1 << 16  # a runtime maps external data into memory if it starts on a page
_PIECE = 1 << 24


def onnx_package() -> ModuleType:
    try:
        import onnx  # noqa: PLC0415
    except ImportError as error:
        raise UnsupportedError("export needs the onnx package: pip install 'graphc-compiler[onnx]'") from error
    return onnx


def write(g: Graph, path: Path, metadata: Mapping[str, str]) -> None:
    onnx, needed = onnx_package(), g.needed(list(g.outputs))
    model = onnx.ModelProto(ir_version=IR_VERSION, producer_name="graphc", producer_version=__version__)
    onnx.helper.set_model_props(model, dict(metadata))
    graph = model.graph
    graph.name = "graphc"
    graph.node.extend(_node(onnx, operation) for operation in g.operations if not needed.isdisjoint(operation.outputs))
    graph.input.extend(_described(onnx, tensor, shape) for tensor, shape in g.inputs.items() if tensor in needed)
    graph.output.extend(_described(onnx, tensor, shape) for tensor, shape in g.outputs.items())
    inner = (node for outer in graph.node for attribute in outer.attribute for node in attribute.g.node)
    for domain in sorted({"", *(node.domain for node in (*graph.node, *inner))}):
        model.opset_import.add(domain=domain, version=OPSETS[domain])

    arrays = {tensor.name: fetch() for tensor, fetch in g.arrays.items() if tensor in needed}
    is_large = sum(array.nbytes for array in arrays.values()) > MOST_INSIDE
    outside = {name: array for name, array in arrays.items() if is_large and array.nbytes > _SMALL}
    for name, array in arrays.items():
        if name not in outside:
            values = array.table[array.ids] if isinstance(array, Rows) else array
            graph.initializer.append(onnx.numpy_helper.from_array(values, name))
    earlier = _data_files(Path(os.path.realpath(path)))
    if outside:
        _write_with_data(onnx, model, outside, path)
    else:
        with replacing(path) as file:
            file.write(model.SerializeToString())
    for stale in earlier:
        with contextlib.suppress(OSError):
            stale.unlink()


def _write_with_data(onnx: ModuleType, model: Any, arrays: Mapping[str, Array], path: Path) -> None:
    """The data has a new name each time, so that no kill can leave the old model beside the new weights."""
    if path.exists() and not path.is_file():
        raise InvalidValueError(f"{path} is no regular file, and weights of this size go to a second file beside it")
    target = Path(os.path.realpath(path))  # a link is followed, and the data belongs beside the file itself
    data_path = target.with_name(f"{target.name}.{secrets.token_hex(4)}.data")
    try:
        with replacing_all([data_path, path]) as (data, file):
            for name, array in arrays.items():
                data.write(bytes(-data.tell() % _ALIGNMENT))
                tensor = model.graph.initializer.add(name=name, dims=array.shape, data_type=_type(onnx, array.dtype))
                tensor.data_location = onnx.TensorProto.EXTERNAL
                for key, value in {"location": data_path.name, "offset": data.tell(), "length": array.nbytes}.items():
                    tensor.external_data.add(key=key, value=str(value))
                _write_array(data, array)
            file.write(model.SerializeToString())
    except OSError:
        with contextlib.suppress(OSError):
            data_path.unlink()
        raise


def _data_files(path: Path) -> list[Path]:
    """The external data of the model that is at `path` now. That of one which was renamed is not among them."""
    pattern = re.compile(re.escape(path.name) + r"\.[0-9a-f]{8}\.data")
    with contextlib.suppress(OSError, ValueError):  # an empty file cannot be mapped
        beside = [other for other in path.parent.iterdir() if pattern.fullmatch(other.name)]
        if beside and path.is_file():
            with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as model:
                return [other for other in beside if model.find(os.fsencode(other.name)) >= 0]
    return []


def _type(onnx: ModuleType, dtype: Any) -> int:
    return onnx.helper.np_dtype_to_tensor_dtype(np.dtype(dtype))


def _described(onnx: ModuleType, tensor: Tensor, shape: Declared | None) -> Any:
    return onnx.helper.make_tensor_value_info(tensor.name, _type(onnx, tensor.dtype), shape)


def _node(onnx: ModuleType, operation: Operation) -> Any:
    inputs, outputs = ([tensor.name for tensor in group] for group in (operation.inputs, operation.outputs))
    domain, _, kind = operation.kind.rpartition(".")
    node = onnx.helper.make_node(kind, inputs, outputs, outputs[0], domain=domain or None)
    for key, value in operation.attrs.items():
        if isinstance(value, np.ndarray):  # `make_attribute` would test the type of each number
            integers = node.attribute.add(name=key, type=onnx.AttributeProto.INTS).ints
            for block in row_blocks(value.shape):
                integers.extend(value[block].tolist())
        elif isinstance(value, Body):
            node.attribute.append(onnx.helper.make_attribute(key, _body(onnx, value)))
        else:
            plain = _type(onnx, value) if isinstance(value, np.dtype) else value
            node.attribute.append(onnx.helper.make_attribute(key, plain))
    return node


def _body(onnx: ModuleType, body: Body) -> Any:
    """Its first inputs, the step's number and whether to go on, have no axes. The runtime finds the other shapes."""
    inputs = [_described(onnx, x, None if k > 1 else ()) for k, x in enumerate(body.inputs)]
    outputs = [_described(onnx, x, None if k else ()) for k, x in enumerate(body.outputs)]
    return onnx.helper.make_graph([_node(onnx, operation) for operation in body.operations], "step", inputs, outputs)


def _write_array(file: BinaryIO, array: Array) -> None:
    if isinstance(array, Rows):
        count = max(1, _PIECE // max(1, array.table[:1].nbytes))
        for start in range(0, len(array.ids), count):
            _write_array(file, array.table[array.ids[start : start + count]])
        return
    flat = array.reshape(-1).view(np.uint8).data
    for start in range(0, len(flat), _PIECE):  # Ctrl-C is noticed between two writes
        file.write(flat[start : start + _PIECE])
