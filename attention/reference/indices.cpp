#include <kiln/reference.h>

#include "attention/bounds/stray_reads.h"
#include "attention/reference/accuracy.h"
#include "attention/reference/parallel.h"
#include "attention/reference/rows.h"
#include "support/message.h"

namespace kiln::reference {

namespace {

void check_row(PairFunction &mask, PairFunction &score, const Sequence &sequence, int64_t h,
               int64_t q, std::span<const double> listed) {
  const int64_t b = sequence.b, k_len = sequence.k_len;
  mask.set_q_len(sequence.q_len);
  score.set_q_len(sequence.q_len);
  std::vector<double> visible(k_len, 1), scores(k_len);
  std::vector<ClampedRead> in_mask(k_len), in_score(k_len);
  mask.evaluate(b, h, q, visible, in_mask);
  score.evaluate(b, h, q, scores, in_score);
  for (int64_t k = 0; k < k_len; ++k) {
    const ClampedRead &read = in_mask[k].node ? in_mask[k] : in_score[k];
    if (!read.node || listed[k] == 0 || (visible[k] == 0 && !in_mask[k].node))
      continue;
    const attention::Hazard hazard(*read.node, read.dim);
    fail_argument(hazard.describe_stray(std::array{read.index, read.extent, b, h, q, k}));
  }
}

} // namespace

void check_indices(const Variant &variant, const AttentionArguments &arguments,
                   const Bindings &bindings, Sample sample) {
  arguments.validate();
  const Dims &shape = arguments.q.shape();
  const std::vector<Task> tasks =
      tasks_for(arguments, sampled_rows(shape[0] * shape[1] * shape[2], sample));
  PairFunction mask(variant.mask, shape[2], bindings);
  PairFunction score(variant.score, shape[2], bindings);
  parallel_for(std::ssize(tasks), [&, mask, score](int64_t index) mutable {
    const auto &[sequence, h, kv_head, queries] = tasks[index];
    for (int64_t q : queries)
      check_row(mask, score, sequence, h, q, count_listed(arguments, sequence, h, q));
  });
}

} // namespace kiln::reference
