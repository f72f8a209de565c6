"""A block in MXNet 2.0's style, whose parameter has a row_sparse gradient."""

from graphc import gluon, np, npx


class Lookup(gluon.Block):
    def __init__(self) -> None:
        super().__init__()
        self.weight = gluon.Parameter("weight", shape=(32, 32), grad_stype="row_sparse")

    def forward(self, x: np.ndarray) -> np.ndarray:
        return npx.embedding(x, weight=self.weight.data(), input_dim=32, output_dim=32, sparse_grad=True)


model = Lookup()
model.initialize()
vectors = model(np.ones((32, 32)))
print(vectors.shape)
