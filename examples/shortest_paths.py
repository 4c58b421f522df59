"""The shortest route between every two of some towns, by squaring their distances in the tropical semiring."""

import time

import lazyarr as la


def roads(towns, reach=0.08):
    """Towns at random places, with a straight road between those that are near each other."""
    places = la.random.default_rng(0).random((towns, 2))
    apart = la.linalg.norm(places[:, None] - places, axis=-1)
    return la.where(apart < reach, apart, la.inf)


def shortest_paths(lengths):
    """`tropical` takes maxima, so lengths are negated. Each round doubles the number of roads that a route may take."""
    best = -lengths
    for _ in range((len(lengths) - 1).bit_length()):
        best, before = la.tropical("ik;kj=>ij", best, best).eval(), best
        if la.allclose(best, before, rtol=1e-12, atol=0):
            break
    return -best


if __name__ == "__main__":
    start = time.perf_counter()
    routes = shortest_paths(roads(1000))
    print(f"the longest shortest route is {routes.max():.4f}, and the mean {routes.mean():.4f}")
    print(f"{time.perf_counter() - start:.2f} s")
