"""A call option's price by Monte Carlo, and its sensitivities by `grad`, beside Black and Scholes's formula.

The samples are drawn inside the kernel that sums them, so none is stored.
"""

import time

import lazyarr as la

STRIKE = 105.0
MARKET = {"spot": 100.0, "volatility": 0.2, "rate": 0.03, "years": 1.5}


def simulated(market, paths):
    spot, volatility, rate, years = market.values()
    noise = la.random.threefry(0).standard_normal(paths)
    final = spot * la.exp((rate - volatility**2 / 2) * years + volatility * la.sqrt(years) * noise)
    return la.exp(-rate * years) * la.nn.relu(final - STRIKE).mean()


def exact(market):
    spot, volatility, rate, years = market.values()
    spread = volatility * la.sqrt(years)
    high = (la.log(spot / STRIKE) + rate * years) / spread + spread / 2
    gain, cost = (la.erfc(-each / la.sqrt(2.0)) / 2 for each in (high, high - spread))
    return spot * gain - STRIKE * la.exp(-rate * years) * cost


def figures(price, *args):
    value, slopes = la.value_and_grad(price)(MARKET, *args)
    found = {"price": value} | {f"per {name}": slope for name, slope in slopes.items()}
    peak = la.plan(found).peak_bytes
    la.eval(found)
    return found, peak


if __name__ == "__main__":
    start, paths = time.perf_counter(), 50_000_000
    (found, peak), (wanted, _) = figures(simulated, paths), figures(exact)
    for name, value in found.items():
        print(f"{name:15} {value:9.4f}   (exact {wanted[name]:9.4f})")
    print(f"{paths:,} paths in {time.perf_counter() - start:.2f} s, with {peak:,} bytes of arrays")
