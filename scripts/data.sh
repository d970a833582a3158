# Part of ./dev: finds Fashion-MNIST, or unpacks Debian's package of it, which takes no root.
# shellcheck shell=bash disable=SC2154  # ./dev sets the variables that its parts share.

readonly DATA_PACKAGE=dataset-fashion-mnist
readonly INSTALLED_DATA=/usr/share/datasets/fashion-mnist
readonly NO_DATA="Could not get Debian's $DATA_PACKAGE. Put the four IDX files of Fashion-MNIST \
in a folder, and name it in CONVOY_MNIST_DATA."

data_dir=$state_dir/fashion-mnist

have_data() { [[ -n ${CONVOY_MNIST_DATA:-} ]]; }

# Exports CONVOY_MNIST_DATA if there is a copy on this machine.
locate_data() {
  local folder
  for folder in "$INSTALLED_DATA" "$data_dir"; do
    if ! have_data && [[ -f $folder/train-images-idx3-ubyte.gz ]]; then
      export CONVOY_MNIST_DATA=$folder
    fi
  done
}

# Downloads the package into the working directory.
download_data_package() {
  local apt=(apt-get -qq -o "APT::Sandbox::User=$(id -un)")
  "${apt[@]}" download "$DATA_PACKAGE" 2>/dev/null && return
  # The system's package lists are missing or stale, and only root may update them.
  mkdir -p lists/partial cache
  apt+=(-o "Dir::State::Lists=$PWD/lists" -o "Dir::Cache=$PWD/cache")
  "${apt[@]}" update && "${apt[@]}" download "$DATA_PACKAGE"
}

# Succeeds even if the data cannot be had: the caller decides whether that matters.
fetch_data() {
  [[ ! -d $data_dir ]] && have apt-get || return 0
  say "Downloading Fashion-MNIST into $data_dir."
  local scratch=$state_dir/download
  rm -rf "$scratch"
  mkdir "$scratch"
  if (cd "$scratch" && download_data_package && dpkg-deb --extract ./*.deb .); then
    mv "$scratch$INSTALLED_DATA" "$data_dir"
  fi
  rm -rf "$scratch"
}

set_up_data() {
  locate_data
  have_data && return
  locked data fetch_data
  locate_data
}

set_up_data_or_go_on() {
  set_up_data
  have_data || say "$NO_DATA Going on without it."
}
