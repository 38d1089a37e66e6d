// RUN: %{opt} %s --kiln-allocate-resources --split-input-file --verify-diagnostics=only-expected \
// RUN:   | FileCheck %s

#swizzled = #kiln.shared<swizzle = 128>
#linear = #kiln.shared<swizzle = 0>

// Swizzled tiles come first and are padded to whole panels, so 72 columns take two. Other slots
// are padded to 16 bytes. Each slot has two barriers of 8 bytes.
// CHECK-LABEL: @shared_memory
// CHECK-SAME: shared_bytes = 41120
// CHECK-NEXT: kiln.channel slots 40960 barriers 41024
// CHECK-NEXT: kiln.channel slots 0 barriers 41088
// CHECK-NEXT: kiln.buffer at 32768
// expected-remark @+1 {{it needs 2 x 16384 (64x72) + 1 x 8192 (64x64) + 4 x 16 (1x3) + 96 (barriers) = 41120 bytes}}
kiln.kernel @shared_memory() schedule <> {
  %notes = kiln.channel : <4, <1x3xi32, #linear>>
  %tiles = kiln.channel : <2, <64x72xf16, #swizzled>>
  %staging = kiln.buffer : <64x64xf16, #swizzled>
}

// CHECK-LABEL: @all_of_shared_memory
// CHECK-SAME: shared_bytes = 232448
kiln.kernel @all_of_shared_memory() schedule <> {
  %all = kiln.buffer : <1816x64xf16, #swizzled>
}

// Three warpgroups start with 168 registers each: 24 + 2 x 240.
// CHECK-LABEL: @two_consumers
// CHECK: kiln.warp_role producer registers 24 {
// CHECK: kiln.warp_role consumer registers 240 {
kiln.kernel @two_consumers() schedule <consumers = 2, producer_registers = 24> {
  kiln.warp_role producer { kiln.block }
  kiln.warp_role consumer { kiln.block }
}

// Four start with 128: 32 + 3 x 160.
// CHECK-LABEL: @three_consumers
// CHECK: kiln.warp_role producer registers 32 {
// CHECK: kiln.warp_role consumer registers 160 {
kiln.kernel @three_consumers() schedule <consumers = 3> {
  kiln.warp_role producer { kiln.block }
  kiln.warp_role consumer { kiln.block }
}

// CHECK-LABEL: @one_consumer_needs_no_split
// CHECK: kiln.warp_role producer {
// CHECK: kiln.warp_role consumer {
kiln.kernel @one_consumer_needs_no_split() schedule <consumers = 1> {
  kiln.warp_role producer { kiln.block }
  kiln.warp_role consumer { kiln.block }
}

// Two blocks of two warpgroups start with 128 too: 40 + 216.
// CHECK-LABEL: @two_blocks
// CHECK: kiln.warp_role producer registers 40 {
// CHECK: kiln.warp_role consumer registers 216 {
kiln.kernel @two_blocks() schedule <consumers = 1, occupancy = 2> {
  kiln.warp_role producer { kiln.block }
  kiln.warp_role consumer { kiln.block }
}

// -----

// expected-error @+1 {{= 131072 bytes of shared memory, and a block has 115712}}
kiln.kernel @half_of_shared_memory() schedule <consumers = 1, occupancy = 2> {
  %staging = kiln.buffer : <256x256xf16, #kiln.shared<swizzle = 128>>
}

// -----

// expected-error @+1 {{3 blocks have 9 warpgroups, and a multiprocessor has registers for 8}}
kiln.kernel @too_many_blocks() schedule <consumers = 2, occupancy = 3> {}

// -----

// expected-error @+1 {{the schedule does not fit: it needs 3 x 65536 (256x128) + 1 x 65536 (128x256) + 48 (barriers) = 262192 bytes of shared memory, and a block has 232448; use smaller tiles or fewer stages}}
kiln.kernel @too_much_shared_memory() schedule <> {
  %tiles = kiln.channel : <3, <256x128xf16, #kiln.shared<swizzle = 128>>>
  %staging = kiln.buffer : <128x256xf16, #kiln.shared<swizzle = 128>>
}

// -----

// expected-error @+1 {{the schedule does not fit: registers come in eights from 24, and producer_registers is 30}}
kiln.kernel @odd_registers() schedule <producer_registers = 30> {}

// -----

// expected-error @+1 {{from 24, and producer_registers is 16}}
kiln.kernel @too_few_registers() schedule <producer_registers = 16> {}

// -----

#acc = #kiln.distributed<registers = [2 by (0, 1), 2 by (8, 0), 32 by (0, 8)],
                         lanes = [4 by (0, 2), 8 by (1, 0)], warps = [4 by (16, 0), 2 by (64, 0)]>
!acc = !kiln.tile<128x256xf32, #acc>
!lhs = !kiln.tile<128x256xf16, #acc>
!rhs = !kiln.tile<256x256xf16, #kiln.shared<swizzle = 128>>

// An accumulator is updated in place, and a 16-bit tile is packed: 128 + 64 + 16 fits.
kiln.kernel @enough_registers() schedule <producer_registers = 24> {
  kiln.warp_role consumer {
    %a, %b, %c = "test.values"() : () -> (!lhs, !rhs, !acc)
    %pending = kiln.async_mma %a, %b plus %c : !lhs, !rhs -> <!acc>
    kiln.await %pending newer 0 : <!acc>
  }
}

// expected-error @+1 {{the schedule does not fit: a consumer thread needs 128 + 128 + 64 + 16 (scalars) = 336 registers and has 240; use smaller tiles or fewer consumers}}
kiln.kernel @too_many_registers() schedule <producer_registers = 24> {
  kiln.warp_role consumer {
    %a, %b, %other = "test.values"() : () -> (!lhs, !rhs, !acc)
    %pending = kiln.async_mma %a, %b : !lhs, !rhs -> <!acc>
    kiln.await %pending newer 0 : <!acc>
    "test.use"(%other) : (!acc) -> ()
  }
}
