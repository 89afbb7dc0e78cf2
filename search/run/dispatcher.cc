#include "search/run/dispatcher.h"

#include <fmt/format.h>

#include <algorithm>

#include "kernels/error.h"

namespace ropesearch {
namespace {

using Seconds = std::chrono::duration<double>;

constexpr Seconds kTick(0.2);
// A pass that has taken so many times what it should is given to an idle worker too.
constexpr double kOverdue = 4;
constexpr int kMostTimesOvertaken = 2;

bool only_reads(const PassInput& input) {
  return input.context.kept_under && input.branches.empty();
}

}  // namespace

Dispatcher::Dispatcher(std::vector<Worker> workers, Observer observer, Pace pace,
                       std::function<void()> ended)
    : observer_(std::move(observer)),
      pace_(std::move(pace)),
      ended_(std::move(ended)),
      threads_(workers) {
  for (Worker& worker : workers) slots_.push_back({std::move(worker)});
}

void Dispatcher::run(std::span<const KeyedPass> passes, const Finished& finished) {
  wanted_.clear();
  stopping_ = false;
  for (const KeyedPass& pass : passes) {
    expected_.remove_if([&](const auto& other) { return other.second.key == pass.key; });
    if (const auto ahead = done_ahead_.extract(pass.key)) {
      finished(pass, ahead.mapped());
    } else {
      wanted_.push_back({pass});
    }
  }
  const auto in_flight = [&](const Wanted& pass) {
    return std::ranges::any_of(slots_, [&](const Slot& slot) { return slot.runs(pass.key); });
  };
  while (!wanted_.empty()) {
    hand_out();
    if (stopping_ && std::ranges::none_of(wanted_, in_flight)) return;
    if (const auto outcome = wait()) take(*outcome, finished);
    check_timeouts();
  }
}

void Dispatcher::expect(std::span<const KeyedPass> passes) {
  expected_.clear();
  for (const KeyedPass& pass : passes) {
    const bool begun =
        std::ranges::any_of(slots_, [&](const Slot& slot) { return slot.runs(pass.key); });
    if (begun || done_ahead_.contains(pass.key)) continue;
    auto& [scaling, kept] = expected_.emplace_back(*pass.scaling, pass);
    kept.scaling = &scaling;
  }
}

bool Dispatcher::finish() {
  const auto may_end = [](const Slot& slot) { return slot.running && !slot.overdue(); };
  while (true) {
    if (const auto outcome = std::ranges::any_of(slots_, may_end) ? wait() : threads_.wait({})) {
      slots_[outcome->worker].running.reset();
      if (!slots_[outcome->worker].left_out) ended_();
    } else if (std::ranges::none_of(slots_, may_end)) {
      return std::ranges::none_of(slots_, &Slot::overdue);
    }
  }
}

void Dispatcher::hand_out() {
  for (const Wanted& pass : wanted_) {
    if (std::ranges::none_of(slots_, &Slot::idle)) return;
    for (Slot* slot : takers_of(pass)) {
      if (!start(*slot, pass, false)) return;
    }
  }
  for (Slot& slot : slots_) {
    if (expected_.empty() || !slot.idle() || !slot.has_own_device) continue;
    if (!start(slot, expected_.front().second, true)) return;
    expected_.pop_front();
  }
}

std::vector<Dispatcher::Slot*> Dispatcher::takers_of(const KeyedPass& pass) {
  for (const Slot& slot : slots_) {
    // Threads that one worker is slow on would be no faster for another.
    if (slot.runs(pass.key) && !(slot.overdue() && slot.has_own_device)) return {};
  }
  const auto [first, count] = pass.affinity;
  std::vector<Slot*> takers;
  int64_t asked = 0;
  for (int64_t turn = 0; turn < std::ssize(slots_) && (count == 0 || asked < count); ++turn) {
    Slot& slot = slots_[(first + turn) % slots_.size()];
    if (slot.left_out || (slot.overdue() && slot.has_own_device)) continue;
    const bool would_hold_a_copy = asked++ > 0 && count > 0;
    if (!slot.idle() || (would_hold_a_copy && !slot.has_own_device)) continue;
    takers.push_back(&slot);
    if (count == 0 || !only_reads(*pass.input)) break;
  }
  return takers;
}

bool Dispatcher::start(Slot& slot, const KeyedPass& pass, bool expected) {
  const double longest = std::max(longest_pass_, pace_.pass_seconds);
  stopping_ = stopping_ || observer_.should_stop(longest);
  if (stopping_) return false;
  const double timeout = pace_.pass_timeout.value_or(std::max(10 * longest, 120.0));
  // However small it is, its context may have to be read first.
  const double due = pace_.pass_seconds * std::max(pace_.cost(*pass.input), 1.0);
  slot.running = {pass.key, std::min(kOverdue * due + 1, timeout), timeout, expected};
  threads_.start(&slot - slots_.data(), {*pass.scaling, *pass.input});
  return true;
}

// It counts no more than a tick or two, so a job that was suspended whole finds nobody late.
std::optional<WorkerThreads::Outcome> Dispatcher::wait() {
  const auto began = std::chrono::steady_clock::now();
  auto outcome = threads_.wait(kTick);
  const Seconds waited = std::min<Seconds>(std::chrono::steady_clock::now() - began, 2 * kTick);
  for (Slot& slot : slots_) {
    if (slot.running) slot.running->seconds += waited.count();
  }
  return outcome;
}

void Dispatcher::take(const WorkerThreads::Outcome& outcome, const Finished& finished) {
  Slot& slot = slots_[outcome.worker];
  const Running was = std::exchange(slot.running, std::nullopt).value();
  if (slot.left_out) return;
  if (outcome.error) {
    try {
      std::rethrow_exception(outcome.error);
    } catch (const InputError&) {
      throw;
    } catch (const std::exception& error) {
      if (leave_out(slot, was.key, fmt::format("failed: {}", error.what()))) return;
      if (slots_.size() == 1 || !slot.has_own_device) throw;
      throw std::runtime_error(fmt::format("{} failed: {}", slot.name, error.what()));
    }
  }
  const auto pass = std::ranges::find(wanted_, was.key, &Wanted::key);
  if (pass == wanted_.end()) {
    if (was.expected) done_ahead_[was.key] = outcome.result;
    return ended_();
  }
  longest_pass_ = std::max(longest_pass_, outcome.result.seconds);
  finished(*pass, outcome.result);
  wanted_.erase(pass);
  ended_();
  for (Slot& other : slots_) {
    if (!other.runs(was.key) || !other.overdue() || was.seconds > was.overdue_after) continue;
    if (++other.times_overtaken >= kMostTimesOvertaken)
      leave_out(other, was.key, "is far slower than the others");
  }
}

void Dispatcher::check_timeouts() {
  for (Slot& slot : slots_) {
    if (slot.left_out || !slot.running || slot.running->seconds <= slot.running->timeout) continue;
    const std::string why =
        fmt::format("has not finished a pass in {:.0f} s", slot.running->timeout);
    if (leave_out(slot, slot.running->key, why)) continue;
    observer_.abort(
        fmt::format("{} {}. Finished work is kept, and the same command resumes; if passes do take "
                    "so long, raise --pass-timeout",
                    slot.name, why));
  }
}

bool Dispatcher::leave_out(Slot& slot, PassKey key, const std::string& why) {
  const auto pass = std::ranges::find(wanted_, key, &Wanted::key);
  const int64_t left = std::ranges::count(slots_, false, &Slot::left_out) - 1;
  // A pass that a second worker fails on is itself at fault.
  if (left == 0 || !slot.has_own_device || (pass != wanted_.end() && ++pass->workers_lost > 1))
    return false;
  slot.left_out = true;
  observer_.notify(fmt::format("Warning: {} {}. Going on with the other {}", slot.name, why, left));
  ended_();
  return true;
}

}  // namespace ropesearch
