// RUN: %{opt} %s --split-input-file --verify-diagnostics

%x, %wrong = "test.value"() : () -> (i64, i1)
// expected-error @+1 {{takes at most 7 details}}
kiln.checked %x unless %wrong report %x [%x, %x, %x, %x, %x, %x, %x, %x]

// -----

%n = "test.value"() : () -> i32
// expected-error @+1 {{expects its region to yield ('i1')}}
kiln.find_first below %n {
^bb0(%i: i32):
  kiln.yield %i : i32
}

// -----

%n = "test.value"() : () -> i32
// expected-error @+1 {{may hold only pure scalar ops}}
kiln.find_first below %n {
^bb0(%i: i32):
  %holds = "test.effect"() : () -> i1
  kiln.yield %holds : i1
}
