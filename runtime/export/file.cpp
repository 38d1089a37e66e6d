// Version 1 of the exported file. Each structured binding must name all of a struct's fields, so a
// new field is a compile error here. It then needs a new version, and a default for this one.

#include "runtime/cache/digest.h"
#include "runtime/export/consistency.h"
#include "runtime/export/records.h"
#include "runtime/support/files.h"
#include "runtime/targets.h"

#include <kiln/saved_variant.h>

#include <ranges>

namespace kiln::runtime {
namespace {

using compiler::Argument;
using compiler::HostExpression;
using trace::fail_argument;
using trace::Parameter;
using Kind = Argument::Kind;
using Op = HostExpression::Op;

constexpr std::string_view export_tag = "kiln export ";
constexpr int export_version = 1;

struct TargetSection {
  std::string name;
  std::string passes; ///< Parsed only if the target is known, so a file may hold later ones.
};

struct Sections {
  std::string variant;
  std::vector<TargetSection> targets;
};

template <class Io>
class Transfer {
public:
  explicit Transfer(Io &io) : io_(io) {}

  void operator()(Sections &sections) const {
    io_.block("variant", sections.variant);
    io_.list("target", sections.targets, *this);
  }

  void operator()(TargetSection &target) const {
    io_.field("name", target.name);
    io_.block("passes", target.passes);
  }

  void operator()(ExportedPasses &passes) const {
    auto &[forwards, backwards] = passes;
    io_.list("forward", forwards, *this);
    io_.list("backward", backwards, *this);
  }

  void operator()(ExportedForward &forward) const {
    auto &[shape, rows, splits, steps, checkers] = forward;
    // A file's kernels suit any call, so it need not say which `block` they divide.
    auto &[dtype, dim, v_dim, group, writes_lse, has_sinks, drops, folds_scale, packing, float8,
           has_few_queries, has_one_query, block] = shape;
    shape_fields(dtype, dim, v_dim, group, drops);
    io_.field("lse", writes_lse);
    io_.field("sinks", has_sinks);
    io_.field("folds_scale", folds_scale);
    io_.field("tile_m", rows.tokens);
    packing_fields(packing);
    io_.optional_field("few_queries", has_few_queries);
    if (has_few_queries)
      io_.field("tile_heads", rows.heads);
    io_.optional_field("one_query", has_one_query);
    io_.optional_field("splits", splits);
    bool has_e4m3 = float8 != kernels::Float8Inputs::none;
    io_.optional_field("e4m3", has_e4m3);
    if (has_e4m3)
      io_.field("inputs", float8,
                {{kernels::Float8Inputs::cache, "cache"}, {kernels::Float8Inputs::all, "all"}});
    io_.list("kernel", steps, *this);
    io_.list("checker", checkers, *this);
  }

  void operator()(ExportedBackward &backward) const {
    using kernels::DqSums;
    auto &[shape, deterministic, dq_sums, tables, tile_keys, tile_queries] = backward.facts;
    auto &[dtype, dim, v_dim, group, drops, has_dlse, has_dsinks, packing] = shape;
    shape_fields(dtype, dim, v_dim, group, drops);
    io_.field("dlse", has_dlse);
    io_.field("dsinks", has_dsinks);
    io_.field("deterministic", deterministic);
    io_.field("dq_sums", dq_sums,
              {{DqSums::none, "none"},
               {DqSums::by_query, "by_query"},
               {DqSums::by_dim, "by_dim"},
               {DqSums::by_query_in_groups, "by_query_in_groups"},
               {DqSums::by_dim_in_groups, "by_dim_in_groups"}});
    packing_fields(packing);
    if (packing.packs_queries) {
      io_.field("tile_keys", tile_keys);
      io_.field("tile_queries", tile_queries);
    }
    io_.list("table_gradient", tables, *this);
    io_.list("kernel", backward.steps, *this);
  }

  void operator()(kernels::BackwardFacts::Table &table) const {
    auto &[name, reads] = table;
    io_.field("name", name);
    io_.field("reads", reads);
  }

  void operator()(ExportedKernel &kernel) const {
    auto &[ptx, manifest] = kernel.compiled;
    auto &[planners, plan_bytes, main, tensors] = manifest;
    io_.field("name", kernel.name);
    io_.list("parameter", kernel.parameters, *this);
    io_.list("use", tensors, *this);
    io_.list("plan_bytes", plan_bytes.steps, *this);
    io_.list("planner", planners, *this);
    io_.begin("main");
    (*this)(main);
    io_.block("ptx", ptx);
  }

  void operator()(Parameter &parameter) const {
    // Specialized kernels are not exported, so no scalar is constant.
    auto &[name, kind, dtype, extents, is_table, constant, location] = parameter;
    io_.field("name", name);
    io_.field("kind", kind,
              {{Parameter::Kind::scalar, "scalar"}, {Parameter::Kind::tensor, "tensor"}});
    dtype_field(dtype);
    io_.field("table", is_table);
    io_.list("extent", extents, *this);
  }

  void operator()(std::optional<int64_t> &extent) const {
    int64_t fixed = extent.value_or(-1);
    io_.field("fixed", fixed);
    extent = fixed < 0 ? std::nullopt : std::optional(fixed);
  }

  void operator()(compiler::TensorUse &use) const {
    auto &[parameter, written, needs_aligned_rows] = use;
    io_.field("parameter", parameter);
    io_.field("written", written);
    io_.field("aligned_rows", needs_aligned_rows);
  }

  void operator()(HostExpression::Step &step) const {
    auto &[op, value, dim] = step;
    io_.field("op", op,
              {{Op::constant, "constant"},
               {Op::scalar, "scalar"},
               {Op::extent, "extent"},
               {Op::add, "add"},
               {Op::subtract, "subtract"},
               {Op::multiply, "multiply"},
               {Op::floor_divide, "floor_divide"},
               {Op::min, "min"},
               {Op::max, "max"}});
    io_.field("value", value);
    io_.field("dim", dim);
  }

  void operator()(compiler::Entry &entry) const {
    // The format has no `starts_early`, without which a kernel is only launched as any other is.
    auto &[name, threads, shared_bytes, blocks_per_multiprocessor, arguments, cluster,
           starts_early] = entry;
    io_.field("name", name);
    io_.field("threads", threads);
    io_.field("shared_bytes", shared_bytes);
    io_.field("blocks_per_multiprocessor", blocks_per_multiprocessor);
    io_.optional_field("cluster", cluster, 1);
    io_.expect(cluster > 0 && shared_bytes >= 0, "an entry");
    io_.list("argument", arguments, *this);
  }

  void operator()(Argument &argument) const {
    auto &[kind, parameter, dim, box_rows, box_columns, swizzle_bytes] = argument;
    io_.field("kind", kind,
              {{Kind::scalar, "scalar"},
               {Kind::address, "address"},
               {Kind::extent, "extent"},
               {Kind::stride, "stride"},
               {Kind::tensor_map, "tensor_map"},
               {Kind::loadable, "loadable"},
               {Kind::counter, "counter"},
               {Kind::plan, "plan"},
               {Kind::cut_tensor_map, "cut_tensor_map"},
               {Kind::faults, "faults"}});
    io_.field("parameter", parameter);
    io_.field("dim", dim);
    if (!argument.is_tensor_map())
      return;
    io_.field("box_rows", box_rows);
    io_.field("box_columns", box_columns);
    io_.field("swizzle_bytes", swizzle_bytes);
  }

private:
  void dtype_field(DType &dtype) const {
    io_.field("dtype", dtype,
              {{DType::boolean, "bool"},
               {DType::i32, "i32"},
               {DType::i64, "i64"},
               {DType::f16, "f16"},
               {DType::bf16, "bf16"},
               {DType::f32, "f32"},
               {DType::f64, "f64"},
               {DType::e4m3, "e4m3"}});
  }

  void packing_fields(kernels::Packing &packing) const {
    auto &[packs_queries, packs_keys, has_key_lengths, page_divisor] = packing;
    io_.optional_field("q_offsets", packs_queries);
    io_.optional_field("k_offsets", packs_keys);
    io_.optional_field("k_lengths", has_key_lengths);
    io_.optional_field("page_unit", page_divisor);
  }
  void shape_fields(DType &dtype, int &dim, int &v_dim, int64_t &group, bool &drops) const {
    dtype_field(dtype);
    io_.field("dim", dim);
    io_.field("v_dim", v_dim);
    io_.field("group", group);
    io_.field("dropout", drops);
  }

  Io &io_;
};

template <class T>
std::string write(T value) {
  RecordWriter writer;
  Transfer<RecordWriter>{writer}(value);
  return writer.finish();
}

template <class T>
T read(std::string_view text, std::string_view path) {
  RecordReader reader(text, path);
  T value;
  Transfer<RecordReader>{reader}(value);
  reader.finish();
  return value;
}

/// What follows the first line, once that has vouched for it.
std::string_view checked_body(std::string_view text, const std::string &path) {
  const std::string_view header = take_line(text);
  if (!header.starts_with(export_tag))
    fail_argument("'", path, "' is not an exported file, or is damaged: it does not begin with `",
                  export_tag, "VERSION`; `kiln export` writes one");
  const std::vector<std::string_view> words = split(header.substr(export_tag.size()), " ");
  const int version = words.empty() ? 0 : parse_number<int>(words[0]).value_or(0);
  if (version > export_version)
    fail_argument("'", path, "' has version ", version, ", and this Kiln reads up to version ",
                  export_version, "; update Kiln, or export it with this one");
  if (version < 1 || words.size() != 2 || words[1] != digest({text}))
    fail_argument("'", path, "' is damaged: its checksum does not match; copy it again as binary, ",
                  "or export it again");
  return text;
}

} // namespace

void write_export(const std::string &path, const Exported &exported) {
  Sections sections{to_text(exported.variant), {}};
  for (const auto &[target, passes] : exported.targets)
    sections.targets.push_back({std::string(facts_of(target).name), write(passes)});
  const std::string body = write(std::move(sections));
  write_file(path, concat(export_tag, export_version, ' ', digest({body}), '\n', body));
}

Exported read_export(const std::string &path) {
  const std::string text = read_file(path);
  const auto sections = read<Sections>(checked_body(text, path), path);
  Exported exported{parse_variant(sections.variant, path + " (variant)"), {}};
  std::string unknown;
  for (const auto &[name, passes] : sections.targets)
    if (const std::optional<Target> target = find_target(name))
      exported.targets[*target] = read<ExportedPasses>(passes, path);
    else
      unknown += ' ' + name;
  if (!std::ranges::all_of(exported.targets | std::views::values, is_consistent))
    fail_argument("'", path, "' is damaged (at a kernel's numbers); export it again");
  if (exported.targets.empty())
    fail_argument("'", path, "' has no kernels for a target that this Kiln knows, only for",
                  unknown, "; update Kiln, or export it with this one");
  return exported;
}

} // namespace kiln::runtime
