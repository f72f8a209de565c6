"""Writes a graph as an ONNX file. Weights go from the model's own memory to the disk, through no copy."""

from __future__ import annotations

import contextlib
import os
import re
import secrets
from collections.abc import Mapping, Sequence
from pathlib import Path
from types import ModuleType
from typing import Any, BinaryIO, TypeAlias

import numpy as np

from graphc._disk.atomic import replacing, replacing_all
from graphc._version import __version__
from graphc.onnx._graph import Array, Declared, Graph, Rows, Step, Tensor
from graphc.runtime.errors import UnsupportedError

OPSET, IR_VERSION = 18, 8
LARGEST_FILE = 2**31 - 2**20  # protobuf reads no message of 2 GiB
_SMALL = 1024  # bytes. Such an array may be a shape, which a runtime wants in the model itself.
_ALIGNMENT = 1 << 16  # a runtime maps external data into memory if it starts on a page
_PIECE = 1 << 24
_LARGEST_GRAPH = 1 << 26  # a file that is larger has its weights in it
Piece: TypeAlias = "bytes | Array"


def onnx_package() -> ModuleType:
    try:
        import onnx  # noqa: PLC0415
    except ImportError as error:
        raise UnsupportedError("export needs the onnx package: pip install 'graphc-compiler[onnx]'") from error
    return onnx


def write(g: Graph, path: Path) -> None:
    onnx, needed = onnx_package(), g.needed(list(g.outputs))
    arrays = {tensor.name: fetch() for tensor, fetch in g.arrays.items() if tensor in needed}
    graph = onnx.helper.make_graph(
        [_node(onnx, step) for step in g.steps if not needed.isdisjoint(step.outputs)],
        "graphc",
        [_described(onnx, tensor, shape) for tensor, shape in g.inputs.items() if tensor in needed],
        [_described(onnx, tensor, shape) for tensor, shape in g.outputs.items()],
    )
    earlier = _data_files(path)
    pieces = _pieces(onnx, graph, arrays, {})
    if _size(pieces) <= LARGEST_FILE:
        with replacing(path) as file:
            _write_all(file, pieces)
    else:
        _write_with_data(onnx, graph, arrays, path)
    for stale in earlier:
        with contextlib.suppress(OSError):
            stale.unlink()


def _write_with_data(onnx: ModuleType, graph: Any, arrays: Mapping[str, Array], path: Path) -> None:
    """The data has a new name each time, so that no kill can leave the old model beside the new weights."""
    data_path, places = path.with_name(f"{path.name}.{secrets.token_hex(4)}.data"), {}
    try:
        with replacing_all([data_path, path]) as (data, file):
            for name, array in arrays.items():
                if array.nbytes > _SMALL:
                    data.write(bytes(-data.tell() % _ALIGNMENT))
                    places[name] = {"location": data_path.name, "offset": data.tell(), "length": array.nbytes}
                    _write_all(data, [array])
            _write_all(file, _pieces(onnx, graph, arrays, places))
    except OSError:
        with contextlib.suppress(OSError):
            data_path.unlink()
        raise


def _data_files(path: Path) -> list[Path]:
    """The external data of the model that is at `path` now. That of one which was renamed is not among them."""
    pattern = re.compile(re.escape(path.name) + r"\.[0-9a-f]{8}\.data")
    try:
        beside = [other for other in path.parent.iterdir() if pattern.fullmatch(other.name)]
        model = path.read_bytes() if beside and path.is_file() and path.stat().st_size < _LARGEST_GRAPH else b""
    except OSError:
        return []
    return [other for other in beside if os.fsencode(other.name) in model]


def _type(onnx: ModuleType, dtype: Any) -> int:
    return onnx.helper.np_dtype_to_tensor_dtype(np.dtype(dtype))


def _described(onnx: ModuleType, tensor: Tensor, shape: Declared) -> Any:
    return onnx.helper.make_tensor_value_info(tensor.name, _type(onnx, tensor.dtype), shape)


def _node(onnx: ModuleType, step: Step) -> Any:
    attrs = {key: _type(onnx, value) if isinstance(value, np.dtype) else value for key, value in step.attrs.items()}
    inputs, outputs = ([tensor.name for tensor in group] for group in (step.inputs, step.outputs))
    return onnx.helper.make_node(step.kind, inputs, outputs, outputs[0], **attrs)


def _size(pieces: Sequence[Piece]) -> int:
    return sum(len(piece) if isinstance(piece, bytes) else piece.nbytes for piece in pieces)


def _field(message: Any, name: str, pieces: Sequence[Piece]) -> list[Piece]:
    """Those bytes as a field of the message, in the encoding of protobuf, whose library would copy them twice."""
    head = bytearray()
    for number in (message.DESCRIPTOR.fields_by_name[name].number << 3 | 2, _size(pieces)):
        while number > 127:
            head.append(number & 127 | 128)
            number >>= 7
        head.append(number)
    return [bytes(head), *pieces]


def _pieces(
    onnx: ModuleType, graph: Any, arrays: Mapping[str, Array], places: Mapping[str, Mapping[str, Any]]
) -> list[Piece]:
    """The bytes of the model's file. `places` says where those arrays are that are not in it."""
    body: list[Piece] = [graph.SerializeToString()]
    for name, array in arrays.items():
        tensor = onnx.TensorProto(name=name, dims=array.shape, data_type=_type(onnx, array.dtype))
        for key, value in places.get(name, {}).items():
            tensor.external_data.add(key=key, value=str(value))
            tensor.data_location = onnx.TensorProto.EXTERNAL
        raw = [] if name in places else _field(tensor, "raw_data", [array])
        body += _field(graph, "initializer", [tensor.SerializeToString(), *raw])
    model = onnx.ModelProto(ir_version=IR_VERSION, producer_name="graphc", producer_version=__version__)
    model.opset_import.add(version=OPSET)
    return [model.SerializeToString(), *_field(model, "graph", body)]


def _write_all(file: BinaryIO, pieces: Sequence[Piece]) -> None:
    for piece in pieces:
        if isinstance(piece, Rows):
            step = max(1, _PIECE // max(1, piece.table[:1].nbytes))
            for start in range(0, len(piece.ids), step):
                _write_all(file, [piece.table[piece.ids[start : start + step]]])
            continue
        flat = piece if isinstance(piece, bytes) else piece.reshape(-1).view(np.uint8).data
        for start in range(0, len(flat), _PIECE):  # Ctrl-C is noticed between two writes
            file.write(flat[start : start + _PIECE])
