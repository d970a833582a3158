# The linters, which ./dev lint installs under .dev/lint. Pinned, since new versions find new things.
channels: [conda-forge, nodefaults]
dependencies:
  - clang-tools=22
  - clang-22  # For the compiler's own headers, such as stddef.h, which clang-tidy needs.
  - mypy=2.3
  - ruff=0.16
  - shellcheck=0.11
