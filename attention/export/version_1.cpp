// Release 0.1 wrote these files. They list each class's kernels, and a few facts from which the
// host then worked out the rest. Those kernels take some of the values that today's do, so this
// borrows `add_forward_values` and `add_backward_values`. If one of those values ever changes its
// meaning, its old definition moves here. test/host/data has files that check this.
//
// A record is one line, `TAG NAME=VALUE...`, and is followed by the records that it holds. A block
// is a record `TAG bytes=N`, then N bytes and a newline.

#include "attention/export/loaded_file.h"

#include "attention/backward_recipe.h"
#include "attention/export/names.h"
#include "attention/forward_recipe.h"
#include "attention/parameters.h"
#include "runtime/export/spellings.h"

#include <kiln/saved_variant.h>

namespace kiln::attention {
namespace {

class Records {
public:
  Records(std::string_view text, std::string_view path) : text_(text), path_(path) {}

  void expect(bool condition, std::string_view where) const {
    if (!condition)
      runtime::refuse_damaged(path_, where);
  }
  void finish() const { expect(text_.empty() && fields_.empty(), "its end"); }

  /// Moves to the next record if it has this tag. Every field must have been read by then.
  bool next(std::string_view tag) {
    if (text_.substr(0, text_.find_first_of(" \n")) != tag)
      return false;
    expect(fields_.empty(), tag);
    for (const std::string_view word : split(take_line(text_), " "))
      if (const size_t equals = word.find('='); equals != std::string_view::npos)
        fields_.emplace(word.substr(0, equals), word.substr(equals + 1));
    return true;
  }

  std::string word(std::string_view name) {
    const auto field = fields_.extract(name);
    expect(!field.empty(), name);
    return std::string(field.mapped());
  }
  template <class Number = int>
  Number number(std::string_view name) {
    const std::optional<Number> value = parse_number<Number>(word(name));
    expect(value.has_value(), name);
    return *value;
  }
  int number_or(std::string_view name, int usual) {
    return fields_.contains(name) ? number(name) : usual;
  }
  bool flag(std::string_view name) { return number_or(name, 0) != 0; }
  template <class Enum>
  Enum choice(std::string_view name, std::string_view words = runtime::spellings<Enum>) {
    const std::optional<Enum> value = runtime::parse_spelling<Enum>(word(name), words);
    expect(value.has_value(), name);
    return *value;
  }

  std::string_view block(std::string_view tag) {
    expect(next(tag), tag);
    const auto size = number<size_t>("bytes");
    expect(size < text_.size() && text_[size] == '\n', tag);
    return std::exchange(text_, text_.substr(size + 1)).substr(0, size);
  }

private:
  std::string_view text_; ///< What follows the current record.
  std::string_view path_;
  std::map<std::string_view, std::string_view> fields_;
};

compiler::Entry read_entry(Records &in) {
  compiler::Entry entry{.name = in.word("name"),
                        .threads = in.number("threads"),
                        .shared_bytes = in.number("shared_bytes"),
                        .blocks_per_multiprocessor = in.number("blocks_per_multiprocessor"),
                        .cluster = in.number_or("cluster", 1)};
  while (in.next("argument"))
    entry.arguments.push_back({in.choice<compiler::Argument::Kind>("kind"), in.number("parameter"),
                               in.number("dim"), in.number_or("box_rows", 0),
                               in.number_or("box_columns", 0), in.number_or("swizzle_bytes", 0)});
  return entry;
}

std::vector<Kernel> read_kernels(Records &in, const std::string &path, Target target) {
  std::vector<Kernel> kernels;
  while (in.next("kernel")) {
    runtime::ExportedKernel kernel{in.word("name")};
    auto &[ptx, manifest] = kernel.compiled;
    while (in.next("parameter")) {
      kernel.parameters.push_back({.name = in.word("name"),
                                   .kind = in.choice<trace::Parameter::Kind>("kind"),
                                   .dtype = in.choice<DType>("dtype"),
                                   .is_table = in.flag("table")});
      while (in.next("extent")) {
        const auto fixed = in.number<int64_t>("fixed");
        kernel.parameters.back().extents.push_back(fixed < 0 ? std::nullopt : std::optional(fixed));
      }
    }
    while (in.next("use"))
      manifest.tensors.push_back(
          {in.number("parameter"), in.flag("written"), in.flag("aligned_rows")});
    while (in.next("plan_bytes"))
      manifest.plan_bytes.steps.push_back({in.choice<compiler::HostExpression::Op>("op"),
                                           in.number<int64_t>("value"), in.number("dim")});
    while (in.next("planner"))
      manifest.planners.push_back(read_entry(in));
    in.expect(in.next("main"), "main");
    manifest.main = read_entry(in);
    ptx = in.block("ptx");
    kernels.push_back(kernel.restore(path, target));
  }
  in.expect(!kernels.empty(), "kernel");
  return kernels;
}

/// The fields that both directions have.
template <class Shape>
Shape read_shape(Records &in, RecipeBuilder &recipe) {
  const Shape shape{.dtype = in.choice<DType>("dtype"),
                    .dim = in.number("dim"),
                    .v_dim = in.number("v_dim"),
                    .group = in.number<int64_t>("group"),
                    .drops = in.flag("dropout"),
                    .packing = {in.flag("q_offsets"), in.flag("k_offsets"), in.flag("k_lengths"),
                                in.number_or("page_unit", 0)}};
  in.expect(shape.v_dim > 0 && shape.v_dim <= 512, "v_dim");
  if (shape.drops)
    recipe.limit(recipe.input("dropout_seed_tensor").extent(0), 0,
                 "no kernel of this exported file reads a seed tensor; export it again");
  return shape;
}

Recipe read_forward(Records &in, RecipeBuilder recipe, const std::string &path, Target target) {
  auto shape = read_shape<ShapeClass>(in, recipe);
  shape.writes_lse = in.flag("lse");
  shape.has_sinks = in.flag("sinks");
  shape.folds_scale = in.flag("folds_scale");
  shape.has_few_queries = in.flag("few_queries");
  shape.has_one_query = in.flag("one_query");
  if (in.flag("e4m3"))
    shape.float8 = in.choice<Float8Inputs>("inputs", "none cache all");
  shape.has_block_scales = shape.float8 != Float8Inputs::none;
  const TileRows rows{in.number("tile_m"), in.number_or("tile_heads", 1),
                      count_pieces(shape.v_dim, shape.dtype)};
  in.expect(rows.tokens > 0 && rows.heads > 0, "tile_m");
  add_forward_values(recipe, shape, rows, in.number_or("splits", 0));

  // The file has the main kernel, then those that go before it, and with few queries, the merge.
  std::vector<Kernel> kernels = read_kernels(in, path, target);
  in.expect(kernels.size() > size_t{shape.has_few_queries}, "kernel");
  for (size_t index = 1; index + shape.has_few_queries < kernels.size(); ++index)
    recipe.launch(kernels[index]);
  recipe.launch(kernels.front());
  if (shape.has_few_queries)
    recipe.launch(kernels.back(), recipe["split_count"].number() > 1);
  return recipe.finish(forward_name(shape));
}

Recipe read_backward(Records &in, RecipeBuilder recipe, const std::string &path, Target target) {
  auto shape = read_shape<BackwardShape>(in, recipe);
  shape.has_dlse = in.flag("dlse");
  shape.has_dsinks = in.flag("dsinks");
  BackwardWorkspace workspace{
      in.flag("deterministic"),
      in.choice<DqSums>("dq_sums", "none by_query by_dim by_query_in_groups by_dim_in_groups"),
      in.number_or("tile_keys", 1), in.number_or("tile_queries", 1)};
  in.expect(workspace.tile_keys > 0 && workspace.tile_queries > 0, "tile_keys");
  while (in.next("table_gradient"))
    workspace.tables.emplace_back(in.word("name"), in.number("reads"));
  add_backward_values(recipe, shape, workspace);
  for (const Kernel &kernel : read_kernels(in, path, target))
    recipe.launch(kernel);

  std::vector<Binding> tables;
  for (const auto &[name, reads] : workspace.tables)
    tables.push_back({name});
  return recipe.finish(backward_name(shape, tables));
}

} // namespace

runtime::Exported parse_version_1(std::string_view text, const std::string &path) {
  Records file(text, path);
  runtime::Exported exported{std::string(file.block("variant"))};
  const RecipeBuilder empty(names_in(parse_variant(exported.variant, path + " (variant)")));
  while (file.next("target")) {
    const std::string name = file.word("name");
    Records in(file.block("passes"), path);
    const std::optional<Target> target = runtime::find_target(name);
    if (!target) {
      exported.unknown_targets += ' ' + name;
      continue;
    }
    std::vector<Recipe> &recipes = exported.targets[*target];
    while (in.next("forward"))
      recipes.push_back(read_forward(in, empty, path, *target));
    while (in.next("backward"))
      recipes.push_back(read_backward(in, empty, path, *target));
    in.finish();
  }
  file.finish();
  return exported;
}

} // namespace kiln::attention
