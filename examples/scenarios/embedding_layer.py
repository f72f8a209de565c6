"""The embedding layer with a sparse gradient, of which SGD changes one row."""

from graphc import autograd, gluon, nd

model = gluon.nn.Embedding(100, 2, sparse_grad=True)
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
