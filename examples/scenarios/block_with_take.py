"""A block in MXNet 1.9's style. Its `take` keeps the gradient sparse, so SGD changes one row."""

from typing import Any

from graphc import autograd, gluon, nd


class Take(gluon.HybridBlock):
    def __init__(self) -> None:
        super().__init__()
        with self.name_scope():
            self.weight = self.params.get("weight", shape=(100, 2), grad_stype="row_sparse")

    def hybrid_forward(self, F: Any, data: Any, weight: Any) -> Any:
        return weight.take(data)


model = Take()
model.collect_params().initialize()
before = model.weight.data().asnumpy()
data = nd.zeros((20, 2))
for _ in range(10):
    with autograd.record():
        loss = model(data)
    loss.backward()
    gluon.Trainer(model.collect_params(), "sgd").step(1)

print(model.weight.grad())
print(model.weight.data().asnumpy()[:2] - before[:2])
