#!/usr/bin/env bash
# The `kiln` program with saved variants, exported files and the cache.
. "$(dirname "$0")/common.sh"
kiln=$build/bin/kiln
variant=$source/test/host/data/version1.variant

# A saved variant in every command. With one document, it is a band.
says 'invented  --bind doc=2x70:runs --bind window=18' "$kiln" run --variant "$variant" -l 70 -d 64
says .entry "$kiln" compile --variant "$variant" --mask causal --score softcap -d 64
printf '%s,\r\n' 7 7 7 >ids.csv
show=("$kiln" show -l 512 --tile-q 32 --tile-k 32)
for ids in 1x1:0 1x3:ids.csv; do
  diff <("${show[@]}" --mask band:left=99,right=99) \
    <("${show[@]}" --variant "$variant" --bind window=100 --bind doc=$ids --bind bias=1x1:0)
done
show+=(--variant "$variant")
refuses 'it has doc window bias' "${show[@]}" --bind width=3
refuses 'table of rank 2' "${show[@]}" --bind doc=5
refuses "'ids.csv' has 3" "${show[@]}" --bind doc=1x4:ids.csv
refuses "is an integer" "${show[@]}" --bind window=1.5
refuses 'not a saved variant' "$kiln" show --variant ids.csv

"$kiln" export --variant "$variant" --dim 64 --dtype f16,bf16 --target sm90 -o new.kiln
"$kiln" export --dim 64 --q-len 1 --page-size 16 --also append,merge,quantize,cascade --rotary f32 -o serving.kiln
for name in 'append from bf16 to bf16, values, pages, rotary in f32' 'rotate_queries from bf16' \
  'merge in bf16, lse' 'quantize from bf16, dim 64' 'cascade, a prefix with k_lengths, k_lengths: forward'; do
  grep -qF "\"name\":\"$name" serving.kiln
done
refuses "'sm75'" "$kiln" export --target sm90,sm75 -o other.kiln
KILN_TARGET=sm75 refuses "KILN_TARGET is 'sm75'" "$kiln" export -o other.kiln
KILN_TARGET=sm75 refuses "KILN_TARGET is 'sm75'" "$kiln" run --load new.kiln

# One file for several targets, and GPUs of several kinds over the mock driver.
"$kiln" export --dim 64 --target sm86,sm90 -o two.kiln
mocked() { LD_LIBRARY_PATH=$build/mock "$kiln" "$@"; }
small=(--heads 1 -l 70 -d 64)
says 'Mock RTX 5090, target sm86' mocked run --device cuda:5 "${small[@]}"
says passed mocked run --device cuda:2 "${small[@]}" --load two.kiln
says TFLOP/s mocked run --device cuda:3 "${small[@]}" --load two.kiln
refuses 'no kernels for sm80' mocked run --device cuda:2 "${small[@]}" --load new.kiln
refuses 'no kernels for sm80' "$kiln" run --target sm80 "${small[@]}" --load two.kiln
refuses 'Mock V100' mocked run --device cuda:6
says '.target sm_100f' mocked compile --target sm100 -d 64

# Tuning. What is kept is used by later processes, unless it no longer fits or a schedule is given.
export KILN_TUNING_FILE=$work/new/tuning
tuned=(--heads 1 -l 130 -d 16 --mask causal)
says 'not kept' "$kiln" tune --device emulator --trials 2 --backward "${tuned[@]}"
test ! -e "$KILN_TUNING_FILE"
says 'kept in the tuning file' mocked tune --device cuda:2 --trials 3 "${tuned[@]}"
test "$(grep -c ' ms, ' output)" = 3
grep -qx "sm80 [0-9a-f]* forward,bf16,dim=16,v_dim=16,group=1 $(sed -n 's/^best *//p' output)" "$KILN_TUNING_FILE"
cp "$source/test/host/data/version1.tuning" "$KILN_TUNING_FILE"
traced=("$kiln" compile --target sm90 --stage sequential "${tuned[@]}")
says 'tile<256x48xf32>' "${traced[@]}"
says 'tile<128x32xf32>' "${traced[@]}" --backward
says 'tile<256x64xf32>' "${traced[@]}" --schedule lag=1
# As people edit it: a byte order mark, comments, spaces, Windows' line ends and no last one.
typed=$'\xef\xbb\xbf# Mine\r\n\r\n'$(sed 's/,/, /g; s/$/ # kept\r/' "$KILN_TUNING_FILE")
printf %s "$typed" >typed
KILN_TUNING_FILE=typed says 'tile<256x48xf32>' "${traced[@]}"
test "$(grep -c 'kiln: ' output)" = 0
KILN_TUNING_FILE=typed says 'kept in the tuning file' mocked tune --device cuda:2 --trials 2 "${tuned[@]}"
test "$(head -n -1 typed)" = "$typed"
sed -i '4i tuned on my laptop' typed
KILN_TUNING_FILE=typed says 'typed:4: ignoring this line' "${traced[@]}"
grep -q 'tile<256x48xf32>' output
sed -i 's/tile_n=48/tile_n=256/' "$KILN_TUNING_FILE"
says 'tile<192x256xf32>' "${traced[@]}"
sed -i 's/tile_n=256/&,consumers=4/' "$KILN_TUNING_FILE"
says 'tune it again' "${traced[@]}"
grep -q 'tile<256x64xf32>' output
echo 'kiln tuning 2' >"$KILN_TUNING_FILE"
says 'using the default schedules' "${traced[@]}"
refuses 'has version 2' mocked tune --device cuda:2 "${tuned[@]}"
KILN_TUNING_FILE=ids.csv refuses 'ids.csv:1: this is not a line' mocked tune --device cuda:2 "${tuned[@]}"
KILN_TUNING_FILE=ids.csv/tuning refuses 'cannot write' mocked tune --device cuda:2 "${tuned[@]}"
rm "$KILN_TUNING_FILE"

# Blackwell's list has every case. On the mock B200, none can finish in time.
says '19 passed, 0 failed' "$kiln" selftest --device emulator --target sm100
grep -q '^sm100  --schedule tile_m=512,pair=1 *passed, error 0\... of the limit$' output
refuses '0 passed, 35 failed' mocked selftest --device cuda:4 --timeout 0.001
grep -q '^sm80   -d 128 *FAILED: not finished after 0.001 s' output
grep -qF '$ kiln run --device cuda:4 --target sm100 -d 128' output
KILN_CACHE_DIR=$work/empty KILN_NO_COMPILE=1 refuses forbids "$kiln" selftest --device emulator
refuses 'choose from sm80, sm86' mocked selftest --device cuda:2 --target sm100

says .kernel "$kiln" cache
says removed "$kiln" cache clear
says '0 entries' "$kiln" cache list

export KILN_NO_COMPILE=1
refuses 'KILN_NO_COMPILE forbids' "$kiln" run --variant "$variant" -l 70 -d 64
says 'from the exported file' "$kiln" run --load new.kiln -l 70 -d 64 --dtype f16
refuses 'has no kernel for this call' "$kiln" run --load new.kiln -l 70 -d 128

# Files that Kiln 0.1 wrote. Never write them again: every later release must run these very bytes.
cmake -E tar xf "$source/test/host/data/version1.tar.xz"
run_old() { says passed "$kiln" run --q-len 70 --k-len 90 --load "$@"; }
run_old plain.kiln -d 64 --dtype f16
run_old plain.kiln -d 64 --dtype f16 --backward
options=(--kv-heads 1 --sinks --dropout 0.25)
for file_and_dim in 'fused.kiln -d 128' 'deterministic.kiln -d 64'; do
  read -ra file <<<"$file_and_dim"
  run_old "${file[@]}" "${options[@]}"
  run_old "${file[@]}" "${options[@]}" --backward --dlse --table-gradients
done
cmake -E tar xf "$source/test/host/data/version1_serving.tar.xz"
run_old packed.kiln -d 64 --packed --batch 2 --backward
run_old paged.kiln -d 64 --kv-heads 1 --page-size 16 --kv-dtype e4m3
run_old e4m3.kiln -d 64 --dtype e4m3

# The same goes for those that Kiln 0.2 wrote.
cmake -E tar xf "$source/test/host/data/version2.tar.xz"
run_old trained.kiln -d 64 --dtype f16
run_old trained.kiln -d 64 --dtype f16 --backward
run_old listed.kiln -d 64 --top 16 --backward
says passed "$kiln" run --load step.kiln --q-len 2 --k-len 900 -d 64 --batch 3 --heads 4 --kv-heads 1 \
  --packed --page-size 16
says 'out [70, 64] from 13 to 13' "$kiln" run chain.kiln -l 70 --bind x=70x64:2 --bind y=70x64:1 \
  --bind factor=3
KILN_NO_COMPILE=0 says passed "$kiln" run --variant "$source/test/host/data/version2.variant" -l 70 -d 64
