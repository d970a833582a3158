"""The models and the data. As a script, it writes what convoy-train needs for one model.

Arguments: the model's name, and a folder for model.pt2 and data.safetensors.
"""

import sys
from pathlib import Path

import torch
import transformers
from safetensors.torch import save_file

from benchmarks.exported import settings


def make_model(name: str) -> torch.nn.Module:
    """Without dropout, so that all contestants must reach the same loss."""
    torch.manual_seed(1)
    shape = {
        "num_hidden_layers": settings.LAYERS,
        "hidden_size": settings.WIDTH,
        "num_attention_heads": settings.HEADS,
        "max_position_embeddings": settings.CONTEXT,
        "vocab_size": settings.VOCABULARY,
        "bos_token_id": 0,
        "eos_token_id": 0,
        "use_cache": False,
    }
    if name == "gpt2":
        config = transformers.GPT2Config(**shape, attn_pdrop=0, embd_pdrop=0, resid_pdrop=0)
        return transformers.GPT2LMHeadModel(config).train()
    config = transformers.LlamaConfig(
        **shape, intermediate_size=688, num_key_value_heads=settings.HEADS // 2
    )
    return transformers.LlamaForCausalLM(config).train()


def make_data() -> dict[str, torch.Tensor]:
    """Tokens whose frequencies follow Zipf's law, which a model begins to learn in a few steps."""
    generator = torch.Generator().manual_seed(2)
    frequencies = 1 / torch.arange(1, settings.VOCABULARY + 1)
    count = settings.ROWS * settings.CONTEXT
    tokens = torch.multinomial(frequencies, count, replacement=True, generator=generator)
    tokens = tokens.view(settings.ROWS, settings.CONTEXT)
    return {"input_ids": tokens, "labels": tokens.clone()}


def main() -> None:
    import convoy  # Not at the top, where it would count toward the peer's restart.

    name, folder = sys.argv[1], Path(sys.argv[2])
    data = make_data()
    save_file(data, folder / "data.safetensors")
    share = {key: rows[: settings.BATCH // settings.RANKS].clone() for key, rows in data.items()}
    convoy.export(make_model(name), share, folder / "model.pt2")


if __name__ == "__main__":
    main()
