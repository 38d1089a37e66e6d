#pragma once

#include <kiln/bindings.h>
#include <kiln/faults.h>
#include <kiln/kernel.h>
#include <kiln/schedule.h>
#include <kiln/tensor.h>
#include <kiln/variant.h>

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

namespace kiln {

/// Zeroes each softmax weight with this probability, and scales up the rest to match. Which weights
/// are zeroed depends only on the seed and on the pair's sequence, head, query and key.
struct KILN_API Dropout {
  float probability = 0; ///< At least 0, and below 1.
  /// A probability above 0 needs `seed` or `seed_tensor`, with a new value for each layer and step.
  std::optional<uint64_t> seed = {};
  /// The seed as i64 [1] on the device, which kernels read. A call in a CUDA graph needs this form,
  /// since each replay must have a pattern of its own.
  std::optional<Tensor> seed_tensor = {};

  /// The pattern of `seed`, computed on the host.
  bool keeps(int64_t b, int64_t h, int64_t q, int64_t k) const;
};

/// Where each sequence's tokens are, if not in a plain batch. These are i32 tensors on the device,
/// which only kernels read, so a captured call follows their contents. A wrong value causes no
/// access out of bounds, and is an error that a later call or `kiln::check` throws.
struct Sequences {
  /// [batch + 1], rising. Sequence b has the rows from offset b up to offset b + 1 of `q`, `out`
  /// and `lse`, whose first extent is 1. Rows of no sequence see nothing.
  std::optional<Tensor> q_offsets = {};
  /// Likewise for `k` and `v`. It needs `q_offsets`, and excludes `k_lengths` and `page_table`.
  std::optional<Tensor> k_offsets = {};
  /// [batch]: how many of its keys each sequence has.
  std::optional<Tensor> k_lengths = {};
  /// [batch, pages]: `k` and `v` are [pool, kv_heads, page_size, dim], and key i of sequence b is
  /// row i % page_size of page page_table[b, i / page_size]. It needs `k_lengths`.
  std::optional<Tensor> page_table = {};
};

/// The factors by which e4m3 tensors are multiplied; 1 by default. Each is positive f32
/// [batch, the tensor's heads, blocks], for blocks of `block` tokens from each sequence's first. An
/// extent of 1 broadcasts.
struct Scales {
  static constexpr int block = 128;
  std::optional<Tensor> q = {}, k = {}, v = {};
};

/// One call's tensors, with any strides that keep each row dense and aligned to 16 bytes. `q`, `k`,
/// `v` and `out` are all f16, all bf16 or all f32, except that `k` and `v`, or those and `q`, may
/// be e4m3. Head dims are multiples of 8 up to 512. That of `q` and `k` may reach 576 in the
/// forward pass, and in a backward pass with `indices`.
struct KILN_API AttentionArguments {
  Tensor q;   ///< [batch, heads, q_len, dim]
  Tensor k;   ///< [batch, kv_heads, k_len, dim], where kv_heads divides heads.
  Tensor v;   ///< [batch, kv_heads, k_len, v_dim]
  Tensor out; ///< [batch, heads, q_len, v_dim]
  /// f32 [batch, heads, q_len]: the natural log of each row's softmax denominator.
  std::optional<Tensor> lse = {};
  std::optional<float> scale = {}; ///< 1 / sqrt(dim) by default.
  /// f32 [heads]: a logit that joins each row's softmax denominator, and so `lse`, with no value.
  std::optional<Tensor> sinks = {};
  Dropout dropout = {};
  Sequences sequences = {};
  Scales scales = {};
  /// An output, f32 [batch, heads, q_len]: each row's largest visible score, after the scale and
  /// the score function, or -inf. Sinks and dropout do not affect it.
  std::optional<Tensor> max_scores = {};
  /// i32 [batch, kv_heads or 1, q_len, top]: each query attends only to the keys that it lists, by
  /// their positions in its sequence. A negative index means none, and a repeated one counts twice.
  /// An index at or past the sequence's length is an error that a later call or `kiln::check`
  /// throws.
  std::optional<Tensor> indices = {};
  /// Lets products take only 11 bits of f32 inputs, as TF32 does. Other dtypes ignore it.
  bool allow_tf32 = false;

  /// For Kiln's own use.
  float scale_or_default() const;
  /// Throws ErrorKind::argument unless the shapes, dtypes and scale agree. For Kiln's own use.
  void validate() const;
};

/// The gradients of a loss. Each has the shape and dtype of the tensor that it is named after, and
/// the same freedom of strides. Outputs are overwritten.
struct KILN_API GradientArguments {
  Tensor dout;                       ///< Input.
  Tensor dq, dk, dv;                 ///< Outputs.
  std::optional<Tensor> dlse = {};   ///< Input; zero by default.
  std::optional<Tensor> dsinks = {}; ///< Output.
  /// Outputs for any of the float Tables that the score function reads, as in `{bias = dbias}`.
  /// Each is dense, and f32 whatever its table's dtype.
  std::vector<Binding> tables = {};
  /// At least `Attention::workspace_bytes` on the tensors' device, aligned to 256, with any
  /// contents. If it is empty, Kiln finds the memory.
  std::span<std::byte> workspace = {};

  /// Throws ErrorKind::argument unless these fit the forward call. For Kiln's own use.
  void validate(const AttentionArguments &forward) const;
};

struct AttentionOptions {
  /// Overrides the default schedule, option by option.
  Schedule schedule = {};
  /// Compiles one kernel for each exact set of shapes and scalars, instead of one for all.
  bool specialize = false;
  /// Makes `backward` give equal bits from run to run, as `forward` always does.
  bool deterministic = false;
  /// Overrides the default schedule of the backward's main kernel.
  Schedule backward_schedule = {};
  /// Into how many parts a call splits each sequence's keys. With 0, Kiln splits them only as far
  /// as it must to fill the GPU.
  int splits = 0;
  /// Gives a token the same bits in any batch, and in a decode as in a prefill. It excludes
  /// `splits` above 1.
  bool batch_invariant = false;
};

/// What a Plan keeps.
enum class PlanScope {
  /// How a serving call's work is divided. A call whose lengths differ from it records a fault.
  work,
  /// Also the mask's visible tiles, which no call checks against the tables.
  work_and_tiles,
};

/// A call that stands for all those of its shape class: see Attention. The tensors' data may be
/// null.
struct ExampleCall {
  AttentionArguments arguments;
  std::optional<GradientArguments> gradients = {}; ///< If the backward is wanted too.
};

/// out = softmax(mask(score(scale * q k^T))) v. A row with nothing visible gives out = 0 and
/// lse = -inf.
///
/// It compiles one kernel per target and shape class: the dtypes, head dims, heads per key head,
/// which Sequences are given, which optional tensors there are, whether there is dropout, whether
/// the scale is positive, and how the work is divided. Any thread may use it, and copies share the
/// kernels.
class KILN_API Attention {
public:
  explicit Attention(const Variant &variant = {}, const AttentionOptions &options = {});

  /// `bindings` give values to the Scalars and Tables that the variant reads.
  void forward(const AttentionArguments &arguments, const Bindings &bindings = {},
               Stream stream = nullptr) const;

  /// Plans once, for many calls of the `forward` that takes a Plan.
  Plan plan(const AttentionArguments &arguments, const Bindings &bindings = {},
            Stream stream = nullptr, PlanScope scope = PlanScope::work_and_tiles) const;
  /// Plans again in the same memory, for the same shapes and scalars. So a captured graph that
  /// uses `plan` follows the new lengths.
  void renew(const Plan &plan, const AttentionArguments &arguments, const Bindings &bindings = {},
             Stream stream = nullptr) const;
  void forward(const Plan &plan, const AttentionArguments &arguments, const Bindings &bindings = {},
               Stream stream = nullptr) const;

  /// `arguments` and `bindings` are those of a finished `forward`, which must have kept `lse`.
  void backward(const AttentionArguments &arguments, const GradientArguments &gradients,
                const Bindings &bindings = {}, Stream stream = nullptr) const;
  /// Starts to compile that `backward` in the background. Call it once, before the first `forward`.
  /// Only shapes, dtypes and `q`'s device count, and what is wrong is left for `backward` to throw.
  void prepare_backward(const AttentionArguments &arguments, const GradientArguments &gradients,
                        const Bindings &bindings = {}) const;
  /// The tensors' data may be null here.
  size_t workspace_bytes(const AttentionArguments &arguments,
                         const GradientArguments &gradients) const;

  /// The kernel that `forward` would launch, to compile ahead or to inspect. The tensors' data may
  /// be null, which stands for KILN_TARGET or else `Device::best()`. `bindings` matter only when
  /// specializing, or when the mask reorders the tokens into boxes.
  Kernel kernel(const AttentionArguments &arguments, const Bindings &bindings = {}) const;

  /// The same for each kernel that `backward` would launch, in order.
  std::vector<Kernel> backward_kernels(const AttentionArguments &arguments,
                                       const GradientArguments &gradients,
                                       const Bindings &bindings = {}) const;

  /// Writes one file with the variant and the kernels for calls like these, which every later
  /// release can load. The file has kernels for each of `targets`, such as "sm80" and "sm90"; by
  /// default, for the target of the first call.
  void export_to(const std::string &path, const std::vector<ExampleCall> &calls,
                 const std::vector<std::string> &targets = {}) const;
  /// Runs the kernels of an exported file. It never compiles, so it refuses any other call.
  static Attention load(const std::string &path);

  const Variant &variant() const;

private:
  class Kernels;
  std::shared_ptr<Kernels> kernels_;
};

} // namespace kiln
