"""Compares ATen rules with eager PyTorch. Many samples share one capture and one program, which keeps it cheap.

A sample is a function whose parameters are named in `INPUTS`. Each sample gets its own copies of the floats.
"""

import inspect
import os
import warnings

import numpy as np
import torch

from graphc._running.runner import Runner
from graphc.passes.ir import core, mode
from graphc.passes.ir.graph import Entry, Variable
from graphc.passes.model.assembly import Request, Wanted
from graphc.passes.model.inputs import Spec
from graphc.passes.pipeline import plan_model
from graphc.runtime.errors import UNKNOWN
from graphc.runtime.ir import expr
from graphc.runtime.memory.store import Store
from graphc.torch._aten import DTYPES, calls, capturing, checking, storing, translate

SEED = int(os.environ.get("GRAPHC_TEST_SEED", 0))
B = None  # the batch

# For each name: the shape, and the range of the floats or of the whole numbers.
INPUTS = {
    **dict.fromkeys(("x", "y", "z"), ((B, 4), -2.0, 2.0)),
    **dict.fromkeys(("t", "u"), ((B, 3, 4), -2.0, 2.0)),
    **dict.fromkeys(("p", "q"), ((B, 4), 0.0, 1.0)),
    **dict.fromkeys(("v", "v2"), ((4,), -2.0, 2.0)),
    **dict.fromkeys(("i", "j"), ((B, 4), 0, 4)),
    **dict.fromkeys(("m", "m2"), ((B, 4), False, True)),
    "pos": ((B, 4), 0.5, 2.5),
    "b": ((B,), -2.0, 2.0),
    "s": ((), 0.5, 2.5),
    "w": ((5, 4), -2.0, 2.0),
    "w3": ((2, 4, 4), -2.0, 2.0),
    "var": ((4,), 0.5, 2.5),
    "ids": ((B,), 0, 3),
    "n": ((B, 4), -3, 4),
    "rows": ((B,), False, True),
}


def drawn(name, batch, rng, ties):
    """With `ties`, floats are multiples of a half, so that many are equal, zero, or on a bound."""
    shape, low, high = INPUTS[name]
    shape = tuple(batch if n is B else n for n in shape)
    if isinstance(low, bool):
        return torch.tensor(rng.random(shape) < 0.5)
    if isinstance(low, int):
        return torch.tensor(rng.integers(low, high, shape))
    values = rng.uniform(low, high, shape)
    return torch.tensor(np.round(values * 2) / 2 if ties else values, dtype=torch.float32)


class _Module(torch.nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, tensors):
        return self.function(*tensors)


def _store(tensor):
    if tensor.layout == torch.strided:
        return Store("dense", tensor.shape, [tensor.detach().contiguous().numpy().copy()])
    csr = tensor.to_sparse_csr()
    parts = [part.numpy().copy() for part in (csr.values(), csr.col_indices(), csr.crow_indices())]
    return Store("csr", tensor.shape, parts, len(parts[0]))


def _tensor(store):
    values, *indices = (torch.from_numpy(part.copy()) for part in store.read())
    if store.layout == "csr":
        return torch.sparse_csr_tensor(indices[1], indices[0], values, store.shape).to_dense()
    if store.layout == "rows":
        return torch.zeros(store.shape, dtype=values.dtype).index_copy(0, indices[0], values)
    return values.reshape(store.shape)


def _with_head(x):
    """`x`, whose gradient is another number for each element."""
    if x.dtype not in expr.FLOATS:
        return x
    steps = core.cast(core.reshape(core.iota(expr.product(x.shape)), x.shape), x.dtype)
    return core.with_gradient(x, [x], lambda g: [core.elementwise(lambda k: (k % 7 - 2.5) / 2, steps)])


def _head(x):
    return (torch.arange(x.numel(), dtype=x.dtype).reshape(x.shape) % 7 - 2.5) / 2


class Compiled:
    """A function of tensors, captured once. `free` has, for each of them, the axes whose lengths may change."""

    def __init__(self, function, examples, free):
        shapes = [dict.fromkeys(axes, torch.export.Dim.AUTO) for axes in free]
        copies = [x.detach().clone() for x in examples]
        with capturing(), warnings.catch_warnings():
            warnings.simplefilter("ignore")
            program = torch.export.export(_Module(function), (copies,), dynamic_shapes=(shapes,), strict=False)
        lifted = [spec.target for spec in program.graph_signature.input_specs if spec.target]
        self.constants = [program.constants[target] for target in lifted]
        self.free, self.function, self.runners = [*[()] * len(lifted), *free], function, []
        tensors = [*self.constants, *examples]
        self.names = [f"input{k}" for k in range(len(tensors))]
        self.trained = [name for name, x in zip(self.names, tensors, strict=True) if x.requires_grad]
        variables = [
            Variable(name, UNKNOWN, dtype=DTYPES[x.dtype]) for name, x in zip(self.names, tensors, strict=True)
        ]
        made = translate(program.graph_module, [Entry(variable) for variable in variables])
        outputs = [calls.call(f"head{k}", UNKNOWN, "head", _with_head, [x])[0] for k, x in enumerate(made.outputs)]
        outputs[0] = storing(outputs[0], made.written)
        self.outputs = len(outputs)
        self.request = Request((*outputs, *checking(made.checks)), True, dict.fromkeys(self.trained, Wanted()))

    def __call__(self, *tensors, seed=0):
        """The outputs, each input's gradient or None, and the inputs afterwards."""
        stores = dict(zip(self.names, map(_store, [*self.constants, *tensors]), strict=True))
        self.stores = stores
        runner, results = self._runner(stores, seed)
        for phase in ("forward", "backward", "states"):
            if runner.plan.program.phases.get(phase):
                runner.run(phase)
        self.plan, names = runner.plan, self.names[len(self.constants) :]
        outputs = [_tensor(results["output", k]) for k in range(self.outputs)]
        grads = [_tensor(results["grad", name]) if name in self.trained else None for name in names]
        return outputs, grads, [_tensor(stores[name]) for name in names]

    def _runner(self, stores, seed):
        extra = {mode.SEED: Store("dense", (1,), [np.array([seed])])}
        for runner in [*self.runners, None]:
            if runner is None:
                pairs = zip(stores.items(), self.free, strict=True)
                specs = {name: Spec(x.shape, x.dtype, x.layout, free=tuple(free)) for (name, x), free in pairs}
                self.runners.append(runner := Runner(plan_model(self.request, specs)))
            runner.attach(stores | extra | runner.plan.constants, results := {})
            if runner.serves("forward"):
                return runner, results
        raise AssertionError("a program does not serve the shapes that it was planned for")

    def differences(self, *tensors):
        """How the outputs, the gradients and the edited inputs differ from eager PyTorch's, by kind and position."""
        leaves = [x.detach().clone().requires_grad_(x.requires_grad) for x in tensors]
        edited = [x.clone() for x in leaves]
        outputs = torch.utils._pytree.tree_leaves(self.function(*edited))
        if losses := [(x * _head(x)).sum() for x in outputs if x.requires_grad]:
            sum(losses).backward()
        grads = [None if not x.requires_grad else torch.zeros_like(x) if x.grad is None else x.grad for x in leaves]
        found = {}
        for kind, got, want in zip(("output", "grad", "input"), self(*tensors), (outputs, grads, edited), strict=True):
            for k, (a, b) in enumerate(zip(got, want, strict=True)):
                try:
                    torch.testing.assert_close(
                        a, None if b is None else b.to_dense(), rtol=2e-4, atol=2e-5, equal_nan=True
                    )
                except AssertionError as error:
                    found[kind, k] = f"{' '.join(str(error).split())[:120]}\n{a}\n{b}"
        return found


def _source(sample):
    return inspect.getsource(sample).strip().splitlines()[0]


def check(samples, batches=(5, 5, 7, 1, 0), ties=True):
    """Each sample is as in PyTorch at those batch sizes, and from the second on, at ties. It returns the program."""
    parameters = [list(inspect.signature(sample).parameters) for sample in samples]
    owners = [(k, name) for k, names in enumerate(parameters) for name in names]
    output_owners = []

    def together(*tensors):
        given = iter(tensors)
        results = [sample(*(next(given) for _ in names)) for sample, names in zip(samples, parameters, strict=True)]
        leaves = [torch.utils._pytree.tree_leaves(result) for result in results]
        output_owners[:] = [k for k, outputs in enumerate(leaves) for _ in outputs]
        return [x for outputs in leaves for x in outputs]

    rng, compiled = np.random.default_rng(SEED), None
    for turn, batch in enumerate(batches):
        tensors = [drawn(name, batch, rng, ties and turn > 0) for _, name in owners]
        tensors = [
            x.requires_grad_(x.is_floating_point() and name != "var")
            for x, (_, name) in zip(tensors, owners, strict=True)
        ]
        compiled = compiled or Compiled(together, tensors, [[0] * (B in INPUTS[name][0]) for _, name in owners])
        report = [
            f"{_source(samples[output_owners[k] if kind == 'output' else owners[k][0]])}\n{kind}: {difference}"
            for (kind, k), difference in compiled.differences(*tensors).items()
        ]
        assert not report, f"at a batch of {batch}, with seed {SEED}:\n" + "\n\n".join(report)
    return compiled
