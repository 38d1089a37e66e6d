// RUN: %{opt} %s --split-input-file --verify-diagnostics

// expected-error @+1 {{a tensor has 1 to 5 dimensions, not 0}}
"test.value"() : () -> !kiln.tensor<f32>

// -----

// expected-error @+1 {{a tensor has 1 to 5 dimensions, not 6}}
"test.value"() : () -> !kiln.tensor<1x1x1x1x1x1xf32>

// -----

// expected-error @+1 {{elements must be i1, i8, i32, i64, e4m3, f16, bf16, f32 or f64, not 'f80'}}
"test.value"() : () -> !kiln.tensor<?xf80>

// -----

// expected-error @+1 {{elements must be i1, i8, i32, i64, e4m3, f16, bf16, f32 or f64, not 'i16'}}
"test.value"() : () -> !kiln.tile<8x8xi16>

// -----

// expected-error @+1 {{a tile has two dimensions, not 1}}
"test.value"() : () -> !kiln.tile<8xf32>

// -----

// expected-error @+1 {{expected static shape}}
"test.value"() : () -> !kiln.tile<?x8xf32>

// -----

// expected-error @+1 {{a tile cannot be empty}}
"test.value"() : () -> !kiln.tile<8x0xf32>

// -----

// expected-error @+1 {{expected a distributed, shared or tmem layout, not "rows"}}
"test.value"() : () -> !kiln.tile<8x8xf32, "rows">

// -----

#lanes = #kiln.distributed<registers = [], lanes = [32 by (0, 1)], warps = []>
// expected-error @+1 {{the layout covers 1x32 elements, but the tile has 1x64}}
"test.value"() : () -> !kiln.tile<1x64xf32, #lanes>

// -----

// expected-error @+1 {{softmax state describes one column of f32, not '!kiln.tile<8x2xf32>'}}
"test.value"() : () -> !kiln.softmax<<8x2xf32>>

// -----

// expected-error @+1 {{softmax state describes one column of f32, not '!kiln.tile<8x1xf16>'}}
"test.value"() : () -> !kiln.softmax<<8x1xf16>>

// -----

// expected-error @+1 {{tiles are 1 to 1024 columns wide, not 0}}
"test.value"() : () -> !kiln.tiles<0>

// -----

// expected-error @+1 {{tiles are 1 to 1024 columns wide, not 1025}}
"test.value"() : () -> !kiln.tiles<1025>

// -----

!slot = !kiln.tile<8x8xf16, #kiln.shared<swizzle = 128>>
// expected-error @+1 {{a channel needs at least one slot}}
"test.value"() : () -> !kiln.channel<0, !slot>

// -----

// expected-error @+1 {{a channel's slots are in shared memory}}
"test.value"() : () -> !kiln.channel<2, <8x8xf16>>

// -----

// expected-error @+1 {{the swizzle must be 0 or 128 bytes, not 64}}
#layout = #kiln.shared<swizzle = 64>

// -----

// expected-error @+1 {{a digit needs a positive extent}}
#layout = #kiln.distributed<registers = [0 by (0, 1)], lanes = [32 by (0, 1)], warps = []>

// -----

// expected-error @+1 {{a stride that is not negative}}
#layout = #kiln.distributed<registers = [], lanes = [32 by (-1, 0)], warps = []>

// -----

// expected-error @+1 {{the lane digits count to 16, not to 32}}
#layout = #kiln.distributed<registers = [], lanes = [4 by (0, 1), 4 by (1, 0)], warps = []>
