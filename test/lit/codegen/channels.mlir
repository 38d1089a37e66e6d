// RUN: %{to-threads} %s --split-input-file | FileCheck %s

!tensor = !kiln.tensor<?x?xf16>
!slot = !kiln.tile<192x72xf16, #kiln.shared<swizzle = 128>>
!ring = !kiln.channel<2, !slot>

// A "full" barrier waits for the producer, and an "empty" one for each of the 12 consumer warps.
// CHECK-LABEL: @kiln_tiles_entry
// CHECK-COUNT-2: nvvm.mbarrier.init %{{.*}}, %c1_i32
// CHECK-COUNT-2: nvvm.mbarrier.init %{{.*}}, %c12_i32
// CHECK:         nvvm.fence.proxy {{.*}}async
// CHECK-NEXT:    nvvm.griddepcontrol wait
// CHECK-NEXT:    nvvm.griddepcontrol launch_dependents
// CHECK-NEXT:    nvvm.barrier0

// TMA counts the padding of the second panel too: 2 x 192 x 128 bytes.
// CHECK:      nvvm.mbarrier.try_wait
// CHECK:      nvvm.cp.async.bulk.tensor.shared.cluster.global %{{.*}}, %{{.*}}, %[[FULL:.*]], box
// CHECK:      nvvm.elect.sync
// CHECK-NEXT: scf.if
// CHECK-NEXT:   nvvm.mbarrier.arrive.expect_tx %[[FULL]], %c49152_i32

// One lane releases the slot, once all have read it and the next copy cannot overtake them.
// CHECK:      nvvm.mbarrier.try_wait
// CHECK:      llvm.load {{.*}} !llvm.ptr<3>
// CHECK:      nvvm.fence.proxy {{.*}}async
// CHECK-NEXT: nvvm.bar.warp.sync
// CHECK-NEXT: nvvm.elect.sync
// CHECK-NEXT: scf.if
// CHECK-NEXT:   nvvm.mbarrier.arrive
kiln.kernel @tiles(%t: !tensor, %n: i32) schedule <consumers = 3> {
  %ring = kiln.channel : !ring
  kiln.warp_role producer {
    %slot = kiln.acquire %ring : !ring
    kiln.async_copy %t[%n, %n] into %slot : !tensor, !slot
    kiln.commit %slot : !slot
  }
  kiln.warp_role consumer {
    %slot = kiln.wait %ring : !ring
    %copy = kiln.read %slot : !slot -> <192x8xf16>
    kiln.store %copy, %t[%n, %n] : <192x8xf16>, !tensor
  }
}

// -----

!notes = !kiln.channel<4, <1x2xi32, #kiln.shared<swizzle = 0>>>

// A message is written before its arrival, and read before its release. The shuffle makes it
// provably uniform.
// CHECK-LABEL: @kiln_messages_entry
// CHECK:         nvvm.mbarrier.try_wait
// CHECK-COUNT-2: llvm.store {{.*}} : i32, !llvm.ptr<3>
// CHECK-NEXT:    nvvm.mbarrier.arrive %
// CHECK:         nvvm.mbarrier.try_wait
// CHECK:         %[[WORD:.*]] = llvm.load {{.*}} : !llvm.ptr<3> -> i32
// CHECK-NEXT:    nvvm.shfl.sync idx %{{.*}}, %[[WORD]], %c0_i32
// CHECK:         nvvm.bar.warp.sync
// CHECK:         nvvm.mbarrier.arrive %
kiln.kernel @messages(%n: i32) schedule <> {
  %notes = kiln.channel : !notes
  kiln.warp_role producer {
    %true = arith.constant true
    kiln.send %true, %n to %notes : i1, i32 to !notes
  }
  kiln.warp_role consumer {
    %flag, %number = kiln.receive %notes : !notes -> i1, i32
  }
}

// -----

!vector = !kiln.tile<1x64xf32, #kiln.shared<swizzle = 0>>
!lanes = !kiln.tile<1x64xf32, #kiln.distributed<registers = [2 by (0, 32)], lanes = [32 by (0, 1)], warps = []>>

// No bytes come by TMA, so the producer's lanes meet and one of them simply arrives.
// CHECK-LABEL: @kiln_vectors_entry
// CHECK-COUNT-2: llvm.store {{.*}} : f32, !llvm.ptr<3>
// CHECK-NEXT:    nvvm.bar.warp.sync
// CHECK-NEXT:    nvvm.elect.sync
// CHECK-NEXT:    scf.if
// CHECK-NEXT:      nvvm.mbarrier.arrive %
kiln.kernel @vectors(%x: f32) schedule <> {
  %ring = kiln.channel : <2, !vector>
  kiln.warp_role producer {
    %vector = kiln.map() : () -> !lanes {
      kiln.yield %x : f32
    }
    %slot = kiln.acquire %ring : <2, !vector>
    kiln.write %vector into %slot : !lanes, !vector
    kiln.commit %slot : !vector
  }
  kiln.warp_role consumer {
    %slot = kiln.wait %ring : <2, !vector>
  }
}
