// RUN: %{opt} %s --kiln-verify-protocol --verify-diagnostics

!slot = !kiln.tile<64x64xf16, #kiln.shared<swizzle = 128>>
!ring = !kiln.channel<2, !slot>
!notes = !kiln.channel<4, <1x1xi32, #kiln.shared<swizzle = 0>>>
!pending = !kiln.pending<<64x64xf32>>
!tensor = !kiln.tensor<?x?xf16>

// Holding a whole ring, releasing in both arms, and a branch without traffic are all allowed.
kiln.kernel @correct(%t: !tensor, %n: i32) schedule <> {
  %ring = kiln.channel : !ring
  kiln.warp_role producer {
    %a = kiln.acquire %ring : !ring
    kiln.async_copy %t[%n, %n] into %a : !tensor, !slot
    kiln.commit %a : !slot
    scf.for %i = %n to %n step %n : i32 {
      %b = kiln.acquire %ring : !ring
      kiln.async_copy %t[%i, %n] into %b : !tensor, !slot
      kiln.commit %b : !slot
    }
  }
  kiln.warp_role consumer {
    %flag = "test.value"() : () -> i1
    %a = kiln.wait %ring : !ring
    scf.for %i = %n to %n step %n : i32 {
      %b = kiln.wait %ring : !ring
      kiln.take_turn
      %first = kiln.async_mma %a, %b : !slot, !slot -> !pending
      %second = kiln.async_mma %a, %a : !slot, !slot -> !pending
      kiln.pass_turn
      kiln.await %first newer 1 : !pending
      kiln.release %b : !slot
      kiln.await %second newer 0 : !pending
    }
    scf.if %flag {
      kiln.release %a : !slot
    } else {
      kiln.release %a : !slot
    }
  }
}

// The roles meet the channels in the same order, under the same nesting.

kiln.kernel @order(%n: i32) schedule <> {
  %first = kiln.channel : !notes
  %second = kiln.channel : !notes
  kiln.warp_role producer {
    kiln.send %n to %first : i32 to !notes
    kiln.send %n to %second : i32 to !notes
  }
  kiln.warp_role consumer {
    // expected-error @+1 {{has no counterpart at this point of the other role}}
    kiln.receive %second : !notes -> i32
    kiln.receive %first : !notes -> i32
  }
}

kiln.kernel @never_received(%n: i32) schedule <> {
  %notes = kiln.channel : !notes
  kiln.warp_role producer {
    // expected-error @+1 {{has no counterpart}}
    kiln.send %n to %notes : i32 to !notes
  }
}

kiln.kernel @never_filled() schedule <> {
  %ring = kiln.channel : !ring
  kiln.warp_role consumer {
    // expected-error @+1 {{has no counterpart}}
    %slot = kiln.wait %ring : !ring
    kiln.release %slot : !slot
  }
}

kiln.kernel @nesting(%n: i32) schedule <> {
  %notes = kiln.channel : !notes
  kiln.warp_role producer {
    kiln.send %n to %notes : i32 to !notes
  }
  kiln.warp_role consumer {
    // expected-error @+1 {{has no counterpart}}
    scf.for %i = %n to %n step %n : i32 {
      kiln.receive %notes : !notes -> i32
    }
  }
}

kiln.kernel @opposite_arms(%n: i32) schedule <> {
  %notes = kiln.channel : !notes
  %flag = "test.value"() : () -> i1
  kiln.warp_role producer {
    scf.if %flag {
    } else {
      kiln.send %n to %notes : i32 to !notes
    }
  }
  kiln.warp_role consumer {
    scf.if %flag {
      // expected-error @+1 {{has no counterpart}}
      kiln.receive %notes : !notes -> i32
    }
  }
}

// Every slot is handed back exactly once, after its last use.

kiln.kernel @never_committed(%t: !tensor, %n: i32) schedule <> {
  %ring = kiln.channel : !ring
  // expected-error @+1 {{ends while it holds a slot or the turn}}
  kiln.warp_role producer {
    %slot = kiln.acquire %ring : !ring
    kiln.async_copy %t[%n, %n] into %slot : !tensor, !slot
  }
}

kiln.kernel @released_twice() schedule <> {
  %ring = kiln.channel : !ring
  kiln.warp_role consumer {
    %slot = kiln.wait %ring : !ring
    kiln.release %slot : !slot
    // expected-error @+1 {{uses a slot that was already handed back}}
    kiln.release %slot : !slot
  }
}

kiln.kernel @read_after_release() schedule <> {
  %ring = kiln.channel : !ring
  kiln.warp_role consumer {
    %slot = kiln.wait %ring : !ring
    kiln.release %slot : !slot
    // expected-error @+1 {{uses a slot that was already handed back}}
    kiln.read %slot : !slot -> <64x64xf16>
  }
}

kiln.kernel @released_on_one_path() schedule <> {
  %ring = kiln.channel : !ring
  kiln.warp_role consumer {
    %flag = "test.value"() : () -> i1
    %slot = kiln.wait %ring : !ring
    // expected-error @+1 {{does not leave the same slots, MMAs and turn on every path}}
    scf.if %flag {
      kiln.release %slot : !slot
    }
  }
}

kiln.kernel @released_in_a_loop(%n: i32) schedule <> {
  %ring = kiln.channel : !ring
  kiln.warp_role consumer {
    %slot = kiln.wait %ring : !ring
    // expected-error @+1 {{on every path}}
    scf.for %i = %n to %n step %n : i32 {
      kiln.release %slot : !slot
    }
  }
}

kiln.kernel @released_under_an_mma() schedule <> {
  %ring = kiln.channel : !ring
  kiln.warp_role consumer {
    %slot = kiln.wait %ring : !ring
    %pending = kiln.async_mma %slot, %slot : !slot, !slot -> !pending
    // expected-error @+1 {{hands back a slot that an MMA in flight still reads}}
    kiln.release %slot : !slot
    kiln.await %pending newer 0 : !pending
  }
}

kiln.kernel @more_slots_than_the_ring() schedule <> {
  %ring = kiln.channel : !ring
  kiln.warp_role consumer {
    %a = kiln.wait %ring : !ring
    %b = kiln.wait %ring : !ring
    // expected-error @+1 {{would wait for ever: the role holds every slot of the ring}}
    %c = kiln.wait %ring : !ring
  }
}

kiln.kernel @carried_and_never_released() schedule <> {
  %ring = kiln.channel : !ring
  kiln.warp_role consumer {
    %flag = "test.value"() : () -> i1
    %first = kiln.wait %ring : !ring
    // expected-error @+1 {{on every path}}
    %last = scf.while (%slot = %first) : (!slot) -> !slot {
      scf.condition(%flag) %slot : !slot
    } do {
    ^bb0(%previous: !slot):
      %next = kiln.wait %ring : !ring
      scf.yield %next : !slot
    }
    kiln.release %last : !slot
  }
}

kiln.kernel @carried_in_a_ring_of_one() schedule <> {
  %ring = kiln.channel : <1, !slot>
  kiln.warp_role consumer {
    %flag = "test.value"() : () -> i1
    %first = kiln.wait %ring : <1, !slot>
    %last = scf.while (%slot = %first) : (!slot) -> !slot {
      scf.condition(%flag) %slot : !slot
    } do {
    ^bb0(%previous: !slot):
      // expected-error @+1 {{would wait for ever}}
      %next = kiln.wait %ring : <1, !slot>
      kiln.release %previous : !slot
      scf.yield %next : !slot
    }
    kiln.release %last : !slot
  }
}

// An await names the oldest MMA in flight, and counts the others.

kiln.kernel @awaits_out_of_order() schedule <> {
  %a = kiln.buffer : !slot
  kiln.warp_role consumer {
    %first = kiln.async_mma %a, %a : !slot, !slot -> !pending
    %second = kiln.async_mma %a, %a : !slot, !slot -> !pending
    // expected-error @+1 {{must wait for the oldest MMA in flight}}
    kiln.await %second newer 0 : !pending
    kiln.await %first newer 0 : !pending
  }
}

kiln.kernel @miscounted() schedule <> {
  %a = kiln.buffer : !slot
  kiln.warp_role consumer {
    %pending = kiln.async_mma %a, %a : !slot, !slot -> !pending
    // expected-error @+1 {{counts 1 newer MMAs, but there are 0}}
    kiln.await %pending newer 1 : !pending
  }
}

kiln.kernel @awaited_in_a_loop(%n: i32) schedule <> {
  %a = kiln.buffer : !slot
  kiln.warp_role consumer {
    %pending = kiln.async_mma %a, %a : !slot, !slot -> !pending
    // expected-error @+1 {{on every path}}
    scf.for %i = %n to %n step %n : i32 {
      kiln.await %pending newer 0 : !pending
    }
  }
}

// Turns are taken and passed alternately.

kiln.kernel @taken_twice() schedule <> {
  kiln.warp_role consumer {
    kiln.take_turn
    // expected-error @+1 {{breaks the alternation of taking and passing the turn}}
    kiln.take_turn
  }
}

kiln.kernel @passed_first() schedule <> {
  kiln.warp_role consumer {
    // expected-error @+1 {{breaks the alternation}}
    kiln.pass_turn
  }
}

kiln.kernel @never_passed() schedule <> {
  // expected-error @+1 {{ends while it holds a slot or the turn}}
  kiln.warp_role consumer {
    kiln.take_turn
  }
}

// The consumers take both sides of an exchange.

kiln.kernel @exchanged_but_never_read() schedule <> {
  %ring = kiln.channel : <2, !slot>
  kiln.warp_role consumer {
    %a = "test.value"() : () -> !kiln.tile<64x64xf16>
    // expected-error @+1 {{has no counterpart}}
    %slot = kiln.acquire %ring : <2, !slot>
    kiln.write %a into %slot : <64x64xf16>, !slot
    kiln.commit %slot : !slot
  }
}
