# Part of ./dev: generates the API reference from the public headers. Its settings are in docs/api/.
# shellcheck shell=bash disable=SC2154  # ./dev sets the variables that its parts share.

# Starts from an empty folder, because Doxygen never deletes the page of a class that is gone.
run_doxygen() {
  rm -rf build/docs
  mkdir -p build/docs
  doxygen docs/api/Doxyfile || fail "Doxygen could not make the API reference; its reason is above."
}

command_docs() {
  (($# == 0)) || usage_error "docs takes no arguments."
  cd "$root" || exit
  locked lint make_environment "$lint_dir" environment-lint.yml
  PATH=$lint_dir/bin:$PATH
  locked docs run_doxygen
  echo "$root/build/docs/index.html"
}
