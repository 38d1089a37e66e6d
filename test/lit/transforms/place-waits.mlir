// RUN: %{opt} %s --kiln-place-waits \
// RUN:   | FileCheck %s --implicit-check-not=_turn --implicit-check-not=kiln.release

!slot = !kiln.tile<64x64xf16, #kiln.shared<swizzle = 128>>
!ring = !kiln.channel<2, !slot>
!tile = !kiln.tile<64x64xf16>
!acc = !kiln.tile<64x64xf32>

// CHECK-LABEL: @awaits_are_late_and_releases_early
// CHECK:      %[[K:.*]] = kiln.wait
// CHECK-NEXT: %[[FIRST:.*]] = kiln.async_mma %[[K]], %[[K]] transposed
// CHECK-NEXT: %[[V:.*]] = kiln.wait
// CHECK-NEXT: %[[SECOND:.*]] = kiln.async_mma %[[V]], %[[V]]
// CHECK-NEXT: "test.unrelated"
// CHECK-NEXT: %[[S:.*]] = kiln.await %[[FIRST]] newer 1
// CHECK-NEXT: kiln.release %[[K]]
// CHECK-NEXT: "test.use"(%[[S]])
// CHECK-NEXT: %[[O:.*]] = kiln.await %[[SECOND]] newer 0
// CHECK-NEXT: kiln.release %[[V]]
// CHECK-NEXT: "test.use"(%[[O]])
kiln.kernel @awaits_are_late_and_releases_early() schedule <> {
  %keys = kiln.channel : !ring
  %values = kiln.channel : !ring
  kiln.warp_role consumer {
    %k = kiln.wait %keys : !ring
    %s = kiln.mma %k, %k transposed : !slot, !slot -> !acc
    %v = kiln.wait %values : !ring
    %o = kiln.mma %v, %v : !slot, !slot -> !acc
    "test.unrelated"() : () -> ()
    "test.use"(%s) : (!acc) -> ()
    "test.use"(%o) : (!acc) -> ()
  }
}

// The ring's next slot may be the one that the MMA still reads.
// CHECK-LABEL: @one_ring_for_two_tiles
// CHECK:      kiln.async_mma
// CHECK-NEXT: kiln.await
// CHECK-NEXT: kiln.release
// CHECK-NEXT: kiln.wait
// CHECK-NEXT: kiln.release
kiln.kernel @one_ring_for_two_tiles() schedule <> {
  %ring = kiln.channel : !ring
  kiln.warp_role consumer {
    %k = kiln.wait %ring : !ring
    %s = kiln.mma %k, %k transposed : !slot, !slot -> !acc
    %v = kiln.wait %ring : !ring
    "test.use"(%s) : (!acc) -> ()
  }
}

// MMAs finish in order, so needing the second means awaiting both. An await ends a run.
// CHECK-LABEL: @a_turn_for_each_run
// CHECK:      kiln.take_turn
// CHECK-NEXT: %[[FIRST:.*]] = kiln.async_mma
// CHECK-NEXT: %[[SECOND:.*]] = kiln.async_mma
// CHECK-NEXT: kiln.pass_turn
// CHECK-NEXT: "test.unrelated"
// CHECK-NEXT: kiln.await %[[FIRST]] newer 1
// CHECK-NEXT: %[[SUM:.*]] = kiln.await %[[SECOND]] newer 0
// CHECK-NEXT: kiln.take_turn
// CHECK-NEXT: %[[THIRD:.*]] = kiln.async_mma {{.*}} plus %[[SUM]]
// CHECK-NEXT: kiln.pass_turn
// CHECK-NEXT: kiln.await %[[THIRD]] newer 0
kiln.kernel @a_turn_for_each_run() schedule <ping_pong = 1> {
  kiln.warp_role consumer {
    %a = "test.value"() : () -> !slot
    %first = kiln.mma %a, %a transposed : !slot, !slot -> !acc
    %second = kiln.mma %a, %a : !slot, !slot -> !acc
    "test.unrelated"() : () -> ()
    %third = kiln.mma %a, %a plus %second : !slot, !slot -> !acc
  }
}

// CHECK-LABEL: @one_consumer_takes_no_turns
// CHECK: kiln.async_mma
kiln.kernel @one_consumer_takes_no_turns() schedule <consumers = 1, ping_pong = 1> {
  kiln.warp_role consumer {
    %a = "test.value"() : () -> !slot
    %s = kiln.mma %a, %a : !slot, !slot -> !acc
  }
}

// Nothing is in flight on entering or leaving a loop, and the loop's operand is held throughout.
// The next left operand wants the registers of the last, so it too waits.
// CHECK-LABEL: @loops
// CHECK:      %[[Q:.*]] = kiln.wait
// CHECK-NEXT: kiln.async_mma
// CHECK-NEXT: kiln.await
// CHECK-NEXT: scf.for
// CHECK-NEXT:   kiln.async_mma
// CHECK-NEXT:   kiln.await
// CHECK-NEXT:   "test.next_operand"
// CHECK-NEXT:   kiln.async_mma
// CHECK-NEXT:   kiln.await
// CHECK-NEXT:   scf.yield
// CHECK-NEXT: }
// CHECK-NEXT: kiln.release %[[Q]]
kiln.kernel @loops(%n: i32) schedule <> {
  %ring = kiln.channel : !ring
  kiln.warp_role consumer {
    %first = "test.value"() : () -> !tile
    %q = kiln.wait %ring : !ring
    %before = kiln.mma %q, %q : !slot, !slot -> !acc
    %last = scf.for %i = %n to %n step %n iter_args(%p = %first) -> !tile : i32 {
      %o = kiln.mma %p, %q : !tile, !slot -> !acc
      %next = "test.next_operand"() : () -> !tile
      %s = kiln.mma %q, %q : !slot, !slot -> !acc
      scf.yield %next : !tile
    }
  }
}

// CHECK-LABEL: @each_branch_releases
// CHECK:      %[[SLOT:.*]] = kiln.wait
// CHECK-NEXT: scf.if
// CHECK-NEXT:   "test.use"
// CHECK-NEXT:   kiln.release %[[SLOT]]
// CHECK-NEXT:   "test.unrelated"
// CHECK-NEXT: } else {
// CHECK-NEXT:   kiln.release %[[SLOT]]
// CHECK-NEXT:   "test.unrelated"
kiln.kernel @each_branch_releases() schedule <> {
  %ring = kiln.channel : !ring
  kiln.warp_role consumer {
    %flag = "test.value"() : () -> i1
    %slot = kiln.wait %ring : !ring
    scf.if %flag {
      "test.use"(%slot) : (!slot) -> ()
      "test.unrelated"() : () -> ()
    } else {
      "test.unrelated"() : () -> ()
    }
  }
}

// A read stays open until the one map that takes it.
// CHECK-LABEL: @reads
// CHECK:      %[[A:.*]] = kiln.wait
// CHECK-NEXT: kiln.read
// CHECK-NEXT: kiln.release %[[A]]
// CHECK-NEXT: "test.use"
// CHECK-NEXT: %[[B:.*]] = kiln.wait
// CHECK-NEXT: kiln.read
// CHECK-NEXT: kiln.map
// CHECK:      kiln.release %[[B]]
kiln.kernel @reads() schedule <> {
  %ring = kiln.channel : !ring
  kiln.warp_role consumer {
    %a = kiln.wait %ring : !ring
    %whole = kiln.read %a : !slot -> !tile
    "test.use"(%whole) : (!tile) -> ()
    %b = kiln.wait %ring : !ring
    %trickled = kiln.read %b : !slot -> !tile
    %copy = kiln.map(%trickled) : (!tile) -> !tile {
    ^bb0(%x: f16):
      kiln.yield %x : f16
    }
  }
}

// With `late_exchange`, the writes land while an MMA runs.
// CHECK-LABEL: @late_commit
// CHECK:      kiln.write
// CHECK-NEXT: kiln.async_mma
// CHECK-NEXT: kiln.commit
// CHECK-NEXT: kiln.await
kiln.kernel @late_commit() schedule <late_exchange = 1> {
  %ring = kiln.channel : !ring
  kiln.warp_role consumer {
    %a, %b = "test.values"() : () -> (!tile, !slot)
    %own = kiln.acquire %ring : !ring
    kiln.write %a into %own : !tile, !slot
    kiln.commit %own : !slot
    %s = kiln.mma %b, %b : !slot, !slot -> !acc
    "test.use"(%s) : (!acc) -> ()
  }
}

// A slot is released by the last iteration that uses it, and the last one after the loop.
// CHECK-LABEL: @carried_slot
// CHECK:      %[[LAST:.*]] = scf.while
// CHECK:      ^bb0(%[[PREVIOUS:.*]]: !kiln.tile
// CHECK-NEXT:   %[[NEXT:.*]] = kiln.wait
// CHECK-NEXT:   kiln.async_mma %[[NEXT]], %[[PREVIOUS]]
// CHECK-NEXT:   kiln.await
// CHECK-NEXT:   kiln.release %[[PREVIOUS]]
// CHECK-NEXT:   scf.yield %[[NEXT]]
// CHECK:      "test.use"(%[[LAST]])
// CHECK-NEXT: kiln.release %[[LAST]]
kiln.kernel @carried_slot() schedule <> {
  %ring = kiln.channel : !ring
  kiln.warp_role consumer {
    %flag = "test.value"() : () -> i1
    %first = kiln.wait %ring : !ring
    %last = scf.while (%slot = %first) : (!slot) -> !slot {
      scf.condition(%flag) %slot : !slot
    } do {
    ^bb0(%previous: !slot):
      %next = kiln.wait %ring : !ring
      %s = kiln.mma %next, %previous : !slot, !slot -> !acc
      scf.yield %next : !slot
    }
    "test.use"(%last) : (!slot) -> ()
  }
}
