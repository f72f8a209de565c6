"""A prediction keeps what only the weights decide, although PyTorch can write those without a trace."""

import pytest
import torch
from torch import nn

from graphc.runtime.driver import dispatch
from graphc.torch import compile_forward, compile_step

NODES, WIDTH = 3000, 16
IDS = torch.arange(8) * 7


class Averages(nn.Module):
    def __init__(self):
        super().__init__()
        self.nodes, self.scale = nn.Embedding(NODES, WIDTH), nn.Parameter(torch.ones(WIDTH))
        edges = torch.randint(NODES, (2, 5 * NODES))
        self.graph = torch.sparse_coo_tensor(edges, torch.rand(5 * NODES), (NODES, NODES), check_invariants=True)

    def forward(self, ids, shift):
        vectors = self.nodes.weight * self.scale + shift
        for _ in range(4):
            vectors = torch.sparse.mm(self.graph, vectors).tanh()
        return vectors[ids].sum(1)


def skipped_tasks(predict):
    """In the last prediction."""
    [[runner]] = predict._captures[0].function._runners.values()
    table = runner.machine._table
    return int(((table[:, dispatch.PARTS] == 0) & (table[:, dispatch.REUSES] == 1)).sum())


def train(model, shift):
    step = compile_step(model, lambda m: m(IDS, shift).square().sum(), torch.optim.Adam(model.parameters(), 0.1))
    step(), step()


WRITES = {
    "one element through .data": lambda model, _: model.nodes.weight.data[first_reached(model), 0].add_(3),
    "through NumPy": lambda model, _: model.scale.detach().numpy().fill(0.5),
    "new memory": lambda model, _: setattr(model.nodes.weight, "data", torch.randn(NODES, WIDTH)),
    "a loaded state": lambda model, _: model.load_state_dict(Averages().state_dict()),
    "the graph's values": lambda model, _: model.graph.mul_(0.5),
    "an argument without axes": lambda _, shift: shift.add_(0.25),
    "compiled steps": train,
}


def first_reached(model):
    reach = torch.zeros(NODES, 1).index_fill_(0, IDS, 1)
    for _ in range(4):
        reach = torch.sparse.mm(model.graph.t(), reach)
    return int(reach.argmax())


@pytest.mark.filterwarnings("ignore::graphc.FallbackWarning")
@pytest.mark.parametrize("name", WRITES)
@pytest.mark.slow
def test_the_work_on_the_whole_graph_is_left_out_until_a_write(name):
    torch.manual_seed(0)
    model, shift = Averages(), torch.tensor(0.0)
    predict, results = compile_forward(model), []
    for _ in range(2):
        results.append(predict(IDS, shift))
        torch.testing.assert_close(results[-1], model(IDS, shift).detach(), atol=1e-4, rtol=1e-4)
        torch.testing.assert_close(predict(IDS[:5], shift), results[-1][:5])
        assert skipped_tasks(predict) >= 3
        WRITES[name](model, shift)
    assert (results[0] - results[1]).abs().max() > 1e-3


def values_of(graph):
    return graph._values() if graph.is_sparse else graph.values()


def move_entries(graph):
    """Each row's first entry, to the first column."""
    if graph.is_sparse:
        graph._indices().numpy()[1, ::5] = 0
    else:
        starts = graph.crow_indices()
        graph.col_indices().numpy()[starts[:-1][starts.diff() > 0]] = 0


def read_as_pairs(graph):
    """The same bytes, as a transposed list of pairs."""
    graph.data = torch.sparse_coo_tensor(graph._indices().view(-1, 2).T, graph._values(), graph.shape)


GRAPH_WRITES = {
    "in place": lambda graph: graph.mul_(0.5),
    "through .data": lambda graph: values_of(graph).data.mul_(0.5),
    "through NumPy": lambda graph: values_of(graph).numpy().fill(0.25),
    "the indices": move_entries,
    "no entries": lambda graph: graph.zero_(),
}


@pytest.mark.filterwarnings("ignore::graphc.FallbackWarning", "ignore:Sparse CSR tensor support")
@pytest.mark.parametrize("inference", [False, True])
@pytest.mark.parametrize("layout", [torch.sparse_coo, torch.sparse_csr])
@pytest.mark.slow
def test_any_write_to_a_sparse_constant_is_seen(layout, inference):
    torch.manual_seed(0)
    model, shift = Averages(), torch.tensor(0.0)
    with torch.inference_mode(inference):
        model.graph = model.graph.to_sparse(layout=layout).clone()
    predict = compile_forward(model)
    writes = GRAPH_WRITES
    if layout is torch.sparse_coo:
        moves = {"new memory": lambda graph: setattr(graph, "data", Averages().graph), "pairs": read_as_pairs}
        writes = moves | writes
    for name, write in writes.items():
        before = predict(IDS, shift)
        with torch.inference_mode(inference):
            write(model.graph)
        with torch.no_grad():
            expected = model(IDS, shift)
        assert (expected - before).abs().max() > 1e-3, name
        torch.testing.assert_close(predict(IDS, shift), expected, atol=1e-4, rtol=1e-4, msg=name)
    assert predict.captures == 1
