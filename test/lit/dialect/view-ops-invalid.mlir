// RUN: %{opt} %s --split-input-file --verify-diagnostics

%t, %i = "test.values"() : () -> (!kiln.tensor<?xf16>, i32)
// expected-error @+1 {{needs a whole tensor with at least two dimensions}}
kiln.cut %t below %i : <?xf16>

// -----

%t, %i = "test.values"() : () -> (!kiln.tensor<?x?xf16>, i32)
// expected-error @+1 {{is only for loads and stores}}
%cut = kiln.cut %t below %i : <?x?xf16>
kiln.extent %cut[0] : <?x?xf16>

// -----

!vector = !kiln.tile<1x32xi32>
%t, %v = "test.values"() : () -> (!kiln.tensor<?x?x64xf16>, !vector)
// expected-error @+1 {{needs 2 indices and the ends, all alike in i32}}
kiln.gather %t[%v] below %v run 4 : <?x?x64xf16>[!vector], !vector -> <?x64xf16>

// -----

!vector = !kiln.tile<1x32xi32>
%t, %v = "test.values"() : () -> (!kiln.tensor<?x64xf16>, !vector)
// expected-error @+1 {{gives '!kiln.tensor<?x64xf16>'}}
kiln.gather %t[%v] below %v run 4 : <?x64xf16>[!vector], !vector -> <?x?xf16>

// -----

%t = "test.values"() : () -> !kiln.tensor<?x64xf16>
// expected-error @+1 {{needs a grid and a box with the same 1 to 5 axes}}
kiln.boxes %t of [64] in [-1, 8] : <?x64xf16>

// -----

%t = "test.values"() : () -> !kiln.tensor<?x64xf16>
// expected-error @+1 {{needs a box of 16 to 256 points, in powers of two along up to three axes}}
kiln.boxes %t of [8, 6] in [-1, 8] : <?x64xf16>
