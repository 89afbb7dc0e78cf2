#include "kernels/cpu/tasks.h"

// Register tiles are arrays of vectors, which needs a width known at compile time.
#define HWY_DISABLED_TARGETS (HWY_SVE | HWY_SVE2 | HWY_SVE_256 | HWY_SVE2_128 | HWY_RVV)

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/tasks.cc"
#include <hwy/foreach_target.h>

#include "kernels/cpu/products-inl.h"
#include "kernels/cpu/recurrence-inl.h"
#include "kernels/cpu/row_gradients-inl.h"
#include "kernels/cpu/rows-inl.h"

HWY_BEFORE_NAMESPACE();
namespace ropesearch::cpu::HWY_NAMESPACE {

const Tasks* target_tasks() {
  static constexpr Tasks kTasks = {
    .f32 = kProductTasks<Fp32>,
#if HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX3
    .bf16 = kProductTasks<Bf16>,
#if HWY_ARCH_X86_64
    .amx = kProductTasks<OnAmx<Bf16, AmxInstructions>>,
#endif
#endif
    .embed = embed,
    .rotary_table = rotary_table,
    .normalise = normalise,
    .rotate = rotate,
    .multiply = multiply_by,
    .convolve = convolve,
    .normalise_backward = normalise_backward,
    .gate_backward = gate_backward,
    .classify = classify,
    .recur = recur,
    .spin = spin
  };
  return &kTasks;
}

}  // namespace ropesearch::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace ropesearch::cpu {

HWY_EXPORT(target_tasks);

const Tasks& tasks() { return *HWY_DYNAMIC_DISPATCH(target_tasks)(); }

}  // namespace ropesearch::cpu
#endif
