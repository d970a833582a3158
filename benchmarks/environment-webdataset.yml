# The peer of the WebDataset reader, which ./dev bench installs under .dev/webdataset.
channels: [conda-forge, nodefaults]
dependencies:
  - webdataset=1.0
  - pillow
  - pytorch=*=cpu*  # webdataset asks for it.
