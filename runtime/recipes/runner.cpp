#include "runtime/recipes/runner.h"

#include "support/message.h"

namespace kiln::runtime {
namespace {

/// The file's reader has checked all that does not depend on the call.
[[noreturn]] void refuse_recipe(const Recipe &recipe) {
  fail_argument("the exported recipe for this call (", recipe.name,
                ") is damaged; export it again");
}

} // namespace

const Tensor *first_tensor(std::span<const Binding> inputs) {
  for (const Binding &input : inputs)
    if (const Tensor *tensor = std::get_if<Tensor>(&input.value);
        tensor && tensor->rank() != 0 && tensor->elements() != 0)
      return tensor;
  return nullptr;
}

size_t Runner::find(std::string_view name) const {
  for (size_t step = 0; step < recipe_.steps.size(); ++step)
    if (recipe_.steps[step].is(name))
      return step;
  refuse_recipe(recipe_);
}

Run::Run(Runner &runner, const Place &place, std::span<const Binding> inputs,
         const Bindings &bindings, Stream stream)
    : runner_(runner), recipe_(runner.recipe_), place_(place), inputs_(inputs), bindings_(bindings),
      stream_(stream) {
  computed_.reserve(recipe_.values.size());
  values_.reserve(recipe_.values.size());
  for (const Recipe::Value &value : recipe_.values)
    values_.push_back(value.kind == Recipe::Value::Kind::input
                          ? find_input(value.name)
                          : &computed_.emplace_back(compute(value)));

  for (const Recipe::Limit &limit : recipe_.limits)
    if (const int64_t amount = size(limit.amount); amount > limit.most) {
      std::string message = limit.message;
      if (const size_t at = message.find("{}"); at != std::string::npos)
        message.replace(at, 2, std::to_string(amount));
      fail_argument(message);
    }
}

template <class T>
const T &Run::get(int64_t index) const {
  const T *value = std::get_if<T>(values_[index]);
  if (!value)
    refuse_recipe(recipe_);
  return *value;
}

int64_t Run::size(const HostExpression &expression) const {
  return evaluate(expression, [&](const HostExpression::Step &step) {
    return step.op == HostExpression::Op::scalar ? get<int64_t>(step.value)
                                                 : get<Tensor>(step.value).shape()[step.dim];
  });
}

const Run::Value *Run::find_input(std::string_view name) const {
  static const Value absent = int64_t{0};
  // Many names have one length, and their last letters spare most of the comparisons.
  for (const Binding &input : inputs_)
    if (input.name.size() == name.size() && input.name.back() == name.back() && input.name == name)
      return &input.value;
  return &absent;
}

Run::Value Run::compute(const Recipe::Value &value) {
  using Op = HostExpression::Op;
  using enum Recipe::Value::Kind;
  if (value.kind == number)
    return size(value.sizes[0]);
  if (value.kind == workspace)
    return Tensor(workspace_, DType::f32, {bytes_ / size_of(DType::f32)});

  std::array<int64_t, max_rank> sizes{}, strides{};
  for (size_t dim = 0; dim < value.sizes.size(); ++dim)
    sizes[dim] = size(value.sizes[dim]);
  const Dims shape(std::span(sizes).first(value.sizes.size()));
  const auto bytes_of = [](const Tensor &dense) {
    return combine(Op::multiply, dense.elements(), size_of(dense.dtype()));
  };
  const auto cut_from = [&](std::byte *memory, int64_t &used) {
    constexpr int64_t alignment = loan_alignment;
    const Tensor part(memory ? memory + used : nullptr, value.dtype, shape);
    const int64_t end = combine(Op::add, used, bytes_of(part));
    used = combine(Op::add, end, alignment - 1) / alignment * alignment;
    return part;
  };
  if (value.kind == cut)
    return cut_from(workspace_, bytes_);
  if (value.kind == plan_cut)
    return cut_from(plan_cuts_, plan_bytes_);

  const Tensor &source = get<Tensor>(value.source);
  if (value.kind == transposed)
    return source.transposed(static_cast<int>(shape[0]), static_cast<int>(shape[1]));
  if (value.kind == reshaped) {
    const Tensor view(source.data(), value.dtype, shape);
    if (bytes_of(view) > bytes_of(source))
      refuse_recipe(recipe_);
    return view;
  }
  for (int dim = 0; dim < source.rank(); ++dim) {
    if (dim >= shape.size() || shape[dim] > source.shape()[dim])
      refuse_recipe(recipe_);
    strides[dim] = source.strides()[dim];
  }
  return Tensor(source.data(), source.dtype(), shape, Dims(std::span(strides).first(shape.size())));
}

void Run::use_workspace(std::span<std::byte> memory) {
  if (memory.empty())
    return;
  if (memory.size() < workspace_bytes())
    fail_argument("the workspace has ", memory.size(), " bytes, and this call needs ", bytes_,
                  "; ask `workspace_bytes`");
  workspace_ = memory.data();
}

const Tensor &Run::tensor(std::string_view name) const {
  const auto found = std::ranges::find(recipe_.values, name, &Recipe::Value::name);
  if (found == recipe_.values.end())
    refuse_recipe(recipe_);
  return get<Tensor>(found - recipe_.values.begin());
}

std::optional<Tensor> Run::find_tensor(std::string_view name) const {
  const bool exists = std::ranges::count(recipe_.values, name, &Recipe::Value::name) != 0;
  return exists ? std::optional(tensor(name)) : std::nullopt;
}

const Kernel &Run::select(size_t step) {
  const auto &[kernel, arguments, condition, is_planning] = recipe_.steps[step];
  const std::vector<trace::Parameter> &parameters = Kernel::State::of(*kernel).traced.parameters;
  arguments_.resize(arguments.size());
  for (size_t i = 0; i < arguments.size(); ++i)
    arguments_[i] = arguments[i] == Recipe::Step::from_bindings
                        ? trace::find_value(parameters[i], bindings_)
                        : values_[arguments[i]];
  return recipe_.specializes ? specialize(step) : *kernel;
}

const Kernel &Run::specialize(size_t step) {
  const Kernel &general = *recipe_.steps[step].kernel;
  const std::vector<trace::Parameter> &parameters = Kernel::State::of(general).traced.parameters;
  named_arguments_.clear();
  named_arguments_.reserve(parameters.size());
  for (size_t i = 0; i < parameters.size(); ++i)
    if (arguments_[i])
      named_arguments_.push_back({parameters[i].name, *arguments_[i]});
  const Bindings exact{std::span<const Binding>(named_arguments_)};

  const std::scoped_lock lock(runner_.mutex_);
  for (const Kernel &kernel : runner_.specialized_[step])
    if (kernel.is_specialized_for(exact))
      return kernel;
  return runner_.specialized_[step].emplace_back(general.specialize(exact));
}

std::vector<Kernel> Run::kernels() {
  std::vector<Kernel> all;
  for (size_t step = 0; step < recipe_.steps.size(); ++step)
    if (recipe_.steps[step].kernel)
      all.push_back(select(step));
  return all;
}

const Tensor &Run::neighbour() const {
  const Tensor *tensor = first_tensor(inputs_);
  if (!tensor)
    refuse_recipe(recipe_);
  return *tensor;
}

void Run::start(std::span<std::byte> plan_cuts) {
  if (std::exchange(has_started_, true))
    return;
  if (recipe_.steps.size() > 1 && !runner_.has_compiled_) {
    // This includes the steps that this call skips, so that a later call finds them ready.
    compile_together(kernels(), place_.gpu());
    runner_.has_compiled_ = true;
  }
  if (bytes_ == 0 && plan_bytes_ == 0)
    return;
  const int64_t own_plan_bytes = plan_cuts.empty() ? plan_bytes_ : 0;
  if (workspace_ && own_plan_bytes != 0) // The caller's workspace has no room for those.
    refuse_recipe(recipe_);
  if (!workspace_) {
    const int64_t all = combine(HostExpression::Op::add, bytes_, own_plan_bytes);
    workspace_ = borrowed_.emplace(neighbour(), all, stream_).data();
  }
  plan_cuts_ = plan_cuts.empty() ? workspace_ + bytes_ : plan_cuts.data();
  // Now the cuts and their views get addresses.
  bytes_ = plan_bytes_ = 0;
  auto computed = computed_.begin();
  for (const Recipe::Value &value : recipe_.values)
    if (value.kind == Recipe::Value::Kind::number)
      ++computed;
    else if (value.kind != Recipe::Value::Kind::input)
      *computed++ = compute(value);
}

void Run::queue_before(size_t end) {
  start();
  for (; next_step_ < end; ++next_step_) {
    const Recipe::Step &step = recipe_.steps[next_step_];
    if (size(step.condition) == 0 || (step.is_planning && follows_plan_))
      continue;
    if (step.kernel) {
      const Kernel &kernel = select(next_step_);
      runtime::launch(kernel, place_, ParameterValues(arguments_), stream_);
    } else {
      for (const int index : step.arguments)
        fill_zero(get<Tensor>(index), stream_);
    }
  }
}

void Run::start_with(const Plan::State &plan) {
  if (std::cmp_not_equal(plan.cuts.bytes, plan_bytes_))
    fail_argument("the plan was made for other shapes or options, or with other multiprocessors "
                  "reserved; make a new one, or launch without one");
  start(plan.cuts.span());
}

const Kernel *Run::select_witness(size_t step, bool keeps_tiles) {
  if (keeps_tiles)
    return &select(step);
  while (step-- > 0)
    if (recipe_.steps[step].is_planning && recipe_.steps[step].kernel)
      return &select(step);
  return nullptr;
}

void Run::check_against(size_t step, const Plan::State &plan) {
  if (const Kernel *witness = select_witness(step, plan.tiles.has_value()))
    check_plan(*witness, place_, ParameterValues(arguments_), plan);
}

void Run::fill(size_t step, const Plan::State &plan) {
  if (!plan.tiles && !plan.cuts.memory)
    return;
  plan.cuts.use(KeptMemory::Access::write, stream_, [&] {
    queue_before(step);
    const Kernel &kernel = select(step);
    plan_tiles(kernel, place_, ParameterValues(arguments_), stream_, plan);
  });
}

Plan Run::plan(std::string_view name, bool keeps_tiles) {
  const size_t step = runner_.find(name), bytes = plan_bytes_;
  const Plan::State::Part cuts{bytes == 0 ? nullptr : keep_beside(neighbour(), bytes, stream_),
                               bytes};
  start(cuts.span());
  auto plan = std::make_shared<Plan::State>();
  if (const Kernel *witness = select_witness(step, keeps_tiles))
    *plan = prepare_plan(*witness, place_, ParameterValues(arguments_), stream_, keeps_tiles);
  plan->cuts = cuts;
  fill(step, *plan);
  return Kernel::State::wrap(std::move(plan));
}

void Run::renew(std::string_view name, const Plan &plan) {
  const size_t step = runner_.find(name);
  const Plan::State &state = Kernel::State::of(plan);
  start_with(state);
  check_against(step, state);
  fill(step, state);
}

void Run::follow(std::string_view name, const Plan &plan) {
  const size_t step = runner_.find(name);
  const Plan::State &state = Kernel::State::of(plan);
  start_with(state);
  if (!state.tiles) // Otherwise the launch checks it.
    check_against(step, state);
  follows_plan_ = true;
  state.cuts.use(KeptMemory::Access::read, stream_, [&] {
    queue_before(step);
    const Kernel &kernel = select(next_step_++);
    runtime::launch(kernel, place_, ParameterValues(arguments_), stream_,
                    state.tiles ? &plan : nullptr);
    finish();
  });
}

} // namespace kiln::runtime
