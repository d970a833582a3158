"""What convoy-train and its peers agree on. This needs no PyTorch."""

MODELS = {"gpt2": "GPT-2", "llama": "Llama"}
LAYERS, WIDTH, HEADS, CONTEXT, VOCABULARY = 4, 256, 4, 128, 4096
RANKS = 2
BATCH = 8  # Over all ranks.
ROWS = 1024
WARM_UP = 20  # As in convoy-train.
RATE, WEIGHT_DECAY, CLIP = 0.001, 0.01, 1.0
