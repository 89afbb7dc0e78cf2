// The table of tasks for one precision.
#if defined(ROPESEARCH_CPU_PRODUCTS_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef ROPESEARCH_CPU_PRODUCTS_INL_H
#undef ROPESEARCH_CPU_PRODUCTS_INL_H
#else
#define ROPESEARCH_CPU_PRODUCTS_INL_H
#endif

#include "kernels/cpu/attention-inl.h"
#include "kernels/cpu/attention_gradients-inl.h"
#include "kernels/cpu/index-inl.h"
#include "kernels/cpu/linear-inl.h"

HWY_BEFORE_NAMESPACE();
namespace ropesearch::cpu::HWY_NAMESPACE {

template <class Precision>
constexpr ProductTasks kProductTasks{.linear = linear<Precision>,
                                     .gated_linear = gated_linear<Precision>,
                                     .softmax = softmax<Precision>,
                                     .attend = attend<Precision>,
                                     .merge_states = merge_states,
                                     .write_attended = write_attended,
                                     .score_keys = score_keys<Precision>,
                                     .query_gradients = query_gradients<Precision>,
                                     .key_gradients = key_gradients<Precision>};

}  // namespace ropesearch::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
