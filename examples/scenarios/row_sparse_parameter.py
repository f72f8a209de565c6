"""A parameter with a row-sparse gradient, looked up by an operator and by NumPy's indexing."""

import numpy as np

from graphc import sym

ids = sym.Variable("ids")
weight = sym.Variable("weight", shape=(32, 32), grad_stype="row_sparse")
spellings = {
    "Embedding": sym.Embedding(ids, weight, input_dim=32, output_dim=32, sparse_grad=True),
    "weight[ids]": weight[ids],
}

executors = {name: net.simple_bind(ids=(32, 32)) for name, net in spellings.items()}
for name, exe in executors.items():
    (output,) = exe.forward(is_train=True, ids=np.ones((32, 32)))
    exe.backward()
    grad = exe.grad_dict["weight"]
    print(f"{name}: output {output.shape}, {grad.stype} gradient with rows {grad.indices.asnumpy()}")
    print(exe.fallback_report())
