// RUN: %{opt} %s --kiln-fuse-maps | FileCheck %s

!tile = !kiln.tile<64x64xf32>
!column = !kiln.tile<64x1xf32>

// CHECK-LABEL: @chain
// CHECK:      %[[V:.*]]:2 = "test.values"
// CHECK-NEXT: %[[FUSED:.*]] = kiln.map(%[[V]]#1, %[[V]]#0)
// CHECK-NEXT: ^bb0(%[[B:.*]]: f32, %[[A:.*]]: f32):
// CHECK-NEXT:   %[[EXP:.*]] = math.exp %[[A]]
// CHECK-NEXT:   arith.subf %[[EXP]], %[[B]]
// CHECK:      "test.use"(%[[FUSED]])
kiln.kernel @chain() schedule <> {
  %a, %b = "test.values"() : () -> (!tile, !column)
  %exp = kiln.map(%a) : (!tile) -> !tile {
  ^bb0(%x: f32):
    %y = math.exp %x : f32
    kiln.yield %y : f32
  }
  %difference = kiln.map(%exp, %b) : (!tile, !column) -> !tile {
  ^bb0(%x: f32, %y: f32):
    %z = arith.subf %x, %y : f32
    kiln.yield %z : f32
  }
  "test.use"(%difference) : (!tile) -> ()
}

// CHECK-LABEL: @not_a_map_with_other_uses
// CHECK:     math.exp
// CHECK:     kiln.map
// CHECK-NOT: math.exp
kiln.kernel @not_a_map_with_other_uses() schedule <> {
  %a = "test.value"() : () -> !tile
  %exp = kiln.map(%a) : (!tile) -> !tile {
  ^bb0(%x: f32):
    %y = math.exp %x : f32
    kiln.yield %y : f32
  }
  %negated = kiln.map(%exp) : (!tile) -> !tile {
  ^bb0(%x: f32):
    %y = arith.negf %x : f32
    kiln.yield %y : f32
  }
  "test.use"(%exp, %negated) : (!tile, !tile) -> ()
}

// CHECK-LABEL: @not_a_column_into_a_matrix
// CHECK: math.exp
// CHECK: kiln.map{{.*}} -> !kiln.tile<64x64xf32>
kiln.kernel @not_a_column_into_a_matrix() schedule <> {
  %a, %b = "test.values"() : () -> (!tile, !column)
  %exp = kiln.map(%b) : (!column) -> !column {
  ^bb0(%x: f32):
    %y = math.exp %x : f32
    kiln.yield %y : f32
  }
  %sum = kiln.map(%a, %exp) : (!tile, !column) -> !tile {
  ^bb0(%x: f32, %y: f32):
    %z = arith.addf %x, %y : f32
    kiln.yield %z : f32
  }
  "test.use"(%sum) : (!tile) -> ()
}

// CHECK-LABEL: @not_into_a_loop
// CHECK:     math.exp
// CHECK:     kiln.work_loop
// CHECK-NOT: math.exp
kiln.kernel @not_into_a_loop(%n: i32) schedule <> {
  %a = "test.value"() : () -> !tile
  %exp = kiln.map(%a) : (!tile) -> !tile {
  ^bb0(%x: f32):
    %y = math.exp %x : f32
    kiln.yield %y : f32
  }
  kiln.work_loop [%n] section %n {
  ^bb0(%i: i32):
    %negated = kiln.map(%exp) : (!tile) -> !tile {
    ^bb0(%x: f32):
      %y = arith.negf %x : f32
      kiln.yield %y : f32
    }
    "test.use"(%negated) : (!tile) -> ()
  }
}

// A map of positions is inlined despite its shape and its other use. Its column, which is 0, must
// not become the consumer's column.
// CHECK-LABEL: @positions
// CHECK:      kiln.map(%{{[0-9]+}}) : (!kiln.tile<64x64xf32>)
// CHECK-NEXT: ^bb0(%[[X:.*]]: f32):
// CHECK-NEXT:   %[[ROW:.*]] = kiln.index row
// CHECK-NEXT:   %[[REAL:.*]] = arith.sitofp %[[ROW]]
// CHECK-NEXT:   arith.addf %[[X]], %[[REAL]]
kiln.kernel @positions() schedule <> {
  %a = "test.value"() : () -> !tile
  %rows = kiln.map() : () -> !column {
    %i = kiln.index row
    %j = kiln.index column
    %position = arith.addi %i, %j : i32
    %real = arith.sitofp %position : i32 to f32
    kiln.yield %real : f32
  }
  %sum = kiln.map(%a, %rows) : (!tile, !column) -> !tile {
  ^bb0(%x: f32, %y: f32):
    %z = arith.addf %x, %y : f32
    kiln.yield %z : f32
  }
  "test.use"(%rows, %sum) : (!column, !tile) -> ()
}

// Two users share a matrix that reads a table, unless a loop would have to hold it.
// CHECK-LABEL: @shared_reads
// CHECK:     kiln.lookup %arg0
// CHECK-NOT: kiln.lookup
// CHECK:     kiln.work_loop
// CHECK:     kiln.lookup %arg1
// CHECK:     kiln.lookup %arg1
kiln.kernel @shared_reads(%near: !kiln.tensor<?xf32>, %far: !kiln.tensor<?xf32>, %n: i32) schedule <> {
  %a = kiln.map() : () -> !tile {
    %j = kiln.index column
    %x = kiln.lookup %near[%j] : !kiln.tensor<?xf32>[i32]
    kiln.yield %x : f32
  }
  %b = kiln.map() : () -> !tile {
    %j = kiln.index column
    %x = kiln.lookup %far[%j] : !kiln.tensor<?xf32>[i32]
    kiln.yield %x : f32
  }
  %negated = kiln.map(%a) : (!tile) -> !tile {
  ^bb0(%x: f32):
    %y = arith.negf %x : f32
    kiln.yield %y : f32
  }
  kiln.work_loop [%n] section %n {
  ^bb0(%i: i32):
    %exp = kiln.map(%b) : (!tile) -> !tile {
    ^bb0(%x: f32):
      %y = math.exp %x : f32
      kiln.yield %y : f32
    }
    %log = kiln.map(%b) : (!tile) -> !tile {
    ^bb0(%x: f32):
      %y = math.log %x : f32
      kiln.yield %y : f32
    }
    "test.use"(%exp, %log) : (!tile, !tile) -> ()
  }
  "test.use"(%a, %negated) : (!tile, !tile) -> ()
}

// CHECK-LABEL: @a_column_of_reads_stays_outside_a_loop
// CHECK:     kiln.lookup
// CHECK:     kiln.tile_loop
// CHECK-NOT: kiln.lookup
kiln.kernel @a_column_of_reads_stays_outside_a_loop(%scales: !kiln.tensor<?xf32>) schedule <> {
  %flag = "test.value"() : () -> i1
  %tiles = kiln.cursor : <64> {
  ^bb0(%from: i32):
    kiln.yield %flag, %from, %flag : i1, i32, i1
  }
  %a = kiln.map() : () -> !column {
    %i = kiln.index row
    %x = kiln.lookup %scales[%i] : !kiln.tensor<?xf32>[i32]
    kiln.yield %x : f32
  }
  kiln.tile_loop %tiles : <64> {
  ^bb0(%first: i32, %partial: i1):
    %exp = kiln.map(%a) : (!column) -> !column {
    ^bb0(%x: f32):
      %y = math.exp %x : f32
      kiln.yield %y : f32
    }
    "test.use"(%exp) : (!column) -> ()
    kiln.yield
  }
}
