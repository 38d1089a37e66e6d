// A left operand that a loop keeps in registers must outlive the loop's other wgmmas.
// REQUIRES: nvdisasm

// RUN: %{to-ptx} %s > %t.ptx
// RUN: cat %t.ptx | %{ptxas} | %{is-clean}
// RUN: %{sass} | %{check-operands} | FileCheck %s

// With plain moves in place of Kiln's copies, the ptxas that tools/dev installs overwrites it.
// RUN: sed -E 's/prmt.b32 (%%r[0-9]+, %%r[0-9]+),.*/mov.b32 \1;/' %t.ptx | %{ptxas} | %{is-clean}
// RUN: %if ptxas-13.0 %{ %{sass} | not %{check-operands} | FileCheck %s --check-prefix=LOST %}
// LOST: 4 fragments are kept, and 4 overwritten

// These need no copy: their MMAs are in flight together, or differ in width.
// RUN: kiln compile --dim 128 | %{ptxas} | %{is-clean}
// RUN: %{sass} | %{check-operands} | FileCheck %s
// RUN: kiln compile --dim 64 --v-dim 128 --schedule tile_n=64,lag=0 | %{ptxas} | %{is-clean}
// RUN: %{sass} | %{check-operands} | FileCheck %s

// CHECK: {{^[1-9][0-9]*}} fragments are kept, and 0 overwritten

!slot = !kiln.tile<64x64xf16, #kiln.shared<swizzle = 128>>
!lhs = !kiln.tile<64x64xf16>
!acc = !kiln.tile<64x64xf32>

kiln.kernel @two_products(%out: !kiln.tensor<?x?xf32>, %n: i32) schedule <consumers = 1> {
  %b = kiln.buffer : !slot
  kiln.warp_role producer { kiln.block }
  kiln.warp_role consumer {
    %c0 = arith.constant 0 : i32
    %c1 = arith.constant 1 : i32
    %kept = kiln.read %b : !slot -> !lhs
    scf.while (%i = %c0) : (i32) -> i32 {
      %more = arith.cmpi slt, %i, %n : i32
      scf.condition(%more) %i : i32
    } do {
    ^bb0(%i: i32):
      %first = kiln.mma %kept, %b transposed : !lhs, !slot -> !acc
      // Without this store and its branches between the two products, ptxas does not err.
      kiln.store %first, %out[%i, %n] : !acc, <?x?xf32>
      %computed = kiln.map(%first) : (!acc) -> !lhs {
      ^bb0(%x: f32):
        %half = arith.truncf %x : f32 to f16
        kiln.yield %half : f16
      }
      %second = kiln.mma %computed, %b : !lhs, !slot -> !acc
      kiln.store %second, %out[%i, %c0] : !acc, <?x?xf32>
      %next = arith.addi %i, %c1 : i32
      scf.yield %next : i32
    }
  }
}
