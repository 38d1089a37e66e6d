// RUN: %{opt} %s --kiln-fold-scales --canonicalize | FileCheck %s

!tile = !kiln.tile<64x64xf32>
!column = !kiln.tile<64x1xf32>
!state = !kiln.softmax<!column>

// CHECK-LABEL: @factors_merge
// CHECK-SAME:    %[[U:.*]]: f32, %[[V:.*]]: f32
// CHECK:      %[[ONE:.*]] = arith.constant 1.0
// CHECK:      ^bb0(%[[X:.*]]: f32):
// CHECK-NEXT:   %[[RECIPROCAL:.*]] = arith.divf %[[ONE]], %[[V]]
// CHECK-NEXT:   %[[FACTOR:.*]] = arith.mulf %[[U]], %[[RECIPROCAL]]
// CHECK-NEXT:   %[[Y:.*]] = arith.mulf %[[X]], %[[FACTOR]]
// CHECK-NEXT:   kiln.yield %[[Y]]
kiln.kernel @factors_merge(%u: f32, %v: f32) schedule <> {
  %a = "test.value"() : () -> !tile
  %b = kiln.map(%a) : (!tile) -> !tile {
  ^bb0(%x: f32):
    %y = arith.mulf %u, %x : f32
    %z = arith.divf %y, %v : f32
    kiln.yield %z : f32
  }
  "test.use"(%b) : (!tile) -> ()
}

// CHECK-LABEL: @only_a_divisor_that_repeats_is_inverted
// CHECK:      ^bb0(%[[X:.*]]: f32, %[[SUM:.*]]: f32):
// CHECK-NEXT:   %[[RECIPROCAL:.*]] = arith.divf %{{.*}}, %[[SUM]]
// CHECK-NEXT:   %[[Y:.*]] = arith.mulf %[[X]], %[[RECIPROCAL]]
// CHECK-NEXT:   %[[Z:.*]] = arith.divf %[[SUM]], %[[Y]]
// CHECK-NEXT:   arith.divf %[[Z]], %[[X]]
kiln.kernel @only_a_divisor_that_repeats_is_inverted() schedule <> {
  %a, %sums = "test.values"() : () -> (!tile, !column)
  %b = kiln.map(%a, %sums) : (!tile, !column) -> !tile {
  ^bb0(%x: f32, %sum: f32):
    %y = arith.divf %x, %sum : f32
    %z = arith.divf %sum, %y : f32
    %w = arith.divf %z, %x : f32
    kiln.yield %w : f32
  }
  "test.use"(%b) : (!tile) -> ()
}

// CHECK-LABEL: @positions_stay_exact
// CHECK:      %[[REAL:.*]] = arith.sitofp
// CHECK-NEXT: arith.divf %[[REAL]], %arg0
kiln.kernel @positions_stay_exact(%u: f32) schedule <> {
  %b = kiln.map() : () -> !tile {
    %i = kiln.index row
    %j = kiln.index column
    %product = arith.muli %i, %j : i32
    %real = arith.sitofp %product : i32 to f32
    %bucket = arith.divf %real, %u : f32
    kiln.yield %bucket : f32
  }
  "test.use"(%b) : (!tile) -> ()
}

// CHECK-LABEL: @a_decision_stays_exact
// CHECK: arith.divf %{{.*}}, %arg0 {kiln.exact}
kiln.kernel @a_decision_stays_exact(%u: f32) schedule <> {
  %a = "test.value"() : () -> !tile
  %b = kiln.map(%a) : (!tile) -> !tile {
  ^bb0(%x: f32):
    %y = arith.divf %x, %u {kiln.exact} : f32
    kiln.yield %y : f32
  }
  "test.use"(%b) : (!tile) -> ()
}

// CHECK-LABEL: @a_fill_meets_its_factors_in_order
// CHECK:      %[[SUM:.*]] = arith.addf
// CHECK-NEXT: %[[Y:.*]] = arith.mulf %[[SUM]], %arg1
// CHECK-NEXT: arith.mulf %[[Y]],
// CHECK:      kiln.softmax_step {{.*}} scale %arg1 :
kiln.kernel @a_fill_meets_its_factors_in_order(%fill: f32, %u: f32) schedule <> {
  %two = arith.constant 2.0 : f32
  %s, %state = "test.values"() : () -> (!tile, !state)
  %filled = kiln.map(%s) : (!tile) -> !tile {
  ^bb0(%x: f32):
    %sum = arith.addf %x, %fill : f32
    %y = arith.mulf %sum, %u : f32
    %z = arith.mulf %y, %two : f32
    kiln.yield %z : f32
  }
  %p, %rescale, %next = kiln.softmax_step %state, %filled scale %u : !state, !tile
  "test.use"(%p) : (!tile) -> ()
}

// CHECK-LABEL: @a_soft_cap_joins_the_exponent
// CHECK:      %[[SCALE:.*]] = arith.constant 1.000000e+02
// CHECK:      %[[TANH:.*]] = math.tanh
// CHECK-NEXT: kiln.yield %[[TANH]]
// CHECK:      kiln.softmax_step {{.*}} scale %[[SCALE]] :
kiln.kernel @a_soft_cap_joins_the_exponent(%n: i32) schedule <> {
  %scale = arith.constant 2.0 : f32
  %cap = arith.constant 50.0 : f32
  %hidden = arith.constant 0xFF800000 : f32
  %s, %state, %flag = "test.values"() : () -> (!tile, !state, i1)
  %capped = kiln.map(%s) : (!tile) -> !tile {
  ^bb0(%x: f32):
    %tanh = math.tanh %x : f32
    %y = arith.mulf %cap, %tanh : f32
    kiln.yield %y : f32
  }
  %masked = kiln.mask %capped at [%n, %n] below %n if %flag fill %hidden : !tile {
  ^bb0(%q: i32, %k: i32):
    kiln.yield %flag : i1
  }
  %p, %rescale, %next = kiln.softmax_step %state, %masked scale %scale : !state, !tile
  "test.use"(%p) : (!tile) -> ()
}

// CHECK-LABEL: @not_through_a_finite_fill
// CHECK: kiln.softmax_step {{.*}} scale %arg1 :
kiln.kernel @not_through_a_finite_fill(%n: i32, %scale: f32) schedule <> {
  %c50 = arith.constant 50.0 : f32
  %s, %state, %flag = "test.values"() : () -> (!tile, !state, i1)
  %scaled = kiln.map(%s) : (!tile) -> !tile {
  ^bb0(%x: f32):
    %y = arith.mulf %x, %c50 : f32
    kiln.yield %y : f32
  }
  %masked = kiln.mask %scaled at [%n, %n] below %n if %flag fill %c50 : !tile {
  ^bb0(%q: i32, %k: i32):
    kiln.yield %flag : i1
  }
  %p, %rescale, %next = kiln.softmax_step %state, %masked scale %scale : !state, !tile
  "test.use"(%p) : (!tile) -> ()
}

// A softmax's scale must stay positive, and other users must see the product.
// CHECK-LABEL: @not_a_negative_or_unknown_or_shared_factor
// CHECK-COUNT-3: kiln.softmax_step {{.*}} scale %arg0 :
kiln.kernel @not_a_negative_or_unknown_or_shared_factor(%scale: f32) schedule <> {
  %two = arith.constant 2.0 : f32
  %minus2 = arith.constant -2.0 : f32
  %s, %state = "test.values"() : () -> (!tile, !state)
  %negative = kiln.map(%s) : (!tile) -> !tile {
  ^bb0(%x: f32):
    %y = arith.mulf %x, %minus2 : f32
    kiln.yield %y : f32
  }
  %unknown = kiln.map(%s) : (!tile) -> !tile {
  ^bb0(%x: f32):
    %y = arith.mulf %x, %scale : f32
    kiln.yield %y : f32
  }
  %shared = kiln.map(%s) : (!tile) -> !tile {
  ^bb0(%x: f32):
    %y = arith.mulf %x, %two : f32
    kiln.yield %y : f32
  }
  %a:3 = kiln.softmax_step %state, %negative scale %scale : !state, !tile
  %b:3 = kiln.softmax_step %a#2, %unknown scale %scale : !state, !tile
  %c:3 = kiln.softmax_step %b#2, %shared scale %scale : !state, !tile
  "test.use"(%c#2, %shared) : (!state, !tile) -> ()
}

// Only the softmax's own factor is usually 1.
// CHECK-LABEL: @lazy
// CHECK:      %[[V:.*]]:4 = "test.values"
// CHECK:      %{{.*}}, %[[FACTORS:.*]], %{{.*}} = kiln.softmax_step
// CHECK-NEXT: kiln.rescale %[[V]]#1 by %[[FACTORS]]
// CHECK-NEXT: kiln.map(%[[V]]#1, %[[V]]#2)
kiln.kernel @lazy(%scale: f32) schedule <lazy_rescale = 8> {
  %s, %acc, %other, %state = "test.values"() : () -> (!tile, !tile, !column, !state)
  %p, %rescale, %next = kiln.softmax_step %state, %s scale %scale : !state, !tile
  %a = kiln.map(%acc, %rescale) : (!tile, !column) -> !tile {
  ^bb0(%x: f32, %factor: f32):
    %y = arith.mulf %factor, %x : f32
    kiln.yield %y : f32
  }
  %b = kiln.map(%acc, %other) : (!tile, !column) -> !tile {
  ^bb0(%x: f32, %factor: f32):
    %y = arith.mulf %x, %factor : f32
    kiln.yield %y : f32
  }
  "test.use"(%a, %b) : (!tile, !tile) -> ()
}

// CHECK-LABEL: @eager
// CHECK-NOT: kiln.rescale
kiln.kernel @eager(%scale: f32) schedule <> {
  %s, %acc, %state = "test.values"() : () -> (!tile, !tile, !state)
  %p, %rescale, %next = kiln.softmax_step %state, %s scale %scale : !state, !tile
  %a = kiln.map(%acc, %rescale) : (!tile, !column) -> !tile {
  ^bb0(%x: f32, %factor: f32):
    %y = arith.mulf %x, %factor : f32
    kiln.yield %y : f32
  }
  "test.use"(%a) : (!tile) -> ()
}
