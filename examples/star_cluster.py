"""Stars that pull on each other, by leapfrog steps. Change the import to `numpy` to compare."""

import time

import lazyarr as np

SOFTENING = 0.05


def separations(position):
    apart = position[np.newaxis] - position[:, np.newaxis]
    return apart, np.sqrt(np.sum(apart**2, axis=-1) + SOFTENING**2)


def acceleration(position, mass):
    apart, distance = separations(position)
    return np.sum(apart * (mass / distance**3)[..., None], axis=1)


def energy(position, velocity, mass):
    _, distance = separations(position)
    return np.sum(mass @ velocity**2) / 2 - np.sum(np.triu(np.outer(mass, mass) / distance, 1))


def simulate(n=2000, steps=20, dt=0.01):
    rng = np.random.default_rng(2)
    position, velocity, mass = rng.normal(size=(n, 3)), rng.normal(0, 0.3, (n, 3)), rng.uniform(0.5, 1.5, n) / n
    velocity -= np.average(velocity, axis=0, weights=mass)
    before = energy(position, velocity, mass)
    for _ in range(steps):
        position += dt / 2 * velocity
        velocity += dt * acceleration(position, mass)
        position += dt / 2 * velocity
    return position, mass @ np.cross(position, velocity), before, energy(position, velocity, mass)


if __name__ == "__main__":
    start = time.perf_counter()
    position, spin, before, after = simulate()
    print(f"energy {before:.6f} -> {after:.6f}, angular momentum {np.round(spin, 6)}")
    print(f"{time.perf_counter() - start:.2f} s")
