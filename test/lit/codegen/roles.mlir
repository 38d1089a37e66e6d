// RUN: %{to-threads} %s --split-input-file | FileCheck %s
// RUN: %{to-ptx} %s --split-input-file | FileCheck %s --check-prefix=PTX

// The roles are the arms of one branch on the warpgroup, and all four warps of the producer's give
// up their registers before three of them leave.
// CHECK-LABEL: @kiln_two_consumers_entry
// CHECK:      %[[WARP:.*]] = nvvm.shfl.sync idx
// CHECK:      %[[GROUP:.*]] = arith.divui %[[WARP]], %c4_i32
// CHECK:      %[[IS_PRODUCER:.*]] = arith.cmpi sge, %[[GROUP]], %c2_i32
// CHECK-NEXT: scf.if %[[IS_PRODUCER]] {
// CHECK-NEXT:   nvvm.setmaxregister decrease 24
// CHECK-NEXT:   arith.cmpi eq, %[[WARP]], %c8_i32
// CHECK:      nvvm.setmaxregister increase 240

// ptxas ignores setmaxnreg unless it knows both the threads and the blocks.
// PTX-LABEL: .entry kiln_two_consumers_entry
// PTX:     .reqntid 384
// PTX:     .minnctapersm 1
// PTX-DAG: setmaxnreg.dec.sync.aligned.u32 24;
// PTX-DAG: setmaxnreg.inc.sync.aligned.u32 240;
kiln.kernel @two_consumers(%n: i32) schedule <consumers = 2, producer_registers = 24> {
  kiln.warp_role producer { kiln.draw_ticket of %n }
  kiln.warp_role consumer { kiln.block }
}

// -----

// Blocks that share a multiprocessor start with fewer registers, so even one consumer must grow.
// CHECK-LABEL: @kiln_two_blocks_entry
// PTX-LABEL: .entry kiln_two_blocks_entry
// PTX:     .reqntid 256
// PTX:     .minnctapersm 2
// PTX-DAG: setmaxnreg.dec.sync.aligned.u32 40;
// PTX-DAG: setmaxnreg.inc.sync.aligned.u32 216;
kiln.kernel @two_blocks(%n: i32) schedule <consumers = 1, occupancy = 2> {
  kiln.warp_role producer { kiln.draw_ticket of %n }
  kiln.warp_role consumer { kiln.block }
}

// -----

// Warpgroup g waits at barrier g + 1 for the one before it. The last passes the first turn, and the
// first takes the turn that is left at the end.
// CHECK-LABEL: @kiln_turns_entry
// CHECK:      %[[GROUP:.*]] = arith.divui %{{.*}}, %c4_i32
// CHECK:      %[[IS_LAST:.*]] = arith.cmpi eq, %[[GROUP]], %c2_i32
// CHECK-NEXT: scf.if %[[IS_LAST]] {
// CHECK:        "llvm.nvvm.barrier.cta.arrive.aligned.count"
// CHECK-NEXT: }
// CHECK-NEXT: %[[OWN:.*]] = arith.addi %[[GROUP]], %c1_i32
// CHECK-NEXT: nvvm.barrier id = %[[OWN]] number_of_threads = %c256_i32
// CHECK-NEXT: %[[HAS_NEXT:.*]] = arith.cmpi slt, %[[GROUP]], %c2_i32
// CHECK-NEXT: %[[NEXT:.*]] = arith.select %[[HAS_NEXT]], %[[OWN]], %c0_i32
// CHECK-NEXT: %[[THEIRS:.*]] = arith.addi %[[NEXT]], %c1_i32
// CHECK-NEXT: "llvm.nvvm.barrier.cta.arrive.aligned.count"(%[[THEIRS]], %c256_i32)
// CHECK-NEXT: %[[IS_FIRST:.*]] = arith.cmpi eq, %[[GROUP]], %c0_i32
// CHECK-NEXT: scf.if %[[IS_FIRST]] {
// CHECK-NEXT:   nvvm.barrier id = %[[OWN]]

// PTX-LABEL: .entry kiln_turns_entry
// PTX: .reqntid 512
// PTX: bar.arrive
kiln.kernel @turns() schedule <consumers = 3> {
  kiln.warp_role producer { kiln.block }
  kiln.warp_role consumer {
    kiln.take_turn
    kiln.pass_turn
  }
}

// -----

// CHECK-LABEL: @kiln_one_consumer_entry
// CHECK-NOT: nvvm.setmaxregister

// PTX-LABEL: .entry kiln_one_consumer_entry
// PTX: .reqntid 256
kiln.kernel @"one consumer"() schedule <consumers = 1> {
  kiln.warp_role producer { kiln.block }
  kiln.warp_role consumer { kiln.block }
}
