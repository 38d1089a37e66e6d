// RUN: %{opt} %s --kiln-assign-channels --split-input-file --verify-diagnostics | FileCheck %s

!tensor = !kiln.tensor<?x?xf16>
!tile = !kiln.tile<64x64xf16>
!acc = !kiln.tile<64x64xf32>

// CHECK-LABEL: @a_ring_for_each_load
// CHECK-DAG: %[[OUTER:.*]] = kiln.channel : <1, <64x64xf16, #swizzled>>
// CHECK-DAG: %[[INNER:.*]] = kiln.channel : <3, <64x64xf16, #swizzled>>
// CHECK:     %[[A:.*]] = kiln.load {{.*}} via %[[OUTER]] :
// CHECK-NEXT: kiln.tile_loop
// CHECK:       %[[B:.*]] = kiln.load {{.*}} via %[[INNER]] :
// CHECK-NEXT:  kiln.mma %[[A]], %[[B]] :
kiln.kernel @a_ring_for_each_load(%t: !tensor, %i: i32) schedule <stages = 3, outer_stages = 2> {
  %c0 = arith.constant 0 : i32
  %tiles = "test.value"() : () -> !kiln.tiles<64>
  %a = kiln.load %t[%i, %c0] : !tensor -> !tile
  kiln.tile_loop %tiles : <64> {
  ^bb0(%column: i32, %partial: i1):
    %b = kiln.load %t[%column, %c0] : !tensor -> !tile
    %c = kiln.mma %a, %b : !tile, !tile -> !acc
    kiln.yield
  }
}

// CHECK-LABEL: @only_the_factors_of_an_mma_stay_shared
// CHECK:      %[[A:.*]] = kiln.load
// CHECK-NEXT: %[[COPY:.*]] = kiln.read %[[A]]
// CHECK-NEXT: %[[C:.*]] = kiln.load
// CHECK-NEXT: %[[ADDEND:.*]] = kiln.read %[[C]]
// CHECK-NEXT: kiln.mma %[[A]], %[[A]] plus %[[ADDEND]] :
// CHECK-NEXT: "test.use"(%[[COPY]])
kiln.kernel @only_the_factors_of_an_mma_stay_shared(%t: !tensor, %u: !kiln.tensor<?x?xf32>, %i: i32)
    schedule <> {
  %c0 = arith.constant 0 : i32
  %a = kiln.load %t[%i, %c0] : !tensor -> !tile
  %c = kiln.load %u[%i, %c0] : <?x?xf32> -> !acc
  %d = kiln.mma %a, %a plus %c : !tile, !tile -> !acc
  "test.use"(%a) : (!tile) -> ()
}

// CHECK-LABEL: @computed_operands_are_exchanged_once
// CHECK:      %[[RING:.*]] = kiln.channel : <1, <64x64xf16, #swizzled>>
// CHECK-NEXT: %[[A:.*]] = "test.value"
// CHECK-NEXT: %[[SHARED:.*]] = kiln.exchange %[[A]] via %[[RING]]
// CHECK-NEXT: kiln.mma %[[A]], %[[SHARED]] :
// CHECK-NEXT: kiln.mma %[[SHARED]] transposed, %[[SHARED]] :
kiln.kernel @computed_operands_are_exchanged_once() schedule <consumers = 1> {
  %a = "test.value"() : () -> !tile
  // expected-remark @+1 {{a computed 64x64 operand of this dot goes through shared memory}}
  %b = kiln.mma %a, %a : !tile, !tile -> !acc
  %c = kiln.mma %a transposed, %a : !tile, !tile -> !acc
}

// TMA starts only at multiples of 16 bytes: 8 halves, or 4 floats.
// CHECK-LABEL: @aligned_columns
// CHECK-COUNT-3: kiln.load {{.*}} via
kiln.kernel @aligned_columns(%t: !tensor, %u: !kiln.tensor<?x?xf32>, %i: i32) schedule <> {
  %c4 = arith.constant 4 : i32
  %c24 = arith.constant 24 : i32
  %tiles = "test.value"() : () -> !kiln.tiles<24>
  %multiple = arith.muli %i, %c24 : i32
  %a = kiln.load %t[%i, %multiple] : !tensor -> !tile
  %b = kiln.load %u[%i, %c4] : <?x?xf32> -> !acc
  kiln.tile_loop %tiles : <24> {
  ^bb0(%column: i32, %partial: i1):
    %difference = arith.subi %column, %multiple : i32
    %c = kiln.load %t[%i, %difference] : !tensor -> !tile
    kiln.yield
  }
}

// -----

kiln.kernel @ragged_rows(%t: !kiln.tensor<?x?xf16>) schedule <> {
  %c0 = arith.constant 0 : i32
  // expected-error @+1 {{needs a multiple of 8 rows: pad its tile first}}
  %a = kiln.load %t[%c0, %c0] : <?x?xf16> -> <12x64xf16>
}

// -----

kiln.kernel @an_unknown_column(%t: !kiln.tensor<?x?xf16>, %j: i32) schedule <> {
  %c8 = arith.constant 8 : i32
  %column = arith.addi %j, %c8 : i32
  // expected-error @+1 {{the first column of load_runs must provably be a multiple of 8; write it as a multiple of a constant}}
  %a = kiln.load %t[%j, %column] : <?x?xf16> -> <64x64xf16>
}

// -----

kiln.kernel @tiles_of_an_odd_width(%t: !kiln.tensor<?x?xf16>) schedule <> {
  %tiles = "test.value"() : () -> !kiln.tiles<12>
  kiln.tile_loop %tiles : <12> {
  ^bb0(%column: i32, %partial: i1):
    // expected-error @+1 {{must provably be a multiple of 8}}
    %a = kiln.load %t[%column, %column] : <?x?xf16> -> <64x64xf16>
    kiln.yield
  }
}

// -----

!slot = !kiln.tile<8x16xi8, #kiln.shared<swizzle = 128>>

// CHECK-LABEL: @bytes_stay_in_registers
// CHECK-NEXT: %[[A:.*]]:2 = "test.values"
// CHECK-NEXT: %[[TRADED:.*]] = kiln.pack %[[A]]#0
// CHECK-NEXT: %[[HELD:.*]] = kiln.pack as_held %[[A]]#0
// CHECK-NEXT: kiln.mma %[[TRADED]]
// CHECK-NEXT: kiln.mma %[[HELD]]
kiln.kernel @bytes_stay_in_registers() schedule <consumers = 1> {
  %a, %b = "test.values"() : () -> (!kiln.tile<64x16xi8>, !slot)
  %held = kiln.permute_columns %a [0, 1, 8, 9, 2, 3, 10, 11, 4, 5, 12, 13, 6, 7, 14, 15] : <64x16xi8>
  %c = kiln.mma %a, %b transposed : <64x16xi8>, !slot -> <64x8xi32>
  %d = kiln.mma %held, %b transposed : <64x16xi8>, !slot -> <64x8xi32>
}
