// RUN: %{opt} %s --kiln-pipeline-loops --split-input-file --verify-diagnostics \
// RUN:   | FileCheck %s --implicit-check-not=kiln.mma --implicit-check-not=kiln.cursor

!tensor = !kiln.tensor<?x?xf16>
!tile = !kiln.tile<64x64xf16>
!acc = !kiln.tile<64x64xf32>
!vector = !kiln.tile<1x64xf32, #kiln.shared<swizzle = 0>>

// With one MMA there is nothing to overlap, whatever the lag.
// CHECK-LABEL: @plain
// CHECK:      %[[V:.*]]:2 = "test.values"
// CHECK:      %[[FIRST:.*]]:3 = "test.find"(%c0_i32)
// CHECK-NEXT: %[[LOOP:.*]]:3 = scf.while (%[[FOUND:.*]] = %[[FIRST]]#0, %{{.*}} = %[[FIRST]]#1, %{{.*}} = %[[FIRST]]#2, %{{.*}} = %[[V]]#1)
// CHECK-NEXT:   scf.condition(%[[FOUND]])
// CHECK:      ^bb0(%[[COLUMN:.*]]: i32, %[[PARTIAL:.*]]: i1, %[[ACC:.*]]: !kiln.tile<64x64xf32>):
// CHECK-NEXT:   "test.visit"(%[[COLUMN]], %[[PARTIAL]])
// CHECK-NEXT:   %[[SUM:.*]] = kiln.mma {{.*}} plus %[[ACC]]
// CHECK:        %[[FROM:.*]] = arith.addi %[[COLUMN]], %c64_i32
// CHECK-NEXT:   %[[NEXT:.*]]:3 = "test.find"(%[[FROM]])
// CHECK-NEXT:   scf.yield %[[NEXT]]#0, %[[NEXT]]#1, %[[NEXT]]#2, %[[SUM]]
// CHECK:      "test.use"(%[[LOOP]]#2)
kiln.kernel @plain() schedule <lag = 1> {
  %a, %zeros = "test.values"() : () -> (!tile, !acc)
  %tiles = kiln.cursor : <64> {
  ^bb0(%from: i32):
    %found, %start, %partial = "test.find"(%from) : (i32) -> (i1, i32, i1)
    kiln.yield %found, %start, %partial : i1, i32, i1
  }
  // expected-remark @+1 {{lag=1 has no effect on this loop: it has only one dot}}
  %sum = kiln.tile_loop %tiles : <64> carrying(%zeros) : !acc {
  ^bb0(%column: i32, %partial: i1, %acc: !acc):
    "test.visit"(%column, %partial) : (i32, i1) -> ()
    %next = kiln.mma %a, %a plus %acc : !tile, !tile -> !acc
    kiln.yield %next : !acc
  }
  "test.use"(%sum) : (!acc) -> ()
}

// CHECK-LABEL: @rotated
// CHECK-SAME:    %[[Q:.*]]: !kiln.tensor<?x?xf16>, %[[K:.*]]: !kiln.tensor<?x?xf16>, %[[V:.*]]: !kiln.tensor<?x?xf16>
// CHECK:      %[[ZEROS:.*]] = "test.value"
// CHECK:      %[[FIRST:.*]]:3 = "test.find"
// CHECK-NEXT: scf.if %[[FIRST]]#0
//               An empty work item loads nothing.
// CHECK-NEXT:   kiln.load %[[Q]]
//               head(0)
// CHECK-NEXT:   kiln.load %[[K]][%[[FIRST]]#1,
// CHECK-NEXT:   kiln.mma {{.*}} transposed
// CHECK:        "test.softmax"
// CHECK:        %[[LAST:.*]]:5 = scf.while
// CHECK:        ^bb0(%[[COLUMN:.*]]: i32, %{{.*}}: i1, %[[PREVIOUS:.*]]: i32, %[[P:.*]]: !kiln.tile<64x64xf16>, %[[ACC:.*]]: !kiln.tile<64x64xf32>):
//                 early(j), tail(j - 1), late(j)
// CHECK-NEXT:     kiln.load %[[K]][%[[COLUMN]],
// CHECK-NEXT:     %[[S:.*]] = kiln.mma {{.*}} transposed
// CHECK-NEXT:     %[[VALUES:.*]] = kiln.load %[[V]][%[[PREVIOUS]],
// CHECK-NEXT:     %[[O:.*]] = kiln.mma %[[P]], %[[VALUES]] plus %[[ACC]]
// CHECK:          %[[NEXT:.*]]:3 = "test.find"
// CHECK-NEXT:     %[[WEIGHTS:.*]] = "test.softmax"(%[[S]])
// CHECK-NEXT:     %[[RESCALED:.*]] = kiln.map(%[[O]])
// CHECK:          scf.yield %[[NEXT]]#0, %[[NEXT]]#1, %[[NEXT]]#2, %[[COLUMN]], %[[WEIGHTS]], %[[RESCALED]]
//               tail(last)
// CHECK:        kiln.load %[[V]][%[[LAST]]#2,
// CHECK-NEXT:   %[[RESULT:.*]] = kiln.mma %[[LAST]]#3, %{{.*}} plus %[[LAST]]#4
// CHECK-NEXT:   scf.yield %[[RESULT]]
// CHECK-NEXT: } else {
// CHECK-NEXT:   scf.yield %[[ZEROS]]
kiln.kernel @rotated(%Q: !tensor, %K: !tensor, %V: !tensor, %i: i32) schedule <lag = 1> {
  %zeros = "test.value"() : () -> !acc
  %q = kiln.load %Q[%i, %i] : !tensor -> !tile
  %tiles = kiln.cursor : <64> {
  ^bb0(%from: i32):
    %found, %start, %partial = "test.find"(%from) : (i32) -> (i1, i32, i1)
    kiln.yield %found, %start, %partial : i1, i32, i1
  }
  %out = kiln.tile_loop %tiles : <64> carrying(%zeros) : !acc {
  ^bb0(%column: i32, %partial: i1, %acc: !acc):
    %k = kiln.load %K[%column, %i] : !tensor -> !tile
    %v = kiln.load %V[%column, %i] : !tensor -> !tile
    %s = kiln.mma %q, %k transposed : !tile, !tile -> !acc
    %p = "test.softmax"(%s) : (!acc) -> !tile
    %rescaled = kiln.map(%acc) : (!acc) -> !acc {
    ^bb0(%x: f32):
      kiln.yield %x : f32
    }
    %o = kiln.mma %p, %v plus %rescaled : !tile, !tile -> !acc
    kiln.yield %o : !acc
  }
}

// CHECK-LABEL: @the_accumulators_update_lags_too
// CHECK:      kiln.mma {{.*}} transposed
// CHECK-NOT:  kiln.map
// CHECK:      scf.while
// CHECK:        kiln.mma {{.*}} transposed
// CHECK-NEXT:   %[[RESCALED:.*]] = kiln.map
// CHECK:        kiln.mma {{.*}} plus %[[RESCALED]]
// CHECK:        "test.softmax"
// CHECK-NEXT:   scf.yield
// CHECK:      %[[RESCALED:.*]] = kiln.map
// CHECK:      kiln.mma {{.*}} plus %[[RESCALED]]
kiln.kernel @the_accumulators_update_lags_too() schedule <lag = 2> {
  %a, %zeros, %flag = "test.values"() : () -> (!tile, !acc, i1)
  %tiles = kiln.cursor : <64> {
  ^bb0(%from: i32):
    kiln.yield %flag, %from, %flag : i1, i32, i1
  }
  %out = kiln.tile_loop %tiles : <64> carrying(%zeros) : !acc {
  ^bb0(%column: i32, %partial: i1, %acc: !acc):
    %s = kiln.mma %a, %a transposed : !tile, !tile -> !acc
    %p = "test.softmax"(%s) : (!acc) -> !tile
    %rescaled = kiln.map(%acc) : (!acc) -> !acc {
    ^bb0(%x: f32):
      kiln.yield %x : f32
    }
    %o = kiln.mma %p, %a plus %rescaled : !tile, !tile -> !acc
    kiln.yield %o : !acc
  }
}

// CHECK-LABEL: @a_head_that_needs_the_previous_tail_follows_it
// CHECK:      kiln.mma {{.*}} transposed
// CHECK:      scf.while
// CHECK:        %[[TAIL:.*]] = kiln.mma %{{[^ ]*}}, %{{[^ ]*}} plus
// CHECK:        kiln.mma {{.*}} transposed plus %[[TAIL]]
// CHECK:      kiln.mma
kiln.kernel @a_head_that_needs_the_previous_tail_follows_it() schedule <lag = 1> {
  %a, %zeros, %flag = "test.values"() : () -> (!tile, !acc, i1)
  %tiles = kiln.cursor : <64> {
  ^bb0(%from: i32):
    kiln.yield %flag, %from, %flag : i1, i32, i1
  }
  %out = kiln.tile_loop %tiles : <64> carrying(%zeros) : !acc {
  ^bb0(%column: i32, %partial: i1, %acc: !acc):
    %first = kiln.mma %a, %a transposed plus %acc : !tile, !tile -> !acc
    %second = kiln.mma %a, %a plus %first : !tile, !tile -> !acc
    kiln.yield %second : !acc
  }
}

// CHECK-LABEL: @no_lag
// CHECK:         scf.while
// CHECK-COUNT-2:   kiln.mma
kiln.kernel @no_lag() schedule <lag = 0> {
  %a, %flag = "test.values"() : () -> (!tile, i1)
  %tiles = kiln.cursor : <64> {
  ^bb0(%from: i32):
    kiln.yield %flag, %from, %flag : i1, i32, i1
  }
  kiln.tile_loop %tiles : <64> {
  ^bb0(%column: i32, %partial: i1):
    %first = kiln.mma %a, %a transposed : !tile, !tile -> !acc
    %second = kiln.mma %a, %a : !tile, !tile -> !acc
    kiln.yield
  }
}

// The tail would need a slot from the iteration before.
// CHECK-LABEL: @not_if_one_load_feeds_both_mmas
// CHECK:         scf.while
// CHECK-COUNT-2:   kiln.mma
kiln.kernel @not_if_one_load_feeds_both_mmas(%t: !tensor) schedule <lag = 1> {
  %a, %flag = "test.values"() : () -> (!tile, i1)
  %tiles = kiln.cursor : <64> {
  ^bb0(%from: i32):
    kiln.yield %flag, %from, %flag : i1, i32, i1
  }
  // expected-remark @+1 {{lag=1 has no effect on this loop: its last dot needs a tile in shared memory}}
  kiln.tile_loop %tiles : <64> {
  ^bb0(%column: i32, %partial: i1):
    %b = kiln.load %t[%column, %column] : !tensor -> !tile
    %first = kiln.mma %a, %b transposed : !tile, !tile -> !acc
    %second = kiln.mma %a, %b : !tile, !tile -> !acc
    kiln.yield
  }
}

// A vector and a window lag with the map that takes them. This loop also carries nothing.
// CHECK-LABEL: @what_only_the_tail_reads_lags_with_it
// CHECK:      kiln.mma {{.*}} transposed
// CHECK:      scf.while
// CHECK:        kiln.mma {{.*}} transposed
// CHECK-NEXT:   kiln.stage
// CHECK-NEXT:   kiln.read
// CHECK-NEXT:   kiln.column_window
// CHECK-NEXT:   kiln.mma
// CHECK:      kiln.mma
kiln.kernel @what_only_the_tail_reads_lags_with_it() schedule <lag = 1> {
  %vectors = kiln.channel : <2, !vector>
  %a, %flag = "test.values"() : () -> (!tile, i1)
  %row, %limit = "test.values"() : () -> (!kiln.tile<1x64xf32>, !kiln.tile<64x1xi32>)
  %tiles = kiln.cursor : <64> {
  ^bb0(%from: i32):
    kiln.yield %flag, %from, %flag : i1, i32, i1
  }
  kiln.tile_loop %tiles : <64> {
  ^bb0(%column: i32, %partial: i1):
    %slot = kiln.stage %row via %vectors : <1x64xf32> via <2, !vector>
    %bias = kiln.read %slot : !vector -> <1x64xf32>
    %window = kiln.column_window %limit, %limit at %column : <64x1xi32> -> <64x64xi1>
    %first = kiln.mma %a, %a transposed : !tile, !tile -> !acc
    %second = kiln.mma %a, %a : !tile, !tile -> !acc
    %result = kiln.map(%second, %bias, %window) : (!acc, !kiln.tile<1x64xf32>, !kiln.tile<64x64xi1>) -> !acc {
    ^bb0(%x: f32, %b: f32, %visible: i1):
      kiln.yield %x : f32
    }
    kiln.yield
  }
}

// CHECK-LABEL: @nested_loops_share_a_cursor
// CHECK:      scf.while
// CHECK:      ^bb0(%[[OUTER:.*]]: i32, %{{.*}}: i1):
// CHECK:        scf.while
// CHECK:        ^bb0(%[[INNER:.*]]: i32, %{{.*}}: i1):
// CHECK-NEXT:     "test.visit"(%[[OUTER]], %[[INNER]])
// CHECK:          arith.addi %[[INNER]], %c64_i32
// CHECK:        arith.addi %[[OUTER]], %c64_i32
kiln.kernel @nested_loops_share_a_cursor() schedule <lag = 1> {
  %flag = "test.value"() : () -> i1
  %tiles = kiln.cursor : <64> {
  ^bb0(%from: i32):
    kiln.yield %flag, %from, %flag : i1, i32, i1
  }
  kiln.tile_loop %tiles : <64> {
  ^bb0(%outer: i32, %outer_partial: i1):
    kiln.tile_loop %tiles : <64> {
    ^bb0(%inner: i32, %inner_partial: i1):
      "test.visit"(%outer, %inner) : (i32, i32) -> ()
      kiln.yield
    }
    kiln.yield
  }
}

// -----

kiln.kernel @unsolved() schedule <> {
  %tiles = "test.value"() : () -> !kiln.tiles<64>
  // expected-error @+1 {{needs a cursor: solve or plan its mask first}}
  kiln.tile_loop %tiles : <64> {
  ^bb0(%column: i32, %partial: i1):
    kiln.yield
  }
}
