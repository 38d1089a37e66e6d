// RUN: %{to-threads} %s --split-input-file | FileCheck %s
// RUN: %{to-ptx} %s --split-input-file \
// RUN:   | FileCheck %s --check-prefix=PTX --implicit-check-not=st.global

// Whole rows of 16-bit elements: lanes swap words, and store 8 bytes each for each of two rows.
// PTX-LABEL: .entry kiln_whole_rows_entry
// PTX:         shfl.sync.bfly
// PTX-COUNT-2: st.global.{{v2.b32|b64}}
kiln.kernel @whole_rows(%t: !kiln.tensor<?x16xf16>, %n: i32) schedule <consumers = 1> {
  kiln.warp_role producer { kiln.block }
  kiln.warp_role consumer {
    %c0 = arith.constant 0 : i32
    %columns = kiln.map() : () -> !kiln.tile<64x16xf16> {
      %j = kiln.index column
      %x = arith.sitofp %j : i32 to f16
      kiln.yield %x : f16
    }
    kiln.store %columns, %t[%n, %c0] : <64x16xf16>, <?x16xf16>
  }
}

// -----

// Otherwise each element is checked, unsigned, so that a negative offset is out of bounds as well.
// CHECK-LABEL: @kiln_part_of_a_row_entry
// CHECK:      arith.cmpi ult
// CHECK:      scf.if
// CHECK:        %[[INSIDE:.*]] = arith.cmpi ult
// CHECK-NEXT:   scf.if %[[INSIDE]]
// CHECK:          arith.muli {{.*}} : i64
// CHECK:          llvm.store {{.*}} : f16, !llvm.ptr<1>

// PTX-LABEL: .entry kiln_part_of_a_row_entry
// PTX-COUNT-4: st.global.b16
kiln.kernel @part_of_a_row(%t: !kiln.tensor<?x?xf16>, %n: i32) schedule <consumers = 1> {
  kiln.warp_role producer { kiln.block }
  kiln.warp_role consumer {
    %one = arith.constant 1.0 : f16
    %ones = kiln.map() : () -> !kiln.tile<64x8xf16> {
      kiln.yield %one : f16
    }
    kiln.store %ones, %t[%n, %n] : <64x8xf16>, <?x?xf16>
  }
}

// -----

// A lookup clamps before it multiplies in 64 bits. Of the four lanes that hold a row of a column
// vector, only the first stores it.
// CHECK-LABEL: @kiln_lookup_entry
// CHECK:      %[[BELOW:.*]] = arith.minsi %{{.*}}, %c99_i32
// CHECK-NEXT: %[[CLAMPED:.*]] = arith.maxsi %[[BELOW]], %c0_i32
// CHECK:      arith.extui %[[CLAMPED]] : i32 to i64
// CHECK:      llvm.load %{{[0-9]+}} : !llvm.ptr<1> -> f32
// CHECK:      %[[IS_FIRST:.*]] = arith.cmpi eq, %{{.*}}, %c0_i32
// CHECK:      arith.andi %[[IS_FIRST]],

// PTX-LABEL: .entry kiln_lookup_entry
// PTX:         ld.global.b32
// PTX-COUNT-2: st.global.b32
kiln.kernel @lookup(%table: !kiln.tensor<100xf32>, %t: !kiln.tensor<?x?xf32>, %n: i32)
    schedule <consumers = 1> {
  kiln.warp_role producer { kiln.block }
  kiln.warp_role consumer {
    %x = kiln.lookup %table[%n] : <100xf32>[i32]
    %column = kiln.map() : () -> !kiln.tile<64x1xf32> {
      kiln.yield %x : f32
    }
    kiln.store %column, %t[%n, %n] : <64x1xf32>, <?x?xf32>
  }
}

// -----

// The counter wraps to zero after the last ticket, so no launch has to clear it.
// CHECK-LABEL: @kiln_tickets_entry
// CHECK: %[[DRAWN:.*]] = scf.if
// CHECK:   llvm.atomicrmw uinc_wrap %{{.*}}, %c99_i32
// CHECK: nvvm.shfl.sync idx %{{.*}}, %[[DRAWN]], %c0_i32

// PTX-LABEL: .entry kiln_tickets_entry
// PTX: atom{{.*}}.inc.u32
kiln.kernel @tickets() schedule <> {
  kiln.warp_role producer {
    %total = arith.constant 100 : i32
    %ticket = kiln.draw_ticket of %total
  }
  kiln.warp_role consumer { kiln.block }
}
