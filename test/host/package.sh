#!/usr/bin/env bash
# The installed package and its archive, moved, and the examples built against them.
. "$(dirname "$0")/common.sh"

cpack --config "$build/CPackConfig.cmake" -B packed >/dev/null
mkdir archive
tar -xf packed/kiln-*.tar.gz -C archive --strip-components=1
cmake --install "$build" --prefix "$work/first" >/dev/null
mv first installed
diff <(cd archive && find . | sort) <(cd installed && find . | sort)
if grep -rIF -e "$source" -e "$build" -e "$work" installed; then exit 1; fi

if toolchain_is_portable; then
  "$source/tools/check-portable" archive
  for phrase in 'LLVM Exceptions to the Apache 2.0 License' 'TERMS AND CONDITIONS FOR USE' \
    'Jean-loup Gailly' 'Meta Platforms' 'Yann Collet' 'Niels Lohmann' 'University of Cincinnati' \
    'Unicode, Inc.' "the Regents' three-clause BSD licence"; do
    says "$phrase" cat archive/share/doc/Kiln/THIRD_PARTY_NOTICES.txt
  done
fi

for library in archive/lib*/libkiln{,_runtime}.so; do
  readelf -d "$library" | grep -E 'NEEDED|PATH' >needed
  if grep -vE '\[(libstdc\+\+|libm|libgcc_s|libc|ld-linux[^.]*)\.so' needed; then exit 1; fi
  nm -DC --defined-only "$library" | cut -d' ' -f3- >exported
  if grep -vE '^((typeinfo|typeinfo name|vtable) for )?kiln(::|_)' exported; then exit 1; fi
  grep kiln_ exported | sort | diff - <(grep -ohE '\bkiln_\w+\(' "$source"/include/kiln/{kiln,allocator,routine_c,survey}.h | tr -d '(' | sort)
done
small=$(echo archive/lib*/libkiln_runtime.so)
(($(stat -c %s "$small") < 4000000))
if grep -qaE 'N4(llvm|mlir)|LLVM ERROR' "$small"; then exit 1; fi

build_example host_cpp -DCMAKE_PREFIX_PATH="$work/archive"
says passed host_cpp/build/develop
KILN_CACHE_DIR=$work/empty says passed host_cpp/build/deploy
says libkiln_runtime.so ldd host_cpp/build/deploy
if grep -F libkiln.so output; then exit 1; fi
LD_PRELOAD=$work/$small refuses 'has no compiler' host_cpp/build/develop

build_example host_c -DCMAKE_PREFIX_PATH="$work/installed"
says 'out[50] = 48.5' host_c/build/window

# The moved program finds the library beside it, and takes variants from both languages.
says "$work/installed/" ldd installed/bin/kiln
for variant in strided window; do
  says 'window=32' installed/bin/kiln show --variant $variant.variant --length 128
done

cmake --install "$build" --prefix "$work/wheel" --component python >/dev/null
diff -r wheel/kiln/include/kiln "$source/include/kiln"
[[ $(find wheel ! -type d ! -path '*/include/*' ! -name '*NOTICES.txt') == wheel/kiln/libkiln.so ]]
says 'no symbols' nm wheel/kiln/libkiln.so
