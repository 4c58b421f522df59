"""Trains a small network on scikit-learn's handwritten digits, with `nn.init`, `value_and_grad` and Adam."""

import time

from sklearn.datasets import load_digits

import lazyarr as la
from lazyarr import nn


def dense(params, name, x, width):
    return x @ nn.param(params, f"{name}/weights", (None, width)) + nn.param(params, f"{name}/bias", initial=0)


def scores(params, images):
    return dense(params, "output", nn.gelu(dense(params, "hidden", images, 96)), 10)


def loss(params, scores, images, labels):
    return -nn.log_softmax(scores(params, images))[la.arange(len(labels)), labels].mean()


def train(scores, images, labels, rng, steps=150, rate=0.01):
    params = nn.init(scores, rng, images)
    moments = dict.fromkeys(params, (0.0, 0.0))
    for step in range(1, steps + 1):
        noisy = images + 0.2 * rng.standard_normal(images.shape, "float32")  # so that it does not learn them by heart
        value, slopes = la.value_and_grad(loss)(params, scores, noisy, labels)
        for name, (mean, square) in moments.items():
            moments[name] = mean, square = 0.9 * mean + 0.1 * slopes[name], 0.99 * square + 0.01 * slopes[name] ** 2
            params[name] -= rate * mean / (1 - 0.9**step) / (la.sqrt(square / (1 - 0.99**step)) + 1e-8)
        la.eval(value, params, moments)
    return params, float(value)


def main(scores=scores):
    digits, rng, start = load_digits(), la.random.default_rng(0), time.perf_counter()
    order = rng.permutation(len(digits.target))
    images, labels = la.array(digits.data / 16, "float32")[order], la.array(digits.target)[order]
    held_out = len(labels) // 4
    taught = images[held_out:].copy().eval(), labels[held_out:].copy().eval()
    params, final_loss = train(scores, *taught, rng)
    accuracy = float(la.mean(scores(params, images[:held_out]).argmax(1) == labels[:held_out]))
    print(f"loss {final_loss:.4f}; {accuracy:.1%} of {held_out} held-out images; {time.perf_counter() - start:.1f} s")
    return accuracy


if __name__ == "__main__":
    main()
