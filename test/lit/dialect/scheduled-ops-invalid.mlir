// RUN: %{opt} %s --split-input-file --verify-diagnostics

// expected-error @+1 {{expects parent op 'kiln.kernel'}}
kiln.warp_role producer {
^bb0:
}

// -----

kiln.kernel @k() schedule <> {
  // expected-error @+1 {{may be followed only by the kernel's other roles}}
  kiln.warp_role producer {
  ^bb0:
  }
  kiln.block
}

// -----

kiln.kernel @k() schedule <> {
  // expected-error @+1 {{may be followed only by the kernel's other roles}}
  kiln.warp_role consumer {
  ^bb0:
  }
  kiln.warp_role consumer {
  ^bb0:
  }
}

// -----

kiln.kernel @k() schedule <> {
  // expected-error @+1 {{takes 24 to 256 registers in eights, not 16}}
  kiln.warp_role producer registers 16 {
  ^bb0:
  }
}

// -----

kiln.kernel @k() schedule <> {
  // expected-error @+1 {{takes 24 to 256 registers in eights, not 100}}
  kiln.warp_role producer registers 100 {
  ^bb0:
  }
}

// -----

kiln.kernel @k() schedule <> {
  // expected-error @+1 {{takes 24 to 256 registers in eights, not 264}}
  kiln.warp_role producer registers 264 {
  ^bb0:
  }
}

// -----

!slot = !kiln.tile<8x8xf16, #kiln.shared<swizzle = 128>>
// expected-error @+1 {{expects parent op 'kiln.kernel'}}
kiln.channel : <2, !slot>

// -----

!slot = !kiln.tile<8x8xf16, #kiln.shared<swizzle = 128>>
// expected-error @+1 {{expects parent op 'kiln.kernel'}}
kiln.buffer : !slot

// -----

kiln.kernel @k() schedule <> {
  // expected-error @+1 {{result #0 must be tile in shared or tensor memory}}
  kiln.buffer : <8x8xf16>
}

// -----

!slot = !kiln.tile<8x8xf16, #kiln.shared<swizzle = 128>>
%t, %i, %slot = "test.values"() : () -> (!kiln.tensor<?x?xf16>, i32, !slot)
// expected-error @+1 {{it runs in a role that loads}}
kiln.async_copy %t[%i, %i] into %slot : <?x?xf16>, !slot

// -----

!words = !kiln.tile<1x2xi32, #kiln.shared<swizzle = 0>>
%i, %c = "test.values"() : () -> (i32, !kiln.channel<4, !words>)
// expected-error @+1 {{it runs in a role}}
kiln.send %i, %i to %c : i32, i32 to <4, !words>

// -----

!slot = !kiln.tile<8x8xf16, #kiln.shared<swizzle = 128>>
kiln.kernel @k() schedule <> {
  kiln.warp_role producer {
    %c = "test.value"() : () -> !kiln.channel<2, !slot>
    // expected-error @+1 {{it runs in a role that reads}}
    kiln.wait %c : <2, !slot>
  }
}

// -----

!slot = !kiln.tile<8x8xf16, #kiln.shared<swizzle = 128>>
%slot = "test.value"() : () -> !slot
// expected-error @+1 {{it runs in a role that reads}}
kiln.release %slot : !slot

// -----

!words = !kiln.tile<1x2xi32, #kiln.shared<swizzle = 0>>
%c = "test.value"() : () -> !kiln.channel<4, !words>
// expected-error @+1 {{it runs in a role}}
kiln.receive %c : <4, !words> -> i32, i32

// -----

!slot = !kiln.tile<8x8xf16, #kiln.shared<swizzle = 128>>
%a = "test.value"() : () -> !slot
// expected-error @+1 {{it runs in a role that multiplies}}
kiln.async_mma %a, %a : !slot, !slot -> <<8x8xf32>>

// -----

%pending = "test.value"() : () -> !kiln.pending<<8x8xf32>>
// expected-error @+1 {{it runs in a role that multiplies}}
kiln.await %pending newer 0 : <<8x8xf32>>

// -----

// expected-error @+1 {{it runs in the consumer role}}
kiln.take_turn

// -----

// expected-error @+1 {{it runs in the consumer role}}
kiln.pass_turn

// -----

!slot = !kiln.tile<8x8xf16, #kiln.shared<swizzle = 128>>
kiln.kernel @k() schedule <> {
  kiln.warp_role producer {
    %c = "test.value"() : () -> !kiln.channel<2, !slot>
    // expected-error @+1 {{the result is a slot of the channel}}
    "kiln.acquire"(%c) : (!kiln.channel<2, !slot>) -> !kiln.tile<8x8xf16>
  }
}

// -----

!slot = !kiln.tile<8x8xf16, #kiln.shared<swizzle = 128>>
kiln.kernel @k(%t: !kiln.tensor<?x?xf16>, %i: i32) schedule <> {
  kiln.warp_role producer {
    %slot = "test.value"() : () -> !slot
    // expected-error @+1 {{needs 2 offsets, but has 1}}
    kiln.async_copy %t[%i] into %slot : <?x?xf16>, !slot
  }
}

// -----

#linear = #kiln.shared<swizzle = 0>
kiln.kernel @k(%t: !kiln.tensor<?x?xf16>, %i: i32) schedule <> {
  kiln.warp_role producer {
    %slot = "test.value"() : () -> !kiln.tile<8x8xf16, #linear>
    // expected-error @+1 {{needs swizzled shared memory}}
    kiln.async_copy %t[%i, %i] into %slot : <?x?xf16>, <8x8xf16, #linear>
  }
}

// -----

!slot = !kiln.tile<8x8xf16, #kiln.shared<swizzle = 128>>
kiln.kernel @k(%t: !kiln.tensor<?x?xf16>, %i: i32) schedule <> {
  kiln.warp_role producer {
    %slot = "test.value"() : () -> !slot
    // expected-error @+1 {{needs a slot that comes from kiln.acquire}}
    kiln.async_copy %t[%i, %i] into %slot : <?x?xf16>, !slot
  }
}

// -----

!words = !kiln.tile<1x2xi32, #kiln.shared<swizzle = 0>>
kiln.kernel @k() schedule <> {
  kiln.warp_role producer {
    %v, %slot = "test.values"() : () -> (!kiln.tile<1x4xi32>, !words)
    // expected-error @+1 {{expects a vector and its unswizzled shared form}}
    kiln.write %v into %slot : <1x4xi32>, !words
  }
}

// -----

!words = !kiln.tile<1x2xi32, #kiln.shared<swizzle = 0>>
kiln.kernel @k() schedule <> {
  kiln.warp_role producer {
    %v, %slot = "test.values"() : () -> (!kiln.tile<1x2xi32>, !words)
    // expected-error @+1 {{needs a slot that comes from kiln.acquire}}
    kiln.write %v into %slot : <1x2xi32>, !words
  }
}

// -----

!slot = !kiln.tile<8x8xf16, #kiln.shared<swizzle = 128>>
kiln.kernel @k() schedule <> {
  kiln.warp_role producer {
    %slot = "test.value"() : () -> !slot
    // expected-error @+1 {{needs a slot that comes from kiln.acquire}}
    kiln.commit %slot : !slot
  }
}

// -----

!slot = !kiln.tile<8x8xf16, #kiln.shared<swizzle = 128>>
kiln.kernel @k() schedule <> {
  kiln.warp_role producer {
    %c = "test.value"() : () -> !kiln.channel<2, !slot>
    %slot = kiln.acquire %c : <2, !slot>
    // expected-error @+1 {{needs its slot filled exactly once, in its own block}}
    kiln.commit %slot : !slot
  }
}

// -----

!slot = !kiln.tile<8x8xf16, #kiln.shared<swizzle = 128>>
kiln.kernel @k(%t: !kiln.tensor<?x?xf16>, %i: i32) schedule <> {
  kiln.warp_role producer {
    %c = "test.value"() : () -> !kiln.channel<2, !slot>
    %slot = kiln.acquire %c : <2, !slot>
    kiln.async_copy %t[%i, %i] into %slot : <?x?xf16>, !slot
    kiln.async_copy %t[%i, %i] into %slot : <?x?xf16>, !slot
    // expected-error @+1 {{needs its slot filled exactly once, in its own block}}
    kiln.commit %slot : !slot
  }
}

// -----

!slot = !kiln.tile<8x8xf16, #kiln.shared<swizzle = 128>>
kiln.kernel @k(%t: !kiln.tensor<?x?xf16>, %i: i32) schedule <> {
  kiln.warp_role producer {
    %c, %flag = "test.values"() : () -> (!kiln.channel<2, !slot>, i1)
    %slot = kiln.acquire %c : <2, !slot>
    scf.if %flag {
      kiln.async_copy %t[%i, %i] into %slot : <?x?xf16>, !slot
    }
    // expected-error @+1 {{needs its slot filled exactly once, in its own block}}
    kiln.commit %slot : !slot
  }
}

// -----

!slot = !kiln.tile<8x8xf16, #kiln.shared<swizzle = 128>>
kiln.kernel @k() schedule <> {
  kiln.warp_role consumer {
    %slot = "test.value"() : () -> !slot
    // expected-error @+1 {{needs a slot that comes from kiln.wait}}
    kiln.release %slot : !slot
  }
}

// -----

!words = !kiln.tile<1x2xi32, #kiln.shared<swizzle = 0>>
kiln.kernel @k(%i: i32) schedule <> {
  kiln.warp_role producer {
    %c = "test.value"() : () -> !kiln.channel<4, !words>
    // expected-error @+1 {{needs a channel whose slots are '!kiln.tile<1x1xi32}}
    kiln.send %i to %c : i32 to <4, !words>
  }
}

// -----

!words = !kiln.tile<1x2xi32, #kiln.shared<swizzle = 0>>
kiln.kernel @k() schedule <> {
  kiln.warp_role consumer {
    %c = "test.value"() : () -> !kiln.channel<4, !words>
    // expected-error @+1 {{needs a channel whose slots are '!kiln.tile<1x3xi32}}
    kiln.receive %c : <4, !words> -> i1, i32, i32
  }
}

// -----

!slot = !kiln.tile<8x8xf16, #kiln.shared<swizzle = 128>>
kiln.kernel @k() schedule <> {
  kiln.warp_role consumer {
    %a = "test.value"() : () -> !slot
    // expected-error @+1 {{must be awaited exactly once}}
    kiln.async_mma %a, %a : !slot, !slot -> <<8x8xf32>>
  }
}

// -----

!slot = !kiln.tile<8x8xf16, #kiln.shared<swizzle = 128>>
kiln.kernel @k() schedule <> {
  kiln.warp_role consumer {
    %a = "test.value"() : () -> !slot
    // expected-error @+1 {{must be awaited exactly once}}
    %pending = kiln.async_mma %a, %a : !slot, !slot -> <<8x8xf32>>
    kiln.await %pending newer 0 : <<8x8xf32>>
    kiln.await %pending newer 0 : <<8x8xf32>>
  }
}

// -----

!slot = !kiln.tile<8x8xf16, #kiln.shared<swizzle = 128>>
kiln.kernel @k() schedule <> {
  kiln.warp_role consumer {
    %a = "test.value"() : () -> !slot
    // expected-error @+1 {{cannot multiply 8x8 by 8x8 into 8x16}}
    %pending = kiln.async_mma %a, %a : !slot, !slot -> <<8x16xf32>>
    kiln.await %pending newer 0 : <<8x16xf32>>
  }
}

// -----

!slot = !kiln.tile<8x8xf16, #kiln.shared<swizzle = 128>>
kiln.kernel @k() schedule <> {
  kiln.warp_role consumer {
    %a, %acc = "test.values"() : () -> (!slot, !kiln.tile<8x8xf16>)
    // expected-error @+1 {{the accumulator has the result's type}}
    "kiln.async_mma"(%a, %a, %acc) : (!slot, !slot, !kiln.tile<8x8xf16>) -> !kiln.pending<<8x8xf32>>
  }
}

// -----

kiln.kernel @k() schedule <> {
  kiln.warp_role consumer {
    %pending = "test.value"() : () -> !kiln.pending<<8x8xf32>>
    // expected-error @+1 {{attribute 'newer' failed to satisfy constraint}}
    kiln.await %pending newer -1 : <<8x8xf32>>
  }
}

// -----

kiln.kernel @k() schedule <> {
  kiln.warp_role consumer {
    %pending = "test.value"() : () -> !kiln.pending<<8x8xf32>>
    // expected-error @+1 {{the result is the pending tile}}
    "kiln.await"(%pending) {newer = 0} : (!kiln.pending<<8x8xf32>>) -> !kiln.tile<8x8xf16>
  }
}

// -----

!slot = !kiln.tile<8x8xf16, #kiln.shared<swizzle = 128>>
%a, %buffer = "test.values"() : () -> (!kiln.tile<16x8xf16>, !slot)
%t, %i = "test.values"() : () -> (!kiln.tensor<?x?xf16>, i32)
// expected-error @+1 {{needs a buffer with the tile's rows}}
kiln.async_store %a, %t[%i, %i] via %buffer : <16x8xf16>, <?x?xf16>, !slot

// -----

!slot = !kiln.tile<8x8xf16, #kiln.shared<swizzle = 128>>
%a, %buffer = "test.values"() : () -> (!kiln.tile<8x8xf16>, !slot)
%t, %i = "test.values"() : () -> (!kiln.tensor<?x?xf16>, i32)
// expected-error @+1 {{needs 2 offsets, but has 1}}
kiln.async_store %a, %t[%i] via %buffer : <8x8xf16>, <?x?xf16>, !slot

// -----

#linear = #kiln.shared<swizzle = 0>
%a, %buffer = "test.values"() : () -> (!kiln.tile<8x8xf16>, !kiln.tile<8x8xf16, #linear>)
%t, %i = "test.values"() : () -> (!kiln.tensor<?x?xf16>, i32)
// expected-error @+1 {{needs swizzled shared memory}}
kiln.async_store %a, %t[%i, %i] via %buffer : <8x8xf16>, <?x?xf16>, <8x8xf16, #linear>

// -----

!words = !kiln.tile<2x2xi32, #kiln.shared<swizzle = 0>>
kiln.kernel @k() schedule <> {
  kiln.warp_role consumer {
    %v, %slot = "test.values"() : () -> (!kiln.tile<2x2xi32>, !words)
    // expected-error @+1 {{expects an MMA's operand and its swizzled shared form}}
    kiln.write %v into %slot : <2x2xi32>, !words
  }
}
