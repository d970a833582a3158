#!/usr/bin/env bash
# Checks which program ./dev train starts. A copy of it runs with stand-ins for the toolchain, and
# with an apt-get that fails as it does without a network.
set -euo pipefail

source_dir=$1
if [[ -d /usr/share/datasets/fashion-mnist ]]; then
  echo "Skipped: Fashion-MNIST is installed, so ./dev train never falls back."
  exit 0
fi

clone=$(realpath "$(mktemp -d)")
trap 'rm -rf "$clone"' EXIT
cp -r "$source_dir"/{dev,scripts,CMakePresets.json} "$clone"
cat >>"$clone/scripts/toolchain.sh" <<'STAND_INS'
set_up_toolchain() { :; }
toolchain_recipe() { :; }
cmake() { mkdir -p "$build_dir" && echo "cmake $*"; }
apt-get() { return 100; }
STAND_INS
mkdir "$clone/bin"
ln -s "$(type -P echo)" "$clone/bin/mpirun"

train() {
  output=$(env -u CONVOY_MNIST_DATA -u CONVOY_PRESET CONVOY_TOOLCHAIN=debian \
    PATH="$clone/bin:$PATH" "$clone/dev" train "$@" 2>&1) || expect "an exit code of 0"
}

expect() {
  [[ $output == *"$1"* ]] && return
  printf 'Expected "%s" in:\n%s\n' "$1" "$output"
  exit 1
}

train --model mlp --steps 3
expect "Falling back to convoy-lm"
expect "ignoring --model=mlp"
expect "--target convoy-lm"
expect "/bin/convoy-lm --steps 3"

train --model mlp --data mine
expect "/bin/convoy-mnist --model=mlp --data mine"

mkdir "$clone/.dev/fashion-mnist"
touch "$clone/.dev/fashion-mnist/train-images-idx3-ubyte.gz"
train --model mlp --steps 3
expect "/bin/convoy-mnist --model=mlp --steps 3"
