// Channel 0 carries the assignment and its answer. Each worker of a rank then has a channel of its
// own, on which it gets a pass, answers with the outcome, and stops at an empty message.
#include "search/run/team.h"

#include <unistd.h>

#include <cstring>

#include "eval/model/fingerprint.h"
#include "kernels/error.h"

namespace ropesearch {
namespace {

// All ranks run one program, so values travel as they lie in memory.
class Message {
 public:
  template <class... Values>
  static std::string of(const Values&... values) {
    std::string bytes;
    (put(bytes, values), ...);
    return bytes;
  }

  template <class... Values>
  static void read(std::string_view bytes, Values&... values) {
    (take(bytes, values), ...);
  }

 private:
  template <class T>
  static void put(std::string& bytes, const T& value) {
    if constexpr (std::is_trivially_copyable_v<T>) {
      bytes.append(reinterpret_cast<const char*>(&value), sizeof value);
    } else {
      put(bytes, value.size());
      for (const auto& item : value) put(bytes, item);
    }
  }

  template <class T>
  static void take(std::string_view& bytes, T& value) {
    if constexpr (std::is_trivially_copyable_v<T>) {
      if (bytes.size() < sizeof value) throw std::runtime_error("the ranks run different releases");
      std::memcpy(&value, bytes.data(), sizeof value);
      bytes.remove_prefix(sizeof value);
    } else {
      size_t size = 0;
      take(bytes, size);
      if constexpr (requires { value.resize(size); }) value.resize(size);
      for (auto& item : value) take(bytes, item);
    }
  }
};

WorkerRequest own_share(WorkerRequest request, const Link& link) {
  request.device.share = link.share;
  request.device.shares = link.shares;
  return request;
}

// The other ranks are told first, so that all load their weights at the same time.
Workers open_all(const Model& model, const Assignment& given, Link* link, const Notify& notify) {
  if (link == nullptr) return {model, given.workers, {given.length}, given.most_workers, notify};
  const DeviceRequest& device = given.workers.device;
  const std::string message = Message::of(fs::absolute(given.model_folder).string(), device.dtype,
                                          device.attention, given.length, given.most_workers);
  for (int rank = 1; rank < link->ranks; ++rank) link->send(rank, 0, message);
  return {model, own_share(given.workers, *link), {given.length}, given.most_workers, notify};
}

std::string host_name() {
  std::array<char, 256> name{};
  gethostname(name.data(), name.size() - 1);
  return name.data();
}

void serve_passes(Link& link, int channel, Evaluator& evaluator) {
  for (std::string pass; !(pass = link.receive(0, channel)).empty();) {
    Scaling scaling;
    Sample sample;
    Message::read(pass, scaling.factors, scaling.start_tokens, scaling.attention_factor,
                  scaling.softmax_factor, scaling.dual_chunks, sample.tokens, sample.spans,
                  sample.detail);
    Outcome outcome;
    std::string failure;
    try {
      outcome = run_pass(evaluator, {&scaling, &sample});
    } catch (const std::exception& error) {
      failure = error.what();
    }
    link.send(0, channel, Message::of(failure, outcome.losses, outcome.details, outcome.seconds));
  }
}

}  // namespace

Team::Team(const Model& model, const Assignment& assignment, Link* link, const Notify& notify)
    : link_(link), local_(open_all(model, assignment, link, notify)) {
  if (link == nullptr) return;
  for (int rank = 1; rank < link->ranks; ++rank) {
    std::string host;
    std::string weights;
    std::string kind;
    int64_t workers = 0;
    Message::read(link->receive(rank, 0), host, weights, kind, workers);
    if (weights != assignment.fingerprint) {
      throw InputError("rank {} on {} has other weights in {} than rank 0", rank, host,
                       assignment.model_folder.string());
    }
    if (kind != kind_of(local_)) {
      throw InputError("rank {} on {} has {}, and rank 0 has {}; their scores would not compare",
                       rank, host, kind, kind_of(local_));
    }
    for (int channel = 1; channel <= workers; ++channel) remote_.push_back({rank, channel, host});
  }
  notify(fmt::format("Ranks: {}, with {} workers in all", link->ranks, size()));
}

// After an error a rank may be past listening, and the caller ends them all.
Team::~Team() {
  if (std::uncaught_exceptions() > 0) return;
  for (const Remote& remote : remote_) link_->send(remote.rank, remote.channel, "");
}

Executor Team::executor() const {
  std::vector<Scorer> others;
  for (const Remote& remote : remote_) {
    const std::string name = fmt::format("a worker of rank {} on {}", remote.rank, remote.host);
    const auto score = [link = link_, remote, name](const Pass& pass) {
      const auto& [scaling, sample] = pass;
      link->send(remote.rank, remote.channel,
                 Message::of(scaling->factors, scaling->start_tokens, scaling->attention_factor,
                             scaling->softmax_factor, scaling->dual_chunks, sample->tokens,
                             sample->spans, sample->detail));
      Outcome outcome;
      std::string failure;
      Message::read(link->receive(remote.rank, remote.channel), failure, outcome.losses,
                    outcome.details, outcome.seconds);
      if (!failure.empty()) throw std::runtime_error(fmt::format("{} failed: {}", name, failure));
      return outcome;
    };
    others.push_back({name, score});
  }
  return make_executor(kind_of(local_), &local_, std::move(others));
}

void serve_team(Link& link, WorkerRequest request) {
  std::string folder;
  int64_t length = 0;
  int64_t most = 0;
  Message::read(link.receive(0, 0), folder, request.device.dtype, request.device.attention, length,
                most);
  const Model model = load_model(folder);
  const Workers workers(model, own_share(request, link), {length}, most, [](const std::string&) {});
  link.send(0, 0, Message::of(host_name(), fingerprint(model), kind_of(workers), workers.size()));
  workers.run_each([&](Evaluator& evaluator, int64_t worker) {
    serve_passes(link, static_cast<int>(worker) + 1, evaluator);
  });
}

}  // namespace ropesearch
