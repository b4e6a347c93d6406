#include "pipeline/executor.h"

#include <oneapi/tbb/flow_graph.h>
#include <oneapi/tbb/task_arena.h>
#include <oneapi/tbb/task_group.h>
#include <pthread.h>
#include <unistd.h>

#include <atomic>
#include <chrono>
#include <condition_variable>
#include <csignal>
#include <future>
#include <mutex>
#include <numeric>
#include <thread>
#include <vector>

namespace ringloader {

/// The lanes, and which of them are idle. A subclass decides how a lane is moved along.
class Executor::Crew {
 public:
  Crew(std::shared_ptr<Work> work, int lanes) : work_(std::move(work)), idle_(lanes) {
    std::iota(idle_.begin(), idle_.end(), 0);
  }
  virtual ~Crew() = default;
  Crew(const Crew&) = delete;
  Crew& operator=(const Crew&) = delete;

  /// The body of a thread. Returns after `stop`.
  virtual void serve(int thread) = 0;

  void wake() {
    const std::scoped_lock guard(lock_);
    ++wakes_;
    if (idle_.empty() || stopped_) return;
    resume(idle_.back());
    idle_.pop_back();
  }

  void stop() {
    const std::scoped_lock guard(lock_);
    stopped_ = true;
    dismiss();
  }

 protected:
  /// These two are called with the lock held.
  virtual void resume(int lane) = 0;
  virtual void dismiss() = 0;

  /// On Task::none the lane has become idle.
  Work::Task claim(int lane) {
    while (!stopped_) {
      const std::uint64_t wakes = wakes_;
      const Work::Claim claim = work_->claim(lane);
      if (claim.more) wake();
      if (claim.task != Work::Task::none) return claim.task;
      const std::scoped_lock guard(lock_);
      if (wakes_ != wakes) continue;  // Work arrived while no lane was idle yet.
      idle_.push_back(lane);
      break;
    }
    return Work::Task::none;
  }

  Work& work() { return *work_; }
  [[nodiscard]] bool stopped() const { return stopped_; }

 private:
  std::shared_ptr<Work> work_;
  std::mutex lock_;
  std::vector<int> idle_;
  std::atomic<std::uint64_t> wakes_ = 0;
  std::atomic<bool> stopped_ = false;
};

namespace {

namespace flow = tbb::flow;

/// All of the arena's threads are ours. TBB's own pool is capped at the machine's core count less
/// one, is shared with the rest of the process, and outlives the graph.
class GraphCrew final : public Executor::Crew {
 public:
  GraphCrew(std::shared_ptr<Work> work, int lanes)
      : Crew(std::move(work), lanes), arena_(lanes, static_cast<unsigned>(lanes)) {
    arena_.execute([&] {
      nodes_ = std::make_unique<Nodes>(*this);
      nodes_->graph.reserve_wait();
      for (int thread = 1; thread < lanes; ++thread) helpers_.push_back(std::make_unique<Helper>());
    });
  }

  void serve(int thread) override {
    arena_.execute([&] {
      if (thread == 0) {
        nodes_->graph.wait_for_all();
      } else {
        helpers_[thread - 1]->group.wait();
      }
    });
  }

 private:
  using ClaimNode = flow::multifunction_node<int, std::tuple<int, int>>;
  using TaskNode = flow::function_node<int, int>;

  struct Nodes {
    flow::graph graph;
    ClaimNode claim;
    TaskNode read;
    TaskNode draw;
    TaskNode render;

    explicit Nodes(GraphCrew& crew)
        : claim(graph, flow::unlimited,
                [&crew](int lane, ClaimNode::output_ports_type& ports) {
                  const Work::Task task = crew.claim(lane);
                  if (task == Work::Task::read) std::get<0>(ports).try_put(lane);
                  if (task == Work::Task::render) std::get<1>(ports).try_put(lane);
                }),
          read(graph, flow::unlimited, Stage{&crew.work(), &Work::read}),
          draw(graph, flow::unlimited, Stage{&crew.work(), &Work::draw}),
          render(graph, flow::unlimited, Stage{&crew.work(), &Work::render}) {
      flow::make_edge(flow::output_port<0>(claim), read);
      flow::make_edge(read, draw);
      flow::make_edge(draw, claim);
      flow::make_edge(flow::output_port<1>(claim), render);
      flow::make_edge(render, claim);
    }
  };

  struct Stage {
    Work* work;
    void (Work::*run)(int) noexcept;
    int operator()(int lane) const {
      (work->*run)(lane);
      return lane;
    }
  };

  /// A thread that waits for this group runs the arena's tasks until `pending` is dropped.
  struct Helper {
    tbb::task_group group;
    tbb::task_handle pending = group.defer([] {});
  };

  void resume(int lane) override { nodes_->claim.try_put(lane); }

  void dismiss() override {
    for (const auto& helper : helpers_) helper->pending = {};
    nodes_->graph.release_wait();
  }

  tbb::task_arena arena_;
  std::unique_ptr<Nodes> nodes_;
  std::vector<std::unique_ptr<Helper>> helpers_;
};

class PlainCrew final : public Executor::Crew {
 public:
  PlainCrew(std::shared_ptr<Work> work, int lanes) : Crew(std::move(work), lanes), turns_(lanes) {}

  void serve(int thread) override {
    while (!stopped()) {
      turns_[thread].await();
      for (Work::Task task{}; (task = claim(thread)) != Work::Task::none;) {
        if (task == Work::Task::render) {
          work().render(thread);
        } else {
          work().read(thread);
          work().draw(thread);
        }
      }
    }
  }

 private:
  struct Turn {
    std::mutex lock;
    std::condition_variable changed;
    bool given = false;

    void give() {
      const std::scoped_lock guard(lock);
      given = true;
      changed.notify_one();
    }
    void await() {
      std::unique_lock guard(lock);
      changed.wait(guard, [this] { return std::exchange(given, false); });
    }
  };

  void resume(int lane) override { turns_[lane].give(); }

  void dismiss() override {
    for (Turn& turn : turns_) turn.give();
  }

  std::vector<Turn> turns_;
};

std::shared_ptr<Executor::Crew> make_crew(std::shared_ptr<Work> work, int lanes) {
  static const pid_t first_user = getpid();
  if (getpid() == first_user) return std::make_shared<GraphCrew>(std::move(work), lanes);
  return std::make_shared<PlainCrew>(std::move(work), lanes);
}

/// Signals such as Ctrl-C should interrupt the application's threads, not ours.
void prepare_thread() {
  pthread_setname_np(pthread_self(), "ringloader");
  sigset_t signals;
  sigfillset(&signals);
  for (const int own : {SIGSEGV, SIGBUS, SIGFPE, SIGILL, SIGABRT, SIGPROF})
    sigdelset(&signals, own);
  pthread_sigmask(SIG_BLOCK, &signals, nullptr);
}

}  // namespace

struct Executor::Threads {
  std::vector<std::thread> all;
  std::vector<std::future<void>> finished;
};

Executor::Executor(std::shared_ptr<Work> work, int lanes)
    : crew_(make_crew(std::move(work), lanes)), threads_(std::make_unique<Threads>()) {
  try {
    for (int thread = 0; thread < lanes; ++thread) {
      std::packaged_task<void()> body([crew = crew_, thread] {
        prepare_thread();
        crew->serve(thread);
      });
      threads_->finished.push_back(body.get_future());
      threads_->all.emplace_back(std::move(body));
    }
  } catch (...) {
    stop();
    throw;
  }
}

Executor::~Executor() { stop(); }

void Executor::wake() { crew_->wake(); }

void Executor::stop() noexcept {
  crew_->stop();
  const auto deadline = std::chrono::steady_clock::now() + std::chrono::seconds(2);
  for (std::size_t i = 0; i < threads_->all.size(); ++i) {
    if (threads_->finished[i].wait_until(deadline) == std::future_status::ready) {
      threads_->all[i].join();
    } else {
      threads_->all[i].detach();
    }
  }
}

}  // namespace ringloader
