"""A sparse gradient does what its parameter does: it adds, averages, clips, and goes to an optimizer."""

import numpy as np

import graphc
from graphc import nd

corners = graphc.value_and_grad(lambda a, b: a[0, 0] + b[0, 0], argnums=(0, 1))
_, (of_a, of_b) = corners(nd.zeros((3, 3)), nd.zeros((3, 3)))
total = of_a + of_b
print(total)

rng = np.random.default_rng(0)
table, ids = nd.array(rng.normal(size=(100, 4))), rng.integers(0, 100, 32)
mean_loss = graphc.value_and_grad(lambda table, ids: (table[ids] ** 2).mean())
averaged = sum(mean_loss(table, part)[1] for part in np.split(ids, 4)) / 4
whole = mean_loss(table, ids)[1]
print(averaged.stype, nd.norm(averaged - whole).asscalar())

weight = nd.zeros((2, 2))
_, clipped = graphc.value_and_grad(lambda w: w[0, 0] + w[0, 1] + w[1, 0] + w[1, 1])(weight)
graphc.clip_global_norm([clipped], 0.1)
adam = graphc.optimizer.Adam(learning_rate=0.1, lazy_update=True)
graphc.optimizer.get_updater(adam)(0, clipped, weight)
print(clipped, weight, sep="\n")
