# The linters and Doxygen, which ./dev lint and ./dev docs install under .dev/lint. They are pinned,
# since new versions give new warnings.
channels: [conda-forge, nodefaults]
dependencies:
  - clang-tools=22
  - clang-22  # For the compiler's own headers, such as stddef.h, which clang-tidy needs.
  - doxygen=1.18
  - mypy=2.3
  - ruff=0.16
  - shellcheck=0.11
