// Exported files whose checksums are right, but which this release would not write.

#include "child.h"
#include "fake_compiler.h"

#include "attention/export/loaded_file.h"
#include "runtime/export/json.h"
#include "support/digest.h"
#include "support/files.h"

namespace kiln::test {
namespace {

using compiler::Target;
using runtime::Recipe;
using Op = compiler::HostExpression::Op;

class ExportFile : public WithEmptyCache {
protected:
  attention::LoadedFile load(int version, const std::string &body) const {
    write_file(path, concat("kiln export ", version, ' ', digest({body}), '\n', body));
    return attention::LoadedFile(path);
  }
  attention::LoadedFile load_version_1(const std::string &targets) const {
    return load(1, "variant bytes=18\n" + variant + '\n' + targets);
  }

  /// The fake compiler's tensor map of a vector is one that no real kernel has.
  static Kernel storable_kernel(const std::string &name) {
    auto kernel = runtime::ExportedKernel::of(example_kernel(name));
    auto &arguments = kernel.compiled.manifest.main.arguments;
    arguments[1] = arguments[0];
    return kernel.restore("example", Target::sm90);
  }

  /// It has a value of each kind, a limit, a fill and a launch.
  static Recipe example_recipe() {
    runtime::RecipeBuilder recipe({"table", "offset", "wide", "gain"});
    const runtime::Sizes shape = recipe["out"].shape(2);
    const runtime::ValueRef part = recipe.cut(DType::i32, {recipe.hold(shape[0] * shape[1])});
    recipe.zero(recipe.workspace());
    const runtime::ValueRef turned =
        recipe.transposed(recipe.reshaped(part, DType::f32, shape), 1, 1);
    recipe.define("x", recipe.resized(turned, shape));
    recipe.limit(shape[0], 8, "there are {} rows");
    recipe.launch(storable_kernel("clustered"), shape[0]);
    return recipe.finish("a \"name\" {}");
  }
  std::string body_of(const Recipe &recipe) const {
    return runtime::serialize({variant, {{Target::sm90, {recipe}}}});
  }
  static std::string replaced(std::string text, std::string_view from, std::string_view to) {
    return text.replace(text.find(from), from.size(), to);
  }

  static void run(const Recipe &recipe, const Example &example) {
    runtime::Runner runner(recipe);
    const std::vector<Binding> bindings = example.bindings();
    const std::array<Binding, 1> inputs{{{"out", example.out.tensor()}}};
    runtime::Run(runner, runtime::Place(), inputs, bindings, nullptr).finish();
  }

  const std::string path = folder / "file.kiln";
  const std::string variant = "kiln variant 1\nend";
};

TEST_F(ExportFile, KeepsARecipeWhole) {
  const Recipe written = example_recipe();
  const Recipe read = load(2, body_of(written)).get({Target::sm90}, {written.name});
  EXPECT_EQ(body_of(read), body_of(written));
  const compiler::Entry &main = Kernel::State::of(read.kernels().at(0)).program().manifest().main;
  EXPECT_EQ(main.cluster, 3);
  EXPECT_TRUE(main.starts_early);
}

TEST_F(ExportFile, ARecipeRunsAsItWasWritten) {
  Recipe recipe = example_recipe();
  recipe.steps.back().kernel = storable_kernel("plain");
  recipe = load(2, body_of(recipe)).get({Target::sm90}, {recipe.name});
  Example example(Device::emulator(), 8, 32);
  run(recipe, example);
  example.x.write(std::vector<float>(8 * 32)); // The kernel read zeros in its place.
  EXPECT_EQ(example.out.floats(), example.expected());
  EXPECT_THAT([&] { run(recipe, Example(Device::emulator(), 9, 32)); },
              ThrowsError(ErrorKind::argument, "there are 9 rows"));

  // Only a call can show that a view reaches past its source.
  for (const auto kind : {Recipe::Value::Kind::reshaped, Recipe::Value::Kind::resized}) {
    Recipe damaged = recipe;
    std::ranges::find(damaged.values, kind, &Recipe::Value::kind)->sizes[0] = {{{Op::constant, 9}}};
    EXPECT_THAT([&] { run(damaged, example); }, ThrowsError(ErrorKind::argument, "is damaged"));
  }
}

TEST_F(ExportFile, PassesOverTargetsThatItDoesNotKnow) {
  const std::string body = body_of(example_recipe());
  EXPECT_TRUE(
      load(2, replaced(body, "\"sm90\":", "\"sm130\":7,\"sm90\":")).has_name_starting_with("a "));
  EXPECT_THAT([&] { load(2, replaced(body, "\"sm90\":", "\"sm130\":")); },
              ThrowsError(ErrorKind::argument, "only for sm130; update Kiln"));

  const std::string later = "target name=sm130\npasses bytes=7\nunknown\n";
  EXPECT_THAT(
      [&] {
        load_version_1(later + "target name=sm90\npasses bytes=0\n\n").get({Target::sm80}, {""});
      },
      ThrowsError(ErrorKind::argument, "only for sm90;"));
  EXPECT_THAT([&] { load_version_1(later); },
              ThrowsError(ErrorKind::argument, "only for sm130; update Kiln"));
}

TEST_F(ExportFile, RefusesNumbersThatALaunchCouldNotActOn) {
  using Kind = compiler::Argument::Kind;
  const auto restore = [&](const std::function<void(compiler::Manifest &)> &change) {
    runtime::ExportedKernel kernel{.name = "kernel", .parameters = {{.name = "scalar"}}};
    kernel.compiled.manifest.main = {.name = "main", .threads = 32};
    change(kernel.compiled.manifest);
    kernel.restore(path, Target::sm90);
  };
  restore([](auto &) {});
  const std::function<void(compiler::Manifest &)> changes[] = {
      [](auto &manifest) { manifest.main.cluster = 0; },
      [](auto &manifest) { manifest.main.arguments = {{Kind::scalar, 1}}; },
      [](auto &manifest) { manifest.main.arguments = {{Kind::extent, 0}}; },
      [](auto &manifest) { manifest.tensors = {{-1}}; },
      [](auto &manifest) { manifest.plan_bytes.steps = {{Op::add}}; }};
  for (const auto &change : changes)
    EXPECT_THAT([&] { restore(change); }, ThrowsError(ErrorKind::argument, "a kernel's numbers"));
}

TEST_F(ExportFile, RefusesRecipesThatACallCouldNotFollow) {
  const std::function<void(Recipe &)> changes[] = {
      [](auto &recipe) { recipe.steps.pop_back(); },
      [](auto &recipe) { recipe.steps.back().arguments.pop_back(); },
      [](auto &recipe) { recipe.steps.back().arguments[0] = 99; },
      [](auto &recipe) { recipe.steps.front().arguments = {Recipe::Step::from_bindings}; },
      [](auto &recipe) { recipe.steps.back().condition = {{{Op::extent, 0, max_rank}}}; },
      [](auto &recipe) { recipe.limits[0].amount = {{{Op::add}}}; },
      [](auto &recipe) { recipe.values[1].sizes = {{{{Op::scalar, 1}}}}; },
      [](auto &recipe) { recipe.values[1].sizes.clear(); },
      [](auto &recipe) { recipe.values.back().sizes.resize(max_rank + 1); },
      [](auto &recipe) { recipe.values.back().source = 99; }};
  for (const auto &change : changes) {
    Recipe recipe = example_recipe();
    change(recipe);
    EXPECT_THAT([&] { load(2, body_of(recipe)); },
                ThrowsError(ErrorKind::argument, "a recipe's numbers"));
  }
}

TEST_F(ExportFile, RefusesTextThatItDoesNotKnow) {
  const std::string body = body_of(example_recipe());
  for (const std::string &damaged :
       {body.substr(0, body.size() / 2), std::string("[]"), std::string(100'000, '['),
        replaced(body, "\"cut\"", "\"sliced\""), replaced(body, "\"limits\"", "\"bounds\""),
        replaced(body, "\"most\":8", "\"most\":1e300"),
        replaced(body, "\"most\":8", "\"most\":\"8\"")})
    EXPECT_THAT([&] { load(2, damaged); }, ThrowsError(ErrorKind::argument, "is damaged .at"));

  for (const char *passes : {"passes bytes=7\nunknown\n", "passes bytes=99\n\n",
                             "passes bytes=17\nforward dtype=f8\n\n", "passes bytes=0 more=1\n\n"})
    EXPECT_THAT([&] { load_version_1(std::string("target name=sm90\n") + passes); },
                ThrowsError(ErrorKind::argument, "is damaged .at"));
}

} // namespace
} // namespace kiln::test
