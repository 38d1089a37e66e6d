#!/usr/bin/env bash
# Users' own kernels in the `kiln` program, and in C over the small library.
. "$(dirname "$0")/common.sh"
kiln=$build/bin/kiln
file=$source/test/python/own_kernels.cpp
chain=("$file" --routine chain)
mocked() { LD_LIBRARY_PATH=$build/mock "$kiln" "$@"; }

says 'invented  --bind y=70x64:random' "$kiln" run "${chain[@]}" --bind x=70x64:2 --bind factor=0
says 'out [70, 64] from 13 to 13' "$kiln" run "${chain[@]}" -l 70 --bind x=70x64:2 --bind y=70x64:1 \
  --bind factor=3
refuses 'NaN, or were never written' "$kiln" run "${chain[@]}" -l 8 --bind factor=nan
says 'output    dx [8, 64]' "$kiln" run "$file" --routine trained --backward -l 8
refuses 'has no backward' "$kiln" run "${chain[@]}" --backward
refuses 'excludes --mask' "$kiln" run "${chain[@]}" --mask causal
refuses 'it has x y factor' "$kiln" run "${chain[@]}" --bind z=1

compile=("$kiln" compile "${chain[@]}" --target sm90)
says kiln_combines_entry "${compile[@]}" --kernel 1
says 'outer_stages = 3' "${compile[@]}" --stage sequential --schedule 'outer_stages=1; squares: outer_stages=3'
says 'combines for sm90' "${compile[@]}" --report --schedule consumers=1
grep -q 'threads    256' output
says 'up to 232 for each consumer thread, and 40' "$kiln" compile --gemm 256,256,256 --target sm90 \
  --schedule consumers=2,producer_registers=40 --report
refuses 'there is no kernel 2' "${compile[@]}" --kernel 2

says "squares:consumers=1'" mocked tune "$file" --routine squares --device cuda:0 -l 8 --trials 3
grep -q '^best ' output

"$kiln" export "${chain[@]}" --target sm86,sm90 -o chain.kiln
export KILN_NO_COMPILE=1
for gpu in 0 2; do
  says speed mocked run chain.kiln -l 8 --device cuda:$gpu
done
refuses 'no kernels for sm100, only for sm86 sm90' "$kiln" run chain.kiln -l 8 --target sm100
refuses "holds the routine 'chain'" "$kiln" run --load chain.kiln

gcc -std=c11 -Wall -Wpedantic -Werror -I"$source/include" "$source/test/host/routine.c" \
  -L"$build/lib" -lkiln_runtime -Wl,-rpath,"$build/lib" -o routine
says '2 x 3^2 + 1 = 19' ./routine chain.kiln
for words in "'out' is not bound" "'y' has dtype bf16 but is bound to a tensor of f16" \
  "no parameter 'z'; it has x, y, out, factor" "'x' is bound twice"; do
  grep -qF "$words" output
done
