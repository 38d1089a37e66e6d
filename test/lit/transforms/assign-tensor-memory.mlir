// RUN: %{opt} %s --kiln-assign-tensor-memory --split-input-file --verify-diagnostics \
// RUN:   --mlir-print-local-scope | FileCheck %s

!rhs = !kiln.tile<64x72xf16, #kiln.shared<swizzle = 128>>
!lhs = !kiln.tile<256x64xf16>
!acc = !kiln.tile<256x72xf32>

// Each consumer is a team with a piece of its own. The instruction writes 80 columns.
// CHECK-LABEL: @resident
// CHECK:      %[[FIRST:.*]] = kiln.deposit {{.*}} -> <256x72xf32, #kiln.tmem<column = 0, width = 80, mma_rows = 128, teams = 2>>
// CHECK-NEXT: %[[SUM:.*]] = kiln.tile_loop {{.*}} carrying(%[[FIRST]])
// CHECK:        %[[LHS:.*]] = kiln.deposit {{.*}} -> <256x64xf16, #kiln.tmem<column = 160, width = 32,
// CHECK-NEXT:   %[[KEPT:.*]] = kiln.rescale
// CHECK-NEXT:   kiln.mma %[[LHS]], %{{.*}} plus %[[KEPT]]
// CHECK:      "test.other"
// CHECK-NEXT: kiln.read %[[SUM]]
// CHECK-NEXT: "test.use"
kiln.kernel @resident() schedule <sm = 100> {
  %tiles, %b, %zeros = "test.values"() : () -> (!kiln.tiles<64>, !rhs, !acc)
  %sum = kiln.tile_loop %tiles : <64> carrying(%zeros) : !acc {
  ^bb0(%column: i32, %partial: i1, %acc: !acc):
    %a, %factors = "test.values"() : () -> (!lhs, !kiln.tile<256x1xf32>)
    %kept = kiln.map(%acc, %factors) : (!acc, !kiln.tile<256x1xf32>) -> !acc {
    ^bb0(%x: f32, %factor: f32):
      %product = arith.mulf %x, %factor : f32
      kiln.yield %product : f32
    }
    %next = kiln.mma %a, %b plus %kept : !lhs, !rhs -> !acc
    kiln.yield %next : !acc
  }
  "test.other"() : () -> ()
  "test.use"(%sum) : (!acc) -> ()
}

// Something else looks at the accumulator, so it stays in registers.
// CHECK-LABEL: @in_registers
// CHECK:      ^bb0({{.*}}, %[[ACC:.*]]: !kiln.tile<256x72xf32>):
// CHECK:        %[[PRODUCT:.*]] = kiln.mma %{{[^ ]*}}, %{{[^ ]*}} :
// CHECK-NEXT:   %[[READ:.*]] = kiln.read %[[PRODUCT]]
// CHECK-NEXT:   kiln.map(%[[ACC]], %[[READ]])
// CHECK:          arith.addf
kiln.kernel @in_registers() schedule <sm = 100> {
  %tiles, %a, %b, %zeros = "test.values"() : () -> (!kiln.tiles<64>, !lhs, !rhs, !acc)
  %sum = kiln.tile_loop %tiles : <64> carrying(%zeros) : !acc {
  ^bb0(%column: i32, %partial: i1, %acc: !acc):
    "test.use"(%acc) : (!acc) -> ()
    %next = kiln.mma %a, %b plus %acc : !lhs, !rhs -> !acc
    kiln.yield %next : !acc
  }
}

// -----

!operand = !kiln.tile<64x64xf16, #kiln.shared<swizzle = 128>>
!tall = !kiln.tile<128x64xf16, #kiln.shared<swizzle = 128>>

// CHECK-LABEL: @two_consumers_share_128_rows
// CHECK: mma_rows = 128, teams = 1
kiln.kernel @two_consumers_share_128_rows() schedule <sm = 100> {
  %a, %b = "test.values"() : () -> (!tall, !operand)
  %c = kiln.mma %a, %b : !tall, !operand -> <128x64xf32>
}

// CHECK-LABEL: @one_consumer_with_64_rows
// CHECK: mma_rows = 64, teams = 1
kiln.kernel @one_consumer_with_64_rows() schedule <sm = 100, consumers = 1> {
  %a = "test.value"() : () -> !operand
  %c = kiln.mma %a, %a : !operand, !operand -> <64x64xf32>
}

// -----

!tall = !kiln.tile<256x128xf16, #kiln.shared<swizzle = 128>>
!rhs = !kiln.tile<128x128xf16, #kiln.shared<swizzle = 128>>
!acc = !kiln.tile<256x128xf32>

// Apart, these would take 640 columns. The scores are dead once they are read.
// CHECK-LABEL: @weights_overwrite_scores
// CHECK: kiln.deposit {{.*}} -> <256x128xf32, #kiln.tmem<column = 0, width = 128,
// CHECK: kiln.mma {{.*}} -> <256x128xf32, #kiln.tmem<column = 256, width = 128,
// CHECK: kiln.deposit {{.*}} -> <256x128xf16, #kiln.tmem<column = 256, width = 128,
kiln.kernel @weights_overwrite_scores() schedule <sm = 100> {
  %tiles, %q, %k, %zeros = "test.values"() : () -> (!kiln.tiles<128>, !tall, !rhs, !acc)
  %sum = kiln.tile_loop %tiles : <128> carrying(%zeros) : !acc {
  ^bb0(%column: i32, %partial: i1, %acc: !acc):
    %s = kiln.mma %q, %k transposed : !tall, !rhs -> !acc
    %p = "test.softmax"(%s) : (!acc) -> !kiln.tile<256x128xf16>
    %next = kiln.mma %p, %k plus %acc : <256x128xf16>, !rhs -> !acc
    kiln.yield %next : !acc
  }
}

// -----

!square = !kiln.tile<256x256xf16, #kiln.shared<swizzle = 128>>

// expected-error @+1 {{it needs 2 x 256 (256x256) + 2 x 128 (256x256) = 768 columns of tensor memory, and a block has 512}}
kiln.kernel @too_wide() schedule <sm = 100> {
  %a, %b = "test.values"() : () -> (!kiln.tile<256x256xf16>, !square)
  %c = kiln.mma %a, %b : <256x256xf16>, !square -> <256x256xf32>
}
