// The order is easiest to read once the loop is expanded.
// RUN: %{opt} %s --kiln-assign-stages --kiln-pipeline-loops --verify-diagnostics \
// RUN:   | FileCheck %s --implicit-check-not=kiln.mma
// RUN: %{opt} %s --kiln-assign-stages --verify-diagnostics | FileCheck %s --check-prefix=STAGES

!tensor = !kiln.tensor<?x?xf16>
!slot = !kiln.tile<64x64xf16, #kiln.shared<swizzle = 128>>
!vector = !kiln.tile<1x64xf32, #kiln.shared<swizzle = 0>>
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
  %flag = "test.value"() : () -> i1
  %tiles = kiln.cursor : <64> {
  ^bb0(%from: i32):
    kiln.yield %flag, %from, %flag : i1, i32, i1
  }
  %k, %zero = "test.values"() : () -> (!tile, !acc)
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
  %flag = "test.value"() : () -> i1
  %tiles = kiln.cursor : <64> {
  ^bb0(%from: i32):
    kiln.yield %flag, %from, %flag : i1, i32, i1
  }
  %k, %zero, %staged = "test.values"()
      : () -> (!tile, !acc, !kiln.tile<1x64xf32, #kiln.shared<swizzle = 0>>)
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
  %flag = "test.value"() : () -> i1
  %tiles = kiln.cursor : <64> {
  ^bb0(%from: i32):
    kiln.yield %flag, %from, %flag : i1, i32, i1
  }
  %k, %zero = "test.values"() : () -> (!tile, !acc)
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
// CHECK: scf.while
// CHECK:   scf.while
// CHECK:   kiln.mma
kiln.kernel @outer_loop() schedule <early_mmas = 1> {
  %flag = "test.value"() : () -> i1
  %tiles = kiln.cursor : <64> {
  ^bb0(%from: i32):
    kiln.yield %flag, %from, %flag : i1, i32, i1
  }
  %a = "test.values"() : () -> (!tile)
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

// STAGES-LABEL: @rotated
// STAGES:      kiln.tile_loop
// STAGES:        kiln.load {{.*}} {order = 0 : i64, stage = 0 : i64}
// STAGES-NEXT:   kiln.load {{.*}} {order = 2 : i64, stage = 1 : i64}
// STAGES-NEXT:   kiln.mma {{.*}} {order = 1 : i64, stage = 0 : i64}
// STAGES-NEXT:   "test.softmax"{{.*}} {order = 5 : i64, stage = 0 : i64}
// STAGES:        kiln.mma {{.*}} {order = 3 : i64, stage = 1 : i64}
// STAGES-NEXT:   kiln.yield {order = 4 : i64, stage = 0 : i64}

// CHECK-LABEL: @rotated
// CHECK-SAME:    %[[Q:.*]]: !kiln.tensor<?x?xf16>, %[[K:.*]]: !kiln.tensor<?x?xf16>, %[[V:.*]]: !kiln.tensor<?x?xf16>
// CHECK:      %[[ZEROS:.*]] = "test.value"
// CHECK:      %[[FIRST:.*]]:3 = "test.find"
// CHECK-NEXT: scf.if %[[FIRST]]#0
//               An empty work item loads nothing.
// CHECK-NEXT:   kiln.load %[[Q]]
//               The prologue
// CHECK-NEXT:   kiln.load %[[K]][%[[FIRST]]#1,
// CHECK-NEXT:   kiln.mma {{.*}} transposed
// CHECK:        "test.softmax"
// CHECK:        %[[LAST:.*]]:6 = scf.while
// CHECK:        ^bb0(%{{.*}}: i1, %[[COLUMN:.*]]: i32, %{{.*}}: i1, %[[PREVIOUS:.*]]: i32, %[[P:.*]]: !kiln.tile<64x64xf16>, %[[ACC:.*]]: !kiln.tile<64x64xf32>):
//                 The steady state
// CHECK-NEXT:     kiln.load %[[K]][%[[COLUMN]],
// CHECK-NEXT:     %[[S:.*]] = kiln.mma {{.*}} transposed
// CHECK-NEXT:     %[[VALUES:.*]] = kiln.load %[[V]][%[[PREVIOUS]],
// CHECK-NEXT:     %[[O:.*]] = kiln.mma %[[P]], %[[VALUES]] plus %[[ACC]]
// CHECK:          %[[NEXT:.*]]:3 = "test.find"
// CHECK-NEXT:     %[[WEIGHTS:.*]] = "test.softmax"(%[[S]])
// CHECK-NEXT:     %[[RESCALED:.*]] = kiln.map(%[[O]])
// CHECK:          scf.yield %[[NEXT]]#0, %[[NEXT]]#1, %[[NEXT]]#2, %[[COLUMN]], %[[WEIGHTS]], %[[RESCALED]]
//               The epilogue
// CHECK:        kiln.load %[[V]][%[[LAST]]#3,
// CHECK-NEXT:   %[[RESULT:.*]] = kiln.mma %[[LAST]]#4, %{{.*}} plus %[[LAST]]#5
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

// CHECK-LABEL: @an_mma_that_needs_the_lagging_one_follows_it
// CHECK:      kiln.mma {{.*}} transposed
// CHECK:      scf.while
// CHECK:        %[[TAIL:.*]] = kiln.mma %{{[^ ]*}}, %{{[^ ]*}} plus
// CHECK:        kiln.mma {{.*}} transposed plus %[[TAIL]]
// CHECK:      kiln.mma
kiln.kernel @an_mma_that_needs_the_lagging_one_follows_it() schedule <lag = 1> {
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

// A vector and a window lag with the map that takes them. This loop also carries nothing.
// CHECK-LABEL: @what_only_stage_1_reads_lags_with_it
// CHECK:      kiln.mma {{.*}} transposed
// CHECK:      scf.while
// CHECK:        kiln.mma {{.*}} transposed
// CHECK-NEXT:   kiln.stage
// CHECK-NEXT:   kiln.read
// CHECK-NEXT:   kiln.column_window
// CHECK-NEXT:   kiln.mma
// CHECK:      kiln.mma
kiln.kernel @what_only_stage_1_reads_lags_with_it() schedule <lag = 1> {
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

// CHECK-LABEL: @one_dot
// CHECK: kiln.mma
kiln.kernel @one_dot(%t: !tensor) schedule <lag = 1> {
  %a = "test.value"() : () -> !tile
  %flag = "test.value"() : () -> i1
  %tiles = kiln.cursor : <64> {
  ^bb0(%from: i32):
    kiln.yield %flag, %from, %flag : i1, i32, i1
  }
  // expected-remark @+1 {{lag=1 has no effect on this loop: it has only one dot}}
  kiln.tile_loop %tiles : <64> {
  ^bb0(%column: i32, %partial: i1):
    %product = kiln.mma %a, %a : !tile, !tile -> !acc
    kiln.yield
  }
}

// One load feeds both MMAs. The first loop carries its slot, and the second has only one.
// CHECK-LABEL: @a_slot_outlives_its_round
// CHECK:      %[[FIRST:.*]] = kiln.load
// CHECK-NEXT: kiln.mma %{{.*}}, %[[FIRST]] transposed
// CHECK:      %[[LAST:.*]]:2 = scf.while {{.*}} = %[[FIRST]])
// CHECK:      ^bb0(%{{.*}}: i32, %[[PREVIOUS:.*]]: !kiln.tile
// CHECK-NEXT:   %[[NEXT:.*]] = kiln.load
// CHECK-NEXT:   kiln.mma %{{.*}}, %[[NEXT]] transposed
// CHECK-NEXT:   kiln.mma %{{.*}}, %[[PREVIOUS]] :
// CHECK:        scf.yield %{{.*}}, %[[NEXT]]
// CHECK:      kiln.mma %{{.*}}, %[[LAST]]#1 :
// CHECK:      scf.while
// CHECK-COUNT-2: kiln.mma
kiln.kernel @a_slot_outlives_its_round(%t: !tensor) schedule <lag = 1> {
  %two = kiln.channel : <2, !slot>
  %one = kiln.channel : <1, !slot>
  %a = "test.value"() : () -> !tile
  %flag = "test.value"() : () -> i1
  %tiles = kiln.cursor : <64> {
  ^bb0(%from: i32):
    kiln.yield %flag, %from, %flag : i1, i32, i1
  }
  kiln.tile_loop %tiles : <64> {
  ^bb0(%column: i32, %partial: i1):
    %b = kiln.load %t[%column, %column] : !tensor -> !slot via %two : !kiln.channel<2, !slot>
    %first = kiln.mma %a, %b transposed : !tile, !slot -> !acc
    %second = kiln.mma %a, %b : !tile, !slot -> !acc
    kiln.yield
  }
  // expected-remark @+1 {{lag=1 has no effect on this loop: a tile in shared memory would be in use for longer than its ring allows}}
  kiln.tile_loop %tiles : <64> {
  ^bb0(%column: i32, %partial: i1):
    %b = kiln.load %t[%column, %column] : !tensor -> !slot via %one : !kiln.channel<1, !slot>
    %first = kiln.mma %a, %b transposed : !tile, !slot -> !acc
    %second = kiln.mma %a, %b : !tile, !slot -> !acc
    kiln.yield
  }
}

// The page's number is read a round before its load. Its check is not, since that tile may not exist.
// CHECK-LABEL: @lookups
// CHECK:      kiln.lookup
// CHECK:      scf.while
// CHECK:      ^bb0({{.*}}, %[[PAGES:[^:]*]]: !kiln.tile<1x32xi32>):
// CHECK-NEXT:   %[[NEXT:.*]] = kiln.map()
// CHECK-NEXT:     kiln.lookup
// CHECK-NEXT:     kiln.yield
// CHECK:        kiln.map(%[[PAGES]])
// CHECK:          kiln.checked
// CHECK:        kiln.load
// CHECK:        scf.yield {{.*}}, %[[NEXT]] :
kiln.kernel @lookups(%t: !tensor, %table: !kiln.tensor<?xi32>, %code: i64, %zero: i32)
    schedule <early_lookups = 1> {
  %flag = "test.value"() : () -> i1
  %tiles = kiln.cursor : <64> {
  ^bb0(%from: i32):
    kiln.yield %flag, %from, %flag : i1, i32, i1
  }
  kiln.tile_loop %tiles : <64> {
  ^bb0(%column: i32, %partial: i1):
    %rows = kiln.map() : () -> !kiln.tile<1x32xi32> {
      %page = kiln.lookup %table[%column] : <?xi32>[i32]
      %wide = arith.extsi %page : i32 to i64
      %checked = kiln.checked %wide unless %flag report %code []
      %row = arith.trunci %checked : i64 to i32
      kiln.yield %row : i32
    }
    %view = kiln.gather %t[%rows] below %rows run 2
        : !tensor[!kiln.tile<1x32xi32>], <1x32xi32> -> !tensor
    %keys = kiln.load %view[%zero, %zero] : !tensor -> !tile
    kiln.yield
  }
}
