// RUN: %{to-ptx} %s | FileCheck %s

!tile = !kiln.tile<64x8xf32>

// The barriers put all the block's stores before one thread's release, and its loads after the acquire.
// CHECK-LABEL: .entry kiln_last_arrival_entry
// CHECK: bar.sync 8, 128;
// CHECK: st.global
// CHECK: bar.sync 8, 128;
// CHECK: fence.acq_rel.gpu;
// CHECK: atom{{.*}}.inc.u32
// CHECK: fence.acq_rel.gpu;
// CHECK: bar.sync 8, 128;
// CHECK: ld.global.b32
kiln.kernel @last_arrival(%parts: !kiln.tensor<?x?xf32>, %counters: !kiln.tensor<?xi32>, %n: i32)
    schedule <consumers = 1> {
  kiln.warp_role producer { kiln.block }
  kiln.warp_role consumer {
    %zeros = kiln.map() : () -> !tile {
      %zero = arith.constant 0.0 : f32
      kiln.yield %zero : f32
    }
    kiln.store %zeros, %parts[%n, %n] : !tile, <?x?xf32>
    %earlier = kiln.atomic count %n, %counters[%n] : <?xi32>
    %part = kiln.direct_load ordered %parts[%earlier, %n] : <?x?xf32> -> !tile
    kiln.store %part, %parts[%n, %n] : !tile, <?x?xf32>
  }
}
