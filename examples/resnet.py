"""Names what a photograph shows, with ResNet-18 in lazyarr alone: `make resnet`, or `make resnet IMAGE=photo.jpg`.

The weights are timm's (Wightman, Touvron and Jégou, "ResNet strikes back"; Apache 2.0), 47 MB from Hugging Face.
The default photograph is scikit-image's cat, by Stefan van der Walt (CC0).
"""

import argparse
import json
import sys
import timeit
from pathlib import Path

import skimage.data
from huggingface_hub import hf_hub_download
from photograph import read
from PIL import Image, ImageOps
from safetensors.numpy import load_file

import lazyarr as la
from lazyarr import nn

MODEL = "timm/resnet18.a1_in1k"
CLASS_NAMES = "microsoft/resnet-50"  # its configuration lists ImageNet's classes, and timm's does not
SIDE, CROP = 224, 0.95
MEAN, DEVIATION = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)


def published_weights():
    return load_file(hf_hub_download(MODEL, "model.safetensors"))


class ResNet18:
    def __init__(self, published):
        """Kernels are put channels last, and each batch norm becomes a scale and a shift."""
        self.weights = weights = {name: la.array(value) for name, value in published.items()}
        for name, value in list(weights.items()):
            if value.ndim == 4:
                weights[name] = value.transpose(2, 3, 1, 0).copy()
            elif name.endswith(".running_var"):
                norm = name.removesuffix(".running_var")
                weights[f"{norm}.scale"] = scale = weights[f"{norm}.weight"] / la.sqrt(value + 1e-5)
                weights[f"{norm}.shift"] = weights[f"{norm}.bias"] - weights[f"{norm}.running_mean"] * scale
        la.eval(weights)
        for name, value in weights.items():
            value.named(name)

    def __call__(self, images):
        self.intermediate_bytes = 0
        x = self.counted(nn.relu(self.layer(images, "conv1", "bn1", stride=2)))
        x = self.counted(nn.max_pool(x, 3, stride=2, padding=1))
        for stage in 1, 2, 3, 4:
            x = self.block(x, f"layer{stage}.0", stride=1 if stage == 1 else 2)
            x = self.block(x, f"layer{stage}.1", stride=1)
        features = self.counted(x.mean((1, 2)))
        # Not `@`, after which OpenBLAS's idle threads would spin through the next call.
        return (features[:, None] * self.weights["fc.weight"]).sum(-1) + self.weights["fc.bias"]

    def block(self, x, name, stride):
        y = self.counted(nn.relu(self.layer(x, f"{name}.conv1", f"{name}.bn1", stride)))
        y = self.layer(y, f"{name}.conv2", f"{name}.bn2", 1)
        if stride > 1:
            x = self.layer(x, f"{name}.downsample.0", f"{name}.downsample.1", stride)
        return self.counted(nn.relu(self.counted(y + x)))

    def layer(self, x, conv, norm, stride):
        w = self.weights[f"{conv}.weight"]
        y = self.counted(nn.conv(x, w, stride, padding=len(w) // 2))
        return self.counted(y * self.weights[f"{norm}.scale"] + self.weights[f"{norm}.shift"])

    def counted(self, x):
        self.intermediate_bytes += x.nbytes
        return x


def prepared(photograph):
    """The middle of a photograph, as a batch of one."""
    outer = int(SIDE / CROP)
    square = ImageOps.fit(Image.fromarray(photograph), (outer, outer), Image.Resampling.BICUBIC)
    middle = slice((outer - SIDE) // 2, (outer + SIDE) // 2)
    pixels = la.array(square)[None, middle, middle] / 255
    return ((pixels - MEAN) / DEVIATION).astype("float32").eval().named("images")


def main(arguments):
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("image", nargs="?")
    parser.add_argument("-r", "--report", metavar="FILE.html", help="write a page on the plan and its times")
    options = parser.parse_args(arguments)
    path = options.image
    try:
        images = prepared(read(path) if path else skimage.data.chelsea())
    except ValueError as error:
        parser.error(str(error))
    network = ResNet18(published_weights())
    names = json.loads(Path(hf_hub_download(CLASS_NAMES, "config.json")).read_text("utf-8"))["id2label"]

    plan = la.plan(network(images))
    first, *later = timeit.repeat(lambda: network(images).eval(), number=1, repeat=11)
    chances = nn.softmax(network(images)[0]).numpy()
    for number in chances.argsort()[:-6:-1]:
        print(f"{chances[number]:6.1%}  {names[str(number)]}")
    print(f"\n{len(plan.steps)} steps: {first * 1e3:.0f} ms at first, then {min(later) * 1e3:.1f} ms")
    planned, eager, total = (n / 2**20 for n in (plan.peak_bytes, plan.eager_peak_bytes, network.intermediate_bytes))
    print(f"Peak memory: {planned:.1f} MiB planned, {eager:.1f} MiB eager; all layers' outputs are {total:.1f} MiB")
    if options.report:
        la.viz.report(network(images), path=options.report, profile=True, title="ResNet-18")


if __name__ == "__main__":
    main(sys.argv[1:])
