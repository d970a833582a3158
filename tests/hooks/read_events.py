"""Prints, as JSON, what TensorBoard's own two Python loaders make of a run directory."""

import io
import json
import sys

from PIL import Image
from tensorboard.backend.event_processing import event_accumulator, plugin_event_accumulator


def main() -> None:
    scripts = event_accumulator.EventAccumulator(sys.argv[1], {"histograms": 0, "images": 0})
    scripts.Reload()
    server = plugin_event_accumulator.EventAccumulator(sys.argv[1])
    server.Reload()
    picture = Image.open(io.BytesIO(scripts.Images("picture")[-1].encoded_image_string))
    spread = scripts.Histograms("spread")[-1].histogram_value
    found = {
        "loss": [[event.step, event.value] for event in scripts.Scalars("loss")],
        "zero": [[event.step, event.value] for event in scripts.Scalars("zero")],
        "final": [[event.step, event.value] for event in scripts.Scalars("final/score")],
        "spread": [spread.bucket_limit, spread.bucket],
        "picture": [picture.size, list(picture.tobytes())],
        "note": [event.tensor_proto.string_val[0].decode() for event in server.Tensors("note")],
        "server_steps": [event.step for event in server.Tensors("loss")],
        "plugins": sorted(server.ActivePlugins()),
    }
    print(json.dumps(found))


if __name__ == "__main__":
    main()
