// RUN: %{opt} %s --kiln-pipeline-loops --split-input-file --verify-diagnostics \
// RUN:   | FileCheck %s --implicit-check-not=kiln.mma --implicit-check-not=kiln.cursor

!tile = !kiln.tile<64x64xf16>
!acc = !kiln.tile<64x64xf32>

// Without attributes, every op is in stage 0.
// CHECK-LABEL: @plain
// CHECK:      %[[V:.*]]:2 = "test.values"
// CHECK:      %[[FIRST:.*]]:3 = "test.find"(%c0_i32)
// CHECK-NEXT: %[[LOOP:.*]]:4 = scf.while (%[[FOUND:.*]] = %[[FIRST]]#0, %{{.*}} = %[[FIRST]]#1, %{{.*}} = %[[FIRST]]#2, %{{.*}} = %[[V]]#1)
// CHECK-NEXT:   scf.condition(%[[FOUND]])
// CHECK:      ^bb0(%{{.*}}: i1, %[[COLUMN:.*]]: i32, %[[PARTIAL:.*]]: i1, %[[ACC:.*]]: !kiln.tile<64x64xf32>):
// CHECK-NEXT:   "test.visit"(%[[COLUMN]], %[[PARTIAL]])
// CHECK-NEXT:   %[[SUM:.*]] = kiln.mma {{.*}} plus %[[ACC]]
// CHECK:        %[[FROM:.*]] = arith.addi %[[COLUMN]], %c64_i32
// CHECK-NEXT:   %[[NEXT:.*]]:3 = "test.find"(%[[FROM]])
// CHECK-NEXT:   scf.yield %[[NEXT]]#0, %[[NEXT]]#1, %[[NEXT]]#2, %[[SUM]]
// CHECK:      "test.use"(%[[LOOP]]#3)
kiln.kernel @plain() schedule <> {
  %a, %zeros = "test.values"() : () -> (!tile, !acc)
  %tiles = kiln.cursor : <64> {
  ^bb0(%from: i32):
    %found, %start, %partial = "test.find"(%from) : (i32) -> (i1, i32, i1)
    kiln.yield %found, %start, %partial : i1, i32, i1
  }
  %sum = kiln.tile_loop %tiles : <64> carrying(%zeros) : !acc {
  ^bb0(%column: i32, %partial: i1, %acc: !acc):
    "test.visit"(%column, %partial) : (i32, i1) -> ()
    %next = kiln.mma %a, %a plus %acc : !tile, !tile -> !acc
    kiln.yield %next : !acc
  }
  "test.use"(%sum) : (!acc) -> ()
}

// Each tile's value takes three rounds to reach the sum. With one tile, there is no steady state.
// CHECK-LABEL: @three_stages
// CHECK:      %[[TILE0:.*]]:3 = "test.find"
// CHECK-NEXT: scf.if %[[TILE0]]#0
// CHECK-NEXT:   %[[A0:.*]] = "test.a"(%[[TILE0]]#1)
// CHECK:        %[[TILE1:.*]]:3 = "test.find"
// CHECK-NEXT:   scf.if %[[TILE1]]#0
// CHECK-NEXT:     %[[B0:.*]] = "test.b"(%[[A0]])
// CHECK-NEXT:     %[[A1:.*]] = "test.a"(%[[TILE1]]#1)
// CHECK:          %[[LAST:.*]]:7 = scf.while {{.*}} = %[[A0]], %{{.*}} = %[[A1]], %{{.*}} = %[[B0]], %{{.*}} = %arg0)
// CHECK:          ^bb0(%{{.*}}: i1, %[[COLUMN:.*]]: i32, %{{.*}}: i1, %[[OLDER:.*]]: f32, %[[OLD:.*]]: f32, %[[B:.*]]: f32, %[[SUM:.*]]: f32):
// CHECK-NEXT:       %[[NEXT_SUM:.*]] = "test.c"(%[[OLDER]], %[[B]], %[[SUM]])
// CHECK-NEXT:       %[[NEXT_B:.*]] = "test.b"(%[[OLD]])
// CHECK-NEXT:       %[[NEW:.*]] = "test.a"(%[[COLUMN]])
// CHECK:            scf.yield {{.*}}, %[[OLD]], %[[NEW]], %[[NEXT_B]], %[[NEXT_SUM]] :
// CHECK:          %[[NEARLY:.*]] = "test.c"(%[[LAST]]#3, %[[LAST]]#5, %[[LAST]]#6)
// CHECK-NEXT:     %[[LAST_B:.*]] = "test.b"(%[[LAST]]#4)
// CHECK-NEXT:     %[[TOTAL:.*]] = "test.c"(%[[LAST]]#4, %[[LAST_B]], %[[NEARLY]])
// CHECK-NEXT:     scf.yield %[[TOTAL]]
// CHECK-NEXT:   } else {
// CHECK-NEXT:     %[[ONLY_B:.*]] = "test.b"(%[[A0]])
// CHECK-NEXT:     %[[ONLY:.*]] = "test.c"(%[[A0]], %[[ONLY_B]], %arg0)
// CHECK-NEXT:     scf.yield %[[ONLY]]
// CHECK:      } else {
// CHECK-NEXT:   scf.yield %arg0
kiln.kernel @three_stages(%zero: f32) schedule <> {
  %tiles = kiln.cursor : <64> {
  ^bb0(%from: i32):
    %found, %start, %partial = "test.find"(%from) : (i32) -> (i1, i32, i1)
    kiln.yield %found, %start, %partial : i1, i32, i1
  }
  %total = kiln.tile_loop %tiles : <64> carrying(%zero) : f32 {
  ^bb0(%column: i32, %partial: i1, %sum: f32):
    %a = "test.a"(%column) {order = 2} : (i32) -> f32
    %b = "test.b"(%a) {stage = 1, order = 1} : (f32) -> f32
    %c = "test.c"(%a, %b, %sum) {stage = 2} : (f32, f32, f32) -> f32
    kiln.yield {order = 3} %c : f32
  }
}

// CHECK-LABEL: @nested_loops_share_a_cursor
// CHECK:      scf.while
// CHECK:      ^bb0(%{{.*}}: i1, %[[OUTER:.*]]: i32, %{{.*}}: i1):
// CHECK:        scf.while
// CHECK:        ^bb0(%{{.*}}: i1, %[[INNER:.*]]: i32, %{{.*}}: i1):
// CHECK-NEXT:     "test.visit"(%[[OUTER]], %[[INNER]])
// CHECK:          arith.addi %[[INNER]], %c64_i32
// CHECK:        arith.addi %[[OUTER]], %c64_i32
kiln.kernel @nested_loops_share_a_cursor() schedule <> {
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

// -----

kiln.kernel @before_its_input() schedule <> {
  %flag = "test.value"() : () -> i1
  %tiles = kiln.cursor : <64> {
  ^bb0(%from: i32):
    kiln.yield %flag, %from, %flag : i1, i32, i1
  }
  kiln.tile_loop %tiles : <64> {
  ^bb0(%column: i32, %partial: i1):
    %a = "test.a"() {stage = 1} : () -> f32
    // expected-error @+1 {{cannot be pipelined so: an op would run before one that it depends on}}
    "test.b"(%a) : (f32) -> ()
    kiln.yield
  }
}

// -----

kiln.kernel @before_its_tile_is_found() schedule <> {
  %flag = "test.value"() : () -> i1
  %tiles = kiln.cursor : <64> {
  ^bb0(%from: i32):
    kiln.yield %flag, %from, %flag : i1, i32, i1
  }
  kiln.tile_loop %tiles : <64> {
  ^bb0(%column: i32, %partial: i1):
    // expected-error @+1 {{an op would run before one that it depends on}}
    %twice = arith.addi %column, %column {stage = -1} : i32
    kiln.yield
  }
}

// -----

kiln.kernel @found_too_late() schedule <> {
  %flag = "test.value"() : () -> i1
  %tiles = kiln.cursor : <64> {
  ^bb0(%from: i32):
    kiln.yield %flag, %from, %flag : i1, i32, i1
  }
  kiln.tile_loop %tiles : <64> {
  ^bb0(%column: i32, %partial: i1):
    // expected-error @+1 {{the next tile must be found by stage 0}}
    kiln.yield {stage = 1}
  }
}

// -----

kiln.kernel @checked_ahead(%n: i64) schedule <> {
  %flag = "test.value"() : () -> i1
  %tiles = kiln.cursor : <64> {
  ^bb0(%from: i32):
    kiln.yield %flag, %from, %flag : i1, i32, i1
  }
  kiln.tile_loop %tiles : <64> {
  ^bb0(%column: i32, %partial: i1):
    // expected-error @+1 {{that check nothing can run ahead of their tile}}
    %safe = kiln.checked %n unless %flag report %n [] {stage = -1}
    kiln.yield
  }
}

// -----

kiln.kernel @without_a_producer() schedule <sm = 80> {
  %flag = "test.value"() : () -> i1
  %tiles = kiln.cursor : <64> {
  ^bb0(%from: i32):
    kiln.yield %flag, %from, %flag : i1, i32, i1
  }
  kiln.tile_loop %tiles : <64> {
  ^bb0(%column: i32, %partial: i1):
    // expected-error @+1 {{consumers that load for themselves have only stage 0}}
    "test.a"() {stage = 1} : () -> ()
    kiln.yield
  }
}

// -----

kiln.kernel @carried_view(%t: !kiln.tensor<?x?xf16>) schedule <> {
  %flag = "test.value"() : () -> i1
  %tiles = kiln.cursor : <64> {
  ^bb0(%from: i32):
    kiln.yield %flag, %from, %flag : i1, i32, i1
  }
  kiln.tile_loop %tiles : <64> {
  ^bb0(%column: i32, %partial: i1):
    %cut = kiln.cut %t below %column : <?x?xf16>
    // expected-error @+1 {{two stages would share a view or a mask}}
    %x = kiln.load %cut[%column, %column] {stage = 1} : <?x?xf16> -> <64x64xf16>
    kiln.yield
  }
}

// -----

!kept = !kiln.tile<64x8xf32, #kiln.tmem<column = 0, width = 8, mma_rows = 64, teams = 1>>
kiln.kernel @overwritten() schedule <sm = 100> {
  %flag = "test.value"() : () -> i1
  %tiles = kiln.cursor : <64> {
  ^bb0(%from: i32):
    kiln.yield %flag, %from, %flag : i1, i32, i1
  }
  kiln.tile_loop %tiles : <64> {
  ^bb0(%column: i32, %partial: i1):
    %x = "test.value"() : () -> !kiln.tile<64x8xf32>
    // expected-error @+1 {{a tile in tensor memory would be overwritten before its last use}}
    %kept = kiln.deposit %x : <64x8xf32> -> !kept
    "test.use"(%kept) {stage = 1} : (!kept) -> ()
    kiln.yield
  }
}

// -----

kiln.kernel @ordered(%t: !kiln.tensor<?x?xf32>) schedule <> {
  %flag = "test.value"() : () -> i1
  %tiles = kiln.cursor : <64> {
  ^bb0(%from: i32):
    kiln.yield %flag, %from, %flag : i1, i32, i1
  }
  // expected-error @+1 {{touches a tensor that the kernel both loads and writes}}
  kiln.tile_loop %tiles : <64> {
  ^bb0(%column: i32, %partial: i1):
    %x = kiln.direct_load ordered %t[%column, %column] {stage = 1} : <?x?xf32> -> <64x64xf32>
    kiln.yield
  }
}
