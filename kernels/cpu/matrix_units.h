// Which unit of the CPU takes products in bf16.
#pragma once

#include "kernels/cpu/tasks.h"

namespace ropesearch::cpu {

// Whether the CPU has AMX for bf16, and the kernel lets this process use it. The variable
// ROPESEARCH_NO_AMX says no.
bool may_use_amx();

// On small products of awkward sizes, within bf16's rounding.
bool products_agree(const ProductTasks& one, const ProductTasks& other);

}  // namespace ropesearch::cpu
