// RUN: %{to-threads} %s --split-input-file | FileCheck %s
// RUN: %{to-ptx} %s --split-input-file | FileCheck %s --check-prefix=PTX

// The first thread to find the record free claims it. The code goes last, after a fence that reaches
// the host.
// PTX-LABEL: .entry kiln_records_entry
// PTX:         ld.volatile.global
// PTX:         atom{{.*}}.cas.b64
// PTX-COUNT-2: st.volatile.global
// PTX-NEXT:    membar.sys
// PTX-NEXT:    st.volatile.global
kiln.kernel @records(%t: !kiln.tensor<?x1xf32>, %n: i32, %index: i64, %limit: i64, %code: i64)
    schedule <consumers = 1> {
  kiln.warp_role producer { kiln.block }
  kiln.warp_role consumer {
    %wrong = arith.cmpi sge, %index, %limit : i64
    %safe = kiln.checked %index unless %wrong report %code [%index, %limit]
    %x = arith.sitofp %safe : i64 to f32
    %column = kiln.map() : () -> !kiln.tile<64x1xf32> { kiln.yield %x : f32 }
    kiln.store %column, %t[%n, %n] : <64x1xf32>, <?x1xf32>
  }
}

// -----

// Lanes search for different times, so a read inside takes nothing from another lane, and the warp
// meets again afterwards.
// CHECK-LABEL: @kiln_searches_entry
// CHECK:     scf.while
// CHECK-NOT: nvvm.shfl
// CHECK:       llvm.load
// CHECK-NOT: nvvm.shfl
// CHECK:     nvvm.bar.warp.sync
kiln.kernel @searches(%t: !kiln.tensor<?x1xf32>, %ids: !kiln.tensor<?xi32>, %n: i32)
    schedule <consumers = 1> {
  kiln.warp_role producer { kiln.block }
  kiln.warp_role consumer {
    %column = kiln.map() : () -> !kiln.tile<64x1xf32> {
      %row = kiln.index row
      %place = kiln.find_first below %n {
      ^bb0(%i: i32):
        %id = kiln.lookup %ids[%i] : <?xi32>[i32]
        %holds = arith.cmpi eq, %id, %row : i32
        kiln.yield %holds : i1
      }
      %x = arith.sitofp %place : i32 to f32
      kiln.yield %x : f32
    }
    kiln.store %column, %t[%n, %n] : <64x1xf32>, <?x1xf32>
  }
}
