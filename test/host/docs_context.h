// The names that the docs' blocks of code take for granted.
#pragma once

#ifndef __cplusplus

#include <kiln/kiln.h>

#include <stdio.h>

extern kiln_attention *attention;
extern kiln_tensor queries, keys, values, q, k, v, out, k_pool, v_pool, lengths, pages;
extern void *stream;

#define BLOCK(number) void block##number(void) {
#define END_BLOCK }

#else

#include <kiln/attention.h>
#include <kiln/device.h>
#include <kiln/export.h>
#include <kiln/loops.h>
#include <kiln/masks.h>
#include <kiln/scores.h>
#include <kiln/serving.h>

#include <iostream>
#include <vector>

namespace docs {

using kiln::Int, kiln::Kernel, kiln::work_loop;

struct Layer {
  kiln::AttentionArguments arguments;
};

extern kiln::Attention attention;
extern kiln::Variant variant;
extern kiln::AttentionArguments arguments, host_arguments, training_arguments;
extern kiln::GradientArguments gradients;
extern kiln::AppendArguments new_tokens;
extern kiln::Cascade cascade;
extern kiln::Prefix prefix;
extern kiln::Sequences sequences;
extern kiln::Bindings bindings;
extern kiln::Schedule schedule;
extern kiln::Stream stream;
extern std::vector<Layer> layers;
extern std::vector<float> floats;

extern kiln::Int tiles, split, splits, row, column, i, j;
extern kiln::Tile part;
extern kiln::Scalar<int> window;
extern kiln::Table<int, 2> doc;
extern kiln::Global A, B, Parts, Arrivals;

extern kiln::Tensor a, b, q, k, v, out, lse, dout, dq, dk, dv, ids, host_ids, weights, dbias;
extern kiln::Tensor lengths, pages, k_pool, v_pool, prefix_k, prefix_v, own_k, own_v;
extern kiln::Tensor cos, sin, rotated, q8, k8, v8, q_scales, k_scales, v_scales;
extern kiln::Tensor out_a, out_b, lse_a, lse_b, dout_a, dout_b, dlse_a, dlse_b;

} // namespace docs

// clang-format off
#define BLOCK(number) namespace docs { void block##number() {
#define END_BLOCK } }
// clang-format on

#endif
