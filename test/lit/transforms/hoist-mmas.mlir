// RUN: %{opt} %s --kiln-hoist-mmas | FileCheck %s

!tile = !kiln.tile<64x64xf16>
!acc = !kiln.tile<64x64xf32>

// Attention's backward pass, in the order in which it is traced.
// CHECK-LABEL: @five_products
// CHECK:      ^bb0
// CHECK-NEXT: %[[Q:.*]] = "test.load_q"
// CHECK-NEXT: %[[S:.*]] = kiln.mma %{{.*}}, %[[Q]] :
// CHECK-NEXT: %[[DO:.*]] = "test.load_do"
// CHECK-NEXT: kiln.mma %{{.*}}, %[[DO]] :
// CHECK-NEXT: %[[P:.*]] = "test.exp"(%[[S]])
// CHECK-NEXT: kiln.mma %[[P]], %[[DO]] plus
// CHECK-NEXT: %[[DS:.*]] = "test.multiply"
// CHECK-NEXT: %[[DQ:.*]] = kiln.mma %[[DS]] transposed
// CHECK-NEXT: kiln.mma %[[DS]], %[[Q]] plus
// CHECK-NEXT: "test.store"(%[[DQ]])
kiln.kernel @five_products() schedule <early_mmas = 1> {
  %tiles, %k, %zero = "test.values"() : () -> (!kiln.tiles<64>, !tile, !acc)
  %sums:2 = kiln.tile_loop %tiles : <64> carrying(%zero, %zero) : !acc, !acc {
  ^bb0(%column: i32, %partial: i1, %dk: !acc, %dv: !acc):
    %q = "test.load_q"() : () -> !tile
    %s = kiln.mma %k, %q : !tile, !tile -> !acc
    %p = "test.exp"(%s) : (!acc) -> !tile
    %do = "test.load_do"() : () -> !tile
    %dp = kiln.mma %k, %do : !tile, !tile -> !acc
    %ds = "test.multiply"(%p, %dp) : (!tile, !acc) -> !tile
    %dq = kiln.mma %ds transposed, %k : !tile, !tile -> !acc
    "test.store"(%dq) : (!acc) -> ()
    %next_dk = kiln.mma %ds, %q plus %dk : !tile, !tile -> !acc
    %next_dv = kiln.mma %p, %do plus %dv : !tile, !tile -> !acc
    kiln.yield %next_dk, %next_dv : !acc, !acc
  }
}

// In waves, all the operands of the last three come first. The vector is read before any MMA.
// CHECK-LABEL: @waves
// CHECK:      kiln.read
// CHECK:      kiln.mma
// CHECK:      kiln.mma
// CHECK-NEXT: "test.exp"
// CHECK-NEXT: "test.multiply"
// CHECK-NEXT: kiln.mma
// CHECK-NEXT: kiln.mma
// CHECK-NEXT: kiln.mma
// CHECK-NEXT: "test.store"
kiln.kernel @waves() schedule <early_mmas = 2, early_reads = 1> {
  %tiles, %k, %zero, %staged = "test.values"()
      : () -> (!kiln.tiles<64>, !tile, !acc, !kiln.tile<1x64xf32, #kiln.shared<swizzle = 0>>)
  %sums:2 = kiln.tile_loop %tiles : <64> carrying(%zero, %zero) : !acc, !acc {
  ^bb0(%column: i32, %partial: i1, %dk: !acc, %dv: !acc):
    %s = kiln.mma %k, %k : !tile, !tile -> !acc
    %lse = kiln.read %staged : !kiln.tile<1x64xf32, #kiln.shared<swizzle = 0>> -> !kiln.tile<1x64xf32>
    %p = "test.exp"(%s, %lse) : (!acc, !kiln.tile<1x64xf32>) -> !tile
    %dp = kiln.mma %k, %k transposed : !tile, !tile -> !acc
    %ds = "test.multiply"(%p, %dp) : (!tile, !acc) -> !tile
    %dq = kiln.mma %ds transposed, %k : !tile, !tile -> !acc
    "test.store"(%dq) : (!acc) -> ()
    %next_dk = kiln.mma %ds, %k plus %dk : !tile, !tile -> !acc
    %next_dv = kiln.mma %p, %k plus %dv : !tile, !tile -> !acc
    kiln.yield %next_dk, %next_dv : !acc, !acc
  }
}

// The traced order puts the stored product first. sm80 has no other chance to start the store early.
// CHECK-LABEL: @stores_first
// CHECK:      %[[S:.*]] = kiln.mma
// CHECK-NEXT: kiln.mma
// CHECK-NEXT: "test.exp"
// CHECK-NEXT: %[[DS:.*]] = "test.multiply"
// CHECK-NEXT: %[[DQ:.*]] = kiln.mma %[[DS]] transposed
// CHECK-NEXT: kiln.store %[[DQ]]
// CHECK-NEXT: kiln.mma %[[DS]]
// CHECK-NEXT: kiln.mma
kiln.kernel @stores_first(%sums: !kiln.tensor<?x64xf32>, %i: i32)
    schedule <sm = 80, early_mmas = 3> {
  %tiles, %k, %zero = "test.values"() : () -> (!kiln.tiles<64>, !tile, !acc)
  %results:2 = kiln.tile_loop %tiles : <64> carrying(%zero, %zero) : !acc, !acc {
  ^bb0(%column: i32, %partial: i1, %dk: !acc, %dv: !acc):
    %s = kiln.mma %k, %k : !tile, !tile -> !acc
    %p = "test.exp"(%s) : (!acc) -> !tile
    %dp = kiln.mma %k, %k transposed : !tile, !tile -> !acc
    %ds = "test.multiply"(%p, %dp) : (!tile, !acc) -> !tile
    %dq = kiln.mma %ds transposed, %k : !tile, !tile -> !acc
    kiln.store %dq, %sums[%i, %i] : !acc, <?x64xf32>
    %next_dk = kiln.mma %ds, %k plus %dk : !tile, !tile -> !acc
    %next_dv = kiln.mma %p, %k plus %dv : !tile, !tile -> !acc
    kiln.yield %next_dk, %next_dv : !acc, !acc
  }
}

// An inner loop may store, so nothing moves past one.
// CHECK-LABEL: @outer_loop
// CHECK: kiln.tile_loop
// CHECK:   kiln.tile_loop
// CHECK:   kiln.mma
kiln.kernel @outer_loop() schedule <early_mmas = 1> {
  %tiles, %a = "test.values"() : () -> (!kiln.tiles<64>, !tile)
  kiln.tile_loop %tiles : <64> {
  ^bb0(%outer: i32, %outer_partial: i1):
    kiln.tile_loop %tiles : <64> {
    ^bb0(%inner: i32, %inner_partial: i1):
      kiln.yield
    }
    %c = kiln.mma %a, %a : !tile, !tile -> !acc
    kiln.yield
  }
}
