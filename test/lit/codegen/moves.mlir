// RUN: %{to-ptx} %s --split-input-file | FileCheck %s

!tile = !kiln.tile<64x32xi32>

// Whole blocks of eight columns stay in their threads.
// CHECK-LABEL: .entry kiln_swap_halves_entry
// CHECK-NOT: {{(ld|st)}}.shared
// CHECK: ret;
kiln.kernel @swap_halves(%out: !kiln.tensor<?x?xi32>, %n: i32) schedule <consumers = 1> {
  kiln.warp_role producer { kiln.block }
  kiln.warp_role consumer {
    %columns = kiln.map() : () -> !tile {
      %j = kiln.index column
      kiln.yield %j : i32
    }
    %right = kiln.slice %columns <64 by 16 at 0, 16> : !tile -> !tile
    %swapped = kiln.insert %columns into %right <64 by 16 at 0, 16> : !tile, !tile
    kiln.store %swapped, %out[%n, %n] : !tile, <?x?xi32>
  }
}

// -----

!tile = !kiln.tile<64x64xi32>

// The buffer leaves 7 KiB of scratch, so 64 columns take three rounds of 27.
// CHECK-LABEL: .entry kiln_transpose_entry
// CHECK-COUNT-6: bar.sync 8, 128;
// CHECK-NOT: bar.sync 8
kiln.kernel @transpose(%out: !kiln.tensor<?x?xi32>, %n: i32) schedule <consumers = 1> {
  %most = kiln.buffer : <1760x64xf16, #kiln.shared<swizzle = 128>>
  kiln.warp_role producer { kiln.block }
  kiln.warp_role consumer {
    %columns = kiln.map() : () -> !tile {
      %j = kiln.index column
      kiln.yield %j : i32
    }
    %rows = kiln.slice %columns <64 by 64 at 0, 0> transposed : !tile -> !tile
    kiln.store %rows, %out[%n, %n] : !tile, <?x?xi32>
  }
}

// -----

!tile = !kiln.tile<64x8xi32>

// A thread holds both columns of a pair, so only the second permutation needs shuffles: one for each
// of four registers. The first of the five finds the warp's number.
// CHECK-LABEL: .entry kiln_permute_entry
// CHECK-COUNT-5: shfl.sync.idx
// CHECK-NOT: {{shfl|(ld|st).shared}}
// CHECK: ret;
kiln.kernel @permute(%out: !kiln.tensor<?x?xi32>, %n: i32) schedule <sm = 80, consumers = 1> {
  kiln.warp_role consumer {
    %x = kiln.direct_load %out[%n, %n] : <?x?xi32> -> !tile
    %swapped = kiln.permute_columns %x [1, 0, 3, 2, 5, 4, 7, 6] : !tile
    %reversed = kiln.permute_columns %swapped [7, 6, 5, 4, 3, 2, 1, 0] : !tile
    kiln.store %reversed, %out[%n, %n] : !tile, <?x?xi32>
  }
}
