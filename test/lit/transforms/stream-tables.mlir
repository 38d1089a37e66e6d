// RUN: %{opt} %s --kiln-stream-tables --canonicalize --cse \
// RUN:   | FileCheck %s --implicit-check-not=kiln.load

!tile = !kiln.tile<64x32xf32>
!table = !kiln.tensor<?x?xf32>

// The tile at (100, 8) is streamed if it ends within the table. A leading index clamps, as the
// lookup's would.
// CHECK-LABEL: @a_dense_bias
// CHECK:      %[[RING:.*]] = kiln.channel : <3, <64x32xf32, #swizzled>>
// CHECK-DAG:  kiln.loadable %arg0
// CHECK-DAG:  %[[BELOW:.*]] = arith.minsi %arg1,
// CHECK-DAG:  %[[CLAMPED:.*]] = arith.maxsi %[[BELOW]], %c0_i64
// CHECK-DAG:  %[[HEAD:.*]] = arith.trunci %[[CLAMPED]]
// CHECK-DAG:  arith.cmpi sge, %{{.*}}, %c164_i64
// CHECK-DAG:  arith.cmpi sge, %{{.*}}, %c40_i64
// CHECK:      scf.if
// CHECK-NEXT:   %[[SLOT:.*]] = kiln.load %arg0[%[[HEAD]], %c100_i32, %c8_i32] {{.*}} via %[[RING]]
// CHECK-NEXT:   %[[BIAS:.*]] = kiln.read %[[SLOT]]
// CHECK-NEXT:   kiln.map(%{{.*}}, %[[BIAS]])
// CHECK-NOT:      kiln.lookup
// CHECK:      } else {
// CHECK:          kiln.lookup
kiln.kernel @a_dense_bias(%t: !kiln.tensor<?x?x?xf32>, %head: i64) schedule <stages = 3> {
  %c8 = arith.constant 8 : i32
  %c100 = arith.constant 100 : i32
  %s = "test.value"() : () -> !tile
  %biased = kiln.map(%s) : (!tile) -> !tile {
  ^bb0(%x: f32):
    %i = kiln.index row
    %j = kiln.index column
    %q = arith.addi %i, %c100 : i32
    %k = arith.addi %j, %c8 : i32
    %bias = kiln.lookup %t[%head, %q, %k] : <?x?x?xf32>[i64, i32, i32]
    %y = arith.addf %x, %bias : f32
    kiln.yield %y : f32
  }
  "test.use"(%biased) : (!tile) -> ()
}

// Here the condition folds to false: TMA would not clamp the first tile, nor start at the second.
// CHECK-LABEL: @a_negative_row_or_an_unaligned_column
// CHECK-COUNT-2: kiln.lookup
kiln.kernel @a_negative_row_or_an_unaligned_column(%t: !table) schedule <> {
  %c2 = arith.constant 2 : i32
  %above = kiln.map() : () -> !tile {
    %i = kiln.index row
    %j = kiln.index column
    %q = arith.subi %i, %c2 : i32
    %x = kiln.lookup %t[%q, %j] : !table[i32, i32]
    kiln.yield %x : f32
  }
  %unaligned = kiln.map() : () -> !tile {
    %i = kiln.index row
    %j = kiln.index column
    %k = arith.addi %j, %c2 : i32
    %x = kiln.lookup %t[%i, %k] : !table[i32, i32]
    kiln.yield %x : f32
  }
  "test.use"(%above, %unaligned) : (!tile, !tile) -> ()
}

// The tile has 64 rows and 32 columns, and so covers 32 rows and 64 columns of the table.
// CHECK-LABEL: @a_transposed_table
// CHECK-DAG:  kiln.loadable %arg0
// CHECK-DAG:  arith.cmpi sge, %{{.*}}, %c32_i64
// CHECK-DAG:  arith.cmpi sge, %{{.*}}, %c64_i64
// CHECK:      %[[SLOT:.*]] = kiln.load %arg0
// CHECK-NEXT: kiln.read %[[SLOT]] transposed : <32x64xf32, #swizzled> -> <64x32xf32>
kiln.kernel @a_transposed_table(%t: !table) schedule <> {
  %a = kiln.map() : () -> !tile {
    %i = kiln.index row
    %j = kiln.index column
    %x = kiln.lookup %t[%j, %i] : !table[i32, i32]
    kiln.yield %x : f32
  }
  "test.use"(%a) : (!tile) -> ()
}

// CHECK-LABEL: @not_a_tile_of_the_table
// CHECK-COUNT-3: kiln.lookup
kiln.kernel @not_a_tile_of_the_table(%t: !table, %u: !kiln.tensor<?x?x?xf32>) schedule <> {
  %a = kiln.map() : () -> !tile {
    %i = kiln.index row
    %j = kiln.index column
    %double = arith.addi %j, %j : i32
    %diagonal = kiln.lookup %t[%j, %j] : !table[i32, i32]
    %strided = kiln.lookup %t[%i, %double] : !table[i32, i32]
    %across = kiln.lookup %u[%i, %i, %j] : <?x?x?xf32>[i32, i32, i32]
    %x = math.fma %diagonal, %strided, %across : f32
    kiln.yield %x : f32
  }
  "test.use"(%a) : (!tile) -> ()
}

// A tile takes 128 KiB, so the first table gets one slot and the second none.
// CHECK-LABEL: @only_as_far_as_there_is_room
// CHECK:      kiln.loadable %arg0
// CHECK:      kiln.load %arg0{{.*}} !kiln.channel<1,
// CHECK-NEXT: kiln.read
// CHECK:        kiln.lookup %arg1
// CHECK:      } else {
kiln.kernel @only_as_far_as_there_is_room(%t: !table, %u: !table) schedule <stages = 2> {
  %a = kiln.map() : () -> !kiln.tile<256x128xf32> {
    %i = kiln.index row
    %j = kiln.index column
    %x = kiln.lookup %t[%i, %j] : !table[i32, i32]
    %y = kiln.lookup %u[%i, %j] : !table[i32, i32]
    %sum = arith.addf %x, %y : f32
    kiln.yield %sum : f32
  }
  "test.use"(%a) : (!kiln.tile<256x128xf32>) -> ()
}
