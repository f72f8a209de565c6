"""A PyTorch model that graphc trains, beside a copy that PyTorch trains."""

import copy

import torch
from torch import nn
from torch.nn import functional as F

from graphc.torch import compile_step


class Clicks(nn.Module):
    def __init__(self, rows=20, sparse=False, norm=False):
        super().__init__()
        self.table, self.out = nn.Embedding(rows, 4, sparse=sparse), nn.Linear(4, 1)
        self.norm = nn.BatchNorm1d(4) if norm else nn.Identity()
        self.scale = 1.0

    def forward(self, ids):
        return self.out(self.norm(self.table(ids).sum(1)).tanh()).squeeze(1) * self.scale


def click_loss(model, ids, labels):
    return F.binary_cross_entropy_with_logits(model(ids), labels)


def clicks(seed, rows=6, length=3, ids=20):
    draw = torch.Generator().manual_seed(seed)
    return torch.randint(ids, (rows, length), generator=draw), torch.rand(rows, generator=draw)


def sgd(model):
    return torch.optim.SGD(model.parameters(), lr=0.1)


def listed(optimizer):
    return optimizer if isinstance(optimizer, list) else [optimizer]


def assert_close(got, want):
    torch.testing.assert_close(got, want, rtol=2e-4, atol=2e-5)


class Twins:
    """Calling it takes a step with both, and compares the results, the models and the optimizers' states."""

    def __init__(self, model, loss_fn=click_loss, make_optimizer=sgd, **options):
        self.models = self.model, self.twin = model, copy.deepcopy(model)
        self.optimizers = self.optimizer, self.twin_optimizer = make_optimizer(model), make_optimizer(self.twin)
        self.loss_fn, self.clip = loss_fn, options.get("clip_grad_norm")
        self.step = compile_step(model, loss_fn, self.optimizer, **options)

    def eager(self, side, *args, **kwargs):
        model = self.models[side]
        model.zero_grad()
        result = self.loss_fn(model, *args, **kwargs)
        (result[0] if isinstance(result, tuple) else result).backward()
        if self.clip:
            nn.utils.clip_grad_norm_(model.parameters(), self.clip)
        for optimizer in listed(self.optimizers[side]):
            optimizer.step()
        return result

    def __call__(self, *args, **kwargs):
        want = self.eager(1, *[x.clone() if torch.is_tensor(x) else x for x in args], **kwargs)
        assert_close(got := self.step(*args, **kwargs), want)
        self.compare()
        return got

    def compare(self):
        assert_close(self.model.state_dict(), self.twin.state_dict())
        for ours, theirs in zip(*map(listed, self.optimizers), strict=True):
            assert_close(*(_dense(optimizer.state_dict()["state"]) for optimizer in (ours, theirs)))


def _dense(states):
    return {k: {n: x.to_dense() if torch.is_tensor(x) else x for n, x in state.items()} for k, state in states.items()}
