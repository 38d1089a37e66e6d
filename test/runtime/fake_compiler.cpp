#include "fake_compiler.h"

#include "dsl/compile.h"
#include "dsl/trace.h"

#include <kiln/loops.h>

#include <algorithm>
#include <numeric>

namespace {

// One thread does all the work. `example_main` adds the counter to each result, so that a counter
// that does not start at zero shows.
constexpr std::string_view example_ptx = R"(
.address_size 64

.visible .entry example_plan(.param .u64 table, .param .u64 stride, .param .u32 extent,
    .param .u32 columns, .param .u32 offset, .param .u64 wide, .param .u64 plan)
{
  .reg .pred %p<2>;
  .reg .b32 %r<8>;
  .reg .b64 %rd<8>;
  mov.u32 %r0, %tid.x;
  mov.u32 %r1, %ctaid.x;
  or.b32 %r0, %r0, %r1;
  setp.ne.s32 %p0, %r0, 0;
  @%p0 bra DONE;
  ld.param.u64 %rd0, [table];
  ld.param.u64 %rd1, [stride];
  ld.param.u64 %rd2, [wide];
  ld.param.u64 %rd3, [plan];
  ld.param.u32 %r1, [extent];
  ld.param.u32 %r2, [columns];
  ld.param.u32 %r3, [offset];
  shr.s64 %rd2, %rd2, 32;
  cvt.u32.u64 %r4, %rd2;
  add.s32 %r3, %r3, %r4;
  add.s32 %r1, %r1, -1;
NEXT:
  min.s32 %r5, %r0, %r1;
  max.s32 %r5, %r5, 0;
  mul.wide.s32 %rd4, %r5, 4;
  mad.lo.s64 %rd4, %rd4, %rd1, %rd0;
  ld.global.u32 %r6, [%rd4];
  add.s32 %r6, %r6, %r3;
  st.global.u32 [%rd3], %r6;
  add.s64 %rd3, %rd3, 4;
  add.s32 %r0, %r0, 1;
  setp.lt.s32 %p1, %r0, %r2;
  @%p1 bra NEXT;
DONE:
  ret;
}

.visible .entry example_main(.param .align 64 .b8 x_map[128], .param .align 64 .b8 table_map[128],
    .param .u32 table_loadable, .param .u64 x, .param .u64 x_stride, .param .u64 out,
    .param .u64 out_stride, .param .u32 rows, .param .u32 columns, .param .f32 gain,
    .param .u64 counter, .param .u64 plan)
{
  .reg .pred %p<2>;
  .reg .b32 %r<8>;
  .reg .b64 %rd<10>;
  .reg .f32 %f<4>;
  mov.u32 %r0, %tid.x;
  mov.u32 %r1, %ctaid.x;
  or.b32 %r0, %r0, %r1;
  setp.ne.s32 %p0, %r0, 0;
  @%p0 bra DONE;
  ld.param.u64 %rd0, [x];
  ld.param.u64 %rd1, [x_stride];
  ld.param.u64 %rd2, [out];
  ld.param.u64 %rd3, [out_stride];
  ld.param.u64 %rd4, [counter];
  ld.param.u64 %rd5, [plan];
  ld.param.u32 %r2, [rows];
  ld.param.u32 %r3, [columns];
  ld.param.f32 %f0, [gain];
  ld.global.u32 %r4, [%rd4];
ROW:
  mov.u32 %r1, 0;
COLUMN:
  mul.wide.s32 %rd6, %r1, 4;
  add.s64 %rd7, %rd5, %rd6;
  ld.global.u32 %r5, [%rd7];
  add.s32 %r5, %r5, %r4;
  cvt.rn.f32.s32 %f1, %r5;
  add.s64 %rd7, %rd0, %rd6;
  ld.global.f32 %f2, [%rd7];
  fma.rn.f32 %f2, %f1, %f0, %f2;
  add.s64 %rd7, %rd2, %rd6;
  st.global.f32 [%rd7], %f2;
  add.s32 %r1, %r1, 1;
  setp.lt.s32 %p1, %r1, %r3;
  @%p1 bra COLUMN;
  mad.lo.s64 %rd0, %rd1, 4, %rd0;
  mad.lo.s64 %rd2, %rd3, 4, %rd2;
  add.s32 %r0, %r0, 1;
  setp.lt.s32 %p1, %r0, %r2;
  @%p1 bra ROW;
DONE:
  ret;
}
)";

constexpr int64_t example_wide = int64_t{3} << 32;
constexpr double example_gain = 0.5;

} // namespace

kiln::compiler::Compiled kiln::compiler::compile(const trace::Kernel &kernel,
                                                 const Options &options) {
  if (options.on_stage)
    options.on_stage("sequential", "mlir", kernel.text);
  if (test::before_compile)
    test::before_compile(kernel.name);
  std::string ptx = "// " + kernel.name + "\n.version 8.7\n.target " +
                    std::string(facts_of(options.target).processor) + std::string(example_ptx);
  if (options.on_stage)
    options.on_stage("ptx", "ptx", ptx);

  auto index = [&](std::string_view name) {
    return static_cast<int>(std::ranges::find(kernel.parameters, name, &trace::Parameter::name) -
                            kernel.parameters.begin());
  };
  int x = index("x"), table = index("table"), out = index("out");
  using enum Argument::Kind;
  using Op = HostExpression::Op;
  Entry planner{.name = "example_plan",
                .threads = 32,
                .arguments = {{address, table},
                              {stride, table, 0},
                              {extent, table, 0},
                              {extent, out, 1},
                              {scalar, index("offset")},
                              {scalar, index("wide")},
                              {plan}}};
  Entry main{.name = "example_main",
             .threads = 32,
             .shared_bytes = 60000,
             .blocks_per_multiprocessor = 2,
             .arguments = {{tensor_map, x, 0, 8, 32, 128},
                           {tensor_map, table, 0, 1, 4, 0},
                           {loadable, table},
                           {address, x},
                           {stride, x, 0},
                           {address, out},
                           {stride, out, 0},
                           {extent, out, 0},
                           {extent, out, 1},
                           {scalar, index("gain")},
                           {counter},
                           {plan}}};
  main.cluster = kernel.name == "clustered" ? 3 : 1;
  main.starts_early = kernel.name == "clustered";
  bool maps_out = options.schedule.get("staged_store") > 0;
  if (maps_out)
    main.arguments[0].parameter = out;
  return {ptx,
          {.planners = {planner},
           .plan_bytes = {{{Op::extent, out, 1}, {Op::constant, 4}, {Op::multiply}}},
           .main = main,
           .tensors = {{x, false, true}, {table, false, false}, {out, true, maps_out}}}};
}

namespace kiln::test {

std::function<void(const std::string &)> before_compile;

Kernel example_kernel(std::string name, const Schedule &schedule) {
  if (name.empty())
    name = testing::UnitTest::GetInstance()->current_test_info()->name();
  auto body = [] {
    Global x("x", DType::f32, {dynamic, dynamic});
    Global out("out", DType::f32, {dynamic, dynamic});
    Table<int32_t, 1> table("table");
    Scalar<int32_t> offset("offset");
    Scalar<int64_t> wide("wide");
    Scalar<float> gain("gain");
    auto element = [&](const Float &value, const Int &, const Int &column) {
      return value + gain * Float(table(column) + offset + (wide >> 32));
    };
    work_loop({Int(1)}, 1, [&](const Int &) {
      store(out, 0, 0, map_at(0, 0, load(x, {0, 64}, {0, 64}), element));
    });
  };
  return {name, body, schedule};
}

Example::Example(const Device &device, int64_t rows, int64_t columns)
    : x(device, DType::f32, {rows, columns}), table(device, DType::i32, {columns}),
      out(device, DType::f32, {rows, columns}) {
  std::vector<float> values(rows * columns);
  std::iota(values.begin(), values.end(), 0);
  x.write(values);
  values.resize(columns);
  for (int64_t column = 0; column < columns; ++column)
    values[column] = 100 * (column + 1);
  table.write(values);
}

std::vector<Binding> Example::bindings(std::vector<Binding> changes) const {
  changes.insert(changes.end(), {{"x", x.tensor()},
                                 {"table", table.tensor()},
                                 {"out", out.tensor()},
                                 {"offset", offset},
                                 {"wide", example_wide},
                                 {"gain", example_gain}});
  return changes;
}

std::vector<float> Example::expected() const {
  std::vector<float> values = x.floats();
  std::vector<int64_t> entries = table.ints();
  for (size_t i = 0; i < values.size(); ++i)
    values[i] += example_gain * (entries[i % entries.size()] + offset + (example_wide >> 32));
  return values;
}

} // namespace kiln::test
