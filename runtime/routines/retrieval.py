"""The best k elements in each row of `users @ items.T + bias`, without storing that product.

A job scores a block of users against a range of items, one small tile at a time, and keeps a heap for each user. Only a
score above the worst in its heap is looked at, and looked up among the excluded. A second routine merges each user's
heaps. No score depends on how the work is cut up, and the order is total, so the result does not either.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from graphc.runtime.jit import native
from graphc.runtime.routines.heaps import LOWEST, clear, key_of, offer, put_best_first, value_of
from graphc.runtime.routines.record import buffer_of, builtin, size_of, words_of

WORKERS = 16  # so many jobs can run at once, each in its own scratch
BLOCK = 512  # users in a job
TILE_ROWS, TILE_COLUMNS = 48, 64  # a row of a tile has one 64-bit mask
SCRATCH = (TILE_ROWS + 1) * TILE_COLUMNS + BLOCK  # a worker's scores, bias and bars, which its packed items follow


@native.helper
def _ranges(users: int, items: int, k: int) -> int:
    """How many ranges the items are cut into: enough for all workers, while each is much longer than a heap."""
    return max(1, min(WORKERS // max(1, -(-users // BLOCK)), items // (32 * k)))


@native.helper
def _is_excluded(frame: int, slots: int, user: int, item: int) -> bool:
    indptr, columns = buffer_of(frame, slots, 4, np.int64), buffer_of(frame, slots, 5, np.int64)
    low, high = indptr[user], indptr[user + 1]
    while low < high:
        middle = (low + high) >> 1
        if columns[middle] == item:
            return buffer_of(frame, slots, 6, np.uint8)[middle] != 0
        low, high = (middle + 1, high) if columns[middle] < item else (low, middle)
    return False


@native.helper
def _run_job(frame: int, slots: int, worker: int, job: int, dtype: Any) -> None:
    users, items, depth, k, nan_last, size, pack, panel, above, panel_columns = buffer_of(frame, slots, 0, np.int64)
    ranges = _ranges(users, items, k)
    first_user, which = job // ranges * BLOCK, job % ranges
    count, first_heap, stop = min(BLOCK, users - first_user), which * users + first_user, items * (which + 1) // ranges
    keys = buffer_of(frame, slots, 7, np.int64)[first_heap * k : (first_heap + count) * k]
    positions = buffer_of(frame, slots, 8, np.int64)[first_heap * k : (first_heap + count) * k]
    all_biases, masks = buffer_of(frame, slots, 3, dtype), buffer_of(frame, slots, 10, np.uint64)[worker * TILE_ROWS :]
    scores = buffer_of(frame, slots, 9, dtype)[worker * (SCRATCH + depth * TILE_COLUMNS) :]
    bias, bars = scores[TILE_ROWS * TILE_COLUMNS :], scores[(TILE_ROWS + 1) * TILE_COLUMNS :]
    packed, tile = np.int64(scores.ctypes.data) + SCRATCH * size, np.int64(scores.ctypes.data)
    clear(keys, positions)
    for j in range(SCRATCH + depth * TILE_COLUMNS):
        scores[j] = 0
    for user in range(count):
        bars[user] = np.nan

    for start in range(items * which // ranges, stop, TILE_COLUMNS):
        columns, rows_of_items = min(TILE_COLUMNS, stop - start), words_of(frame, slots, 2)[0] + start * depth * size
        native.call(pack, (depth, columns, rows_of_items, depth, packed, TILE_COLUMNS))
        for j in range(columns):
            bias[j] = all_biases[start + j]
        for top in range(0, count, TILE_ROWS):
            rows, left = min(TILE_ROWS, count - top), words_of(frame, slots, 1)[0] + (first_user + top) * depth * size
            for j in range(0, columns, panel_columns):
                right, product = packed + j * size, tile + j * size
                native.call(panel, (rows, depth, left, depth, 1, right, TILE_COLUMNS, product, TILE_COLUMNS, 0, 0))
            native.call(above, (rows, tile, bias.ctypes.data, bars[top:].ctypes.data, masks.ctypes.data))
            for row in range(rows):
                mask, user, j = masks[row], top + row, 0
                while mask and j < columns:
                    if mask & np.uint64(1) and not _is_excluded(frame, slots, first_user + user, start + j):
                        score = np.float64(scores[row * TILE_COLUMNS + j] + bias[j])
                        key = LOWEST if nan_last and score != score else key_of(score)
                        offer(keys[user * k : (user + 1) * k], positions[user * k : (user + 1) * k], key, start + j)
                        bars[user] = value_of(keys[user * k])
                    step = 1 if mask & np.uint64(255) else 8
                    mask, j = mask >> np.uint64(step), j + step


@builtin(divisible=True)
def score_items(frame: int, slots: int, part: int, parts: int) -> int:
    """(users, items, depth, k, nan_last, itemsize, and `codegen.ranking.loops`), users, items, bias, indptr, columns,
    excluded, keys, positions, scratch, masks.

    Fills a heap for each range of items and each user. An entry of the csr pattern is left out if its byte in
    `excluded` is not zero.
    """
    users, items, k = size_of(frame, slots, 0), size_of(frame, slots, 1), size_of(frame, slots, 3)
    if parts == 0 or k == 0:
        return (users + 8) * items * (size_of(frame, slots, 2) + 16) // 32 * (parts == 0)
    jobs = -(-users // BLOCK) * _ranges(users, items, k)
    for worker in range(WORKERS * part // parts, WORKERS * (part + 1) // parts):
        for job in range(worker, jobs, WORKERS):
            if size_of(frame, slots, 5) == 4:
                _run_job(frame, slots, worker, job, np.float32)
            else:
                _run_job(frame, slots, worker, job, np.float64)
    return 0


@builtin(divisible=True)
def merge_heaps(frame: int, slots: int, part: int, parts: int) -> int:
    """(users, items, k), keys, positions, result, best keys, best positions.

    The result is float64: each user's best scores, in order, and then each user's positions.
    """
    users, items, k = size_of(frame, slots, 0), size_of(frame, slots, 1), size_of(frame, slots, 2)
    if parts == 0 or k == 0:
        return 200 * users * k * (parts == 0)
    keys, positions = buffer_of(frame, slots, 1, np.int64), buffer_of(frame, slots, 2, np.int64)
    result = buffer_of(frame, slots, 3, np.float64)
    for user in range(users * part // parts, users * (part + 1) // parts):
        best_keys = buffer_of(frame, slots, 4, np.int64)[user * k : (user + 1) * k]
        best_positions = buffer_of(frame, slots, 5, np.int64)[user * k : (user + 1) * k]
        clear(best_keys, best_positions)
        for heap in range(user, users * _ranges(users, items, k), users):
            for j in range(heap * k, (heap + 1) * k):
                offer(best_keys, best_positions, keys[j], positions[j])
        put_best_first(best_keys, best_positions)
        for j in range(k):
            result[user * k + j], result[(users + user) * k + j] = value_of(best_keys[j]), best_positions[j]
    return 0
