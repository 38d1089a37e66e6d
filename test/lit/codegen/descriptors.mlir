// RUN: %{to-threads} %s --split-input-file | FileCheck %s

// A wgmma descriptor, with addresses and offsets in units of 16 bytes:
//
//   bits  0-13   address           bits 32-45   stride offset: 8 rows of 128 bytes, or 64
//   bits 16-29   leading offset    bits 62-63   1 for the 128-byte swizzle
//
// So the high word is always 0x40000040, which makes 4611686293305294848.

!slot = !kiln.tile<128x80xf16, #kiln.shared<swizzle = 128>>

// K-major: the leading offset is 1. A step of 16 elements is 2 units within a panel, and the fifth
// starts the next panel, 128 x 128 bytes on. A warpgroup's 64 rows of the left operand are 512.
// CHECK-LABEL: @kiln_k_major_entry
// CHECK:      %[[UNITS:.*]] = arith.divui %{{.*}}, %c16_i32
// CHECK-NEXT: %[[ADDRESS:.*]] = arith.remui %[[UNITS]], %c16384_i32
// CHECK-DAG:  %[[RHS:.*]] = arith.addi %[[ADDRESS]], %c65536_i32
// CHECK-DAG:  %[[ROWS:.*]] = arith.muli %{{.*}}, %c512_i32
// CHECK-DAG:  arith.addi %[[ADDRESS]], %[[ROWS]]
// CHECK:      %[[LOW:.*]] = arith.extsi %[[RHS]]
// CHECK-NEXT: arith.ori %[[LOW]], %c4611686293305294848_i64
// CHECK:      arith.addi %[[ADDRESS]], %c65538_i32
// CHECK:      arith.addi %[[ADDRESS]], %c65540_i32
// CHECK:      arith.addi %[[ADDRESS]], %c65542_i32
// CHECK:      arith.addi %[[ADDRESS]], %c66560_i32
// CHECK-COUNT-5: wgmma.mma_async
kiln.kernel @k_major() schedule <consumers = 2> {
  %a = kiln.buffer : !slot
  kiln.warp_role producer { kiln.block }
  kiln.warp_role consumer {
    %c = kiln.mma %a, %a transposed : !slot, !slot -> <128x128xf32>
  }
}

// -----

!slot = !kiln.tile<32x128xf16, #kiln.shared<swizzle = 128>>

// MN-major: the leading offset is a panel, 32 x 128 bytes or 256 units, and so is the distance to
// the next warpgroup's rows. A step is 16 rows, or 128 units. 256 << 16 is 16777216.
// CHECK-LABEL: @kiln_mn_major_entry
// CHECK:     %[[ADDRESS:.*]] = arith.remui %{{.*}}, %c16384_i32
// CHECK-DAG: arith.addi %[[ADDRESS]], %c16777216_i32
// CHECK-DAG: arith.muli %{{.*}}, %c256_i32
// CHECK:     arith.addi %[[ADDRESS]], %c16777344_i32
// CHECK-COUNT-2: wgmma.mma_async
kiln.kernel @mn_major() schedule <consumers = 2> {
  %a = kiln.buffer : !slot
  kiln.warp_role producer { kiln.block }
  kiln.warp_role consumer {
    %c = kiln.mma %a transposed, %a : !slot, !slot -> <128x128xf32>
  }
}
