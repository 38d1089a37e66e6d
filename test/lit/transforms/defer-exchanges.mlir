// RUN: %{opt} %s --kiln-assign-stages --kiln-defer-exchanges --verify-diagnostics | FileCheck %s

!sums = !kiln.tensor<?x64xf32>
!slot = !kiln.tile<64x64xf16, #kiln.shared<swizzle = 128>>
!staging = !kiln.tile<64x64xf32, #kiln.shared<swizzle = 128>>
!tile = !kiln.tile<64x64xf16>
!acc = !kiln.tile<64x64xf32>

// The loop carries the operand and its column, and the ring gets a second slot.
// CHECK-LABEL: @deferred
// CHECK:      %[[RING:.*]] = kiln.channel : <2,
// CHECK:      %[[LAST:.*]]:2 = kiln.tile_loop
// CHECK-NEXT: ^bb0(%[[COLUMN:.*]]: i32, %{{.*}}: i1, %[[EARLIER:.*]]: !kiln.tile<{{.*}}>, %[[EARLIER_COLUMN:.*]]: i32):
// CHECK-NEXT:   %[[SHARED:.*]] = kiln.exchange %[[EARLIER]] via %[[RING]]
// CHECK-NEXT:   kiln.mma
// CHECK-NEXT:   %[[OPERAND:.*]] = "test.scalar_work"
// CHECK-NEXT:   %[[PRODUCT:.*]] = kiln.mma %[[SHARED]] transposed
// CHECK:        %[[IS_LATER:.*]] = arith.cmpi sge, %[[EARLIER_COLUMN]]
// CHECK-NEXT:   scf.if %[[IS_LATER]]
// CHECK-NEXT:     kiln.async_store add %[[PRODUCT]], %arg0[%[[EARLIER_COLUMN]],
// CHECK:        kiln.yield {{.*}} %[[OPERAND]], %[[COLUMN]]
// CHECK:      %[[HAD_A_TILE:.*]] = arith.cmpi sge, %[[LAST]]#1
// CHECK-NEXT: scf.if %[[HAD_A_TILE]]
// CHECK-NEXT:   kiln.exchange %[[LAST]]#0
// CHECK-NEXT:   %[[FINAL:.*]] = kiln.mma
// CHECK-NEXT:   kiln.async_store add %[[FINAL]], %arg0[%[[LAST]]#1,
kiln.kernel @deferred(%dq: !sums, %first: i32) schedule <consumers = 1, late_exchange = 1> {
  %ring = kiln.channel : <1, !slot>
  %buffer = kiln.buffer : !staging
  %flag, %k = "test.values"() : () -> (i1, !slot)
  %tiles = kiln.cursor : <64> {
  ^bb0(%from: i32):
    kiln.yield %flag, %from, %flag : i1, i32, i1
  }
  kiln.tile_loop %tiles : <64> {
  ^bb0(%column: i32, %partial: i1):
    %s = kiln.mma %k, %k transposed : !slot, !slot -> !acc
    %ds = "test.scalar_work"(%s) : (!acc) -> !tile
    %shared = kiln.exchange %ds via %ring : !tile via <1, !slot>
    %product = kiln.mma %shared transposed, %k : !slot, !slot -> !acc
    kiln.async_store add %product, %dq[%column, %first] via %buffer : !acc, !sums, !staging
    kiln.yield
  }
}

// CHECK-LABEL: @product_has_another_use
// CHECK:      %[[OPERAND:.*]] = "test.scalar_work"
// CHECK-NEXT: kiln.exchange %[[OPERAND]]
kiln.kernel @product_has_another_use() schedule <consumers = 1, late_exchange = 1> {
  %ring = kiln.channel : <1, !slot>
  %flag, %k = "test.values"() : () -> (i1, !slot)
  %tiles = kiln.cursor : <64> {
  ^bb0(%from: i32):
    kiln.yield %flag, %from, %flag : i1, i32, i1
  }
  // expected-remark @+1 {{late_exchange=1 has no effect on this loop}}
  kiln.tile_loop %tiles : <64> {
  ^bb0(%column: i32, %partial: i1):
    %ds = "test.scalar_work"() : () -> !tile
    %shared = kiln.exchange %ds via %ring : !tile via <1, !slot>
    %product = kiln.mma %shared transposed, %k : !slot, !slot -> !acc
    "test.use"(%product) : (!acc) -> ()
    kiln.yield
  }
}
