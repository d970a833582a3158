"""PyTorch's side of compare.py: async_save.py NEW_DIRECTORY MEBIBYTES ROUNDS"""

import json
import os
import shutil
import sys
import time
from typing import Any

import torch
from torch.distributed.checkpoint.state_dict_saver import async_save

TENSOR_MIB = 4


def main() -> None:
    directory, mebibytes, rounds = sys.argv[1], int(sys.argv[2]), int(sys.argv[3])
    state = {f"{i}": torch.rand(TENSOR_MIB << 18) for i in range(mebibytes // TENSOR_MIB)}
    stalls, totals = [], []
    for _ in range(1 + rounds):
        start = time.perf_counter()
        future: Any = async_save(state, checkpoint_id=directory)
        stalls.append(1000 * (time.perf_counter() - start))
        future.result()
        totals.append(1000 * (time.perf_counter() - start))
        shutil.rmtree(directory)
        os.sync()
    print(json.dumps({"stall_ms": stalls[1:], "durable_ms": totals[1:]}))


if __name__ == "__main__":
    main()
