// RUN: %{opt} %s --split-input-file --verify-diagnostics

%t, %i = "test.values"() : () -> (!kiln.tensor<?xf16>, i32)
// expected-error @+1 {{needs a tensor with at least two dimensions}}
kiln.load %t[%i] : <?xf16> -> <8x8xf16>

// -----

%t, %i = "test.values"() : () -> (!kiln.tensor<?x?x?xf16>, i32)
// expected-error @+1 {{needs 3 offsets, but has 2}}
kiln.load %t[%i, %i] : <?x?x?xf16> -> <8x8xf16>

// -----

!slot = !kiln.tile<8x8xf16, #kiln.shared<swizzle = 128>>
%t, %i, %c = "test.values"() : () -> (!kiln.tensor<?x?xf16>, i32, !kiln.channel<2, !slot>)
// expected-error @+1 {{must give a slot of its channel}}
kiln.load %t[%i, %i] : <?x?xf16> -> <8x8xf16> via %c : !kiln.channel<2, !slot>

// -----

%a, %t, %i = "test.values"() : () -> (!kiln.tile<8x8xf32>, !kiln.tensor<?x?xf16>, i32)
// expected-error @+1 {{cannot copy between a tensor of 'f16' and a tile of 'f32'}}
kiln.store %a, %t[%i, %i] : <8x8xf32>, <?x?xf16>

// -----

!slot = !kiln.tile<8x8xf16, #kiln.shared<swizzle = 128>>
%a, %t, %i = "test.values"() : () -> (!slot, !kiln.tensor<?x?xf16>, i32)
// expected-error @+1 {{operand #0 must be tile in registers}}
kiln.store %a, %t[%i, %i] : !slot, <?x?xf16>

// -----

%a = "test.value"() : () -> !kiln.tile<8x4xf32>
// expected-error @+1 {{cannot broadcast '!kiln.tile<8x4xf32>' to '!kiln.tile<8x8xf32>'}}
kiln.map(%a) : (!kiln.tile<8x4xf32>) -> !kiln.tile<8x8xf32> {
^bb0(%x: f32):
  kiln.yield %x : f32
}

// -----

#lanes = #kiln.distributed<registers = [], lanes = [32 by (0, 1)], warps = []>
%a = "test.value"() : () -> !kiln.tile<1x32xf32>
// expected-error @+1 {{between threads}}
kiln.map(%a) : (!kiln.tile<1x32xf32>) -> !kiln.tile<1x32xf32, #lanes> {
^bb0(%x: f32):
  kiln.yield %x : f32
}

// -----

%a = "test.value"() : () -> !kiln.tile<8x8xf16>
// expected-error @+1 {{expects its region to take ('f16')}}
kiln.map(%a) : (!kiln.tile<8x8xf16>) -> !kiln.tile<8x8xf32> {
^bb0(%x: f32):
  kiln.yield %x : f32
}

// -----

// expected-error @+1 {{expects its region to yield ('f32')}}
kiln.map() : () -> !kiln.tile<8x8xf32> {
  %i = kiln.index row
  kiln.yield %i : i32
}

// -----

%x = "test.value"() : () -> f32
// expected-error @+1 {{may hold only pure scalar ops, not kiln.softmax_init}}
kiln.map() : () -> !kiln.tile<8x8xf32> {
  %state = kiln.softmax_init : <<8x1xf32>>
  kiln.yield %x : f32
}

// -----

%x, %flag = "test.values"() : () -> (f32, i1)
// expected-error @+1 {{may hold only pure scalar ops, not scf.if}}
kiln.map() : () -> !kiln.tile<8x8xf32> {
  scf.if %flag {}
  kiln.yield %x : f32
}

// -----

%a, %i, %flag, %x = "test.values"() : () -> (!kiln.tile<8x8xf32>, i32, i1, f32)
// expected-error @+1 {{expects its region to yield ('i1')}}
kiln.mask %a at [%i, %i] below %i if %flag fill %x : <8x8xf32> {
^bb0(%q: i32, %k: i32):
  kiln.yield %x : f32
}

// -----

%a, %i, %flag = "test.values"() : () -> (!kiln.tile<8x8xf32>, i32, i1)
// expected-error @+1 {{the fill is an element}}
"kiln.mask"(%a, %i, %i, %i, %flag, %i) ({
^bb0(%q: i32, %k: i32):
  kiln.yield %flag : i1
}) : (!kiln.tile<8x8xf32>, i32, i32, i32, i1, i32) -> !kiln.tile<8x8xf32>

// -----

%limit, %i = "test.values"() : () -> (!kiln.tile<8x8xi32>, i32)
// expected-error @+1 {{turns columns of i32 into a tile of i1}}
kiln.column_window %limit, %limit at %i : <8x8xi32> -> <8x8xi1>

// -----

%limit, %i = "test.values"() : () -> (!kiln.tile<8x1xi64>, i32)
// expected-error @+1 {{turns columns of i32 into a tile of i1}}
kiln.column_window %limit, %limit at %i : <8x1xi64> -> <8x8xi1>

// -----

%limit, %i = "test.values"() : () -> (!kiln.tile<8x1xi32>, i32)
// expected-error @+1 {{turns columns of i32 into a tile of i1}}
kiln.column_window %limit, %limit at %i : <8x1xi32> -> <8x8xi32>

// -----

%limit, %i = "test.values"() : () -> (!kiln.tile<4x1xi32>, i32)
// expected-error @+1 {{cannot broadcast}}
kiln.column_window %limit, %limit at %i : <4x1xi32> -> <8x8xi1>

// -----

%limit, %i = "test.values"() : () -> (!kiln.tile<8x1xi32>, i32)
// expected-error @+1 {{can be read only by a map}}
%window = kiln.column_window %limit, %limit at %i : <8x1xi32> -> <8x8xi1>
"test.use"(%window) : (!kiln.tile<8x8xi1>) -> ()

// -----

%a = "test.value"() : () -> !kiln.tile<8x16xf16>
// expected-error @+1 {{cannot turn '!kiln.tile<8x16xf16>' into '!kiln.tile<8x16xf16>'}}
kiln.transpose %a : <8x16xf16> -> <8x16xf16>

// -----

%a, %b = "test.values"() : () -> (!kiln.tile<8x8xi8>, !kiln.tile<8x8xi8>)
// expected-error @+1 {{multiplies two tiles of one float type into f32, or of i8 into i32}}
kiln.mma %a, %b : <8x8xi8>, <8x8xi8> -> <8x8xf32>

// -----

%a, %b = "test.values"() : () -> (!kiln.tile<8x8xf16>, !kiln.tile<8x8xbf16>)
// expected-error @+1 {{multiplies two tiles of one float type into f32, or of i8 into i32}}
kiln.mma %a, %b : <8x8xf16>, <8x8xbf16> -> <8x8xf32>

// -----

%a, %b = "test.values"() : () -> (!kiln.tile<8x8xf16>, !kiln.tile<8x8xf16>)
// expected-error @+1 {{multiplies two tiles of one float type into f32, or of i8 into i32}}
kiln.mma %a, %b : <8x8xf16>, <8x8xf16> -> <8x8xf16>

// -----

%a, %b = "test.values"() : () -> (!kiln.tile<8x16xf16>, !kiln.tile<16x8xf16>)
// expected-error @+1 {{cannot multiply 8x16 by 8x16 into 8x16}}
kiln.mma %a, %b transposed : <8x16xf16>, <16x8xf16> -> <8x16xf32>

// -----

%a, %b = "test.values"() : () -> (!kiln.tile<8x16xf16>, !kiln.tile<8x8xf16>)
// expected-error @+1 {{cannot multiply 16x8 by 8x8 into 8x8}}
kiln.mma %a transposed, %b : <8x16xf16>, <8x8xf16> -> <8x8xf32>

// -----

#lanes = #kiln.distributed<registers = [], lanes = [32 by (0, 1)], warps = []>
%a, %b = "test.values"() : () -> (!kiln.tile<1x8xf16>, !kiln.tile<8x32xf16>)
// expected-error @+1 {{reads its right operand, and a transposed one, from shared memory}}
kiln.mma %a, %b : <1x8xf16>, <8x32xf16> -> <1x32xf32, #lanes>

// -----

#swizzled = #kiln.shared<swizzle = 128>
#lanes = #kiln.distributed<registers = [], lanes = [32 by (0, 1)], warps = []>
%a, %b = "test.values"() : () -> (!kiln.tile<8x1xf16>, !kiln.tile<8x32xf16, #swizzled>)
// expected-error @+1 {{reads its right operand, and a transposed one, from shared memory}}
kiln.mma %a transposed, %b : <8x1xf16>, <8x32xf16, #swizzled> -> <1x32xf32, #lanes>

// -----

!half = !kiln.tile<8x8xf16>
%a = "test.value"() : () -> !half
// expected-error @+1 {{the accumulator has the result's type}}
"kiln.mma"(%a, %a, %a) : (!half, !half, !half) -> !kiln.tile<8x8xf32>

// -----

%state, %s, %x = "test.values"() : () -> (!kiln.softmax<<8x1xf32>>, !kiln.tile<8x8xf16>, f32)
// expected-error @+1 {{needs f32 scores}}
kiln.softmax_step %state, %s scale %x : <<8x1xf32>>, <8x8xf16>

// -----

%state, %s, %x = "test.values"() : () -> (!kiln.softmax<<8x1xf32>>, !kiln.tile<16x8xf32>, f32)
// expected-error @+1 {{with the state's 8 rows}}
kiln.softmax_step %state, %s scale %x : <<8x1xf32>>, <16x8xf32>

// -----

#lanes = #kiln.distributed<registers = [], lanes = [32 by (0, 1)], warps = []>
!scores = !kiln.tile<1x32xf32, #lanes>
%state, %s, %x = "test.values"() : () -> (!kiln.softmax<<1x1xf32>>, !scores, f32)
// expected-error @+1 {{between threads}}
kiln.softmax_step %state, %s scale %x : <<1x1xf32>>, !scores

// -----

!state = !kiln.softmax<<8x1xf32>>
!scores = !kiln.tile<8x8xf32>
%state, %s, %x = "test.values"() : () -> (!state, !scores, f32)
// expected-error @+1 {{one factor per row}}
"kiln.softmax_step"(%state, %s, %x) : (!state, !scores, f32) -> (!scores, !scores, !state)

// -----

%state = "test.value"() : () -> !kiln.softmax<<8x1xf32>>
// expected-error @+1 {{one sum per row}}
"kiln.softmax_finish"(%state) : (!kiln.softmax<<8x1xf32>>) -> (!kiln.tile<4x1xf32>, !kiln.tile<8x1xf32>, !kiln.tile<8x1xf32>)

// -----

%state = "test.value"() : () -> !kiln.softmax<<8x1xf32>>
// expected-error @+1 {{one lse per row}}
"kiln.softmax_finish"(%state) : (!kiln.softmax<<8x1xf32>>) -> (!kiln.tile<8x1xf32>, !kiln.tile<4x1xf32>, !kiln.tile<8x1xf32>)

// -----

%state = "test.value"() : () -> !kiln.softmax<<8x1xf32>>
// expected-error @+1 {{one remainder per row}}
"kiln.softmax_finish"(%state) : (!kiln.softmax<<8x1xf32>>) -> (!kiln.tile<8x1xf32>, !kiln.tile<8x1xf32>, !kiln.tile<4x1xf32>)

// -----

%a = "test.value"() : () -> !kiln.tile<8x8xf32>
// expected-error @+1 {{multiplies an f32 tile by one column of f32}}
kiln.rescale %a by %a : <8x8xf32>, <8x8xf32>

// -----

%a, %factors = "test.values"() : () -> (!kiln.tile<8x8xf16>, !kiln.tile<8x1xf32>)
// expected-error @+1 {{multiplies an f32 tile by one column of f32}}
kiln.rescale %a by %factors : <8x8xf16>, <8x1xf32>

// -----

%a, %factors = "test.values"() : () -> (!kiln.tile<8x8xf32>, !kiln.tile<4x1xf32>)
// expected-error @+1 {{cannot broadcast}}
kiln.rescale %a by %factors : <8x8xf32>, <4x1xf32>

// -----

%a, %t, %i = "test.values"() : () -> (!kiln.tile<8x8xf16>, !kiln.tensor<?x?xf16>, i32)
// expected-error @+1 {{adds only f32}}
kiln.store add %a, %t[%i, %i] : <8x8xf16>, <?x?xf16>

// -----

%a, %t, %i = "test.values"() : () -> (!kiln.tile<8x8xf32>, !kiln.tensor<?xi64>, !kiln.tile<8x8xi32>)
// expected-error @+1 {{combines f32 values with a tensor of f32, or adds them to one of i64}}
kiln.scatter max_abs %a, %t[%i] by element : <8x8xf32>, <?xi64>[!kiln.tile<8x8xi32>]

// -----

%a, %t, %i = "test.values"() : () -> (!kiln.tile<8x8xf32>, !kiln.tensor<?xf32>, !kiln.tile<8x1xi32>)
// expected-error @+1 {{needs 1 indices of '!kiln.tile<8x8xi32>'}}
kiln.scatter add %a, %t[%i] by row : <8x8xf32>, <?xf32>[!kiln.tile<8x1xi32>]

// -----

%a = "test.value"() : () -> !kiln.tile<8x8xf32>
// expected-error @+1 {{cannot broadcast}}
kiln.reduce sum %a : <8x8xf32> -> <2x8xf32>

// -----

%a = "test.value"() : () -> !kiln.tile<8x8xf32>
// expected-error @+1 {{keeps the type of the elements}}
kiln.reduce sum %a : <8x8xf32> -> <1x8xi32>

// -----

%a = "test.value"() : () -> !kiln.tile<8x8xf16>
// expected-error @+1 {{takes a tile of f32 or i32}}
kiln.reduce max %a : <8x8xf16> -> <1x8xf16>

// -----

%a = "test.value"() : () -> !kiln.tile<8x8xi1>
// expected-error @+1 {{takes a tile of f32 or i32}}
kiln.prefix_sum %a over row : <8x8xi1>

// -----

%a, %go = "test.values"() : () -> (!kiln.tile<8x8xf16>, i1)
// expected-error @+1 {{takes an f32 tile}}
kiln.print %a if %go : <8x8xf16>

// -----

%a = "test.value"() : () -> !kiln.tile<8x16xf16>
// expected-error @+1 {{keeps the shape of an 8-bit tile with a multiple of 16 columns}}
kiln.pack %a : <8x16xf16> -> <8x16xf16>

// -----

%a = "test.value"() : () -> !kiln.tile<8x4xf16>
// expected-error @+1 {{needs a permutation of at most 4 columns}}
kiln.permute_columns %a [0, 1, 1, 3] : <8x4xf16>

// -----

%a = "test.value"() : () -> !kiln.tile<8x2xf16>
// expected-error @+1 {{needs a permutation of at most 2 columns}}
kiln.permute_columns %a [2, 1, 0] : <8x2xf16>

// -----

!split = !kiln.tile<32x2xf32, #kiln.distributed<registers = [], lanes = [32 by (1, 0)], warps = [2 by (0, 1)]>>
%a = "test.value"() : () -> !split
// expected-error @+1 {{needs each row in one warp}}
kiln.permute_columns %a [1, 0] : !split

// -----

!slot = !kiln.tile<64x32xi8, #kiln.shared<swizzle = 128>>
!sum = !kiln.tile<64x64xi32, #kiln.tmem<column = 0, width = 64, mma_rows = 64, teams = 1>>
%a = "test.value"() : () -> !slot
// expected-error @+1 {{cannot sum integers in tensor memory}}
kiln.mma %a, %a transposed : !slot, !slot -> !sum

// -----

%state, %s, %c = "test.values"() : () -> (!kiln.softmax<<8x1xf32>>, !kiln.tile<8x8xf32>, f32)
// expected-error @+1 {{needs scales of '!kiln.tile<8x1xf32>'}}
kiln.softmax_step %state, %s scale %c times %s : !kiln.tile<8x8xf32> : <<8x1xf32>>, <8x8xf32>

// -----

// expected-error @+1 {{a window cannot be empty, or start before its tile}}
"test.use"() {window = #kiln.window<0 by 8 at 0, 0>} : () -> ()

// -----

%a = "test.value"() : () -> !kiln.tile<8x8xf32>
// expected-error @+1 {{has a window that reaches past}}
kiln.slice %a <4 by 4 at 5, 0> : <8x8xf32> -> <4x4xf32>

// -----

%a = "test.value"() : () -> !kiln.tile<8x8xf32>
// expected-error @+1 {{needs at least 4x2 elements of 'f32'}}
kiln.slice %a <2 by 4 at 0, 0> transposed : <8x8xf32> -> <2x4xf32>

// -----

%a, %b = "test.values"() : () -> (!kiln.tile<8x8xf16>, !kiln.tile<8x8xf32>)
// expected-error @+1 {{needs at least 4x4 elements of 'f32'}}
kiln.insert %a into %b <4 by 4 at 0, 0> : <8x8xf16>, <8x8xf32>

// -----

%a = "test.value"() : () -> !kiln.tile<8x1xf32>
// expected-error @+1 {{takes a tile of one element}}
kiln.to_scalar %a : <8x1xf32>

// -----

%a, %t, %i = "test.values"() : () -> (!kiln.tile<8x8xf32>, !kiln.tensor<?x?xf32>, i32)
// expected-error @+1 {{needs a window that starts at 0, 0}}
kiln.store %a, %t[%i, %i] {window = #kiln.window<4 by 4 at 1, 0>} : <8x8xf32>, <?x?xf32>

// -----

%t, %i = "test.values"() : () -> (!kiln.tensor<?x?xf32>, i32)
// expected-error @+1 {{needs a tensor of i32, and an index for each of its dimensions}}
kiln.atomic add %i, %t[%i, %i] : <?x?xf32>

// -----

%t, %i, %rows = "test.values"() : () -> (!kiln.tensor<?x?xf32>, i32, !kiln.tile<1x32xi32>)
%runs = kiln.gather %t[%rows] below %rows run 1 : <?x?xf32>[!kiln.tile<1x32xi32>], <1x32xi32> -> <?x?xf32>
// expected-error @+1 {{cannot gather}}
kiln.direct_load %runs[%i, %i] : <?x?xf32> -> <8x8xf32>

// -----

!row = !kiln.tile<1x32xf16, #kiln.distributed<registers = [], lanes = [32 by (0, 1)], warps = []>>
%a, %b = "test.values"() : () -> (!row, !kiln.tile<16x8xf16>)
// expected-error @+1 {{takes a window only of an operand in shared memory}}
kiln.mma %a, %b {lhs_window = #kiln.window<1 by 16 at 0, 0>} : !row, <16x8xf16> -> <1x8xf32>
