// The only file that calls MPI, whose default error handler ends the job on any failure.
#include <mpi.h>

#include <algorithm>
#include <chrono>
#include <mutex>
#include <stdexcept>
#include <thread>

#include "search/run/link.h"

namespace ropesearch {
namespace {

class MpiLink final : public Link {
 public:
  explicit MpiLink(int gpus) {
    int level = 0;
    MPI_Init_thread(nullptr, nullptr, MPI_THREAD_SERIALIZED, &level);
    if (level < MPI_THREAD_SERIALIZED) throw std::runtime_error("this MPI does not allow threads");
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &ranks);
    MPI_Comm node = MPI_COMM_NULL;
    MPI_Comm sharing = MPI_COMM_NULL;
    MPI_Comm_split_type(MPI_COMM_WORLD, MPI_COMM_TYPE_SHARED, rank, MPI_INFO_NULL, &node);
    MPI_Comm_split(node, gpus, rank, &sharing);
    MPI_Comm_rank(sharing, &share);
    MPI_Comm_size(sharing, &shares);
    MPI_Comm_free(&sharing);
    MPI_Comm_free(&node);
  }
  MpiLink(const MpiLink&) = delete;
  MpiLink& operator=(const MpiLink&) = delete;
  ~MpiLink() override { MPI_Finalize(); }

  void send(int to, int channel, const std::string& message) override {
    MPI_Request request = MPI_REQUEST_NULL;
    {
      const std::lock_guard lock(mutex_);
      MPI_Isend(message.data(), static_cast<int>(message.size()), MPI_BYTE, to, channel,
                MPI_COMM_WORLD, &request);
    }
    poll([&](int* done) { MPI_Test(&request, done, MPI_STATUS_IGNORE); });
  }

  std::string receive(int from, int channel) override {
    MPI_Status status;
    poll([&](int* done) { MPI_Iprobe(from, channel, MPI_COMM_WORLD, done, &status); });
    MPI_Request request = MPI_REQUEST_NULL;
    std::string message;
    {
      const std::lock_guard lock(mutex_);
      int size = 0;
      MPI_Get_count(&status, MPI_BYTE, &size);
      message.resize(size);
      MPI_Irecv(message.data(), size, MPI_BYTE, from, channel, MPI_COMM_WORLD, &request);
    }
    poll([&](int* done) { MPI_Test(&request, done, MPI_STATUS_IGNORE); });
    return message;
  }

  void abort(int code) override {
    const std::lock_guard lock(mutex_);
    MPI_Abort(MPI_COMM_WORLD, code);
  }

 private:
  // MPI's own waits spin, which would take a core for each worker and shut out the other threads.
  template <class Test>
  void poll(Test test) {
    using namespace std::chrono_literals;
    for (std::chrono::microseconds pause = 20us;; pause = std::min(pause + pause / 16, 10'000us)) {
      int done = 0;
      if (const std::lock_guard lock(mutex_); test(&done), done != 0) return;
      std::this_thread::sleep_for(pause);
    }
  }

  std::mutex mutex_;
};

}  // namespace
}  // namespace ropesearch

ropesearch::Link* ropesearch_open_mpi(int gpus) { return new ropesearch::MpiLink(gpus); }
