// The benchmark's way into Kiln from Python: a few C functions over the public C++ API. shim.py is
// the other side. Those that can fail return null, or a message that lasts until the next failure.

#include "shim.h"

#include <kiln/error.h>
#include <kiln/masks.h>
#include <kiln/scores.h>
#include <kiln/stats.h>

#include <chrono>
#include <string>
#include <vector>

using namespace kiln;
using namespace kiln::bench;

namespace {

/// cells.py defines each of these again in PyTorch, for the reference.
Variant make_variant(const std::string &name, int64_t size) {
  Mask causal = masks::causal();
  if (name == "full")
    return {};
  if (name == "causal")
    return {.mask = causal};
  if (name == "window")
    return {.mask = masks::sliding_window(size)};
  if (name == "prefix")
    return {.mask = masks::prefix_lm(size)};
  if (name == "documents") {
    Table<int32_t, 1> doc("table");
    return {.mask = [&](Position p) { return p.k <= p.q && doc(p.q) == doc(p.k); }};
  }
  if (name == "natten")
    return {.mask = masks::neighbourhood(
                {{.extent = size, .radius = 6}, {.extent = size, .radius = 6}})};
  if (name == "alibi") {
    Table<float, 1> slope("table");
    return {.mask = causal,
            .score = [&](Float s, Position p) { return s + slope(p.h) * Float(p.k - p.q); }};
  }
  if (name == "softcap")
    return {.mask = causal, .score = scores::soft_cap(size)};
  if (name == "relbias")
    return {.mask = causal, .score = scores::relative_bias(Table<float, 2>("table"), size)};
  throw Error(ErrorKind::argument, "the benchmark has no variant '" + name + "'");
}

} // namespace

extern "C" {

/// `tensors` are q, k, v, out, lse and the variant's table, which has rank 0 if there is none.
KILN_API const char *kiln_bench_create(const char *variant, int64_t size, const char *schedule,
                                       const BenchTensor *tensors, bool is_f16, bool integer_table,
                                       BenchCall **call) {
  return error_of([&] {
    const DType dtype = is_f16 ? DType::f16 : DType::bf16;
    *call = new BenchCall{
        .attention =
            Attention(make_variant(variant, size), {.schedule = Schedule::parse(schedule)}),
        .arguments = {.q = tensors[0].as(dtype),
                      .k = tensors[1].as(dtype),
                      .v = tensors[2].as(dtype),
                      .out = tensors[3].as(dtype),
                      .lse = tensors[4].as(DType::f32)},
        .bindings = {{"table", tensors[5].as(integer_table ? DType::i32 : DType::f32)}}};
  });
}

KILN_API void kiln_bench_destroy(BenchCall *call) { delete call; }

KILN_API const char *kiln_bench_forward(BenchCall *call, Stream stream) {
  return error_of([&] { call->attention.forward(call->arguments, call->bindings, stream); });
}

KILN_API const char *kiln_bench_plan(BenchCall *call, Stream stream, uint64_t *bytes) {
  return error_of([&] {
    call->plans.push_back(call->attention.plan(call->arguments, call->bindings, stream));
    *bytes = call->plans.back().bytes();
  });
}

/// Uses the newest plan.
KILN_API const char *kiln_bench_forward_planned(BenchCall *call, Stream stream) {
  return error_of([&] {
    const Plan &plan = call->plans.at(call->plans.size() - 1);
    call->attention.forward(plan, call->arguments, call->bindings, stream);
  });
}

/// The host's mean time for each of `count` calls of `forward` from C++.
KILN_API const char *kiln_bench_host_time(BenchCall *call, Stream stream, int64_t count,
                                          double *seconds) {
  return error_of([&] {
    auto start = std::chrono::steady_clock::now();
    for (int64_t i = 0; i < count; ++i)
      call->attention.forward(call->arguments, call->bindings, stream);
    *seconds =
        std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count() / count;
  });
}

/// `tensors` are dout, dq, dk, dv and the table's gradient, which has rank 0 if it is not wanted.
KILN_API const char *kiln_bench_set_backward(BenchCall *call, const char *schedule,
                                             bool deterministic, const BenchTensor *tensors) {
  return error_of([&] {
    call->attention =
        Attention(call->attention.variant(),
                  {.deterministic = deterministic, .backward_schedule = Schedule::parse(schedule)});
    const DType dtype = call->arguments.q.dtype();
    call->gradients = {.dout = tensors[0].as(dtype),
                       .dq = tensors[1].as(dtype),
                       .dk = tensors[2].as(dtype),
                       .dv = tensors[3].as(dtype)};
    if (tensors[4].rank != 0)
      call->gradients.tables = {{"table", tensors[4].as(DType::f32)}};
  });
}

KILN_API const char *kiln_bench_backward(BenchCall *call, Stream stream) {
  return error_of(
      [&] { call->attention.backward(call->arguments, call->gradients, call->bindings, stream); });
}

KILN_API uint64_t kiln_bench_compiles() { return stats().compiles; }

} // extern "C"
