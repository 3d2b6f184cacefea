"""Triton kernels for the geometry that is sequential or bound by selection. All tensors are contiguous.

Distances are ranked as integer keys: a warp reduces integers in one instruction, and no NaN can upset their order.
Equal keys go to the lowest index. Sizes are not specialised on, except where that lets loads be vectorised.
"""

import triton
import triton.language as tl
from triton.language import constexpr, tensor

INFINITY = constexpr(float("inf"))
NEVER = constexpr(2**31 - 1)  # above every key
BEFORE_ALL = constexpr(-(2**31) + 1)
SEGMENTS_AT_ONCE = constexpr(8)
CHANNELS_AT_ONCE = constexpr(16)


@triton.jit
def _bits(values: tensor) -> tensor:
    """The bits of non-negative floats, which order as the floats do. A NaN counts as infinite."""
    return tl.where(values < INFINITY, values, INFINITY).to(tl.int32, bitcast=True)


@triton.jit
def _squared_length(x: tensor, y: tensor, z: tensor) -> tensor:
    """x² + y² + z², fused by hand so that it rounds alike wherever it is inlined."""
    return tl.fma(z, z, tl.fma(y, y, x * x))


@triton.jit
def _first_equal(keys: tensor, key: tensor, index: tensor) -> tensor:
    return tl.min(tl.where(keys == key, index, NEVER), 0)


@triton.jit
def _load_points(cloud: tensor, index: tensor) -> tl.tuple:
    return tl.load(cloud + 3 * index), tl.load(cloud + 3 * index + 1), tl.load(cloud + 3 * index + 2)


@triton.jit(do_not_specialize=["size", "steps"])
def farthest_points(points: tensor, start: tensor, path: tensor, size: tensor, steps: tensor, BLOCK: constexpr) -> None:
    """Farthest point sampling of a cloud that stays in registers. Padding repeats the last point, so it never wins."""
    cloud, index = tl.program_id(0).to(tl.int64), tl.arange(0, BLOCK)
    points += cloud * size * 3
    path += cloud * steps
    x, y, z = _load_points(points, tl.minimum(index, size - 1))
    nearest = tl.full([BLOCK], INFINITY, tl.float32)
    last = tl.load(start + cloud).to(tl.int32)
    for step in range(steps):
        tl.store(path + step, last)
        last_x, last_y, last_z = _load_points(points, last)
        nearest = tl.minimum(nearest, _squared_length(x - last_x, y - last_y, z - last_z))
        keys = nearest.to(tl.int32, bitcast=True)
        last = _first_equal(keys, tl.max(keys, 0), index)


@triton.jit(do_not_specialize=["size", "steps"])
def farthest_points_streamed(
    axes: tensor, nearest: tensor, start: tensor, path: tensor, size: tensor, steps: tensor, BLOCK: constexpr
) -> None:
    """Farthest point sampling of clouds (B, 3, N) too large for registers. `nearest` (B, N) begins as infinity."""
    cloud, lanes = tl.program_id(0).to(tl.int64), tl.arange(0, BLOCK)
    axes += cloud * size * 3
    nearest += cloud * size
    path += cloud * steps
    last = tl.load(start + cloud).to(tl.int32)
    for step in range(steps):
        tl.store(path + step, last)
        last_x, last_y, last_z = tl.load(axes + last), tl.load(axes + size + last), tl.load(axes + 2 * size + last)
        best, winners = tl.full([BLOCK], -1, tl.int32), tl.zeros([BLOCK], tl.int32)
        for first in range(0, size, BLOCK):
            index = first + lanes
            inside = index < size
            x = tl.load(axes + index, inside) - last_x
            y = tl.load(axes + size + index, inside) - last_y
            z = tl.load(axes + 2 * size + index, inside) - last_z
            distances = tl.minimum(tl.load(nearest + index, inside), _squared_length(x, y, z))
            tl.store(nearest + index, distances, inside)
            keys = tl.where(inside, _bits(distances), -1)
            best, winners = tl.maximum(best, keys), tl.where(keys > best, index, winners)
        last = _first_equal(best, tl.max(best, 0), winners)


@triton.jit(do_not_specialize=["size", "steps"])
def greedy_path(points: tensor, start: tensor, path: tensor, size: tensor, steps: tensor, BLOCK: constexpr) -> None:
    cloud, index = tl.program_id(0).to(tl.int64), tl.arange(0, BLOCK)
    points += cloud * size * 3
    path += cloud * steps
    x, y, z = _load_points(points, tl.minimum(index, size - 1))
    visited = index >= size
    last = tl.load(start + cloud).to(tl.int32)
    for step in range(steps):
        tl.store(path + step, last)
        visited |= index == last
        last_x, last_y, last_z = _load_points(points, last)
        keys = tl.where(visited, NEVER, _bits(_squared_length(x - last_x, y - last_y, z - last_z)))
        last = _first_equal(keys, tl.min(keys, 0), index)


@triton.jit
def _keys(source: tensor, columns: tensor, size: tensor, query: tl.tuple, STORED: constexpr) -> tensor:
    inside = columns < size
    if STORED:
        keys = tl.load(source + columns, inside, NEVER)
    else:
        x = tl.load(source + columns, inside) - query[0]
        y = tl.load(source + size + columns, inside) - query[1]
        z = tl.load(source + 2 * size + columns, inside) - query[2]
        keys = tl.where(inside, _bits(_squared_length(x, y, z)), NEVER)
    return keys


@triton.jit(do_not_specialize=["count", "size", "k"], do_not_specialize_on_alignment=["source", "queries", "out"])
def select_nearest(
    source: tensor, queries: tensor, out: tensor, count: tensor, size: tensor, k: tensor, WIDTH: constexpr
) -> None:
    """Nearest neighbours, a warp a query. `source` holds clouds (B, 3, N), or without `queries` the keys (B, Q, N).

    The row is cut into at most WIDTH segments of WIDTH points, and only each segment's least key is kept. The next
    neighbour lies in the segment with the least of those, so finding it reads that segment alone: N + k√N in all.
    """
    row, lanes = tl.program_id(0), tl.arange(0, WIDTH)
    out += row.to(tl.int64) * k
    if queries is None:
        source += row.to(tl.int64) * size
        query = ()
    else:
        source += (row // count).to(tl.int64) * size * 3
        query = _load_points(queries, row.to(tl.int64))

    minima = tl.full([WIDTH], NEVER, tl.int32)
    for first in range(0, tl.cdiv(size, WIDTH), SEGMENTS_AT_ONCE):
        for i in tl.static_range(SEGMENTS_AT_ONCE):  # unrolled, to have several loads in flight
            keys = _keys(source, (first + i) * WIDTH + lanes, size, query, queries is None)
            minima = tl.where(lanes == first + i, tl.min(keys, 0), minima)

    # Neighbours come in the order of (key, column), so the last one says which are taken.
    last_key, last_column = BEFORE_ALL, -1
    for neighbour in range(k):
        key = tl.min(minima, 0)
        segment = _first_equal(minima, key, lanes)
        columns = segment * WIDTH + lanes
        keys = _keys(source, columns, size, query, queries is None)
        column = _first_equal(keys, key, tl.where((key == last_key) & (columns <= last_column), NEVER, columns))
        tl.store(out + neighbour, column)
        remaining = (keys > key) | ((keys == key) & (columns > column))
        minima = tl.where(lanes == segment, tl.min(tl.where(remaining, keys, NEVER), 0), minima)
        last_key, last_column = key, column


@triton.jit(do_not_specialize=["count"])
def feature_keys(
    queries: tensor,
    axes: tensor,
    half_norms: tensor,
    keys: tensor,
    count: tensor,
    size: tensor,
    channels: tensor,
    TILE: constexpr,
) -> None:
    """|q − p|² ranks the points p as |p|²/2 − q·p does. The product is IEEE float32, whatever torch allows itself."""
    program, across, down = tl.program_id(0), tl.cdiv(size, TILE), tl.cdiv(count, TILE)
    cloud = (program // (across * down)).to(tl.int64)
    rows = (program // across % down * TILE + tl.arange(0, TILE))[:, None]
    columns = (program % across * TILE + tl.arange(0, TILE))[None, :]
    products = tl.zeros([TILE, TILE], tl.float32)
    for first in range(0, channels, CHANNELS_AT_ONCE):
        some = first + tl.arange(0, CHANNELS_AT_ONCE)
        along, under = some[None, :], some[:, None]
        left = tl.load(queries + (cloud * count + rows) * channels + along, (rows < count) & (along < channels), 0.0)
        right = tl.load(axes + (cloud * channels + under) * size + columns, (under < channels) & (columns < size), 0.0)
        products = tl.dot(left, right, products, input_precision="ieee")
    bits = _bits(tl.load(half_norms + cloud * size + columns, columns < size) - products)
    ordered = tl.where(bits < 0, bits ^ NEVER, bits)  # the bits of negative floats run backwards
    tl.store(keys + (cloud * count + rows) * size + columns, ordered, (rows < count) & (columns < size))


@triton.jit(do_not_specialize=["all_queries", "count", "size", "k"])
def neighbour_argmax(
    values: tensor,
    neighbours: tensor,
    out: tensor,
    all_queries: tensor,
    count: tensor,
    size: tensor,
    k: tensor,
    channels: tensor,
    ROWS: constexpr,
    COLUMNS: constexpr,
) -> None:
    """A running maximum for a tile of queries and channels. A NaN wins, so that divergence is not hidden."""
    program, across = tl.program_id(0), tl.cdiv(channels, COLUMNS)
    rows = ((program // across).to(tl.int64) * ROWS + tl.arange(0, ROWS))[:, None]
    columns = (program % across * COLUMNS + tl.arange(0, COLUMNS))[None, :]
    inside = (rows < all_queries) & (columns < channels)
    values += rows // count * size * channels + columns
    neighbours += rows * k
    best, winners = tl.full([ROWS, COLUMNS], -INFINITY, tl.float32), tl.zeros([ROWS, COLUMNS], tl.int32)
    for i in range(k):
        neighbour = tl.load(neighbours + i, rows < all_queries, 0)
        value = tl.load(values + neighbour * channels, inside).to(tl.float32)
        wins = (value > best) | (value != value) | (i == 0)
        best, winners = tl.where(wins, value, best), tl.where(wins, neighbour.to(tl.int32), winners)
    tl.store(out + rows * channels + columns, winners, inside)
