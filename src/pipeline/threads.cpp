#include "pipeline/threads.h"

#include <oneapi/tbb/flow_graph.h>
#include <oneapi/tbb/task_arena.h>
#include <oneapi/tbb/task_group.h>
#include <unistd.h>

#include <condition_variable>
#include <utility>

#include "io/own_thread.h"
#include "pipeline/thread_group.h"

namespace ringloader {
namespace {

namespace flow = tbb::flow;

#ifdef RINGLOADER_WITHOUT_TBB  // ThreadSanitizer reports false races in a prebuilt libtbb.
constexpr bool kUsesTbb = false;
#else
constexpr bool kUsesTbb = true;
#endif

const pid_t kLoadedIn = getpid();

/// All of the arena's threads are ours. TBB's own pool is capped at the machine's core count less
/// one, is shared with the rest of the process, and outlives the graph.
class GraphThreads final : public Threads {
 public:
  explicit GraphThreads(int threads)
      : Threads("ringloader"), arena_(threads, static_cast<unsigned>(threads)) {
    arena_.execute([&] {
      nodes_ = std::make_unique<Nodes>(*this);
      nodes_->graph.reserve_wait();
      for (int at = 1; at < threads; ++at) helpers_.push_back(std::make_unique<Helper>());
    });
  }

  void post(TaskSlot task_slot) override {
    queue(std::move(task_slot));
    nodes_->claim.try_put({});
  }

 private:
  /// One circulates for each task slot that is waiting. TBB would run the newest first.
  struct Turn {};
  using ClaimNode = flow::multifunction_node<Turn, std::tuple<TaskSlot, TaskSlot>>;

  struct Nodes {
    flow::graph graph;
    ClaimNode claim;
    flow::function_node<TaskSlot, TaskSlot> read;
    flow::function_node<TaskSlot, Turn> draw;
    flow::function_node<TaskSlot, Turn> render;

    explicit Nodes(GraphThreads& threads)
        : claim(graph, flow::unlimited,
                [&threads](Turn, ClaimNode::output_ports_type& ports) {
                  const TaskSlot task_slot = threads.next();
                  const Work::Task task = task_slot.group->claim(task_slot.number);
                  if (task == Work::Task::read) std::get<0>(ports).try_put(task_slot);
                  if (task == Work::Task::render) std::get<1>(ports).try_put(task_slot);
                }),
          read(graph, flow::unlimited,
               [](const TaskSlot& task_slot) {
                 task_slot.group->work().read(task_slot.number);
                 return task_slot;
               }),
          draw(graph, flow::unlimited, LastStage{&threads, &Work::draw}),
          render(graph, flow::unlimited, LastStage{&threads, &Work::render}) {
      flow::make_edge(flow::output_port<0>(claim), read);
      flow::make_edge(read, draw);
      flow::make_edge(draw, claim);
      flow::make_edge(flow::output_port<1>(claim), render);
      flow::make_edge(render, claim);
    }
  };

  struct LastStage {
    GraphThreads* threads;
    void (Work::*run)(int) noexcept;
    Turn operator()(const TaskSlot& task_slot) const {
      (task_slot.group->work().*run)(task_slot.number);
      task_slot.group->finish();
      threads->queue(task_slot);
      return {};
    }
  };

  /// A thread that waits for this group runs the arena's tasks until `pending` is dropped.
  struct Helper {
    tbb::task_group group;
    tbb::task_handle pending = group.defer([] {});
  };

  void queue(TaskSlot task_slot) {
    const std::scoped_lock guard(lock_);
    waiting_.push_back(std::move(task_slot));
  }

  TaskSlot next() {
    const std::scoped_lock guard(lock_);
    return oldest();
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

  void dismiss() override {
    for (const auto& helper : helpers_) helper->pending = {};
    nodes_->graph.release_wait();
  }

  tbb::task_arena arena_;
  std::unique_ptr<Nodes> nodes_;
  std::vector<std::unique_ptr<Helper>> helpers_;
};

class PlainThreads final : public Threads {
 public:
  PlainThreads(const char* name, int most) : Threads(name), most_(most) {}

  void post(TaskSlot task_slot) override {
    const std::scoped_lock guard(lock_);
    waiting_.push_back(std::move(task_slot));
    posted_.notify_one();
    try {
      if (std::ssize(waiting_) > count() - busy_ && count() < most_) start_thread();
    } catch (const std::system_error&) {  // NOLINT(bugprone-empty-catch): one thread fewer.
    }
  }

 private:
  /// False if the task slot has become idle.
  static bool run_task(const TaskSlot& task_slot) {
    const Work::Task task = task_slot.group->claim(task_slot.number);
    if (task == Work::Task::none) return false;
    Work& work = task_slot.group->work();
    if (task == Work::Task::render) {
      work.render(task_slot.number);
    } else {
      work.read(task_slot.number);
      work.draw(task_slot.number);
    }
    task_slot.group->finish();
    return true;
  }

  void serve(int /*thread*/) override {
    for (std::unique_lock guard(lock_);; --busy_) {
      posted_.wait(guard, [this] { return is_dismissed_ || !waiting_.empty(); });
      if (waiting_.empty()) return;
      TaskSlot task_slot = oldest();
      ++busy_;
      guard.unlock();
      if (!run_task(task_slot)) task_slot = {};
      guard.lock();
      if (task_slot.group) waiting_.push_back(std::move(task_slot));
    }
  }

  void dismiss() override {
    const std::scoped_lock guard(lock_);
    is_dismissed_ = true;
    if (count() == 0) waiting_.clear();
    posted_.notify_all();
  }

  const int most_;
  int busy_ = 0;
  bool is_dismissed_ = false;
  std::condition_variable posted_;
};

}  // namespace

std::shared_ptr<Threads> Threads::for_work(int count) {
  std::shared_ptr<Threads> threads;
  if (kUsesTbb && getpid() == kLoadedIn) {
    threads = std::make_shared<GraphThreads>(count);
  } else {
    threads = std::make_shared<PlainThreads>("ringloader", count);
  }
  try {
    const std::scoped_lock guard(threads->lock_);
    while (threads->count() < count) threads->start_thread();
  } catch (...) {
    threads->end(std::chrono::steady_clock::now() + std::chrono::seconds(2));
    throw;
  }
  return threads;
}

std::shared_ptr<Threads> Threads::for_waiting(int most) {
  return std::make_shared<PlainThreads>("ringloader-read", most);
}

void Threads::start_thread() {
  std::packaged_task<void()> body([self = shared_from_this(), thread = count()] {
    prepare_own_thread(self->name_);
    self->serve(thread);
  });
  threads_.reserve(threads_.size() + 1);
  std::future<void> finished = body.get_future();
  threads_.push_back({std::move(finished), std::thread(std::move(body))});
}

TaskSlot Threads::oldest() {
  TaskSlot task_slot = std::move(waiting_.front());
  waiting_.pop_front();
  return task_slot;
}

void Threads::end(std::chrono::steady_clock::time_point deadline) {
  dismiss();
  for (Thread& thread : threads_) {
    if (thread.finished.wait_until(deadline) == std::future_status::ready) {
      thread.handle.join();
    } else {
      thread.handle.detach();
    }
  }
  threads_.clear();  // Each future keeps this object alive.
}

}  // namespace ringloader
