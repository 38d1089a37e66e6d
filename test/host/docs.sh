#!/usr/bin/env bash
# Compiles each block of C and C++ in the docs with GCC, as the body of a function. The gallery is
# printed by compiled code, and the end-to-end tests run the tutorial.
. "$(dirname "$0")/common.sh"

pages=("$source/README.md")
for page in "$source"/docs/{,*/}*.md; do
  [[ $page == */gallery.md || $page == */tutorial.md ]] || pages+=("$page")
done

# compile LANGUAGE COMPILER...
compile() {
  awk -v fence="\`\`\`$1" '
    $0 == fence { printf "BLOCK(%d)\n#line %d \"%s\"\n", ++count, FNR + 1, FILENAME; inside = 1; next }
    inside && $0 == "```" { print "END_BLOCK"; inside = 0 }
    inside { print }
    END { exit count == 0 }' "${pages[@]}" >"blocks.$1"
  { grep '^#include' "blocks.$1" || true; } >includes.h
  "${@:2}" -Wall -Wpedantic -Werror -Wno-unused -fsyntax-only -I"$source/include" \
    -include includes.h -include "$source/test/host/docs_context.h" "blocks.$1"
}
compile c gcc -std=c99
compile cpp g++ -std=c++20
