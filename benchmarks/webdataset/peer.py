"""The Python reader's side of compare.py. It also writes the shards.

    peer.py write FOLDER SHARDS SAMPLES_OF_EACH
    peer.py SIDE PATTERN

The second form does and prints what convoy-bench-webdataset does. Its time leaves out the imports.
"""

import io
import math
import random
import sys
import time
from typing import Any

import numpy as np
import webdataset as wds
from PIL import Image

BATCH = 128
SHUFFLED = 1000  # About as many samples as convoy's window holds.


def photograph(generator: np.random.Generator) -> bytes:
    """A JPEG of about 100 KB and 500 by 375 pixels, as ImageNet's are, with shapes and grain."""
    shapes = Image.fromarray(generator.integers(0, 256, (15, 20, 3), np.uint8))
    pixels = np.asarray(shapes.resize((500, 375))) + generator.normal(0, 14, (375, 500, 1))
    file = io.BytesIO()
    Image.fromarray(pixels.clip(0, 255).astype(np.uint8)).save(file, "JPEG", quality=90)
    return file.getvalue()


def write(folder: str, shards: int, samples: int) -> None:
    generator = np.random.default_rng(0)
    images = [photograph(generator) for _ in range(32)]
    for shard in range(shards):
        with wds.TarWriter(f"{folder}/{shard}.tar") as writer:
            for n in range(shard * samples, (shard + 1) * samples):
                writer.write({"__key__": f"{n:07}", "jpg": images[n % 32], "cls": n % 1000})


def random_box(width: int, height: int) -> tuple[int, int, int, int]:
    for _ in range(10):
        area, aspect = random.uniform(0.08, 1) * width * height, (4 / 3) ** random.uniform(-1, 1)
        wide, high = round(math.sqrt(area * aspect)), round(math.sqrt(area / aspect))
        if wide <= width and high <= height:
            left, top = random.randint(0, width - wide), random.randint(0, height - high)
            return left, top, left + wide, top + high
    return 0, 0, width, height


def augment(file: bytes, side: int) -> Any:
    """Calls Pillow directly, which is quicker than decode("pil") and torchvision's transforms."""
    whole = Image.open(io.BytesIO(file))
    image = whole.resize((side, side), Image.Resampling.BILINEAR, random_box(*whole.size))
    if random.random() < 0.5:
        image = image.transpose(Image.Transpose.FLIP_LEFT_RIGHT)
    return np.asarray(image)


def read(side: int, pattern: str) -> None:
    start, samples, total = time.perf_counter(), 0, 0
    data = wds.WebDataset(pattern, shardshuffle=100).shuffle(SHUFFLED).to_tuple("jpg", "cls")
    data = data.map_tuple((lambda file: augment(file, side)) if side else len, int)
    for images, labels in data.batched(BATCH):
        samples += len(labels)
        total += int(labels.sum()) + (images.size if side else int(images.sum()))
    print(samples, total, time.perf_counter() - start)


if __name__ == "__main__":
    if sys.argv[1] == "write":
        write(sys.argv[2], int(sys.argv[3]), int(sys.argv[4]))
    else:
        read(int(sys.argv[1]), sys.argv[2])
