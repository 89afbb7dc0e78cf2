// A run folder's lock, where flock reaches too far or not far enough.
#include "search/run/lock.h"

#include <fcntl.h>

#include <future>

#include "eval/io/files.h"
#include "tests/support/fixtures.h"

namespace ropesearch {
namespace {

using namespace std::chrono_literals;
using testing::HasSubstr;

class Lock : public testing::Test {
 protected:
  void beat_elsewhere(int count) const {
    Descriptor(path_, O_WRONLY | O_CREAT).write(fmt::format("node7 other-boot 42 {}\n", count));
  }

  std::jthread live_job_elsewhere() const {
    beat_elsewhere(0);
    return std::jthread([this](const std::stop_token& stop) {
      for (int count = 1; !stop.stop_requested(); ++count, std::this_thread::sleep_for(5ms))
        beat_elsewhere(count);
    });
  }

  TempFolder folder_;
  fs::path path_ = folder_.path() / ".lock";
};

TEST_F(Lock, ALiveJobOnAnotherNodeIsRefusedThoughFlockIsGranted) {
  const std::jthread job = live_job_elsewhere();
  EXPECT_THAT([&] { FolderLock(path_, {10ms, 1h}); }, Refuses("on node7"));
}

TEST_F(Lock, SoIsOneThatStartedWhileThisOneLoaded) {
  FolderLock lock(path_, {10ms, 1h});
  const std::jthread job = live_job_elsewhere();
  EXPECT_THAT([&] { lock.hold(); }, Refuses("on node7"));
}

TEST_F(Lock, ADeadNodesLockIsTakenThoughFlockIsRefused) {
  beat_elsewhere(3);
  const Descriptor kept_by_the_server(path_, O_RDWR);
  ASSERT_TRUE(kept_by_the_server.try_lock());
  {
    const FolderLock lock(path_, {10ms, 50ms});
    EXPECT_THAT(read_bytes(path_), HasSubstr(host_name()));
    EXPECT_THAT([&] { FolderLock(path_, {10ms, 50ms}); }, Refuses("another job is running"));
  }
  EXPECT_EQ(read_bytes(path_), "");
}

TEST_F(Lock, AHolderBeatsAndNoticesThatItWasReplaced) {
  std::promise<std::string> lost;
  FolderLock lock(path_, {5ms, 1h, [&](const std::string& message) { lost.set_value(message); }});
  lock.hold();
  for (const std::string first = read_bytes(path_); read_bytes(path_) == first;)
    std::this_thread::sleep_for(1ms);
  const std::jthread job = live_job_elsewhere();
  EXPECT_THAT(lost.get_future().get(), HasSubstr("a job on node7 has taken over"));
}

}  // namespace
}  // namespace ropesearch
