// Working memory of the calling thread, which one task uses at a time.
#pragma once

#include <hwy/aligned_allocator.h>

#include <cstdint>
#include <new>

namespace ropesearch::cpu {

class Scratch {
 public:
  float* floats(int64_t count) {
    if (count > capacity_) {
      memory_ = hwy::AllocateAligned<float>(count);
      if (!memory_) throw std::bad_alloc();
      capacity_ = count;
    }
    return memory_.get();
  }

 private:
  hwy::AlignedFreeUniquePtr<float[]> memory_;
  int64_t capacity_ = 0;
};

}  // namespace ropesearch::cpu
