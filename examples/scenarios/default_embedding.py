"""An embedding needs no flags: its ids get no gradient, and its table gets a row-sparse one."""

import graphc
from graphc import sym

embed = sym.Embedding(sym.Variable("data"), input_dim=4000, output_dim=128, name="embed")
exe = embed.simple_bind(data=(8, 30, 100))
exe.arg_dict["embed_weight"][:] = 0.5
exe.forward(is_train=True)
exe.backward(out_grads=exe.outputs[0])
print(exe.storage_types())

try:
    embed.simple_bind(data=(8, 30, 100), grad_req={"data": "write"})
except graphc.GraphcError as error:
    print(error)
