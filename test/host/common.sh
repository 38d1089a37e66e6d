# Sourced by each test here, which takes Kiln's source and build folders and works in a new one.
set -euo pipefail
source=$(realpath "$1")
build=$(realpath "$2")
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
trap 'echo "failed at line $LINENO: $BASH_COMMAND" >&2' ERR
cd "$work"
export KILN_CACHE_DIR=$work/cache

# says TEXT COMMAND...: the command succeeds, and prints the text.
says() {
  "${@:2}" >output 2>&1 && grep -qF -- "$1" output || { cat output; return 1; }
}

# refuses TEXT COMMAND...: the command exits with 1, and prints the text.
refuses() {
  local status=0
  "${@:2}" >output 2>&1 || status=$?
  ((status == 1)) && grep -qF -- "$1" output || { cat output; return 1; }
}

# Only Debian 12's toolchain, and conda-forge's as tools/toolchain pins it, promise portable binaries.
toolchain_is_portable() {
  [[ -d $source/build/toolchain ]] || grep -qsx VERSION_CODENAME=bookworm /etc/os-release ||
    ! echo 'skipped: the checks of portability, which this toolchain does not promise'
}

# build_example NAME [OPTION...]: copies it out of the checkout, and builds it with GCC in NAME/build.
build_example() {
  cp -r "$source/examples/$1" .
  CC=gcc CXX=g++ CFLAGS='-Wall -Wextra -Wpedantic -Werror' CXXFLAGS='-Wall -Wextra -Werror' \
    cmake -GNinja --log-level=WARNING -S "$1" -B "$1/build" "${@:2}"
  cmake --build "$1/build"
}
