// RUN: %{opt} %s --kiln-specialize-warps | FileCheck %s

!tile = !kiln.tile<64x64xbf16>
!slot = !kiln.tile<64x64xbf16, #kiln.shared<swizzle = 128>>
!product = !kiln.tile<64x64xf32>

// The feeder multiplies the first tile of a shared ring, and the consumers the second. A ring hands
// out its slots in order, so both must wait for both.
// CHECK-LABEL:   kiln.warp_role feeder
// CHECK-COUNT-2: kiln.wait
// CHECK-LABEL:   kiln.warp_role consumer
// CHECK-COUNT-2: kiln.wait
kiln.kernel @shared_ring(%out: !kiln.tensor<?x?xf32>) schedule <consumers = 1, feeder = 1> {
  %ring = kiln.channel : <1, !slot>
  %c0 = arith.constant 0 : i32
  %a = "test.value"() : () -> !tile
  %first = kiln.exchange %a via %ring {by_feeder} : <64x64xbf16> via <1, !slot>
  %s = kiln.mma %first, %first : !slot, !slot -> !product
  %p = kiln.map(%s) : (!product) -> !tile {
  ^bb0(%x: f32):
    %y = arith.truncf %x : f32 to bf16
    kiln.yield %y : bf16
  }
  %second = kiln.exchange %p via %ring {by_feeder} : <64x64xbf16> via <1, !slot>
  %o = kiln.mma %second, %second : !slot, !slot -> !product
  kiln.store %o, %out[%c0, %c0] : !product, <?x?xf32>
}
