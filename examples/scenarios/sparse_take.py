"""`take` keeps its gradient sparse, so SGD changes only the rows that were looked up."""

import numpy as np

import graphc
from graphc import sym

weight = sym.Variable("weight", shape=(100, 2), grad_stype="row_sparse")
exe = weight.take(sym.Variable("ids")).simple_bind(ids=(20, 2))
update = graphc.optimizer.get_updater(graphc.optimizer.SGD(learning_rate=0.01))

for _ in range(10):
    exe.forward(is_train=True, ids=np.zeros((20, 2)))
    exe.backward()
    update(0, exe.grad_dict["weight"], exe.arg_dict["weight"])

print(exe.grad_dict["weight"])
print(exe.arg_dict["weight"][:2])
print(exe.fallback_report())
