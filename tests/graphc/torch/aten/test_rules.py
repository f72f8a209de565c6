"""Every rule gives eager PyTorch's values, dtypes and gradients, also at ties and on empty batches."""

import math

import pytest

torch = pytest.importorskip("torch")

import torch.nn.functional as F  # noqa: E402

from tests.support.aten import check  # noqa: E402

UNARY = "exp expm1 sin cos atan sinh cosh tanh asinh erf sigmoid neg abs sign square frac floor ceil trunc round exp2"
OF_POSITIVES = "sqrt rsqrt reciprocal log log2 log10 log1p lgamma"
ACTIVATIONS = "relu relu6 hardtanh leaky_relu elu selu celu gelu softplus logsigmoid silu hardsigmoid hardswish mish"


def each_of(module, names, x):
    return torch.cat([getattr(module, name)(x) for name in names.split()], 1)


SAMPLES = {}
SAMPLES["functions"] = [
    lambda x: each_of(torch, UNARY, x),
    lambda pos: each_of(torch, OF_POSITIVES, pos),
    lambda p: each_of(torch, "asin acos atanh tan", p * 0.9),
    lambda x: each_of(F, ACTIVATIONS, x * 3),
    lambda x: (F.gelu(x, approximate="tanh"), F.softplus(x, 2, 1), F.threshold(x, 0.5, 3), F.elu(x, 0.5)),
    lambda x, v, s: (F.prelu(x, v), F.prelu(x, s[None])),
    lambda x: (x.round(decimals=1), (1 / x).nan_to_num(posinf=5).detach(), (x / x).isnan(), (1 / x).isinf()),
    lambda t: (t.softmax(1), t.log_softmax(-1), t.softmax(0), t.softmax(-1, dtype=torch.float64)),
    lambda s: (s.softmax(0), s.sum(0), s.max(0), s.exp(), s.cumsum(0)),
]
SAMPLES["arithmetic"] = [
    lambda x, y, pos: (x + y, x - 2 * y, 1 - x, x * y / pos, 2 / pos, torch.add(x, y, alpha=3)),
    lambda x, y: (torch.maximum(x, y), torch.min(x, y), torch.fmax(x, y), torch.logaddexp(x, y)),
    lambda x: (x.clamp(-1, 1), x.clamp_min(0), x.clamp(max=0.5), x.clamp(1, -1)),
    lambda x, y: x.clamp(min=y),
    lambda x, y: x.clamp_max(y),
    lambda x, y, z: x.clamp(y, z),
    lambda x, pos: (x**2, x**3, pos**0.5, pos**-1, pos**1.7, 2**x, pos**x, x**0),
    lambda p, x: (p ** x.abs(), torch.xlogy(p, x.abs() + 1)),
    lambda x, pos: (x % pos, x.fmod(pos), (x // pos).detach(), x.div(pos, rounding_mode="trunc"), x % -1.5),
    lambda x, y, p: (x.lerp(y, p), x.lerp(y, 0.25), x.addcmul(y, p, value=2), x.addcdiv(y, p + 1), x.atan2(y)),
    lambda x, y, m: (torch.where(m, x, y), torch.where(m, x, 0), torch.where(m, 1.0, -1), x.masked_fill(m, -math.inf)),
    lambda x, s, m: (x.masked_fill(m, s), x * s, x * m),
    lambda x, y: (x == y, x != y, x < y, x <= 0, x > y, x >= 0.5),
    lambda m, m2, n: (m & m2, m | m2, m ^ m2, ~m, m + m2, m * m2, m.logical_and(n), n.logical_not(), ~n, n & 5),
    lambda n, i: (n // (i + 1), n % (i + 1), n.fmod(2), n.div(2, rounding_mode="trunc"), n**2, n**i, n << i, n >> 1),
    lambda n, s, m: (n / 2, n * 0.5, n * s, n.int() + n[:, :1], m + 1, m * 2.0, n.exp(), n > 0.5, n.abs(), n.relu()),
    lambda x, s, n: (x * s.double(), x.double() * s, n.int() * s.long(), x.long(), x.bool(), n.to(torch.uint8) + 200),
    lambda x: (x / len(x.T), x * x.size(0), x / (x.size(0) + 1) ** 0.5, x + x.numel() // 3, x * (x.size(0) % 2)),
    lambda x, s: (x * s.item(), x.detach() * x, x.data * x, x.type_as(s.double())),
]
SAMPLES["shapes"] = [
    lambda t: (t.view(-1, 12), t.reshape(t.size(0) * 3, 2, 2), t.flatten(1), t.flatten(), t.unflatten(2, (2, -1))),
    lambda t: (t.permute(2, 0, 1), t.transpose(1, -1), t.mT, t.movedim(0, 2), t[:, :, None].squeeze(2), t.squeeze(1)),
    lambda t: (t[:, 1], t[..., -1], t[:, 1:], t[:, :, ::3], t[:, -9:9], t[:, 2:1], t[1:], t[:2], t[-2:], t[::2]),
    lambda w: (w[1], w[1:3], w.T, w.narrow(0, -2, 2), w.diagonal(), w.diagonal(-2), w.tril(), w.triu(1)),
    lambda x, v: (v.expand(x.size(0), -1), v.expand_as(x), x[:, None].expand(-1, 2, -1), torch.broadcast_tensors(x, v)),
    lambda t: (t.split(3, 2), t.split([1, 2], 1), t.chunk(2, 1), t.chunk(2, -1), t.unbind(1)),
    lambda x, y, i: (torch.cat([x, y]), torch.cat([x, i, torch.zeros(0)], -1), torch.stack([x, y], 1)),
    lambda x: (x.repeat(2, 3), x.repeat(2, 1, 1), x.tile(2), x.repeat_interleave(2, 1), x.repeat_interleave(3)),
    lambda t: (t.flip(0, 2), t.roll(1, 2), t.roll(-1), t.unfold(2, 2, 1)),
    lambda t: (F.pad(t, (1, 2)), F.pad(t, (-1, 1, 2, 0), value=3), F.pad(t, (0, 0, 0, 0, 1, 0))),
    lambda w3: [F.pad(w3, (2, 1), mode) for mode in ("reflect", "replicate", "circular")],
    lambda x: (x.new_zeros(x.size(0)), torch.ones_like(x).long(), x.new_full((2,), 3), torch.full(x.shape, True)),
    lambda x: (torch.arange(x.size(0)), torch.arange(1, x.size(0) + 3, 2.0), torch.arange(3, 0, -1), torch.eye(3, 2)),
    lambda x, ids: (x * torch.linspace(0, 1, 4) + torch.tensor([1, 2, 3, 4]), F.one_hot(ids, 3)),
]
SAMPLES["reductions"] = [
    lambda t: (t.sum(), t.sum(0), t.sum((1, 2), keepdim=True), t.mean(), t.mean(-1), t.mean(0)),
    lambda t: (t.amax(1), t.amin((1, 2), keepdim=True)),
    lambda t: (t.max(1), t.min(-1, keepdim=True), t.argmax(2), t.argmin(1, keepdim=True)),
    lambda w: (w.max(), w.min(), w.argmax(), w.prod(), w.prod(0), w.cumprod(1)),
    lambda m, i: (m.sum(), m.any(1), m.all(), m.all(0), m.amax(1), i.count_nonzero(1), m.cumsum(1), i.int().sum(1)),
    lambda t: (t.logsumexp(1), t.cumsum(0), t.cumsum(-1), t.logcumsumexp(2)),
    lambda t: (t.var(1), t.std(2), t.var((1, 2), correction=0, keepdim=True), t.std(1, False), torch.var_mean(t, 2)),
    lambda t: (t.norm(dim=1), t.norm(1, 2), t.norm(), t.norm(3, 1), t.norm(math.inf, 2), F.normalize(t, dim=1)),
    lambda x: (x.sort(dim=1, stable=True), x.sort(dim=0, descending=True, stable=True), x.argsort(stable=True)),
    lambda x, w: (torch.bucketize(x, w[0].sort()[0]), torch.searchsorted(x.sort()[0], x, right=True)),
]
SAMPLES["indexing"] = [
    lambda w, i, n: (w[i], w[n], w[i, n], w[:, n], w[[0, 2]], w.index_select(1, i[:, 0]), w.take(n)),
    lambda t, ids: (t[torch.arange(t.size(0)), ids], t[:, [0, 2], [1, 3]], t[:, :, [3, 0]], t[:, [[0], [1]], [1, 3]]),
    lambda w3, ids: (w3[ids % 2, :, ids], w3[0, ids]),
    lambda x, i: (x.gather(1, i), x.gather(1, i[:, :1]), x.take_along_dim(i[:, :2], 1)),
    lambda w, i, ids: (w.gather(0, i[:, :3]), w.gather(0, ids[:, None].expand(-1, 4))),
    lambda t, ids, i: (
        t.gather(1, ids.view(-1, 1, 1).expand(-1, -1, 4)),
        t.gather(1, i[..., None].expand(-1, -1, 4) % 3),
    ),
    lambda t, i: t[torch.arange(t.size(0))[:, None], i % 3],
    lambda x, m: (x[m], x.masked_select(m), m.nonzero(), torch.where(m), x[m].mean().nan_to_num().detach()),
    lambda x, y, rows: (x[rows] * y[rows], x[rows, 1:], x.T[:, rows], x[rows].size(0) * y),
    lambda i: (i.unique(return_inverse=True, return_counts=True), i.unique_consecutive(return_counts=True)),
    lambda x, s: (x[:, : s.long().item()].sum(1), x[:, s.long()]),
]
SAMPLES["scatters"] = [
    lambda x, y, i: (x.scatter(1, i, y), x.scatter(1, i[:, :1], y[:, :1]), x.scatter(1, i[:, :2], 3)),
    lambda x, y, i: (x.scatter_add(1, i, y), x.scatter_add(1, i[:, :1], y[:, :1])),
    lambda w, x, ids: (w.scatter_add(0, ids[:, None].expand(-1, 4), x), w.index_add(0, ids, x, alpha=2)),
    lambda w, x, i: [w.scatter_reduce(0, i, x, how) for how in ("sum", "mean", "amax")],
    lambda w, x, i: [w.scatter_reduce(0, i, x, how, include_self=False) for how in ("mean", "amin")],
    lambda w, x, ids: (w.index_copy(0, ids, x), w.index_fill(1, ids, 2), w.index_reduce(0, ids, x, "amax")),
    lambda w, x, ids: (w.index_put((ids,), x), w.index_put((ids, ids - 2), x[:, 0], accumulate=True)),
    lambda x, y, m, s: (x.index_put((m,), y[m] * 2), x.index_put((m,), s), x.masked_scatter(m, y)),
    lambda x, v, rows: (x.index_put((rows,), v), x.index_put((rows,), v, accumulate=True)),
]
SAMPLES["embeddings"] = [
    lambda w, i: (F.embedding(i, w), F.embedding(i.float().long(), w, padding_idx=1), F.embedding(i.int(), w, -5)),
    lambda w, i: F.embedding(i, w, scale_grad_by_freq=True),
    lambda w, i: F.embedding(i, w, max_norm=2.0),
    lambda w, i: [F.embedding_bag(i, w, mode=mode) for mode in ("sum", "mean", "max")],
    lambda w, i: [F.embedding_bag(i % 2, w, mode=mode, padding_idx=0) for mode in ("sum", "mean", "max")],
    lambda w, i, x: F.embedding_bag(i, w, mode="sum", per_sample_weights=x),
    lambda w, i, ids: [F.embedding_bag(i.flatten(), w, ids.cumsum(0) - ids, mode=mode) for mode in ("sum", "max")],
    lambda w, i, ids: F.embedding_bag(i.flatten(), w, ids.cumsum(0) - ids, mode="mean", padding_idx=1),
    lambda w, i, x: F.embedding_bag(
        i.flatten(), w, torch.arange(i.size(0) + 1) * 4, None, 2, False, "sum", False, x.flatten(), True
    ),
]
SAMPLES["products"] = [
    lambda t, w, v: (F.linear(t, w), F.linear(t, w[:4], v), t @ v, v @ t.mT, w @ t.mT, v @ v, w.mv(v), v.outer(w[0])),
    lambda t, u, w3: (t @ u.mT, t.mT.bmm(u), t[:, None] @ w3, torch.baddbmm(t[..., :3], t, u.mT, beta=2, alpha=3)),
    lambda x, w, v: (torch.addmm(v, x, w[:4]), torch.tensordot(x, w, ([1], [1])), x.T.mm(x)),
    lambda t, u, w: (torch.einsum("bqd,bkd->bqk", t, u), torch.einsum("...d,kd->k", t, w)),
    lambda x, y, w3: F.bilinear(x, y, w3),
    lambda t, u: [F.scaled_dot_product_attention(t, u, u, is_causal=causal) for causal in (False, True)],
    lambda t, u, m: F.scaled_dot_product_attention(t, u, u, m[:, None, :3], scale=0.3),
    lambda t, u, x: F.scaled_dot_product_attention(t, u, t, x[:, :3, None] * x[:, None, 1:]),
]
SAMPLES["norms"] = [
    lambda t, v, v2: (F.layer_norm(t, [4], v, v2, 0.1), F.layer_norm(t, [3, 4], eps=0.1), F.rms_norm(t, [4], v, 0.1)),
    lambda x, v, v2, var: F.batch_norm(x, var - 1, var, v, v2),
    lambda t, v, v2, var: F.batch_norm(t.mT, v2.detach().clone(), var, v, None, True, 0.25, 0.1),
    lambda t, v, v2: F.group_norm(t.mT, 2, v, v2, 0.1),
    lambda x, y, v: (F.cosine_similarity(x, y), F.cosine_similarity(x, v, -1), F.pairwise_distance(x, y)),
    lambda x, w: (torch.cdist(x, w), torch.cdist(x, w, 1)),
    lambda w, v: torch._weight_norm(w + 3, v[None], 1),
]
SAMPLES["losses"] = [
    lambda x, y: (F.mse_loss(x, y), F.l1_loss(x, y, reduction="sum"), F.huber_loss(x, y, "none", 0.5)),
    lambda x, y: (F.smooth_l1_loss(x, y, beta=0.5), F.smooth_l1_loss(x, y, beta=0)),
    lambda p, q, var: (F.binary_cross_entropy(p, q.detach(), var), F.binary_cross_entropy(p / 2 + 0.25, q)),
    lambda x, p, var: (
        F.binary_cross_entropy_with_logits(x, p),
        F.binary_cross_entropy_with_logits(x, p, var, pos_weight=var),
    ),
    lambda x, ids: [F.cross_entropy(x, ids, reduction=how) for how in ("none", "mean", "sum")],
    lambda x, ids, var: F.cross_entropy(x, ids, var, ignore_index=1, reduction="sum", label_smoothing=0.1),
    lambda t, i: (F.cross_entropy(t, i % 3, ignore_index=0, reduction="none"), F.nll_loss(t, i % 3)),
    lambda x, p, var: F.cross_entropy(x, p, var, label_smoothing=0.1),
    lambda x, ids, var: (F.nll_loss(x, ids, var), F.nll_loss(x, ids * -100 * (ids < 2), reduction="sum")),
    lambda x, p, y: (F.kl_div(x, p.detach(), reduction="sum"), F.kl_div(x, y, reduction="sum", log_target=True)),
]
SAMPLES["decompositions"] = [
    lambda x, y, n: (F.margin_ranking_loss(x, y, n.sign(), 0.5), F.soft_margin_loss(x, n.sign().float())),
    lambda x, y, z: F.triplet_margin_loss(x, y, z, reduction="sum"),
    lambda x, y, rows: F.cosine_embedding_loss(x, y, rows * 2 - 1),
    lambda x, p: (F.glu(x), F.softsign(x), F.softshrink(x), F.tanhshrink(x), x.sinc(), (p / 2 + 0.2).logit()),
    lambda x, y: (torch.hstack([x, y]), x.diff(), x.diag_embed(), torch.isclose(x, y), torch.inner(x, y)),
    lambda x, v, i: (
        torch.meshgrid(v, v, indexing="ij"),
        x.tensor_split(2, 1),
        torch.linalg.norm(x, dim=1),
        x.nansum(),
    ),
]


@pytest.mark.slow
@pytest.mark.parametrize("family", SAMPLES)
def test_the_rules_agree_with_eager_pytorch(family):
    check(SAMPLES[family])


@pytest.mark.slow
def test_medians_and_ranks():
    """Which of several tied elements PyTorch picks is not defined."""
    samples = [
        lambda t: (t.median(1), t.median(2, keepdim=True), t.kthvalue(2, 2), t.median(), t.median(0)),
        lambda x: (x.detach().sqrt().median(1)[0], x.round().median()),
    ]
    check(samples, batches=(5, 6, 1), ties=False)


@pytest.mark.slow
def test_pairs_diagonals_and_bins():
    samples = [
        lambda x, w, v: (torch.pdist(x), (x @ x.T).fill_diagonal_(-3), torch.kron(x, w), torch.kron(v, x)),
        lambda ids, b: (ids.bincount(minlength=4), ids.bincount(b.detach(), 3)),
    ]
    check(samples, batches=(5, 5, 7, 1))
