"""A quantum wave packet meets a wall, by the split-step Fourier method. Change the import to `numpy` to compare."""

import time

import lazyarr as np


def simulate(n=512, steps=60, dt=0.02):
    line, dx = np.linspace(-20, 20, n, endpoint=False, retstep=True)
    x, y = np.meshgrid(line, line)
    k = 2 * np.pi * np.fft.fftfreq(n, dx)
    drift = np.exp(-0.5j * dt * (k[:, None] ** 2 + k**2))
    wall = np.where(np.abs(x) < 0.3, 30.0, 0.0)

    psi = np.exp(-((x + 4) ** 2 + y**2) / 2 + 7j * x)
    psi /= np.linalg.norm(psi)
    passed = []
    for _ in range(steps):
        repulsion = 500 * np.abs(psi) ** 2
        psi *= np.exp(-1j * dt * (wall + repulsion))
        psi = np.fft.ifft2(drift * np.fft.fft2(psi))
        passed.append(np.sum(np.abs(psi) ** 2, where=x > 0.3))
    return psi, np.array(passed)


if __name__ == "__main__":
    start = time.perf_counter()
    psi, passed = simulate()
    print(f"{passed[-1]:.2%} has tunnelled; the norm is {np.vdot(psi, psi).real:.9f}")
    print(f"{time.perf_counter() - start:.2f} s")
