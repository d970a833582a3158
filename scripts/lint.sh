# Part of ./dev: the linters. All of them run, whichever fail.
# shellcheck shell=bash disable=SC2154  # ./dev sets the variables that its parts share.

lint_dir=$state_dir/lint

# Prints the project's files, committed or not, that match one of the patterns, each ended by NUL.
project_files() {
  local file
  git ls-files -z --cached --others --exclude-standard -- "$@" | while read -rd '' file; do
    [[ ! -f $file ]] || printf '%s\0' "$file"
  done
}

# clang-tidy needs the compile commands and the headers that the build generates, but no object files.
prepare_clang_tidy() {
  configure
  ninja -C "$build_dir" -t targets all | sed -n 's/^\([^/].*\.h\): CUSTOM_COMMAND$/\1/p' |
    xargs --no-run-if-empty ninja -C "$build_dir" --quiet
}

clang_tidy() { python3 scripts/clang_tidy.py --build "$build_dir" --jobs "$(cores)" "$@"; }

# check COMMAND... -- FILE... runs a linter if it has any files, and notes a failure in $failed.
check() {
  [[ ${*: -1} != -- ]] || return 0
  say "Running $1."
  "$@" || failed+=("$1")
}

command_lint() {
  local fix=false file paths=() cxx=() python=() shell=() failed=()
  for file; do
    if [[ $file == --fix ]]; then
      fix=true
    else
      [[ -e $file ]] || usage_error "Cannot lint '$file': no such file or folder."
      paths+=("$(realpath -- "$file")")
    fi
  done

  cd "$root" || exit
  git rev-parse --git-dir >/dev/null || fail "lint takes its list of files from a git clone."
  while read -rd '' file; do
    case $file in
      *.cc | *.h | *.cu) cxx+=("$file") ;;
      *.py) python+=("$file") ;;
      *.sh | dev | .ci/run) shell+=("$file") ;;
    esac
  done < <(project_files "${paths[@]}")

  set_up_toolchain
  locked lint make_environment "$lint_dir" environment-lint.yml
  PATH=$lint_dir/bin:$PATH

  if $fix; then
    check clang-format -i -- "${cxx[@]}"
    check ruff format --quiet -- "${python[@]}"
  fi
  check clang-format --dry-run --Werror -- "${cxx[@]}"
  check shellcheck -- "${shell[@]}"
  check ruff format --check --quiet -- "${python[@]}"
  check ruff check --quiet -- "${python[@]}"
  check mypy -- "${python[@]}"
  if ((${#cxx[@]})); then
    locked "$build_lock" prepare_clang_tidy
    check clang_tidy -- "${cxx[@]}"
  fi
  ((${#failed[@]} == 0)) || fail "Findings from: ${failed[*]}. --fix mends those of layout."
  say "No findings."
}
