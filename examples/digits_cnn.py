"""Trains a small convolutional network on scikit-learn's handwritten digits, with the loop of digits.py."""

import digits

from lazyarr import nn


def scores(params, images):
    x = images.reshape(-1, 8, 8, 1)
    for name, filters in ("first", 16), ("second", 32):
        x = nn.conv(x, nn.param(params, f"{name}/kernel", (3, 3, None, filters)))
        x = nn.max_pool(nn.relu(x + nn.param(params, f"{name}/bias", initial=0)), 2)
    return digits.dense(params, "output", x.reshape(len(x), -1), 10)


def main():
    return digits.main(scores)


if __name__ == "__main__":
    main()
