"""Thirty scientific kernels in plain NumPy style, each with a function that makes its arguments.

`scientific.py` runs this file once for each compiler, and gives it `jit` and `prange`. Run with
neither, it is ordinary Python. A size of 1 is for measuring, and smaller ones are for tests.
"""

import numpy as np

jit = globals().get("jit", lambda function: function)
prange = globals().get("prange", range)

KERNELS = {}


def given(arguments):
    """Lists a kernel, with a function that takes `n`, which scales a size, and `r`, for data."""

    def register(function):
        KERNELS[function.__name__] = jit(function), arguments
        return function

    return register


def _dominant(r, n):
    """A symmetric matrix that needs no pivoting."""
    a = r.random((n, n))
    return a + a.T + n * np.eye(n)


def _sparse(r, rows, per_row):
    starts = np.concatenate([[0], np.cumsum(r.integers(1, 2 * per_row, rows))])
    return starts, r.integers(0, rows, starts[-1]), r.random(starts[-1])


# Stencils


@given(lambda n, r: (50, r.random(n(200_000)), r.random(n(200_000))))
def jacobi_1d(steps, a, b):
    for _ in range(steps):
        b[1:-1] = (a[:-2] + a[1:-1] + a[2:]) / 3
        a[1:-1] = (b[:-2] + b[1:-1] + b[2:]) / 3


@given(lambda n, r: (r.random((n(500), n(500))), 21))
def jacobi_2d(grid, steps):
    old, new = grid.copy(), grid.copy()
    for _ in range(steps):
        new[1:-1, 1:-1] = 0.25 * (old[:-2, 1:-1] + old[2:, 1:-1] + old[1:-1, :-2] + old[1:-1, 2:])
        old, new = new, old
    return old


@given(lambda n, r: (r.random((n(64), n(64), n(64))), 20))
def heat_3d(u, steps, rate=0.1):
    for _ in range(steps):
        centre = u[1:-1, 1:-1, 1:-1]
        along_x = u[2:, 1:-1, 1:-1] - 2 * centre + u[:-2, 1:-1, 1:-1]
        along_y = u[1:-1, 2:, 1:-1] - 2 * centre + u[1:-1, :-2, 1:-1]
        along_z = u[1:-1, 1:-1, 2:] - 2 * centre + u[1:-1, 1:-1, :-2]
        u[1:-1, 1:-1, 1:-1] = centre + rate * (along_x + along_y + along_z)


@given(lambda n, r: (*r.random((3, n(400), n(500))), r.random(20)))
def fdtd_2d(ex, ey, hz, source):
    for pulse in source:
        ey[0, :] = pulse
        ey[1:, :] -= 0.5 * (hz[1:, :] - hz[:-1, :])
        ex[:, 1:] -= 0.5 * (hz[:, 1:] - hz[:, :-1])
        hz[:-1, :-1] -= 0.7 * (ex[:-1, 1:] - ex[:-1, :-1] + ey[1:, :-1] - ey[:-1, :-1])


@given(lambda n, r: (r.random((n(400), n(400))), 10))
def seidel_2d(a, sweeps):
    rows, columns = a.shape
    for _ in range(sweeps):
        for i in range(1, rows - 1):
            for j in range(1, columns - 1):
                a[i, j] = 0.25 * (a[i - 1, j] + a[i + 1, j] + a[i, j + 1] + a[i, j - 1])


@given(lambda n, r: (*r.random((2, n(500), n(500))), 20))
def wave_2d(before, now, steps):
    after = np.zeros_like(now)
    for _ in range(steps):
        for i in prange(1, now.shape[0] - 1):
            for j in range(1, now.shape[1] - 1):
                around = now[i - 1, j] + now[i + 1, j] + now[i, j - 1] + now[i, j + 1]
                after[i, j] = 2 * now[i, j] - before[i, j] + 0.1 * (around - 4 * now[i, j])
        before, now, after = now, after, before
    return now


@given(lambda n, r: (r.integers(0, 2, (n(600), n(600)), np.uint8), 10))
def life(board, generations):
    for _ in range(generations):
        columns = board[:-2] + board[1:-1] + board[2:]
        around = columns[:, :-2] + columns[:, 1:-1] + columns[:, 2:] - board[1:-1, 1:-1]
        board[1:-1, 1:-1] = (around == 3) | ((around == 2) & (board[1:-1, 1:-1] == 1))


# Solvers


@given(lambda n, r: (_dominant(r, n(700)), r.random(n(700)), 6))
def conjugate_gradient(a, b, steps):
    x = np.zeros_like(b)
    r = b - a @ x
    p = r.copy()
    error = np.dot(r, r)
    for _ in range(steps):
        q = a @ p
        alpha = error / np.dot(p, q)
        x = x + alpha * p
        r = r - alpha * q
        previous, error = error, np.dot(r, r)
        if error < 1e-28:
            break
        p = r + error / previous * p
    return x


@given(lambda n, r: (_dominant(r, n(1500)), r.random(n(1500))))
def back_substitution(upper, b):
    x = np.zeros_like(b)
    for i in range(len(b) - 1, -1, -1):
        x[i] = (b[i] - np.dot(upper[i, i + 1 :], x[i + 1 :])) / upper[i, i]
    return x


@given(lambda n, r: (*r.random((2, n(800), n(800))), 3 + r.random((n(800), n(800)))))
def tridiagonal(off, rhs, diagonal):
    systems, n = rhs.shape
    x = np.empty_like(rhs)
    for s in prange(systems):
        ratio = np.empty(n)
        pivot = diagonal[s, 0]
        x[s, 0] = rhs[s, 0] / pivot
        for i in range(1, n):
            ratio[i] = off[s, i - 1] / pivot
            pivot = diagonal[s, i] - off[s, i - 1] * ratio[i]
            x[s, i] = (rhs[s, i] - off[s, i - 1] * x[s, i - 1]) / pivot
        for i in range(n - 2, -1, -1):
            x[s, i] -= ratio[i + 1] * x[s, i + 1]
    return x


@jit
def _growth(x, rate):
    return rate * x * (1 - x)


@given(lambda n, r: (r.random(n(100_000)), 0.01, 20))
def runge_kutta(x, dt, steps, rate=1.5):
    for _ in range(steps):
        k1 = _growth(x, rate)
        k2 = _growth(x + dt / 2 * k1, rate)
        k3 = _growth(x + dt / 2 * k2, rate)
        k4 = _growth(x + dt * k3, rate)
        x = x + dt / 6 * (k1 + 2 * k2 + 2 * k3 + k4)
    return x


@given(lambda n, r: (0.5 ** np.arange(1, n(2000) + 1) + r.random(n(2000)) * 1e-5,))
def durbin(r):
    y = np.empty_like(r)
    alpha, beta = -r[0], 1.0
    y[0] = alpha
    for k in range(1, len(r)):
        beta *= 1 - alpha * alpha
        alpha = -(r[k] + np.sum(r[:k][::-1] * y[:k])) / beta
        y[:k] += alpha * y[:k][::-1]
        y[k] = alpha
    return y


# Factorizations and dense products


@given(lambda n, r: (_dominant(r, n(400)),))
def cholesky(a):
    for i in range(a.shape[0]):
        for j in range(i):
            a[i, j] = (a[i, j] - np.dot(a[i, :j], a[j, :j])) / a[j, j]
        a[i, i] = np.sqrt(a[i, i] - np.dot(a[i, :i], a[i, :i]))


@given(lambda n, r: (r.random((n(400), n(400))),))
def lu_with_pivots(a):
    n = a.shape[0]
    order = np.arange(n)
    for k in range(n - 1):
        best = k + np.argmax(np.abs(a[k:, k]))
        if best != k:
            row = a[k].copy()
            a[k] = a[best]
            a[best] = row
            order[k], order[best] = order[best], order[k]
        a[k + 1 :, k] /= a[k, k]
        a[k + 1 :, k + 1 :] -= np.outer(a[k + 1 :, k], a[k, k + 1 :])
    return order


@given(lambda n, r: (r.standard_normal((n(200), 2 * n(200))),))
def gram_schmidt(vectors):
    n = len(vectors)
    q, r = np.zeros_like(vectors), np.zeros((n, n))
    for k in range(n):
        r[k, k] = np.linalg.norm(vectors[k])
        q[k] = vectors[k] / r[k, k]
        for j in range(k + 1, n):
            r[k, j] = np.dot(q[k], vectors[j])
            vectors[j] -= r[k, j] * q[k]
    return q, r


@given(lambda n, r: (1.5, 0.5, *r.random((3, n(500), n(500)))))
def gemm(alpha, beta, a, b, c):
    c[:] = alpha * (a @ b) + beta * c


@given(lambda n, r: (r.random((n(1000), n(400))),))
def correlation(data):
    count = data.shape[0]
    centred = data - np.sum(data, axis=0) / count
    spread = np.sqrt(np.sum(centred**2, axis=0) / count)
    spread[spread <= 0.1] = 1.0
    scaled = centred / spread
    return scaled.T @ scaled / count


# Particles


@jit
def _accelerations(position, mass, softening):
    result = np.empty_like(position)
    for i in prange(len(mass)):
        ax = ay = az = 0.0
        for j in range(len(mass)):
            dx = position[0, j] - position[0, i]
            dy = position[1, j] - position[1, i]
            dz = position[2, j] - position[2, i]
            squared = dx * dx + dy * dy + dz * dz + softening**2
            pull = mass[j] / (squared * np.sqrt(squared))
            ax += pull * dx
            ay += pull * dy
            az += pull * dz
        result[0, i], result[1, i], result[2, i] = ax, ay, az
    return result


@given(lambda n, r: (*r.standard_normal((2, 3, n(1000))), r.random(n(1000)), 5))
def n_body(position, velocity, mass, steps, dt=0.001):
    for _ in range(steps):
        velocity += dt * _accelerations(position, mass, softening=0.1)
        position += dt * velocity


@given(lambda n, r: (50 * r.random((n(2000), 3)),))
def pair_energy(points):
    energy, closest = 0.0, np.inf
    for i in prange(len(points)):
        for j in range(i):
            squared = 0.0
            for a, b in zip(points[i], points[j]):
                squared += (a - b) ** 2
            energy += 1 / squared**6 - 1 / squared**3
            closest = min(closest, squared)
    return energy, closest


@given(lambda n, r: (r.random((n(40_000), 8)), r.random((10, 8)), 3))
def k_means(points, centres, rounds):
    labels = np.zeros(len(points), np.int64)
    for _ in range(rounds):
        for i in prange(len(points)):
            best = np.inf
            for k, centre in enumerate(centres):
                distance = np.sum((points[i] - centre) ** 2)
                if distance < best:
                    best, labels[i] = distance, k
        for k in range(len(centres)):
            members = points[labels == k]
            if len(members):
                centres[k] = np.sum(members, axis=0) / len(members)
    return labels


# Dynamic programming


@given(lambda n, r: (r.integers(1, 1000, (n(300), n(300)), np.int32),))
def floyd_warshall(path):
    for k in range(len(path)):
        path[:] = np.minimum(path, path[:, k][:, None] + path[k][None, :])


@given(lambda n, r: r.integers(0, 4, (2, n(2000)), np.uint8))
def edit_distance(a, b):
    above = np.arange(len(b) + 1)
    row = np.empty_like(above)
    for i, x in enumerate(a):
        row[0] = i + 1
        for j, y in enumerate(b):
            row[j + 1] = min(above[j + 1] + 1, row[j] + 1, above[j] + (x != y))
        above, row = row, above
    return above[-1]


@given(lambda n, r: (r.integers(1, n(900), 200), r.random(200), n(50_000)))
def knapsack(weights, values, capacity):
    best = np.zeros(capacity + 1)
    for weight, value in zip(weights, values):
        best[weight:] = np.maximum(best[weight:], best[:-weight] + value)
    return best


@given(lambda n, r: (r.integers(0, 4, n(400)),))
def nussinov(bases):
    n = len(bases)
    table = np.zeros((n, n), np.int32)
    for i in range(n - 1, -1, -1):
        for j in range(i + 1, n):
            paired = 1 if i < j - 1 and bases[i] + bases[j] == 3 else 0
            best = max(table[i, j - 1], table[i + 1, j], table[i + 1, j - 1] + paired)
            for k in range(i + 1, j):
                best = max(best, table[i, k] + table[k + 1, j])
            table[i, j] = best
    return table


@given(lambda n, r: (*np.log(r.random((2, 48, 48))), r.integers(0, 48, n(2000))))
def viterbi(moves, emissions, seen):
    states = len(moves)
    came_from = np.zeros((len(seen), states), np.int64)
    score = emissions[:, seen[0]].copy()
    for t in range(1, len(seen)):
        following = np.empty(states)
        for s in range(states):
            options = score + moves[s]
            came_from[t, s] = np.argmax(options)
            following[s] = options[came_from[t, s]] + emissions[s, seen[t]]
        score = following
    path = np.empty(len(seen), np.int64)
    path[-1] = np.argmax(score)
    for t in range(len(seen) - 1, 0, -1):
        path[t - 1] = came_from[t, path[t]]
    return path


# Sparse and irregular work


@given(lambda n, r: (*_sparse(r, n(50_000), 30), r.random(n(50_000))))
def sparse_product(starts, columns, values, x):
    y = np.empty(len(starts) - 1)
    for i in prange(len(y)):
        first, last = starts[i], starts[i + 1]
        y[i] = np.dot(values[first:last], x[columns[first:last]])
    return y


@given(lambda n, r: (*_sparse(r, n(50_000), 10)[:2], 10))
def page_rank(starts, sources, rounds, damping=0.85):
    n = len(starts) - 1
    links = np.zeros(n)
    for source in sources:
        links[source] += 1
    links[links == 0] = 1
    rank = np.full(n, 1 / n)
    for _ in range(rounds):
        share = rank / links
        rank = np.empty(n)
        for i in prange(n):
            total = 0.0
            for edge in range(starts[i], starts[i + 1]):
                total += share[sources[edge]]
            rank[i] = (1 - damping) / n + damping * total
    return rank


@given(lambda n, r: (*r.random((2, n(1_000_000))), 12))
def ring_means(radius, data, rings):
    means = np.zeros(rings)
    for i in range(rings):
        inside = (i / rings <= radius) & (radius < (i + 1) / rings)
        if inside.any():
            means[i] = data[inside].mean()
    return means


@jit
def _escape_time(x, y, limit):
    real = imaginary = 0.0
    for step in range(limit):
        real, imaginary = real * real - imaginary * imaginary + x, 2 * real * imaginary + y
        if real * real + imaginary * imaginary > 4:
            return step
    return limit


@given(lambda n, r: (n(400), n(300), 30))
def mandelbrot(width, height, limit):
    image = np.empty((height, width), np.int32)
    for row in prange(height):
        for column in range(width):
            x, y = 3 * column / width - 2.01, 2 * row / height - 1.01
            image[row, column] = _escape_time(x, y, limit)
    return image


@given(lambda n, r: r.random((4, n(500_000))))
def arc_distance(theta, phi, other_theta, other_phi):
    across = np.sin((other_theta - theta) / 2) ** 2
    along = np.cos(theta) * np.cos(other_theta) * np.sin((other_phi - phi) / 2) ** 2
    return 2 * np.arctan2(np.sqrt(across + along), np.sqrt(1 - across - along))
