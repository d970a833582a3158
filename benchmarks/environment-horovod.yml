# A peer, which ./dev bench installs under .dev/horovod. It cannot use the toolchain's PyTorch.
channels: [conda-forge, nodefaults]
dependencies:
  - horovod=0.28.1
  - pytorch=2.1.2=cpu_mkl*
  - python=3.9
  - mpich
  - numpy<2
