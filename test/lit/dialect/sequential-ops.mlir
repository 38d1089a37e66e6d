// Both the custom and the generic syntax must parse back to the same program.
// RUN: %{opt} %s | %{opt} | FileCheck %s
// RUN: %{opt} %s --mlir-print-op-generic | %{opt} | FileCheck %s

!half = !kiln.tile<128x64xf16>
!acc = !kiln.tile<128x128xf32>
!column = !kiln.tile<128x1xf32>

// CHECK-LABEL: kiln.kernel @scalars(
// CHECK-SAME:    %[[T:.*]]: !kiln.tensor<?x8xi32>, %[[I:.*]]: i32, %[[J:.*]]: i64, %{{.*}}: f32)
// CHECK-SAME:    schedule <consumers = 1> {
kiln.kernel @scalars(%t: !kiln.tensor<?x8xi32>, %i: i32, %j: i64, %x: f32) schedule <consumers = 1> {
  // CHECK: %[[N:.*]] = kiln.extent %[[T]][1] : <?x8xi32>
  %n = kiln.extent %t[1] : <?x8xi32>
  // CHECK: kiln.lookup %[[T]][%[[I]], %[[J]]] : <?x8xi32>[i32, i64]
  %element = kiln.lookup %t[%i, %j] : <?x8xi32>[i32, i64]
  // CHECK: kiln.floor_div %[[I]], %[[N]] : i32
  %quotient = kiln.floor_div %i, %n : i32
  // CHECK: kiln.floor_mod %[[J]], %[[J]] : i64
  %remainder = kiln.floor_mod %j, %j : i64
  // CHECK: kiln.loadable %[[T]] : <?x8xi32>
  %fast = kiln.loadable %t : <?x8xi32>
}

// CHECK-LABEL: kiln.kernel @loops(
// CHECK-SAME:    %[[A:.*]]: i32, %[[B:.*]]: i32, %[[C:.*]]: i32)
kiln.kernel @loops(%a: i32, %b: i32, %c: i32) schedule <> {
  // CHECK:      kiln.work_loop [%[[A]], %[[B]]] section %[[C]] {
  // CHECK-NEXT: ^bb0(%[[TILE:.*]]: i32, %{{.*}}: i32):
  kiln.work_loop [%a, %b] section %c {
  ^bb0(%tile: i32, %head: i32):
    // CHECK: %[[VISIBLE:.*]] = kiln.visible_tiles 128 rows at %[[TILE]] below %[[A]], columns below %[[B]] : <64> {
    // CHECK:   kiln.yield %{{.*}} : i1
    %visible = kiln.visible_tiles 128 rows at %tile below %a, columns below %b : <64> {
    ^bb0(%q: i32, %k: i32):
      %sees = arith.cmpi sle, %k, %q : i32
      kiln.yield %sees : i1
    }
    // CHECK: %[[CURSOR:.*]] = kiln.cursor : <32> {
    // CHECK:   kiln.yield %{{.*}} : i1, i32, i1
    %cursor = kiln.cursor : <32> {
    ^bb0(%from: i32):
      %found = arith.cmpi slt, %from, %b : i32
      kiln.yield %found, %from, %found : i1, i32, i1
    }
    // CHECK: kiln.tile_loop %[[VISIBLE]] : <64> carrying(%[[C]]) : i32 {
    %last = kiln.tile_loop %visible : <64> carrying(%c) : i32 {
    ^bb0(%column: i32, %partial: i1, %previous: i32):
      kiln.yield %column : i32
    }
    // CHECK: kiln.tile_loop %[[CURSOR]] : <32> {
    // CHECK:   kiln.yield{{$}}
    kiln.tile_loop %cursor : <32> {
    ^bb0(%column: i32, %partial: i1):
      kiln.yield
    }
  }
}

// CHECK-LABEL: kiln.kernel @products(
// CHECK-SAME:    %[[T:.*]]: !kiln.tensor<?x64xf16>, %[[I:.*]]: i32, %[[J:.*]]: i32)
kiln.kernel @products(%t: !kiln.tensor<?x64xf16>, %i: i32, %j: i32) schedule <> {
  // CHECK: %[[A:.*]] = kiln.load %[[T]][%[[I]], %[[J]]] : <?x64xf16> -> <128x64xf16>
  %a = kiln.load %t[%i, %j] : <?x64xf16> -> !half
  // CHECK: %[[AT:.*]] = kiln.transpose %[[A]] : <128x64xf16> -> <64x128xf16>
  %at = kiln.transpose %a : !half -> <64x128xf16>
  // CHECK: %[[S:.*]] = kiln.mma %[[A]], %[[AT]] : <128x64xf16>, <64x128xf16> -> <128x128xf32>
  %s = kiln.mma %a, %at : !half, <64x128xf16> -> !acc
  // CHECK: kiln.mma %[[AT]] transposed, %[[A]] transposed plus %[[S]] : <64x128xf16>, <128x64xf16>
  %sum = kiln.mma %at transposed, %a transposed plus %s : <64x128xf16>, !half -> !acc
  // CHECK: kiln.store %[[A]], %[[T]][%[[J]], %[[I]]] : <128x64xf16>, <?x64xf16>
  kiln.store %a, %t[%j, %i] : !half, <?x64xf16>
}

// CHECK-LABEL: kiln.kernel @elementwise(
// CHECK-SAME:    %[[I:.*]]: i32, %[[J:.*]]: i32, %[[N:.*]]: i32, %[[X:.*]]: f32)
kiln.kernel @elementwise(%i: i32, %j: i32, %n: i32, %x: f32) schedule <> {
  // CHECK: %[[V:.*]]:2 = "test.values"
  %s, %partial = "test.values"() : () -> (!acc, i1)
  // CHECK:      %[[ROWS:.*]] = kiln.map() : () -> !kiln.tile<128x1xi32> {
  // CHECK-NEXT:   kiln.index row
  // CHECK-NEXT:   kiln.index column
  %rows = kiln.map() : () -> !kiln.tile<128x1xi32> {
    %row = kiln.index row
    %column = kiln.index column
    kiln.yield %row : i32
  }
  // CHECK: %[[WINDOW:.*]] = kiln.column_window %[[ROWS]], %[[ROWS]] at %[[J]] : <128x1xi32> -> <128x128xi1>
  %window = kiln.column_window %rows, %rows at %j : <128x1xi32> -> <128x128xi1>
  // CHECK:      kiln.map(%[[V]]#0, %[[WINDOW]]) : (!kiln.tile<128x128xf32>, !kiln.tile<128x128xi1>)
  // CHECK-NEXT: ^bb0(%{{.*}}: f32, %{{.*}}: i1):
  %copy = kiln.map(%s, %window) : (!acc, !kiln.tile<128x128xi1>) -> !acc {
  ^bb0(%element: f32, %visible: i1):
    kiln.yield %element : f32
  }
  // CHECK: kiln.mask %[[V]]#0 at [%[[I]], %[[J]]] below %[[N]] if %[[V]]#1 fill %[[X]] : <128x128xf32> {
  %masked = kiln.mask %s at [%i, %j] below %n if %partial fill %x : !acc {
  ^bb0(%q: i32, %k: i32):
    kiln.yield %partial : i1
  }
}

// CHECK-LABEL: kiln.kernel @softmax(
// CHECK-SAME:    %[[SCALE:.*]]: f32)
kiln.kernel @softmax(%scale: f32) schedule <> {
  // CHECK: %[[S:.*]] = "test.value"
  %s = "test.value"() : () -> !acc
  // CHECK: %[[FRESH:.*]] = kiln.softmax_init : <<128x1xf32>>
  %fresh = kiln.softmax_init : <!column>
  // CHECK: %[[P:.*]], %[[FACTORS:.*]], %[[NEXT:.*]] = kiln.softmax_step %[[FRESH]], %[[S]] scale %[[SCALE]] : <<128x1xf32>>, <128x128xf32>
  %p, %factors, %next = kiln.softmax_step %fresh, %s scale %scale : <!column>, !acc
  // CHECK: kiln.rescale %[[P]] by %[[FACTORS]] : <128x128xf32>, <128x1xf32>
  %rescaled = kiln.rescale %p by %factors : !acc, !column
  // CHECK: kiln.softmax_finish %[[NEXT]] : <<128x1xf32>>
  %sum, %lse, %remainder = kiln.softmax_finish %next : <!column>
}

// CHECK-LABEL: kiln.planner @plan warps 8 {
// CHECK-NEXT:  ^bb0(%[[N:.*]]: i64, %[[I:.*]]: i64):
kiln.planner @plan warps 8 {
^bb0(%words: i64, %index: i64):
  // CHECK: kiln.plan_size %[[N]]
  kiln.plan_size %words
  // CHECK: %[[WORD:.*]] = kiln.plan_load %[[I]]
  %word = kiln.plan_load %index
  // CHECK: kiln.plan_store %[[WORD]] at %[[N]]
  kiln.plan_store %word at %words
  // CHECK: kiln.plan_add %[[WORD]] at %[[I]]
  kiln.plan_add %word at %index
}
