// RUN: %{opt} %s --kiln-assign-feeder --split-input-file --verify-diagnostics | FileCheck %s

#swizzled = #kiln.shared<swizzle = 128>
!slot = !kiln.tile<64x64xbf16, #swizzled>
!values = !kiln.tile<64x512xbf16, #swizzled>
!acc = !kiln.tile<64x512xf32>
!column = !kiln.tile<64x1xf32>

// The feeder takes the softmax with the weights. Its factors and its sum reach the consumers
// through channels of their own.
// CHECK-LABEL: @softmax
// CHECK:      %[[P:.*]], %[[FACTORS:.*]], %{{.*}} = kiln.softmax_step
// CHECK-NEXT: %[[SLOT:.*]] = kiln.exchange %[[FACTORS]] {{.*}} {by_feeder}
// CHECK-NEXT: %[[THEIRS:.*]] = kiln.read %[[SLOT]]
// CHECK:      kiln.exchange {{.*}} {by_feeder} : <64x64xbf16>
// CHECK:      kiln.rescale %{{.*}} by %[[THEIRS]]
// CHECK:      %[[SUM:.*]], %{{.*}}, %{{.*}} = kiln.softmax_finish
// CHECK-NEXT: kiln.exchange %[[SUM]] {{.*}} {by_feeder}
// CHECK-NOT:  kiln.exchange
kiln.kernel @softmax(%scale: f32) schedule <consumers = 2, feeder = 1> {
  %ring = kiln.channel : <1, !slot>
  %tiles, %q, %k, %v, %zeros = "test.values"() : () -> (!kiln.tiles<64>, !slot, !slot, !values, !acc)
  %start = kiln.softmax_init : <!column>
  %r:2 = kiln.tile_loop %tiles : <64> carrying(%zeros, %start) : !acc, !kiln.softmax<!column> {
  ^bb0(%column: i32, %partial: i1, %acc: !acc, %state: !kiln.softmax<!column>):
    %s = kiln.mma %q, %k transposed : !slot, !slot -> <64x64xf32>
    %p, %factors, %next = kiln.softmax_step %state, %s scale %scale : <!column>, <64x64xf32>
    %rounded = kiln.map(%p) : (!kiln.tile<64x64xf32>) -> !kiln.tile<64x64xbf16> {
    ^bb0(%x: f32):
      %y = arith.truncf %x : f32 to bf16
      kiln.yield %y : bf16
    }
    %shared = kiln.exchange %rounded via %ring : <64x64xbf16> via <1, !slot>
    %rescaled = kiln.rescale %acc by %factors : !acc, !column
    %sum = kiln.mma %shared, %v plus %rescaled : !slot, !values -> !acc
    kiln.yield %sum, %next : !acc, !kiln.softmax<!column>
  }
  %sum, %lse, %remainder = kiln.softmax_finish %r#1 : <!column>
  "test.use"(%r#0, %sum) : (!acc, !column) -> ()
}

// -----

!slot = !kiln.tile<64x64xbf16, #kiln.shared<swizzle = 128>>

// CHECK-LABEL: @matrix_for_both
// CHECK-NOT: by_feeder
// expected-remark @+1 {{feeder=1 has no effect: an operand comes of a matrix or a row that the consumers need in registers too}}
kiln.kernel @matrix_for_both() schedule <feeder = 1> {
  %ring = kiln.channel : <1, !slot>
  %tiles, %loaded = "test.values"() : () -> (!kiln.tiles<64>, !slot)
  kiln.tile_loop %tiles : <64> {
  ^bb0(%column: i32, %partial: i1):
    %x = kiln.read %loaded : !slot -> <64x64xbf16>
    %shared = kiln.exchange %x via %ring : <64x64xbf16> via <1, !slot>
    %y = kiln.mma %x, %shared : <64x64xbf16>, !slot -> <64x64xf32>
    kiln.yield
  }
}

// -----

// expected-remark @+1 {{feeder=1 has no effect: no loop computes an operand}}
kiln.kernel @nothing_to_feed() schedule <feeder = 1> {
}
