// RUN: %{opt} %s --kiln-assign-channels --kiln-use-spare-room | FileCheck %s

!tensor = !kiln.tensor<?x?xf16>
!tile = !kiln.tile<64x64xf16>
!acc = !kiln.tile<64x64xf32>
!fed = !kiln.tile<256x128xf16, #kiln.shared<swizzle = 128>>

// CHECK-LABEL: @only_an_outer_ring_grows
// CHECK: kiln.load {{.*}} !kiln.channel<3,
// CHECK: kiln.load {{.*}} !kiln.channel<2,
kiln.kernel @only_an_outer_ring_grows(%t: !tensor) schedule <stages = 2, outer_stages = 3> {
  %c0 = arith.constant 0 : i32
  %tiles = "test.value"() : () -> !kiln.tiles<64>
  %a = kiln.load %t[%c0, %c0] : !tensor -> !tile
  kiln.tile_loop %tiles : <64> {
  ^bb0(%column: i32, %partial: i1):
    %b = kiln.load %t[%column, %c0] : !tensor -> !tile
    kiln.yield
  }
}

// Of 227 KiB, three slots take 192. That leaves no fourth slot, and one panel of 32 KiB.
// CHECK-LABEL: @limits_are_granted_in_order_while_they_fit
// CHECK-DAG: kiln.channel : <3, <256x128xf16,
// CHECK-DAG: kiln.buffer : <256x64xf16,
// CHECK:     kiln.async_store
kiln.kernel @limits_are_granted_in_order_while_they_fit(%in: !tensor, %out: !tensor)
    schedule <outer_stages = 4, staged_store = 2> {
  %c0 = arith.constant 0 : i32
  %a = kiln.load %in[%c0, %c0] : !tensor -> <256x128xf16>
  kiln.store %a, %out[%c0, %c0] : <256x128xf16>, !tensor
}

// A buffer has as many panels of 64 columns as the schedule allows and the first tile needs.
// Tiles with equally many rows share it.
// CHECK-LABEL: @staged_stores
// CHECK-DAG: %[[TWO:.*]] = kiln.buffer : <64x128xf16, #swizzled>
// CHECK-DAG: %[[ONE:.*]] = kiln.buffer : <128x64xf16, #swizzled>
// CHECK:     kiln.async_store {{.*}} via %[[TWO]] : <64x256xf16>
// CHECK:     kiln.async_store {{.*}} via %[[ONE]] : <128x40xf16>
// CHECK:     kiln.async_store add {{.*}} via %[[TWO]] : <64x64xf32>
kiln.kernel @staged_stores(%t: !tensor, %u: !kiln.tensor<?x40xf16>, %sums: !kiln.tensor<?x?xf32>)
    schedule <consumers = 1, staged_store = 2> {
  %c0 = arith.constant 0 : i32
  %wide, %ragged, %floats = "test.values"()
      : () -> (!kiln.tile<64x256xf16>, !kiln.tile<128x40xf16>, !acc)
  kiln.store %wide, %t[%c0, %c0] : <64x256xf16>, !tensor
  kiln.store %ragged, %u[%c0, %c0] : <128x40xf16>, <?x40xf16>
  kiln.store add %floats, %sums[%c0, %c0] : !acc, <?x?xf32>
}

// Consumers that split the columns are stacked in the buffer, if each has whole panels.
// CHECK-LABEL: @stores_of_split_columns
// CHECK: %[[BUFFER:.*]] = kiln.buffer : <128x64xf16, #swizzled>
// CHECK: kiln.async_store {{.*}} via %[[BUFFER]] : <64x128xf16>
// CHECK: kiln.store {{.*}} : <64x64xf16>
kiln.kernel @stores_of_split_columns(%t: !tensor) schedule <consumers = 2, staged_store = 2> {
  %c0 = arith.constant 0 : i32
  %wide, %narrow = "test.values"() : () -> (!kiln.tile<64x128xf16>, !kiln.tile<64x64xf16>)
  kiln.store %wide, %t[%c0, %c0] : <64x128xf16>, !tensor
  kiln.store %narrow, %t[%c0, %c0] : <64x64xf16>, !tensor
}

// The first would write a whole panel over its neighbour's columns.
// CHECK-LABEL: @stores_that_cannot_be_staged
// CHECK-NOT:     kiln.buffer
// CHECK-COUNT-3: kiln.store
kiln.kernel @stores_that_cannot_be_staged(%t: !tensor, %u: !kiln.tensor<?x?xf32>)
    schedule <consumers = 1, staged_store = 2> {
  %c0 = arith.constant 0 : i32
  %ragged, %floats, %vector = "test.values"() : () -> (!kiln.tile<64x40xf16>, !acc, !kiln.tile<1x64xf16>)
  kiln.store %ragged, %t[%c0, %c0] : <64x40xf16>, !tensor
  kiln.store %floats, %u[%c0, %c0] : !acc, <?x?xf32>
  kiln.store %vector, %t[%c0, %c0] : <1x64xf16>, !tensor
}

// TMA would fault on a negative coordinate, and on a column that is no multiple of 16 bytes.
// CHECK-LABEL: @offsets_that_cannot_be_staged
// CHECK-NOT:     kiln.buffer
// CHECK-COUNT-2: kiln.store
kiln.kernel @offsets_that_cannot_be_staged(%t: !tensor, %any: i32) schedule <consumers = 1, staged_store = 2> {
  %c0 = arith.constant 0 : i32
  %c4 = arith.constant 4 : i32
  %a = "test.value"() : () -> !tile
  kiln.store %a, %t[%any, %c0] : !tile, !tensor
  kiln.store %a, %t[%c0, %c4] : !tile, !tensor
}

// CHECK-LABEL: @any_matrix_can_be_staged
// CHECK: %[[MATRIX:.*]] = arith.minui %arg1
// CHECK: kiln.async_store %{{.*}}, %arg0[%[[MATRIX]],
kiln.kernel @any_matrix_can_be_staged(%t: !kiln.tensor<?x?x64xf16>, %any: i32)
    schedule <consumers = 1, staged_store = 2> {
  %c0 = arith.constant 0 : i32
  %a = "test.value"() : () -> !tile
  kiln.store %a, %t[%any, %c0, %c0] : !tile, !kiln.tensor<?x?x64xf16>
}

// CHECK-LABEL: @no_staging_unless_asked
// CHECK-NOT: kiln.buffer
// CHECK:     kiln.store
kiln.kernel @no_staging_unless_asked(%t: !tensor) schedule <consumers = 1> {
  %c0 = arith.constant 0 : i32
  %a = "test.value"() : () -> !tile
  kiln.store %a, %t[%c0, %c0] : !tile, !tensor
}

// Registers hold only a left operand that a loop reuses and that is not transposed.
// CHECK-LABEL: @register_operand
// CHECK:      %[[A:.*]] = kiln.load
// CHECK-NEXT: kiln.mma %[[A]], %[[A]] :
// CHECK-NEXT: %[[COPY:.*]] = kiln.read %[[A]]
// CHECK:      kiln.mma %[[COPY]], %[[A]] :
// CHECK-NEXT: kiln.mma %[[A]] transposed, %[[A]] :
kiln.kernel @register_operand(%t: !tensor, %i: i32) schedule <consumers = 1, register_operand = 1> {
  %c0 = arith.constant 0 : i32
  %tiles = "test.value"() : () -> !kiln.tiles<64>
  %a = kiln.load %t[%i, %c0] : !tensor -> !tile
  %once = kiln.mma %a, %a : !tile, !tile -> !acc
  kiln.tile_loop %tiles : <64> {
  ^bb0(%column: i32, %partial: i1):
    %reused = kiln.mma %a, %a : !tile, !tile -> !acc
    %transposed = kiln.mma %a transposed, %a : !tile, !tile -> !acc
    kiln.yield
  }
}

// CHECK-LABEL: @a_kept_operand_gives_its_second_slot_to_the_lagging_one
// CHECK: kiln.load {{.*}} !kiln.channel<1,
// CHECK: kiln.load {{.*}} !kiln.channel<2,
// CHECK: kiln.load {{.*}} !kiln.channel<3,
kiln.kernel @a_kept_operand_gives_its_second_slot_to_the_lagging_one(%t: !tensor)
    schedule <consumers = 1, stages = 2, outer_stages = 2, lag = 1, register_operand = 1> {
  %c0 = arith.constant 0 : i32
  %tiles = "test.value"() : () -> !kiln.tiles<64>
  %q = kiln.load %t[%c0, %c0] : !tensor -> !tile
  kiln.tile_loop %tiles : <64> {
  ^bb0(%column: i32, %partial: i1):
    %k = kiln.load %t[%column, %c0] : !tensor -> !tile
    %s = kiln.mma %q, %k transposed : !tile, !tile -> !acc
    %p = "test.exp"(%s) : (!acc) -> !tile
    %v = kiln.load %t[%c0, %column] : !tensor -> !tile
    %o = kiln.mma %p, %v : !tile, !tile -> !acc
    kiln.yield
  }
}

// The products are equally wide, though their left operands are not.
// CHECK-LABEL: @not_if_it_would_be_copied
// CHECK-NOT: kiln.read
kiln.kernel @not_if_it_would_be_copied(%t: !tensor) schedule <consumers = 1, register_operand = 1> {
  %c0 = arith.constant 0 : i32
  %tiles = "test.value"() : () -> !kiln.tiles<64>
  %a = kiln.load %t[%c0, %c0] : !tensor -> !tile
  %b = "test.value"() : () -> !kiln.tile<32x64xf16, #kiln.shared<swizzle = 128>>
  kiln.tile_loop %tiles : <64> {
  ^bb0(%column: i32, %partial: i1):
    %s = kiln.mma %a, %a : !tile, !tile -> !acc
    %p = "test.exp"(%s) : (!acc) -> !kiln.tile<64x32xf16>
    %o = kiln.mma %p, %b
        : !kiln.tile<64x32xf16>, !kiln.tile<32x64xf16, #kiln.shared<swizzle = 128>> -> !acc
    kiln.yield
  }
}

// CHECK-LABEL: @not_if_the_loop_needs_the_registers
// CHECK: %[[A:.*]] = kiln.load
// CHECK: kiln.mma %[[A]], %[[A]] plus
kiln.kernel @not_if_the_loop_needs_the_registers(%t: !tensor, %u: !kiln.tensor<?x?xf32>)
    schedule <consumers = 1, register_operand = 1> {
  %c0 = arith.constant 0 : i32
  %tiles = "test.value"() : () -> !kiln.tiles<64>
  %a = kiln.load %t[%c0, %c0] : !tensor -> !tile
  kiln.tile_loop %tiles : <64> {
  ^bb0(%column: i32, %partial: i1):
    %bias = kiln.load %u[%c0, %column] : <?x?xf32> -> !acc
    %s = kiln.mma %a, %a plus %bias : !tile, !tile -> !acc
    kiln.yield
  }
}

// There is room for one more slot, and the operand that lags gets it.
// CHECK-LABEL: @a_feeder_runs_ahead_of_a_lagging_mma
// CHECK: kiln.exchange {{.*}} via <1, <256x128xf16
// CHECK: kiln.exchange {{.*}} via <2, <256x128xf16
kiln.kernel @a_feeder_runs_ahead_of_a_lagging_mma() schedule <feeder = 1, lag = 1> {
  %first = kiln.channel : <1, !fed>
  %last = kiln.channel : <1, !fed>
  %tiles, %x = "test.values"() : () -> (!kiln.tiles<64>, !kiln.tile<256x128xf16>)
  kiln.tile_loop %tiles : <64> {
  ^bb0(%column: i32, %partial: i1):
    %k = kiln.exchange %x via %first {by_feeder} : <256x128xf16> via <1, !fed>
    %v = kiln.exchange %x via %last {by_feeder} : <256x128xf16> via <1, !fed>
    kiln.yield
  }
}
