"""Trains a small network on scikit-learn's handwritten digits, with `value_and_grad` and Adam."""

import time

from sklearn.datasets import load_digits

import lazyarr as la

SHAPES = (64, 96), (96, 10)


def scores(layers, images):
    for layer in layers[:-1]:
        images = la.nn.gelu(images @ layer["weights"] + layer["bias"])
    return images @ layers[-1]["weights"] + layers[-1]["bias"]


def loss(layers, scores, images, labels):
    return -la.nn.log_softmax(scores(layers, images))[la.arange(len(labels)), labels].mean()


def train(scores, shapes, images, labels, rng, steps=150, rate=0.01):
    layers = [{"weights": la.nn.init_uniform(shape, rng), "bias": la.zeros(shape[-1], "float32")} for shape in shapes]
    moments = [dict.fromkeys(layer, (0.0, 0.0)) for layer in layers]
    for step in range(1, steps + 1):
        noisy = images + 0.2 * rng.standard_normal(images.shape, "float32")  # so that it does not learn them by heart
        value, slopes = la.value_and_grad(loss)(layers, scores, noisy, labels)
        for layer, slope, moment in zip(layers, slopes, moments, strict=True):
            for name, (mean, square) in moment.items():
                moment[name] = mean, square = 0.9 * mean + 0.1 * slope[name], 0.99 * square + 0.01 * slope[name] ** 2
                layer[name] -= rate * mean / (1 - 0.9**step) / (la.sqrt(square / (1 - 0.99**step)) + 1e-8)
        la.eval(value, layers, moments)
    return layers, float(value)


def main(scores=scores, shapes=SHAPES):
    digits, rng, start = load_digits(), la.random.default_rng(0), time.perf_counter()
    order = rng.permutation(len(digits.target))
    images, labels = la.array(digits.data / 16, "float32")[order], la.array(digits.target)[order]
    held_out = len(labels) // 4
    taught = images[held_out:].copy().eval(), labels[held_out:].copy().eval()
    layers, final_loss = train(scores, shapes, *taught, rng)
    accuracy = float(la.mean(scores(layers, images[:held_out]).argmax(1) == labels[:held_out]))
    print(f"loss {final_loss:.4f}; {accuracy:.1%} of {held_out} held-out images; {time.perf_counter() - start:.1f} s")
    return accuracy


if __name__ == "__main__":
    main()
