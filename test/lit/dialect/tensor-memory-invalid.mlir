// RUN: %{opt} %s --split-input-file --verify-diagnostics

// expected-error @+1 {{a piece has 64 or 128 rows, not 32}}
"test.op"() {place = #kiln.tmem<column = 0, width = 8, mma_rows = 32, teams = 1>} : () -> ()

// -----

// expected-error @+1 {{1 to 3 teams}}
"test.op"() {place = #kiln.tmem<column = 0, width = 8, mma_rows = 64, teams = 4>} : () -> ()

// -----

!sum = !kiln.tile<64x8xf32, #kiln.tmem<column = 0, width = 8, mma_rows = 64, teams = 1>>
// expected-error @+1 {{or its one is in tensor memory}}
"test.op"() : () -> !kiln.channel<2, !sum>

// -----

// expected-error @+1 {{is for sm 80, 86, 90 or 100, not 70}}
kiln.kernel @old() schedule <sm = 70> { kiln.block }

// -----

!sum = !kiln.tile<64x8xf32, #kiln.tmem<column = 0, width = 8, mma_rows = 64, teams = 1>>
%wide = "test.value"() : () -> !kiln.tile<64x16xf32>
// expected-error @+1 {{expects a matrix of floats and its form in tensor memory}}
kiln.deposit %wide : <64x16xf32> -> !sum

// -----

!sum = !kiln.tile<64x8xf32, #kiln.tmem<column = 0, width = 8, mma_rows = 64, teams = 1>>
!rhs = !kiln.tile<16x8xf16, #kiln.shared<swizzle = 128>>
%a, %b = "test.values"() : () -> (!kiln.tile<64x16xf16>, !rhs)
// expected-error @+1 {{cannot mix registers and tensor memory}}
kiln.mma %a, %b : <64x16xf16>, !rhs -> !sum

// -----

!ring = !kiln.channel<1, <8x8xf16, #kiln.shared<swizzle = 128>>>
kiln.kernel @k() schedule <sm = 100> {
  %ring = kiln.channel : !ring
  kiln.warp_role issuer {
    // expected-error @+1 {{needs a channel of tensor memory}}
    kiln.lend %ring : !ring
  }
}

// -----

!sum = !kiln.tile<64x8xf32, #kiln.tmem<column = 0, width = 8, mma_rows = 64, teams = 1>>
kiln.kernel @k() schedule <sm = 100> {
  kiln.warp_role corrector {
    %slot, %factors = "test.values"() : () -> (!sum, !kiln.tile<128x1xf32>)
    // expected-error @+1 {{cannot broadcast}}
    kiln.correct %slot by %factors : !sum, <128x1xf32>
  }
}

// -----

!sum = !kiln.tile<64x8xf32, #kiln.tmem<column = 0, width = 8, mma_rows = 64, teams = 1>>
kiln.kernel @k() schedule <sm = 100> {
  kiln.warp_role consumer {
    %slot, %wide = "test.values"() : () -> (!sum, !kiln.tile<64x32xf16>)
    // expected-error @+1 {{needs a tile with the slot's rows that fits its columns}}
    kiln.swap %slot for %wide : !sum for <64x32xf16> -> <64x8xf32>
  }
}
