"""Flow in a box with a sliding lid, by finite differences. Change the import to `numpy` to compare."""

import time

import lazyarr as np


def laplacian(field, dx):
    return (np.diff(field, 2, 0)[:, 1:-1] + np.diff(field, 2, 1)[1:-1]) / dx**2


def solve_pressure(p, source, dx, sweeps=20):
    for _ in range(sweeps):
        p[1:-1, 1:-1] = (p[1:-1, 2:] + p[1:-1, :-2] + p[2:, 1:-1] + p[:-2, 1:-1] - dx**2 * source) / 4
        p[:, -1], p[0], p[:, 0], p[-1] = p[:, -2], p[1], p[:, 1], 0


def simulate(n=1000, steps=20, viscosity=0.1):
    dx = 2 / (n - 1)
    dt = dx**2 / (5 * viscosity)
    u, v, p = np.zeros((n, n)), np.zeros((n, n)), np.zeros((n, n))
    u[-1, :] = 1
    for _ in range(steps):
        divergence = (u[1:-1, 2:] - u[1:-1, :-2] + v[2:, 1:-1] - v[:-2, 1:-1]) / (2 * dx)
        solve_pressure(p, divergence / dt, dx)
        across, up = u[1:-1, 1:-1].copy(), v[1:-1, 1:-1].copy()
        for field, push in ((u, p[1:-1, 2:] - p[1:-1, :-2]), (v, p[2:, 1:-1] - p[:-2, 1:-1])):
            inner = field[1:-1, 1:-1]
            carried = across * (inner - field[1:-1, :-2]) + up * (inner - field[:-2, 1:-1])
            inner += dt * (viscosity * laplacian(field, dx) - carried / dx - push / (2 * dx))
    return u, v, p


if __name__ == "__main__":
    start = time.perf_counter()
    u, v, p = simulate()
    print(f"kinetic energy {np.sum(u**2 + v**2) / 2:.6f}, largest pressure {p.max():.6f}")
    print(f"{time.perf_counter() - start:.2f} s")
