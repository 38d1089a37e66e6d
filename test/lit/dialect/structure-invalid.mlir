// RUN: %{opt} %s --split-input-file --verify-diagnostics

// expected-error @+1 {{takes tensors, i32, i64, f32 and f64, not 'f16'}}
kiln.kernel @k(%x: f16) schedule <> {}

// -----

// expected-error @+1 {{needs at least one consumer}}
kiln.kernel @k() schedule <consumers = 0> {}

// -----

// expected-error @+1 {{one stage per ring}}
kiln.kernel @k() schedule <stages = 0> {}

// -----

// expected-error @+1 {{one stage per ring}}
kiln.kernel @k() schedule <outer_stages = 0> {}

// -----

// expected-error @+1 {{needs a staged_store and a lazy_rescale that are not negative}}
kiln.kernel @k() schedule <staged_store = -1> {}

// -----

// expected-error @+1 {{needs a staged_store and a lazy_rescale that are not negative}}
kiln.kernel @k() schedule <lazy_rescale = -1> {}

// -----

%n = "test.value"() : () -> i32
// expected-error @+1 {{expects parent op 'kiln.kernel'}}
kiln.work_loop [%n] section %n {
^bb0(%i: i32):
}

// -----

kiln.kernel @k(%n: i32) schedule <> {
  // expected-error @+1 {{needs at least one count}}
  kiln.work_loop [] section %n {
  ^bb0:
  }
}

// -----

kiln.kernel @k(%n: i32) schedule <> {
  // expected-error @+1 {{one i32 argument for each}}
  kiln.work_loop [%n, %n] section %n {
  ^bb0(%i: i32):
  }
}

// -----

%n, %true = "test.values"() : () -> (i32, i1)
// expected-error @+1 {{attribute 'rows' failed to satisfy constraint}}
kiln.visible_tiles 0 rows at %n below %n, columns below %n : <64> {
^bb0(%q: i32, %k: i32):
  kiln.yield %true : i1
}

// -----

%n, %true = "test.values"() : () -> (i32, i1)
// expected-error @+1 {{expects its region to take ('i32', 'i32')}}
kiln.visible_tiles 64 rows at %n below %n, columns below %n : <64> {
^bb0(%q: i64, %k: i64):
  kiln.yield %true : i1
}

// -----

%n = "test.value"() : () -> i32
// expected-error @+1 {{expects its region to yield ('i1')}}
kiln.visible_tiles 64 rows at %n below %n, columns below %n : <64> {
^bb0(%q: i32, %k: i32):
  kiln.yield %k : i32
}

// -----

%n, %true = "test.values"() : () -> (i32, i1)
// expected-error @+1 {{may hold only pure scalar ops, not kiln.draw_ticket}}
kiln.visible_tiles 64 rows at %n below %n, columns below %n : <64> {
^bb0(%q: i32, %k: i32):
  %ticket = kiln.draw_ticket of %n
  kiln.yield %true : i1
}

// -----

// expected-error @+1 {{expects its region to yield ('i1', 'i32', 'i1')}}
kiln.cursor : <64> {
^bb0(%from: i32):
  kiln.yield %from : i32
}

// -----

%tiles, %x = "test.values"() : () -> (!kiln.tiles<64>, f32)
// expected-error @+1 {{expects its region to take ('i32', 'i1', 'f32')}}
kiln.tile_loop %tiles : <64> carrying(%x) : f32 {
^bb0(%column: i32, %partial: i1):
  kiln.yield %x : f32
}

// -----

%tiles, %x = "test.values"() : () -> (!kiln.tiles<64>, f32)
// expected-error @+1 {{expects its region to yield ('f32')}}
kiln.tile_loop %tiles : <64> carrying(%x) : f32 {
^bb0(%column: i32, %partial: i1, %carried: f32):
  kiln.yield
}

// -----

%tiles, %n = "test.values"() : () -> (!kiln.tiles<64>, i32)
// expected-error @+1 {{results have the initial values' types}}
"kiln.tile_loop"(%tiles, %n) ({
^bb0(%column: i32, %partial: i1, %carried: f32):
  kiln.yield %carried : f32
}) : (!kiln.tiles<64>, i32) -> f32

// -----

// expected-error @+1 {{attribute 'warps' failed to satisfy constraint}}
kiln.planner @p warps 0 {
^bb0:
}

// -----

// expected-error @+1 {{attribute 'warps' failed to satisfy constraint}}
kiln.planner @p warps 33 {
^bb0:
}

// -----

kiln.kernel @k(%words: i64) schedule <> {
  // expected-error @+1 {{expects parent op 'kiln.planner'}}
  kiln.plan_size %words
}

// -----

%tiles = "test.value"() : () -> !kiln.tiles<64>
// expected-error @+1 {{needs tiles that come from kiln.visible_tiles}}
kiln.visible_count %tiles : <64>

// -----

%tiles, %n = "test.values"() : () -> (!kiln.tiles<64>, i32)
// expected-error @+1 {{needs tiles that come from kiln.visible_tiles}}
kiln.nth_visible %n of %tiles : <64>
