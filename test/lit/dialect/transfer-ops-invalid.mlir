// RUN: %{opt} %s --split-input-file --verify-diagnostics

!words = !kiln.tile<1x2xi32, #kiln.shared<swizzle = 0>>
%i, %c = "test.values"() : () -> (i32, !kiln.channel<4, !words>)
// expected-error @+1 {{needs a channel whose slots are '!kiln.tile<1x1xi32}}
kiln.forward %i via %c : i32 via <4, !words>

// -----

!words = !kiln.tile<1x2xi32, #kiln.shared<swizzle = 0>>
%x, %c = "test.values"() : () -> (i64, !kiln.channel<4, !words>)
// expected-error @+1 {{must be variadic of 1-bit signless integer or 32-bit signless integer}}
kiln.forward %x, %x via %c : i64, i64 via <4, !words>

// -----

!words = !kiln.tile<1x2xi32, #kiln.shared<swizzle = 0>>
%i, %c = "test.values"() : () -> (i32, !kiln.channel<4, !words>)
// expected-error @+1 {{results have the operands' types}}
"kiln.forward"(%i, %i, %c) : (i32, i32, !kiln.channel<4, !words>) -> (i32, i1)

// -----

#linear = #kiln.shared<swizzle = 0>
%v, %c = "test.values"() : () -> (!kiln.tile<2x8xf32>, !kiln.channel<2, <2x8xf32, #linear>>)
// expected-error @+1 {{expects a vector}}
kiln.stage %v via %c : <2x8xf32> via <2, <2x8xf32, #linear>>

// -----

#swizzled = #kiln.shared<swizzle = 128>
%v, %c = "test.values"() : () -> (!kiln.tile<1x8xf32>, !kiln.channel<2, <1x8xf32, #swizzled>>)
// expected-error @+1 {{its unswizzled shared form}}
kiln.stage %v via %c : <1x8xf32> via <2, <1x8xf32, #swizzled>>

// -----

%a = "test.value"() : () -> !kiln.tile<8x8xf16>
// expected-error @+1 {{operand #0 must be tile in shared or tensor memory}}
kiln.read %a : <8x8xf16> -> <8x8xf16>

// -----

!slot = !kiln.tile<8x8xf16, #kiln.shared<swizzle = 128>>
%a = "test.value"() : () -> !slot
// expected-error @+1 {{needs a source of at least 8x8 elements of 'f32'}}
kiln.read %a : !slot -> <8x8xf32>

// -----

!slot = !kiln.tile<8x8xf16, #kiln.shared<swizzle = 128>>
%a = "test.value"() : () -> !slot
// expected-error @+1 {{needs a source of at least 16x8 elements}}
kiln.read %a : !slot -> <16x8xf16>

// -----

#linear = #kiln.shared<swizzle = 0>
%v = "test.value"() : () -> !kiln.tile<1x14xf32, #linear>
// expected-error @+1 {{needs a source of at least 1x15 elements}}
kiln.read %v diagonals : <1x14xf32, #linear> -> <8x8xf32>

// -----

#linear = #kiln.shared<swizzle = 0>
%v = "test.value"() : () -> !kiln.tile<8x8xf32, #linear>
// expected-error @+1 {{can transpose only a swizzled matrix}}
kiln.read %v transposed : <8x8xf32, #linear> -> <8x8xf32>

// -----

!slot = !kiln.tile<8x8xi32, #kiln.shared<swizzle = 128>>
%a, %c = "test.values"() : () -> (!kiln.tile<8x8xi32>, !kiln.channel<1, !slot>)
// expected-error @+1 {{expects an MMA's operand and its swizzled shared form}}
kiln.exchange %a via %c : <8x8xi32> via <1, !slot>
