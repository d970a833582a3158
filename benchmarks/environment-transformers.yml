# The models of the benchmark `exported`, which ./dev bench installs under .dev/transformers.
# convoy-train loads only what the toolchain's version of PyTorch has compiled.
channels: [conda-forge, nodefaults]
dependencies:
  - pytorch=2.10=cpu*
  - transformers
  - safetensors
  - setuptools<81
