"""Trains a small convolutional network on scikit-learn's handwritten digits, with the loop of digits.py."""

import digits

from lazyarr import nn

SHAPES = (3, 3, 1, 16), (3, 3, 16, 32), (2 * 2 * 32, 10)


def scores(layers, images):
    x = images.reshape(-1, 8, 8, 1)
    for layer in layers[:-1]:
        x = nn.max_pool(nn.relu(nn.conv(x, layer["weights"]) + layer["bias"]), 2)
    return x.reshape(len(x), -1) @ layers[-1]["weights"] + layers[-1]["bias"]


def main():
    return digits.main(scores, SHAPES)


if __name__ == "__main__":
    main()
