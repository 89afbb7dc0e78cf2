// Cuts attention into tasks: by KV head, by block of queries and, where those are few, by keys.
#pragma once

#include "kernels/cpu/tasks.h"

namespace ropesearch::cpu {

// As Backend::attend. The result is the same bits for any number of threads.
void attend(const ProductTasks& products, const AttentionShape& shape, const KeyMask& mask,
            Matrix queries, Matrix keys, Matrix values, Matrix out, Matrix log_sums);

}  // namespace ropesearch::cpu
