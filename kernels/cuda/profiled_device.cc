#include "kernels/cuda/profiled_device.h"

#include <boost/core/demangle.hpp>

#include "kernels/cuda/device.h"
#include "kernels/profile.h"

namespace ropesearch::cuda {
namespace {

std::string name_of(const Kernel& kernel) {
  const std::string name =
      boost::core::demangle(std::visit([](const auto& one) { return typeid(one).name(); }, kernel));
  return name.substr(name.rfind(':') + 1);
}

class ProfiledDevice final : public Device {
 public:
  explicit ProfiledDevice(std::shared_ptr<Device> device) : device_(std::move(device)) {}

  std::string name() const override { return device_->name(); }
  int64_t multiprocessors() const override { return device_->multiprocessors(); }
  int64_t free_bytes() const override { return device_->free_bytes(); }
  SharedMemory shared_memory() const override { return device_->shared_memory(); }
  Buffer allocate(int64_t bytes) override { return device_->allocate(bytes); }
  Buffer allocate_pinned(int64_t bytes) override { return device_->allocate_pinned(bytes); }
  void prefetch(const std::byte* pinned, std::byte* to, int64_t bytes) override {
    device_->prefetch(pinned, to, bytes);
  }
  void finish_copies() override { device_->finish_copies(); }
  void wait(Queue queue) override { device_->wait(queue); }
  void mark_time() override { device_->mark_time(); }
  std::vector<double> take_times() override { return device_->take_times(); }

  void upload(const std::byte* from, std::byte* to, int64_t bytes) override {
    timed("upload", [&] { device_->upload(from, to, bytes); });
  }
  void download(const std::byte* from, std::byte* to, int64_t bytes) override {
    timed("download", [&] { device_->download(from, to, bytes); });
    if (Profile::current() == nullptr) return;
    const std::vector<double> times = take_times();
    for (size_t i = 0; i < names_.size(); ++i)
      Profile::current()->add(names_[i], times.at(2 * i + 1) - times.at(2 * i));
    names_.clear();
  }
  void zero(std::byte* data, int64_t bytes) override {
    timed("zero", [&] { device_->zero(data, bytes); });
  }
  void copy(const std::byte* from, std::byte* to, int64_t bytes) override {
    timed("copy", [&] { device_->copy(from, to, bytes); });
  }
  void launch(const Kernel& kernel) override {
    if (Profile::current() == nullptr) return device_->launch(kernel);
    timed(name_of(kernel), [&] { device_->launch(kernel); });
  }
  void gemm(const Gemm& gemm) override {
    timed(gemm.batch > 1 ? "cuBLAS, batched" : "cuBLAS", [&] { device_->gemm(gemm); });
  }
  void fused_attention(const FusedProblem& problem, const FusedOperands& operands) override {
    timed("cuDNN attention", [&] { device_->fused_attention(problem, operands); });
  }

 private:
  void timed(std::string_view name, const auto& work) {
    if (Profile::current() == nullptr) return work();
    mark_time();
    work();
    mark_time();
    names_.emplace_back(name);
  }

  std::shared_ptr<Device> device_;
  std::vector<std::string> names_;
};

}  // namespace

Gpus profiled(Gpus gpus) {
  gpus.open = [open = gpus.open](int index) {
    return std::make_shared<ProfiledDevice>(open(index));
  };
  return gpus;
}

}  // namespace ropesearch::cuda
