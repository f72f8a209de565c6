"""Each step written by hand in numba. It is no peer, but a mark for generated code to pass.

Row width is a compile-time constant, tables are 64-byte aligned and rows are prefetched. Duplicate ids meet in a hash
table the size of the batch, and each thread owns a share of the ids, so no sum's order depends on the threads.
"""

from __future__ import annotations

from functools import partial
from typing import Any

import numba
import numpy as np
from llvmlite import ir
from numba import float32 as f32
from numba import njit, prange, uint64
from numba.core import cgutils
from numba.extending import intrinsic

from benchmarks import workloads
from benchmarks.peers.lookups.data import Data
from benchmarks.peers.timing import Training

LEARNING_RATE, EPSILON, AHEAD = np.float32(workloads.LEARNING_RATE), np.float32(workloads.EPSILON), 12
jit = partial(njit, fastmath={"reassoc", "contract", "nsz"}, error_model="numpy")


@intrinsic
def prefetch(_: Any, array: Any, offset: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        data = context.make_array(signature.args[0])(context, builder, args[0]).data
        byte, i32 = ir.IntType(8).as_pointer(), ir.IntType(32)
        call = cgutils.get_or_insert_function(
            builder.module, ir.FunctionType(ir.VoidType(), [byte, i32, i32, i32]), "llvm.prefetch.p0"
        )
        builder.call(call, [builder.bitcast(builder.gep(data, [args[1]]), byte), i32(0), i32(3), i32(1)])

    return numba.void(array, offset), emit


def aligned(size: int, fill: Any = 0) -> np.ndarray:
    raw = np.empty(size + 16, np.float32)
    out = raw[-raw.ctypes.data % 64 // 4 :][:size]
    out[:] = fill
    return out


def prepare(data: Data) -> Training:
    w = data.workload
    # B examples of K ids, N ids in all, rows of width D, T threads, and a hash table of 2**BITS slots.
    B, K, D, T = w.batch, w.fields, 0 if w.model == "linear" else w.width, numba.get_num_threads()
    rowwise = w.optimizer == "groupadagrad"
    linear, fm, mf, bag = w.model in ("linear", "fm"), w.model == "fm", w.model == "mf", w.model == "bag"
    N = B * K
    BITS = int(np.ceil(np.log2(2 * N)))

    @jit(inline="always")
    def fetch(table: np.ndarray, row: int) -> None:
        for line in range(0, D, 16):
            prefetch(table, row * D + line)

    @jit(parallel=T > 1)
    def train(
        ids: Any, x: Any, y: Any,  # the batch: ids, values and labels
        wt: Any, hw: Any, v: Any, h: Any, m: Any, head: Any, hhead: Any,  # each weight, then its optimizer's state
        rate: float,
        pooled: Any, out: Any, err: Any,  # for each example
        slots: Any, rows: Any, gw: Any, gx: Any, gv: Any,  # for each thread: its distinct rows and their gradients
    ) -> None:  # fmt: skip
        for t in prange(T):
            for b in range(t * B // T, (t + 1) * B // T):
                s, acc = f32(0), pooled[b * D : (b + 1) * D]
                acc[:] = 0
                for j in range(b * K, (b + 1) * K):
                    ahead, r = ids[min(j + 2 * AHEAD, N - 1)], ids[j]
                    fetch(v, ahead)
                    if linear:
                        prefetch(wt, ahead)
                        s += x[j] * wt[uint64(r)]
                    for d in range(D):
                        e = v[uint64(r * D + d)] * (x[j] if fm else f32(1))
                        acc[d] += e
                        if fm or mf:
                            s -= f32(0.5) * e * e
                for d in range(D):
                    s += acc[d] * (head[d] if bag else f32(0.5) * acc[d])
                out[b] = s if mf else f32(1) / (f32(1) + np.exp(-s))
                err[b] = out[b] - y[b]
        for t in prange(T):
            slot, row, a, c, g = slots[t], rows[t], gw[t], gx[t], gv[t * N * D : (t + 1) * N * D]
            slot[:] = -1
            count = 0
            for j in range(N):
                r, b = ids[j], j // K
                mix = uint64(r) * uint64(0x9E3779B97F4A7C15)
                if T > 1 and (mix >> uint64(20)) % uint64(T) != uint64(t):
                    continue
                at = mix >> uint64(64 - BITS)
                while slot[at] >= 0 and row[slot[at]] != r:
                    at = (at + uint64(1)) & uint64((1 << BITS) - 1)
                if slot[at] < 0:
                    slot[at], row[count], a[count], c[count] = count, r, 0, 0
                    for d in range(D):
                        g[uint64(count * D + d)] = 0
                    count += 1
                u, scale = uint64(slot[at]), err[b] * (x[j] if linear else f32(1))
                a[u] += scale
                c[u] += scale * x[j] if fm else scale
                for d in range(D):
                    g[u * uint64(D) + uint64(d)] += scale * (head[d] if bag else pooled[uint64(b * D + d)])
            for u in range(count):
                ahead, r = row[min(u + AHEAD, count - 1)], row[u]
                fetch(v, ahead)
                prefetch(h, ahead) if rowwise else fetch(h, ahead)
                if mf:
                    fetch(m, ahead)
                if linear:
                    prefetch(wt, ahead)
                    prefetch(hw, ahead)
                    hw[r] += a[u] * a[u]
                    wt[r] -= LEARNING_RATE * a[u] / np.sqrt(hw[r] + EPSILON)
                gu, vr = g[u * D : (u + 1) * D], v[r * D : (r + 1) * D]
                if rowwise:
                    square = f32(0)
                    for d in range(D):
                        square += gu[d] * gu[d]
                    h[r] += square / f32(max(D, 1))
                    scale = LEARNING_RATE / np.sqrt(h[r] + EPSILON)
                    for d in range(D):
                        vr[d] -= scale * gu[d]
                    continue
                own = f32(0) if bag else c[u]
                for d in range(D):
                    at, e = uint64(r * D + d), gu[d] - own * vr[d]
                    if mf:
                        m[at] = f32(0.9) * m[at] + f32(0.1) * e
                        h[at] = f32(0.999) * h[at] + f32(0.001) * e * e
                        vr[d] -= rate * m[at] / (np.sqrt(h[at]) + f32(1e-8))
                    else:
                        h[at] += e * e
                        vr[d] -= LEARNING_RATE * e / np.sqrt(h[at] + EPSILON)
        if bag:
            total = gv[:D]
            for d in range(D):
                total[d] = 0
            for b in range(B):
                for d in range(D):
                    total[d] += err[b] * pooled[uint64(b * D + d)]
            for d in range(D):
                hhead[d] += total[d] * total[d]
                head[d] -= LEARNING_RATE * total[d] / np.sqrt(hhead[d] + EPSILON)

    def param(name: str) -> np.ndarray:
        value = data.weights.get(name, np.zeros(0))
        return aligned(value.size, value.ravel())

    wt, v, head, out = param("w"), param("v"), param("head_weight"), aligned(B)
    state = (
        wt,
        aligned(wt.size),
        v,
        aligned(w.rows if rowwise else v.size),
        aligned(v.size * mf),
        head,
        aligned(head.size),
    )
    scratch = (
        aligned(B * D),
        out,
        aligned(B),
        np.empty((T, 1 << BITS), np.int32),
        np.empty((T, N), np.int32),
        np.empty((T, N), np.float32),
        np.empty((T, N), np.float32),
        aligned(T * N * D),
    )
    steps = [0]

    def step(feed: Any) -> np.ndarray:
        steps[0] += 1
        train(
            *feed, *state, np.float32(LEARNING_RATE * (1 - 0.999 ** steps[0]) ** 0.5 / (1 - 0.9 ** steps[0])), *scratch
        )
        return out

    return step, [tuple(b[name].ravel() for name in ("ids", "values", "label")) for b in data.batches]
