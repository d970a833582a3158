"""TensorFlow's side of compare.py: tf_data.py EPOCHS SHUFFLE FILE...

Prints a line for each way to set up tf.data: the number of records, a sum of labels and pixels, and
the seconds. The loop over the batches runs inside TensorFlow, and tracing it is not timed.
"""

import sys
import time
from typing import Any

import tensorflow as tf

BATCH = 128
WINDOW = 65536
MIDDLE_PIXEL = 406
FEATURES = {
    "image": tf.io.FixedLenFeature([], tf.string),
    "label": tf.io.FixedLenFeature([], tf.int64),
}


def parse(batch: Any) -> tuple[Any, Any]:
    features = tf.io.parse_example(batch, FEATURES)
    return tf.io.decode_raw(features["image"], tf.uint8), features["label"]


def add_up(totals: tuple[Any, Any], batch: tuple[Any, Any]) -> tuple[Any, Any]:
    images, labels = batch
    values = labels + tf.cast(images[:, MIDDLE_PIXEL], tf.int64)
    return totals[0] + tf.size(labels, tf.int64), totals[1] + tf.reduce_sum(values)


def measure(files: list[str], epochs: int, shuffle: bool, parallel: int | None) -> None:
    records = tf.data.TFRecordDataset(files, buffer_size=1 << 20)
    if shuffle:
        records = records.shuffle(WINDOW, seed=1)
    batches = records.batch(BATCH).map(parse, num_parallel_calls=parallel)

    @tf.function
    def run(count: Any) -> Any:
        zero = tf.constant(0, tf.int64)
        return batches.repeat(count).prefetch(tf.data.AUTOTUNE).reduce((zero, zero), add_up)

    run(tf.constant(1, tf.int64))
    start = time.perf_counter()
    count, total = run(tf.constant(epochs, tf.int64))
    print(int(count), int(total), time.perf_counter() - start)


if __name__ == "__main__":
    for parallel_calls in (None, tf.data.AUTOTUNE):
        measure(sys.argv[3:], int(sys.argv[1]), sys.argv[2] == "1", parallel_calls)
