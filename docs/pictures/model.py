"""A click model with a mistake in it, whose report and picture the README shows."""

from graphc import sym

x = sym.Variable("x", stype="csr")
shifted = x + 1
wide = sym.FullyConnected(shifted, num_hidden=1, no_bias=True, name="wide")

table = sym.Variable("table", shape=(10_000_000, 64), stype="row_sparse")
rows = sym.take(table, sym.Variable("ids"), name="rows")
deep = sym.FullyConnected(rows, num_hidden=1, no_bias=True, name="deep")

net = sym.LogisticRegressionOutput(wide + deep, sym.Variable("label"), name="click")
