"""Six longer programs of other kinds than the workloads. They write to arrays, so only NumPy is their peer."""

from workloads import normal, uniform

PROGRAMS = {}


def program(make_inputs):
    def register(function):
        PROGRAMS[function.__name__] = (function, make_inputs)
        return function

    return register


@program(lambda r: [uniform(r, (128, 128, 128))])
def heat_3d(xp, start):
    """A hot face, a cold one, and insulated sides."""
    u = start.copy()
    for _ in range(10):
        centre = u[1:-1, 1:-1, 1:-1]
        u[1:-1, 1:-1, 1:-1] = centre + 0.1 * (
            (u[2:, 1:-1, 1:-1] - 2 * centre + u[:-2, 1:-1, 1:-1])
            + (u[1:-1, 2:, 1:-1] - 2 * centre + u[1:-1, :-2, 1:-1])
            + (u[1:-1, 1:-1, 2:] - 2 * centre + u[1:-1, 1:-1, :-2])
        )
        u[0], u[-1] = 1.0, 0.0
        u[:, 0], u[:, -1] = u[:, 1], u[:, -2]
        u[:, :, 0], u[:, :, -1] = u[:, :, 1], u[:, :, -2]
    return u


@program(lambda r: [uniform(r, (1000, 1000), 1, 1.1)])
def shallow_water(xp, start):
    """Lax and Friedrichs's scheme, on a periodic grid."""

    def mean(a):
        return (xp.roll(a, 1, 0) + xp.roll(a, -1, 0) + xp.roll(a, 1, 1) + xp.roll(a, -1, 1)) / 4

    def slope(a, axis):
        return (xp.roll(a, -1, axis) - xp.roll(a, 1, axis)) / 2

    h, hu, hv, dt = start, xp.zeros_like(start), xp.zeros_like(start), 0.05
    for _ in range(8):
        pressure, cross = 0.5 * 9.81 * h * h, hu * hv / h
        h, hu, hv = (
            mean(h) - dt * (slope(hu, 0) + slope(hv, 1)),
            mean(hu) - dt * (slope(hu * hu / h + pressure, 0) + slope(cross, 1)),
            mean(hv) - dt * (slope(cross, 0) + slope(hv * hv / h + pressure, 1)),
        )
    return h, hu, hv


@program(lambda r: [uniform(r, 1_000_000, *span) for span in ((30, 40), (0, 30), (0, 1))])
def equation_of_state(xp, salt, heat, pressure):
    """A polynomial of the form that oceanographers use, with made-up coefficients: a density and its two slopes."""
    s, t = xp.sqrt((salt + 24) / 40), heat / 40
    volume = by_salt = by_heat = 0.0
    for k in range(4):
        for j in range(6 - k):
            for i in range(6 - k - j):
                term = (-1) ** (i + j) / (1 + i + 2 * j + 3 * k) * s**i * t**j * pressure**k
                volume = volume + term
                by_salt = by_salt + i * term / s if i else by_salt
                by_heat = by_heat + j * term / (t + 1) if j else by_heat
    density = 1 / (9 + volume)
    return density, -density * by_salt, density * by_heat


@program(lambda r: [normal(r, (100_000, 8), dtype="float64")])
def k_means(xp, points):
    centres = points[:16].copy()
    for _ in range(5):
        distances = ((points[:, None, :] - centres[None, :, :]) ** 2).sum(axis=2)
        members = distances.argmin(axis=1)[:, None] == xp.arange(16)
        centres = (members.T @ points) / members.sum(axis=0)[:, None]
    return centres


@program(lambda r: [normal(r, shape, 0.02, "float64") for shape in ((3000, 3000), *[3000] * 5)])
def vector_chain(xp, a, u1, v1, u2, v2, x):
    """Two updates of rank one, and then power iteration."""
    a = a + xp.outer(u1, v1) + xp.outer(u2, v2)
    for _ in range(4):
        x = a.T @ (a @ x)
        x = x / xp.linalg.norm(x)
    return x


@program(lambda r: [uniform(r, (64, 256, 256), *span) for span in ((-1, 0), (3, 4), (-1, 0), (0, 1))])
def slab_sweep(xp, lower, middle, upper, right):
    """Thomas's algorithm down the first axis, for all columns at once."""
    c, d = xp.empty_like(upper), xp.empty_like(right)
    c[0], d[0] = upper[0] / middle[0], right[0] / middle[0]
    for k in range(1, len(d)):
        pivot = 1 / (middle[k] - lower[k] * c[k - 1])
        c[k] = upper[k] * pivot
        d[k] = (right[k] - lower[k] * d[k - 1]) * pivot
    for k in range(len(d) - 2, -1, -1):
        d[k] -= c[k] * d[k + 1]
    return d
