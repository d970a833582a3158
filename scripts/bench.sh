# Part of ./dev: gets what the chosen benchmarks need, and runs them.
# shellcheck shell=bash disable=SC2154  # ./dev sets the variables that its parts share.

# Leaves out the programs that this configuration lacks. Their benchmarks say that they skipped.
build_benchmarks() {
  local program programs=()
  configure
  ninja -C "$build_dir" --quiet build.ninja # So that the list of targets is current.
  for program; do
    ! ninja -C "$build_dir" -t query "$program" &>/dev/null || programs+=("$program")
  done
  ((${#programs[@]} == 0)) || build_targets "${programs[@]}"
}

set_up_peer() {
  locked "$1" make_environment "$state_dir/$1" "benchmarks/environment-$1.yml" ||
    say "Going on without $1."
}

command_bench() {
  local needs kind name programs=()
  set_up_toolchain
  have python3 || fail "The benchmarks take Python 3.11 or later. Install python3."
  cd "$root" || exit
  [[ " $* " != *" --help "* && " $* " != *" -h "* ]] || exec python3 -m benchmarks --help
  needs=$(python3 -m benchmarks --needs "$@")
  while read -r kind name; do
    case $kind in
      peer) set_up_peer "$name" ;;
      program) programs+=("$name") ;;
    esac
  done <<<"$needs"
  if ((${#programs[@]})); then
    set_up_data_or_go_on
    locked "$build_lock" build_benchmarks "${programs[@]}"
  fi
  exec python3 -m benchmarks "$@"
}
