// RUN: %{opt} %s --kiln-expand-masks --canonicalize --kiln-separate-masks | FileCheck %s

!tile = !kiln.tile<64x64xf32>

// The first branch needs no scores, and also hides the columns past the end.
// CHECK-LABEL: @documents
// CHECK:      %[[SCORES:.*]] = "test.value"
// CHECK:      %[[VISIBLE:.*]] = scf.if %[[PARTIAL:.*]] -> (!kiln.tile<64x64xi1>)
// CHECK-NOT:    %[[SCORES]]
// CHECK:        kiln.column_window
// CHECK:        kiln.lookup
// CHECK:      } else {
// CHECK:          kiln.yield %true
// CHECK:      scf.if %[[PARTIAL]] -> (!kiln.tile<64x64xf32>)
// CHECK-NEXT:   kiln.map(%[[SCORES]], %[[VISIBLE]])
// CHECK-NOT:  scf.if
kiln.kernel @documents(%doc: !kiln.tensor<?xi32>, %n: i32, %fill: f32) schedule <early_masks = 2> {
  %s = "test.value"() : () -> !tile
  %row, %column, %partial = "test.values"() : () -> (i32, i32, i1)
  %masked = kiln.mask %s at [%row, %column] below %n if %partial fill %fill : !tile {
  ^bb0(%q: i32, %k: i32):
    %of_q = kiln.lookup %doc[%q] : <?xi32>[i32]
    %of_k = kiln.lookup %doc[%k] : <?xi32>[i32]
    %sees = arith.cmpi eq, %of_q, %of_k : i32
    kiln.yield %sees : i1
  }
  "test.use"(%masked) : (!tile) -> ()
}

// A window is in bits already.
// CHECK-LABEL: @causal
// CHECK:     scf.if {{.*}} -> (!kiln.tile<64x64xf32>)
// CHECK-NOT: scf.if
kiln.kernel @causal(%n: i32, %fill: f32) schedule <early_masks = 2> {
  %s = "test.value"() : () -> !tile
  %row, %column, %partial = "test.values"() : () -> (i32, i32, i1)
  %masked = kiln.mask %s at [%row, %column] below %n if %partial fill %fill : !tile {
  ^bb0(%q: i32, %k: i32):
    %sees = arith.cmpi sle, %k, %q : i32
    kiln.yield %sees : i1
  }
  "test.use"(%masked) : (!tile) -> ()
}
