// RUN: %{opt} %s --kiln-assign-channels --kiln-solve-masks --kiln-assign-layouts --kiln-order-work \
// RUN:   --kiln-pipeline-loops --kiln-specialize-warps --kiln-place-waits --kiln-verify-protocol | FileCheck %s

!tensor = !kiln.tensor<?x?xi32>

// A tile's element limits a loop that loads, so the consumers send it to the producer.
// CHECK-LABEL: kiln.warp_role producer
// CHECK:      kiln.async_copy
// CHECK:      %[[END:.*]] = kiln.receive {{.*}} -> i32
// CHECK:      arith.cmpi slt, %{{.*}}, %[[END]]
// CHECK:      kiln.async_copy
// CHECK-LABEL: kiln.warp_role consumer
// CHECK:      %[[END:.*]] = kiln.to_scalar
// CHECK-NEXT: kiln.send %[[END]]
// CHECK:      arith.cmpi slt, %{{.*}}, %[[END]]
kiln.kernel @steered(%in: !tensor, %out: !tensor, %n: i32) schedule <consumers = 1> {
  %c0 = arith.constant 0 : i32
  %true = arith.constant true
  kiln.work_loop [%n] section %n {
  ^bb0(%item: i32):
    %lengths = kiln.load %in[%item, %c0] : !tensor -> <64x8xi32>
    %longest = kiln.reduce max %lengths : <64x8xi32> -> <1x1xi32>
    %end = kiln.to_scalar %longest : <1x1xi32>
    %all = kiln.visible_tiles 1 rows at %c0 below %n, columns below %n : <64> {
    ^bb0(%q: i32, %k: i32):
      kiln.yield %true : i1
    }
    %some = kiln.within %all from %c0 to %end : <64>
    kiln.tile_loop %some : <64> {
    ^bb0(%row: i32, %partial: i1):
      %x = kiln.load %in[%row, %c0] : !tensor -> <64x8xi32>
      kiln.store %x, %out[%row, %c0] : <64x8xi32>, !tensor
      kiln.yield
    }
  }
}
