"""The dense array class, which is the base of the sparse ones: a `Store`, and what users can do with it."""

from __future__ import annotations

import operator
from collections.abc import Iterator
from typing import Any

import numpy as np

from graphc import _wiring
from graphc._calling import calls
from graphc._calling.keyword_checks import checked_keywords
from graphc.context import Context, _check, cpu
from graphc.ndarray import _in_place, _indexing, _layouts, _numpy, _pickling, _running
from graphc.ndarray._convert import CLASS_OF_STYPE, assign, wrap
from graphc.ndarray._operators import OperatorMethods
from graphc.ndarray._running import counting_like, padded_classes
from graphc.ndarray._values import check_cast, checked_dtype, checked_shape, dtype_of
from graphc.passes.ir import dims
from graphc.passes.operators import OPERATORS
from graphc.passes.operators.reshaping import decoded
from graphc.runtime.errors import InvalidTypeError, InvalidValueError, ShapeError, UnsupportedError
from graphc.runtime.memory.store import Store


class NDArray(OperatorMethods):
    """A dense array, and the base of the sparse ones. Make one with `nd.array`, `nd.zeros` or an operator.

    An executor or an optimizer that holds the array changes it in place; `asnumpy` and `copy` take a snapshot.
    """

    _store: Store
    _counts_as = "float32"  # for a mask, the dtype of the values that were compared, which `1 - mask` has
    _provenance: Any = None  # of a model's parameter: the inputs that it was trained on

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        raise InvalidTypeError(
            f"{type(self).__name__} is not called directly. "
            "Use nd.array, nd.sparse.csr_matrix or nd.sparse.row_sparse_array."
        )

    @property
    def shape(self) -> tuple[int, ...]:
        """The length of each axis."""
        return self._store.shape

    @property
    def ndim(self) -> int:
        """The number of axes."""
        return len(self._store.shape)

    @property
    def size(self) -> int:
        """The number of elements, stored or not."""
        return self._store.size

    @property
    def dtype(self) -> np.dtype:
        """The type of the elements, as a `numpy.dtype`."""
        return self._store.buffers[0].dtype

    @property
    def stype(self) -> str:
        """The storage type: "default", "row_sparse" or "csr"."""
        return self._store.stype

    @property
    def context(self) -> Context:
        """Where the array lives, which is always `cpu(0)`."""
        return cpu()

    ctx = context

    def asnumpy(self) -> np.ndarray:
        """A dense NumPy copy."""
        return self._store.read()[0].copy()

    def asscalar(self) -> Any:
        """The only element, as a NumPy scalar."""
        if self.size != 1:
            raise ShapeError(f"only an array of one element is a scalar, and this one has shape {self.shape}")
        return self.asnumpy().flat[0]

    def item(self) -> Any:
        """The only element, as a Python number."""
        return self.asscalar().item()

    def tolist(self) -> Any:
        """Every element, in nested lists."""
        return self.asnumpy().tolist()

    @checked_keywords
    def tostype(self, stype: str) -> Any:
        """A copy in that storage type. From dense, it stores the rows or the values that are not zero."""
        return wrap(_layouts.in_stype(self._store, stype))

    @checked_keywords
    def astype(self, dtype: Any, copy: bool = True) -> Any:
        """The array in another dtype, with its pattern. Fractions are cut off; a value out of range is an error."""
        dtype = checked_dtype(dtype)
        if dtype == self._store.dtype and not copy:
            return self
        values = _layouts.stored_values(self._store)
        if dtype == "bool":
            values = np.asarray(values != 0)
        elif values.dtype.kind == "f" and np.dtype(dtype).kind != "f":
            values = np.asarray(np.trunc(values))
        if values.dtype.kind == "f" or np.dtype(dtype).kind != "f":
            check_cast(values, dtype, "astype: array" if self.stype == "default" else "astype: data")
        return counting_like([self], wrap(_layouts.with_values(self._store, values, dtype)))

    def reshape(self, *shape: Any, **keywords: Any) -> Any:
        """The operator `reshape`, with the shape as a tuple or as separate numbers. A dense array gives a view."""
        if self._store.layout != "dense" or not keywords.keys() <= {"shape", "reverse"}:
            return super().reshape(*shape, **keywords)
        arguments = (self, shape) if len(shape) > 1 else (self, *shape)
        _, attrs = calls.split_arguments(OPERATORS["reshape"], "reshape", arguments, keywords)
        sizes = checked_shape(dims.concrete(tuple(decoded(self.shape, attrs["shape"], attrs["reverse"]))))
        return counting_like([self], wrap(self._store.view(self._store.read()[0].reshape(sizes))))

    def copy(self) -> Any:
        """A copy with the same storage type and pattern."""
        return self._pass_on(counting_like([self], self.tostype(self.stype)))

    def _pass_on(self, copy: Any) -> Any:
        if self._provenance is not None:
            copy._provenance = self._provenance
        return copy

    @checked_keywords
    def copyto(self, other: NDArray | Context) -> Any:
        """Overwrite `other`, which keeps its dtype and storage type, and return it. Given a context, return a copy."""
        if isinstance(other, Context):
            _check(other)
            return self.copy()
        if not isinstance(other, NDArray):
            raise InvalidTypeError(f"copyto: other is of type {type(other).__name__}; expected an NDArray or a context")
        if other.shape != self.shape:
            raise ShapeError(f"copyto: cannot copy shape {self.shape} to shape {other.shape}")
        assign(other._store, self, "copyto: array")
        return other

    @checked_keywords
    def as_in_context(self, context: Context) -> Any:
        """The array itself, since every CPU context is the same device."""
        _check(context)
        return self

    def wait_to_read(self) -> None:
        """Apply the weight decay and momentum steps that rows outside the last batches have missed."""
        self._store.read()

    def detach(self) -> Any:
        """An array that shares this one's memory, and through which no gradient flows."""
        return counting_like([self], wrap(self._store))

    @checked_keywords
    def attach_grad(self, grad_req: str = "write", stype: str | None = None) -> None:
        """Have `autograd` follow this array, and give it a `grad`, by default of its own storage type."""
        _wiring.autograd.attach_grad(self, grad_req, stype)

    @property
    def grad(self) -> Any:
        """The gradient, or None without `attach_grad`."""
        return None

    @checked_keywords
    def backward(self, out_grad: Any = None, retain_graph: bool = False, train_mode: bool = True) -> None:
        """`autograd.backward` of this array."""
        _wiring.autograd.backward([self], None if out_grad is None else [out_grad], retain_graph)

    def __getitem__(self, key: Any) -> Any:
        for item in (items := key if type(key) is tuple else (key,)):
            if type(item) in padded_classes:
                return item._index(self, items)
        part = _indexing.read(self._store, key)
        return self if part is self._store else counting_like([self], wrap(part))

    def __setitem__(self, key: Any, value: Any) -> None:
        if _running.scopes:
            _wiring.tracked.refuse_write(self, value)
        _indexing.write(self._store, key, value)

    __iadd__ = _in_place.method(operator.add, "+=")
    __isub__ = _in_place.method(operator.sub, "-=")
    __imul__ = _in_place.method(operator.mul, "*=")
    __itruediv__ = _in_place.method(operator.truediv, "/=")
    __ifloordiv__ = _in_place.method(operator.floordiv, "//=")
    __imod__ = _in_place.method(operator.mod, "%=")
    __ipow__ = _in_place.method(operator.pow, "**=")
    __imatmul__ = _in_place.method(operator.matmul, "@=")

    def __neg__(self) -> Any:
        return self * -1 if self.dtype.kind == "b" else super().__neg__()

    def _numpy_dtype(self, operand: Any) -> np.dtype:
        return dtype_of(operand)

    def __len__(self) -> int:
        if not self.shape:
            raise InvalidTypeError("an array with no axes has no length")
        return self.shape[0]

    def __iter__(self) -> Iterator[Any]:
        return (self[row] for row in range(len(self)))

    def __bool__(self) -> bool:
        if self.size > 1:
            raise InvalidValueError(f"an array of shape {self.shape} has no single truth value. Use any() or all().")
        return self.size == 1 and bool(self.asscalar())

    def any(self) -> bool:
        """Whether some element is not zero."""
        return bool(_layouts.stored_values(self._store).any())

    def all(self) -> bool:
        """Whether no element is zero."""
        return int(np.count_nonzero(_layouts.stored_values(self._store))) == self.size

    def __float__(self) -> float:
        return float(self.asscalar())

    def __int__(self) -> int:
        return int(self.asscalar())

    def __hash__(self) -> int:
        return id(self)

    def __repr__(self) -> str:
        return f"\n{self._store.read()[0]}\n{self._label()}"

    def _label(self) -> str:
        return f"<{type(self).__name__} {'x'.join(map(str, self.shape))} @{self.context}>"

    def __format__(self, spec: str) -> str:
        return format(self.item(), spec) if spec else str(self)

    def __reduce__(self) -> tuple[Any, ...]:
        return object.__new__, (CLASS_OF_STYPE[self.stype],), _pickling.state(self._store)

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        self._store = _pickling.restore(*state)._store

    def __copy__(self) -> Any:
        return self.copy()

    def __deepcopy__(self, memo: Any) -> Any:
        return self.copy()

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        if self._store.layout == "dense" and not copy and (dtype is None or dtype == self.dtype):
            return self._store.export()
        if copy is False:
            raise InvalidValueError(f"NumPy cannot have this {self.stype} {self.dtype} array as asked without a copy")
        return np.asarray(self.asnumpy(), dtype)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **options: Any) -> Any:
        return _numpy.call_ufunc(self, ufunc, method, inputs, options)

    def __array_function__(self, function: Any, types: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        return _numpy.call_function(self, function, types, args, kwargs)

    def __dlpack__(self, **options: Any) -> Any:
        if self._store.layout != "dense":
            raise UnsupportedError(f"DLPack holds dense arrays only, and this one is {self.stype}. Use tostype first.")
        return self._store.export().__dlpack__(**options)

    def __dlpack_device__(self) -> tuple[int, int]:
        return self._store.buffers[0].__dlpack_device__()

    def to_dlpack_for_write(self) -> Any:
        """A DLPack capsule that shares the array's memory."""
        return self.__dlpack__()

    to_dlpack_for_read = to_dlpack_for_write


CLASS_OF_STYPE["default"] = NDArray
