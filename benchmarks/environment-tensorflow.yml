# The input pipeline's peer, which ./dev bench installs under .dev/tensorflow.
channels: [conda-forge, nodefaults]
dependencies:
  - tensorflow-cpu=2.19
  - python=3.12
