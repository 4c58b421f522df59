"""The examples of what lazyarr has beyond NumPy."""

import math

import digits
import digits_cnn
import option_price
import pytest
import scipy.stats
import shortest_paths
from scipy.sparse.csgraph import shortest_path
from support import assert_same

pytestmark = pytest.mark.usefixtures("default_mode")


@pytest.mark.parametrize(("example", "accuracy"), [(digits, 0.95), (digits_cnn, 0.97)])
def test_the_classifiers_learn_the_digits(example, accuracy):
    assert example.main() >= accuracy


def test_shortest_paths():
    lengths = shortest_paths.roads(190, reach=0.12)
    assert_same(shortest_paths.shortest_paths(lengths), shortest_path(lengths.numpy().copy()), 1e-12)


def test_an_options_price_and_sensitivities():
    found, peak = option_price.figures(option_price.simulated, 2_000_000)
    wanted, _ = option_price.figures(option_price.exact)
    final = scipy.stats.lognorm(0.2 * 1.5**0.5, scale=100 * math.exp((0.03 - 0.2**2 / 2) * 1.5))
    assert float(wanted["price"]) == pytest.approx(math.exp(-0.03 * 1.5) * final.expect(lambda s: s - 105, lb=105))
    assert list(map(float, found.values())) == pytest.approx(list(map(float, wanted.values())), rel=0.01)
    assert peak < 1000
