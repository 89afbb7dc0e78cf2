// The CPU backend: Highway kernels on the calling thread's oneTBB arena.
#pragma once

#include <memory>

#include "kernels/backend.h"

namespace ropesearch {

namespace cpu {
struct ProductTasks;
}

// Whether this CPU has the AVX-512 dot product that Dtype::bf16 needs.
bool cpu_has_bf16();

// Cheap: weights stay where they are mapped, so all workers share them.
// Throws InputError for a dtype that this CPU cannot compute in.
std::unique_ptr<Backend> make_cpu_backend(Dtype dtype = Dtype::f32);

// With these products, which must outlive it, and not those of the best unit that the CPU has.
std::unique_ptr<Backend> make_cpu_backend(Dtype dtype, const cpu::ProductTasks& products,
                                          std::string attention_path);

}  // namespace ropesearch
