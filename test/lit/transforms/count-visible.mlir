// RUN: %{opt} %s --kiln-count-visible --canonicalize | FileCheck %s --implicit-check-not=visible_tiles

// Rows 256 to 383 see q - 200 < k <= q, which is [57, 384), and the first four columns.
// CHECK-LABEL: @window_and_sinks
// CHECK: "test.use"(%c331_i32, %c3_i32, %c57_i32, %c1000_i32)
kiln.kernel @window_and_sinks() schedule <> {
  %c3 = arith.constant 3 : i32
  %c4 = arith.constant 4 : i32
  %c200 = arith.constant 200 : i32
  %c256 = arith.constant 256 : i32
  %c1000 = arith.constant 1000 : i32
  %tiles = kiln.visible_tiles 128 rows at %c256 below %c1000, columns below %c1000 : <64> {
  ^bb0(%q: i32, %k: i32):
    %oldest = arith.subi %q, %c200 : i32
    %recent = arith.cmpi sgt, %k, %oldest : i32
    %sink = arith.cmpi slt, %k, %c4 : i32
    %kept = arith.ori %recent, %sink : i1
    %past = arith.cmpi sle, %k, %q : i32
    %sees = arith.andi %kept, %past : i1
    kiln.yield %sees : i1
  }
  %count = kiln.visible_count %tiles : <64>
  %last_sink = kiln.nth_visible %c3 of %tiles : <64>
  %first_recent = kiln.nth_visible %c4 of %tiles : <64>
  %past_the_end = kiln.nth_visible %count of %tiles : <64>
  "test.use"(%count, %last_sink, %first_recent, %past_the_end) : (i32, i32, i32, i32) -> ()
}

// The table is taken to hide nothing, and the rows stop at 300.
// CHECK-LABEL: @causal_and_table
// CHECK: "test.use"(%c300_i32)
kiln.kernel @causal_and_table(%shown: !kiln.tensor<?xi1>) schedule <> {
  %c256 = arith.constant 256 : i32
  %c300 = arith.constant 300 : i32
  %c1000 = arith.constant 1000 : i32
  %tiles = kiln.visible_tiles 128 rows at %c256 below %c300, columns below %c1000 : <64> {
  ^bb0(%q: i32, %k: i32):
    %is_shown = kiln.lookup %shown[%k] : <?xi1>[i32]
    %past = arith.cmpi sle, %k, %q : i32
    %sees = arith.andi %is_shown, %past : i1
    kiln.yield %sees : i1
  }
  %count = kiln.visible_count %tiles : <64>
  "test.use"(%count) : (i32) -> ()
}
