// RUN: kiln-opt %s --kiln-lower-to-threads --split-input-file --verify-diagnostics

// expected-error @+1 {{needs exactly one kernel}}
module {}

// -----

// expected-error @+1 {{needs its target's roles and its resources allocated}}
kiln.kernel @unallocated() schedule <> {
  kiln.warp_role producer { kiln.block }
  kiln.warp_role consumer { kiln.block }
}

// -----

// expected-error @+1 {{needs its target's roles}}
kiln.kernel @one_role() schedule <> attributes {shared_bytes = 0} {
  kiln.warp_role consumer { kiln.block }
}

// -----

kiln.kernel @sequential(%n: i32) schedule <> attributes {shared_bytes = 0} {
  kiln.warp_role producer { kiln.block }
  kiln.warp_role consumer {
    // expected-error @+1 {{has no lowering: it is not part of the scheduled form}}
    %tiles = kiln.cursor : <64> {
    ^bb0(%from: i32):
      %found = arith.cmpi slt, %from, %n : i32
      kiln.yield %found, %from, %found : i1, i32, i1
    }
  }
}

// -----

// LLVM would end the process on any of the next three, for want of a library.
kiln.kernel @tangent(%x: f32) schedule <> attributes {shared_bytes = 0} {
  // expected-error @+1 {{'math.tan' op has no lowering}}
  %y = math.tan %x : f32
  kiln.warp_role producer { kiln.block }
  kiln.warp_role consumer { kiln.block }
}

// -----

kiln.kernel @cube_root(%x: f32) schedule <> attributes {shared_bytes = 0} {
  // expected-error @+1 {{'math.cbrt' op has no lowering}}
  %y = math.cbrt %x : f32
  kiln.warp_role producer { kiln.block }
  kiln.warp_role consumer { kiln.block }
}

// -----

kiln.kernel @half_precision(%x: f32) schedule <> attributes {shared_bytes = 0} {
  %half = arith.truncf %x : f32 to bf16
  // expected-error @+1 {{'math.exp' op has no lowering}}
  %y = math.exp %half : bf16
  kiln.warp_role producer { kiln.block }
  kiln.warp_role consumer { kiln.block }
}

// -----

kiln.planner @size_from_a_table warps 1 {
^bb0(%table: !kiln.tensor<?xi64>, %i: i32):
  // expected-error @+1 {{a plan is sized from extents and scalars by + - * / min and max alone, but this size uses kiln.lookup}}
  %words = kiln.lookup %table[%i] : <?xi64>[i32]
  kiln.plan_size %words
}
kiln.kernel @planned() schedule <> {
  %id:2 = kiln.block
}
