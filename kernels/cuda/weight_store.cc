#include "kernels/cuda/weight_store.h"

#include <algorithm>
#include <future>
#include <utility>

#include "kernels/cpu/host_memory.h"
#include "kernels/cuda/packing.h"

namespace ropesearch::cuda {
namespace {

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

// Takes layers from their files to the device through two buffers of page-locked memory. A thread
// fills one while the device copies the other.
class Feed {
 public:
  Feed(Device& device, int64_t bytes) : device_(device) {
    check_lockable(2 * bytes, "streaming",
                   "raise --max-memory so that all the layers stay on the GPU");
    filling_ = device.allocate_pinned(bytes);
    sent_ = device.allocate_pinned(bytes);
  }

  void prepare(const Packing& layer) {
    if (prepared_ == &layer) return;
    if (filled_.valid()) filled_.get();
    filled_ = std::async(std::launch::async, &Packing::copy_to, &layer, filling_.get());
    prepared_ = &layer;
  }

  void send(const Packing& layer, std::byte* slot) {
    prepare(layer);
    prepared_ = nullptr;
    filled_.get();
    device_.finish_copies();  // That of `sent_`, which is filled next.
    std::swap(filling_, sent_);
    device_.wait(Queue::copy);  // The slot's last layer may still be computing.
    device_.prefetch(sent_.get(), slot, layer.bytes());
  }

 private:
  Device& device_;
  Buffer filling_;
  Buffer sent_;
  const Packing* prepared_ = nullptr;
  std::future<void> filled_;  // After the buffers, so that its thread ends before they are freed.
};

class DeviceWeights final : public WeightStore {
 public:
  DeviceWeights(Device& device, Layout layout) : device_(device), layout_(std::move(layout)) {
    if (layout_.slots() > 0) feed_ = std::make_unique<Feed>(device_, layout_.slot_bytes);
    shared_ = keep(layout_.shared);
    for (const Packing& layer : layout_.resident) resident_.push_back(keep(layer));
    for (int64_t i = 0; i < layout_.slots(); ++i) {
      slots_.push_back({device_.allocate(layout_.slot_bytes)});
    }
    if (!slots_.empty()) fill(slots_[0], 0);
  }

  std::span<const Weight> shared() const override { return shared_.weights; }

  std::span<const Weight> layer(int64_t index) override {
    const bool descending = index <= std::exchange(last_asked_, index);
    if (index < std::ssize(resident_)) return resident_.at(index).weights;
    const int64_t wanted = index - std::ssize(resident_);
    if (slots_.at(0).layer != wanted) std::swap(slots_.front(), slots_.back());
    fill(slots_[0], wanted);
    device_.wait(Queue::compute);
    if (slots_.size() == 2) {
      const int64_t next = following(wanted, descending);
      fill(slots_[1], next);
      const int64_t later = following(next, descending && next < wanted);
      if (later != wanted) feed_->prepare(layout_.streamed[later]);
    }
    return slots_[0].placed.weights;
  }

 private:
  struct Slot {
    Buffer memory;
    int64_t layer = -1;  // Among the streamed ones.
    Placed placed;
  };

  // After the last layer comes the next pass's first.
  int64_t following(int64_t layer, bool descending) const {
    return descending && layer > 0 ? layer - 1 : (layer + 1) % std::ssize(layout_.streamed);
  }

  Placed keep(const Packing& packing) {
    std::byte* block = blocks_.emplace_back(device_.allocate(packing.bytes())).get();
    packing.upload(device_, block);
    return packing.place(block);
  }

  void fill(Slot& slot, int64_t layer) {
    if (slot.layer == layer) return;
    const Packing& packing = layout_.streamed.at(layer);
    feed_->send(packing, slot.memory.get());
    slot.layer = layer;
    slot.placed = packing.place(slot.memory.get());
  }

  Device& device_;
  Layout layout_;
  // Before the slots, so that it is freed after them: freeing a slot waits for its copy.
  std::unique_ptr<Feed> feed_;
  std::vector<Slot> slots_;
  std::vector<Buffer> blocks_;
  Placed shared_;
  std::vector<Placed> resident_;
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
