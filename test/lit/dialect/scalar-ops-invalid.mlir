// RUN: %{opt} %s --split-input-file --verify-diagnostics

%t = "test.value"() : () -> !kiln.tensor<?x?xf32>
// expected-error @+1 {{names dimension 2 of '!kiln.tensor<?x?xf32>'}}
kiln.extent %t[2] : <?x?xf32>

// -----

%t = "test.value"() : () -> !kiln.tensor<?x?xf32>
// expected-error @+1 {{names dimension}}
kiln.extent %t[-1] : <?x?xf32>

// -----

%t, %i = "test.values"() : () -> (!kiln.tensor<?x?xf32>, i32)
// expected-error @+1 {{needs 2 indices, but has 1}}
kiln.lookup %t[%i] : <?x?xf32>[i32]

// -----

%t, %x = "test.values"() : () -> (!kiln.tensor<?xf32>, f32)
// expected-error @+1 {{operand #1 must be variadic of 32-bit signless integer or 64-bit signless integer}}
kiln.lookup %t[%x] : <?xf32>[f32]

// -----

%t, %i = "test.values"() : () -> (!kiln.tensor<?xf32>, i32)
// expected-error @+1 {{the result is an element}}
"kiln.lookup"(%t, %i) : (!kiln.tensor<?xf32>, i32) -> f16

// -----

%x = "test.value"() : () -> f32
// expected-error @+1 {{operand #0 must be 32-bit signless integer or 64-bit signless integer}}
kiln.floor_div %x, %x : f32

// -----

%i, %j = "test.values"() : () -> (i32, i64)
// expected-error @+1 {{requires the same type for all operands and results}}
"kiln.floor_mod"(%i, %j) : (i32, i64) -> i32

// -----

// expected-error @+1 {{expects parent op 'kiln.map'}}
kiln.index row

// -----

%t, %i = "test.values"() : () -> (!kiln.tensor<?xf32>, i64)
// expected-error @+1 {{needs a tensor of integers, and an index for each of its dimensions}}
kiln.contains %t[%i] %i to %i : <?xf32>[i64]
