#include "pipeline/executor.h"

#include <oneapi/tbb/flow_graph.h>
#include <oneapi/tbb/task_arena.h>
#include <oneapi/tbb/task_group.h>
#include <unistd.h>

#include <chrono>
#include <condition_variable>
#include <mutex>
#include <utility>

#include "pipeline/crew.h"

namespace ringloader {

namespace {

namespace flow = tbb::flow;

/// All of the arena's threads are ours. TBB's own pool is capped at the machine's core count less
/// one, is shared with the rest of the process, and outlives the graph.
class GraphCrew final : public Crew {
 public:
  GraphCrew(std::shared_ptr<Work> work, int lanes)
      : Crew(std::move(work), 0, lanes), arena_(lanes, static_cast<unsigned>(lanes)) {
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

class PlainCrew final : public Crew {
 public:
  enum class Start : std::uint8_t { beforehand, on_demand };
  PlainCrew(std::shared_ptr<Work> work, int first_lane, int lanes, Start start)
      : Crew(std::move(work), first_lane, lanes), first_lane_(first_lane), turns_(lanes) {
    for (Turn& turn : turns_) turn.has_thread = start == Start::beforehand;
  }

 private:
  struct Turn {
    std::mutex lock;
    std::condition_variable changed;
    bool given = false;
    bool has_thread = false;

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

  void serve(int thread) override {
    const int lane = first_lane_ + thread;
    while (!stopped()) {
      turns_[thread].await();
      for (Work::Task task{}; (task = claim(lane)) != Work::Task::none;) {
        if (task == Work::Task::render) {
          work().render(lane);
        } else {
          work().read(lane);
          work().draw(lane);
        }
      }
    }
  }

  void resume(int lane) override {
    Turn& turn = turns_[lane - first_lane_];
    turn.give();
    try {
      if (!std::exchange(turn.has_thread, true)) start_thread(lane - first_lane_);
    } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): one reader fewer.
    }
  }

  void dismiss() override {
    for (Turn& turn : turns_) turn.give();
  }

  int first_lane_;
  std::vector<Turn> turns_;
};

std::shared_ptr<Crew> make_workers(std::shared_ptr<Work> work, int lanes) {
  static const pid_t first_user = getpid();
  if (getpid() == first_user) return std::make_shared<GraphCrew>(std::move(work), lanes);
  return std::make_shared<PlainCrew>(std::move(work), 0, lanes, PlainCrew::Start::beforehand);
}

}  // namespace

Executor::Executor(const std::shared_ptr<Work>& work, Work::Crews crews)
    : workers_(make_workers(work, crews.workers)),
      readers_(std::make_shared<PlainCrew>(work, crews.workers, crews.readers,
                                           PlainCrew::Start::on_demand)) {
  Crew::pair(workers_, readers_);
  try {
    for (int thread = 0; thread < crews.workers; ++thread) workers_->start_thread(thread);
  } catch (...) {
    stop();
    throw;
  }
}

Executor::~Executor() { stop(); }

void Executor::wake() { workers_->wake(); }

void Executor::stop() noexcept {
  workers_->stop();
  readers_->stop();
  const auto deadline = std::chrono::steady_clock::now() + std::chrono::seconds(2);
  workers_->join(deadline);
  readers_->join(deadline);
}

}  // namespace ringloader
