// RUN: %{opt} %s --kiln-fold-divisions --canonicalize --cse | FileCheck %s

// The tile starts at a multiple of 64, and has 64 columns.

// CHECK-LABEL: @blocks_and_digits
// CHECK:      %[[COLUMN:.*]] = kiln.index column
// CHECK:      %[[J:.*]] = arith.extsi %[[COLUMN]]
// CHECK-NOT:  kiln.floor_div
// CHECK:      %[[DIGIT:.*]] = kiln.floor_div %[[J]], %c8_i64
// CHECK-NOT:  kiln.floor_
// CHECK:      %[[KEPT:.*]] = kiln.floor_div %{{.*}}, %c48_i64
// CHECK-NEXT: kiln.lookup %arg0[%{{.*}}, %[[DIGIT]], %[[KEPT]]]
kiln.kernel @blocks_and_digits(%t: !kiln.tensor<?x?x?xf32>) schedule <fold_divisions = 1> {
  %c8 = arith.constant 8 : i64
  %c48 = arith.constant 48 : i64
  %c64 = arith.constant 64 : i64
  %count = kiln.extent %t[0] : <?x?x?xf32>
  %tile = arith.extsi %count : i32 to i64
  %first = arith.muli %tile, %c64 : i64
  %read = kiln.map() : () -> !kiln.tile<128x64xf32> {
    %column = kiln.index column
    %j = arith.extsi %column : i32 to i64
    %k = arith.addi %first, %j : i64
    %block = kiln.floor_div %k, %c64 : i64
    %line = kiln.floor_div %k, %c8 : i64
    %digit = kiln.floor_mod %line, %c8 : i64
    // A multiple of 48 may fall within the tile.
    %kept = kiln.floor_div %k, %c48 : i64
    %element = kiln.lookup %t[%block, %digit, %kept] : <?x?x?xf32>[i64, i64, i64]
    kiln.yield %element : f32
  }
  "test.use"(%read) : (!kiln.tile<128x64xf32>) -> ()
}
