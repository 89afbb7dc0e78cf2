#include "kernels/cuda/weight_store.h"

#include <algorithm>
#include <map>
#include <mutex>
#include <tuple>
#include <utility>

#include "kernels/arena.h"
#include "kernels/convert.h"
#include "kernels/cpu/host_memory.h"

namespace ropesearch::cuda {
namespace {

// A group of weights, laid out in one block of memory in one dtype.
class Packing {
 public:
  Packing(std::vector<Weight> sources, Dtype dtype) : sources_(std::move(sources)), dtype_(dtype) {
    std::map<Identity, int64_t> placed;
    for (const Weight& weight : sources_) {
      const auto [entry, is_new] = placed.try_emplace(identity(weight), bytes_);
      offsets_.push_back(entry->second);
      if (is_new) bytes_ += round_up(weight.elements() * size_of(dtype), kAlignment);
    }
  }

  int64_t bytes() const { return bytes_; }

  std::vector<Weight> views(const std::byte* block) const {
    std::vector<Weight> result(sources_.size());
    for (size_t i = 0; i < sources_.size(); ++i) {
      const Weight& source = sources_[i];
      if (!source.empty()) result[i] = {block + offsets_[i], dtype_, source.rows, source.cols};
    }
    return result;
  }

  void upload(Device& device, std::byte* block) const {
    std::vector<std::byte> converted;
    for_each_tensor([&](const Weight& weight, int64_t offset) {
      const int64_t bytes = weight.elements() * size_of(dtype_);
      if (weight.dtype != dtype_) {
        converted.resize(bytes);
        convert(weight.data, weight.dtype, converted.data(), dtype_, weight.elements());
      }
      device.upload(weight.dtype == dtype_ ? weight.data : converted.data(), block + offset, bytes);
    });
  }

  // All the GPUs of a process stream from one copy.
  std::shared_ptr<std::byte> pin(Device& device) const {
    static std::mutex mutex;
    static std::map<std::pair<Dtype, std::vector<Identity>>, std::weak_ptr<std::byte>> copies;
    std::vector<Identity> tensors(sources_.size());
    std::transform(sources_.begin(), sources_.end(), tensors.begin(), identity);

    const std::lock_guard lock(mutex);
    std::weak_ptr<std::byte>& known = copies[{dtype_, tensors}];
    if (std::shared_ptr<std::byte> copy = known.lock()) return copy;
    check_lockable(bytes_, "a streamed layer",
                   "raise --max-memory so that more layers stay on the GPU");
    std::shared_ptr<std::byte> copy = device.allocate_pinned(bytes_);
    for_each_tensor([&](const Weight& weight, int64_t offset) {
      convert(weight.data, weight.dtype, copy.get() + offset, dtype_, weight.elements());
    });
    known = copy;
    return copy;
  }

 private:
  using Identity = std::tuple<const std::byte*, Dtype, int64_t>;
  static Identity identity(const Weight& weight) {
    return {weight.data, weight.dtype, weight.elements()};
  }

  // Once for each distinct tensor.
  template <class Function>
  void for_each_tensor(const Function& function) const {
    int64_t last = -1;
    for (size_t i = 0; i < sources_.size(); ++i) {
      if (sources_[i].empty() || offsets_[i] <= last) continue;
      last = offsets_[i];
      function(sources_[i], last);
    }
  }

  std::vector<Weight> sources_;
  Dtype dtype_;
  std::vector<int64_t> offsets_;
  int64_t bytes_ = 0;
};

struct Layout {
  Layout(const WeightGroups& weights, int64_t resident_layers, Dtype dtype)
      : shared(weights.shared, dtype) {
    for (const std::vector<Weight>& layer : weights.layers) {
      (std::ssize(resident) < resident_layers ? resident : streamed).emplace_back(layer, dtype);
    }
    for (const Packing& layer : streamed) slot_bytes = std::max(slot_bytes, layer.bytes());
  }

  // One slot computes while the other fills.
  int64_t slots() const { return std::min<int64_t>(2, std::ssize(streamed)); }

  Packing shared;
  std::vector<Packing> resident;
  std::vector<Packing> streamed;
  int64_t slot_bytes = 0;
};

class DeviceWeights final : public WeightStore {
 public:
  DeviceWeights(Device& device, Layout layout) : device_(device), layout_(std::move(layout)) {
    for (const Packing& layer : layout_.streamed) pinned_.push_back(layer.pin(device_));
    shared_ = keep(layout_.shared);
    for (const Packing& layer : layout_.resident) resident_.push_back(keep(layer));
    for (int64_t i = 0; i < layout_.slots(); ++i) {
      slots_.push_back({device_.allocate(layout_.slot_bytes)});
    }
    if (!slots_.empty()) fill(slots_[0], 0);
  }

  std::span<const Weight> shared() const override { return shared_; }

  std::span<const Weight> layer(int64_t index) override {
    const bool descending = index <= std::exchange(last_asked_, index);
    if (index < std::ssize(resident_)) return resident_.at(index);
    const int64_t wanted = index - std::ssize(resident_);
    if (slots_.at(0).layer != wanted) std::swap(slots_.front(), slots_.back());
    fill(slots_[0], wanted);
    device_.wait(Queue::compute);
    // After the last layer comes the next pass's first.
    const int64_t next = descending && wanted > 0 ? wanted - 1 : (wanted + 1) % std::ssize(pinned_);
    if (slots_.size() == 2) fill(slots_[1], next);
    return slots_[0].views;
  }

 private:
  struct Slot {
    Buffer memory;
    int64_t layer = -1;  // Among the streamed ones.
    std::vector<Weight> views;
  };

  std::vector<Weight> keep(const Packing& packing) {
    std::byte* block = blocks_.emplace_back(device_.allocate(packing.bytes())).get();
    packing.upload(device_, block);
    return packing.views(block);
  }

  void fill(Slot& slot, int64_t layer) {
    if (slot.layer == layer) return;
    const Packing& packing = layout_.streamed.at(layer);
    device_.wait(Queue::copy);  // The slot's last layer may still be computing.
    device_.prefetch(pinned_[layer].get(), slot.memory.get(), packing.bytes());
    slot.layer = layer;
    slot.views = packing.views(slot.memory.get());
  }

  Device& device_;
  Layout layout_;
  // Before the slots, so that it is freed after them: freeing a slot waits for its copy.
  std::vector<std::shared_ptr<std::byte>> pinned_;
  std::vector<Slot> slots_;
  std::vector<Buffer> blocks_;
  std::vector<Weight> shared_;
  std::vector<std::vector<Weight>> resident_;
  int64_t last_asked_ = -1;
};

}  // namespace

int64_t weight_bytes(const WeightGroups& weights, int64_t resident_layers, Dtype dtype) {
  const Layout layout(weights, resident_layers, dtype);
  int64_t bytes = layout.shared.bytes() + layout.slots() * layout.slot_bytes;
  for (const Packing& layer : layout.resident) bytes += layer.bytes();
  return bytes;
}

std::unique_ptr<WeightStore> load_weights(Device& device, const WeightGroups& weights,
                                          int64_t resident_layers, Dtype dtype) {
  return std::make_unique<DeviceWeights>(device, Layout(weights, resident_layers, dtype));
}

}  // namespace ropesearch::cuda
