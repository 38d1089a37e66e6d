#!/usr/bin/env bash
# What a user is told when the toolchain is missing, or has built something that is not portable.
. "$(dirname "$0")/common.sh"

# An LLVM of another version, and one without MLIR, are passed over.
mkdir -p llvm/bin llvm/lib/cmake/mlir
for answer in "21.1.8 $work/llvm" "22.1.0 $work"; do
  printf '#!/bin/sh\nprintf "%%s\\n" %s\n' "$answer" >llvm/bin/llvm-config
  chmod +x llvm/bin/llvm-config
  refuses 'Cannot find LLVM 22 with MLIR' \
    cmake -DCMAKE_PROGRAM_PATH="$work/llvm/bin" -DCMAKE_FIND_USE_SYSTEM_ENVIRONMENT_PATH=OFF \
    -DCMAKE_FIND_USE_CMAKE_ENVIRONMENT_PATH=OFF -P "$source/cmake/Toolchain.cmake"
  grep -q 'conda create .* mlir=22 ' output
  grep -q 'apt-get install .* libmlir-22-dev ' output
done

# This library stands for a newer glibc, so that the test does not depend on the machine's.
mkdir -p packed
echo 'GLIBC_2.35 { too_new; };' >versions
gcc -shared -o libnewer.so -Wl,--version-script=versions -xc - <<<'void too_new(void) {}'
gcc -shared -o packed/libuser.so -xc - -L. -lnewer -Wl,-rpath,/elsewhere \
  <<<'void too_new(void); void use(void) { too_new(); }'
for fault in 'needs GLIBC_2.35 for too_new' 'needs libnewer.so' /elsewhere 'has no notices'; do
  refuses "$fault" "$source/tools/check-portable" packed
done

llvm=$("$(grep -oP 'KILN_LLVM_CONFIG:\w+=\K.*' "$build/CMakeCache.txt")" --prefix)
says 'warning: no notice was found for Newer' \
  "$source/cmake/collect-notices" packed/THIRD_PARTY_NOTICES.txt "$llvm" "Newer=$work/libnewer.so"
refuses 'no notice was found for Newer' "$source/tools/check-portable" packed
