#!/usr/bin/env bash
# The compiler's launcher in a unity build: compile-batch.sh LINKER [LAUNCHER] COMPILER ARGUMENT...
# Files may have the same file-local names, so a batch that fails is halved until its parts compile.
# Only what is wrong with a file on its own fails the build.
set -euo pipefail

linker=$1
shift
[[ ${*: -1} == */Unity/unity_*.cxx ]] || exec "$@"

command=()
depfile=/dev/null
while (($#)); do
  case $1 in
    -c) batch=$2 && shift ;;
    -o) object=$2 && shift ;;
    -MF) depfile=$2 && shift ;;
    *) command+=("$1") ;;
  esac
  shift
done

parts=()

# compile STEM INCLUDE... adds the objects of these #include lines to $parts.
compile() {
  local stem=$1 half=$((($# - 1) / 2)) messages
  printf '%s\n' "${@:2}" >"$stem.cxx"
  touch --reference="$batch" "$stem.cxx"  # Or it would count as changed since the build.
  if messages=$("${command[@]}" -MF "$stem.d" -o "$stem.o" -c "$stem.cxx" 2>&1); then
    [[ -z $messages ]] || printf '%s\n' "$messages" >&2
    parts+=("$stem")
  elif ((half == 0)); then
    printf '%s\n' "$messages" >&2
    exit 1
  else
    echo "Halving $(($# - 1)) files, for $(sed -n '/ error:/{s///p;q}' <<<"$messages")" >&2
    compile "$stem.1" "${@:2:half}"
    compile "$stem.2" "${@:half+2}"
  fi
}

mapfile -t includes < <(grep '^#include' "$batch")
compile "$object.part" "${includes[@]}"
cat "${parts[@]/%/.d}" >"$depfile"
if ((${#parts[@]} == 1)); then
  mv "${parts[0]}.o" "$object"
else
  "$linker" -r -o "$object" "${parts[@]/%/.o}"
fi
