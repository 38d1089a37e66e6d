// RUN: %{to-ptx} %s --split-input-file | FileCheck %s

!tile = !kiln.tile<128x64xi32>

// A row is in one warp.
// CHECK-LABEL: .entry kiln_along_rows_entry
// CHECK-NOT: bar.sync 8
// CHECK: shfl.sync.bfly
// CHECK-NOT: bar.sync 8
// CHECK: ret;
kiln.kernel @along_rows(%out: !kiln.tensor<?x?xi32>, %n: i32) schedule <consumers = 2> {
  kiln.warp_role producer { kiln.block }
  kiln.warp_role consumer {
    %columns = kiln.map() : () -> !tile {
      %j = kiln.index column
      kiln.yield %j : i32
    }
    %sums = kiln.prefix_sum %columns over column : !tile
    %largest = kiln.reduce max %sums : !tile -> <128x1xi32>
    kiln.store %largest, %out[%n, %n] : <128x1xi32>, <?x?xi32>
  }
}

// -----

!column = !kiln.tile<128x1xi32>

// All eight warps hold part of a column, and one round through scratch serves them.
// CHECK-LABEL: .entry kiln_down_a_column_entry
// CHECK: bar.sync 8, 256;
// CHECK: st.shared
// CHECK: bar.sync 8, 256;
// CHECK: ld.shared
// CHECK-NOT: bar.sync 8
kiln.kernel @down_a_column(%out: !kiln.tensor<?x?xi32>, %n: i32) schedule <consumers = 2> {
  kiln.warp_role producer { kiln.block }
  kiln.warp_role consumer {
    %rows = kiln.map() : () -> !column {
      %i = kiln.index row
      kiln.yield %i : i32
    }
    %total = kiln.reduce sum %rows : !column -> <1x1xi32>
    kiln.store %total, %out[%n, %n] : <1x1xi32>, <?x?xi32>
  }
}
