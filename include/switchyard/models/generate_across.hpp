// Generation on a model that is spread over processes, from prompts that only the first of them has.
#pragma once

#include <switchyard/core/distributed/partition.hpp>
#include <switchyard/models/generate.hpp>

namespace switchyard {
namespace detail {

/// Gives every member each list. At most one of them has it to begin with.
inline void share_lists(List<List<Token>>& lists, ProcessGroup& members) {
  List<Index> sizes;
  for (const List<Token>& list : lists) sizes.push_back(list.size());
  members.sum(std::span<Index>(sizes));
  List<Index> values;
  for (Index i = 0; i < lists.size(); ++i) {
    lists[i].resize(sizes[i]);
    values.insert(values.end(), lists[i].begin(), lists[i].end());
  }
  members.sum(std::span<Index>(values));
  auto next = values.begin();
  for (List<Token>& list : lists) {
    list.assign(next, next + list.size());
    next += list.size();
  }
}

}  // namespace detail

/// Every process calls it with the same options, and gets all results. The first one's prompts and sampling
/// variants are dealt out. Only there is `on_token` called, and among several processes only at the end.
template <GeneratingModel Model>
Generated generate_across(const Model& model, const TokenSequences& prompts, const GenerateOptions& options,
                          Context& context) {
  ProcessGroup& all = context.group(&Team::all);
  if (all.size() == 1) return generate(model, prompts, options, context);
  const bool is_first = all.rank() == 0;
  require(!is_first || prompts.layout.tokens() == prompts.layout.rows(), "generate",
          "prompts that are dealt out cannot have padding between their tokens");

  // A list is a prompt and its variant, and later a text and its finish reason.
  List<List<Token>> lists(all.total(is_first ? prompts.layout.sequences() : 0));
  if (lists.empty()) return {};
  const List<Index> variants = is_first && options.sampling ? detail::variants_of(prompts, *options.sampling)
                                                            : List<Index>(lists.size());
  for (Index p = 0; p < lists.size() && is_first; ++p) {
    lists[p].assign(prompts.ids.begin() + prompts.layout.rows_of(p).begin,
                    prompts.ids.begin() + prompts.layout.rows_of(p).end);
    lists[p].push_back(variants[p]);
  }
  detail::share_lists(lists, all);

  const Range own = Part{context.group().rank(), context.group().size()}.of(lists.size());
  TokenSequences own_prompts;
  GenerateOptions own_options = options;
  own_options.on_token = {};
  if (options.sampling) own_options.sampling->variants.clear();
  for (Index p = own.begin; p < own.end; ++p) {
    own_prompts.add({lists[p].begin(), lists[p].end() - 1});
    if (options.sampling) own_options.sampling->variants.push_back(lists[p].back());
  }
  Generated made = generate(model, own_prompts, own_options, context);

  lists.reset(lists.size());
  for (Index p = own.begin; p < own.end && context.group(&Team::model).rank() == 0; ++p) {
    lists[p] = made.tokens[p - own.begin];
    lists[p].push_back(static_cast<Token>(made.finish_reasons[p - own.begin]));
  }
  detail::share_lists(lists, all);
  made.finish_reasons.clear();
  for (Index p = 0; p < lists.size(); ++p) {
    made.finish_reasons.push_back(static_cast<FinishReason>(lists[p].back()));
    lists[p].pop_back();
    for (Index i = 0; i < lists[p].size() && is_first && options.on_token; ++i)
      options.on_token(p, lists[p][i]);
  }
  made.tokens = std::move(lists);
  return made;
}

}  // namespace switchyard
