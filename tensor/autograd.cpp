#include "effnet/tensor/autograd.h"

#include <fmt/core.h>

#include <algorithm>
#include <atomic>
#include <map>
#include <optional>
#include <set>
#include <utility>

#include "effnet/kernels/platform/error.h"
#include "effnet/tensor/backward.h"
#include "effnet/tensor/tensor_impl.h"
#include "effnet/tensor/trace.h"

namespace effnet {
namespace {

thread_local bool recording = true;
thread_local Turn* turn_of_backward = nullptr;

// For as long as a backward pass runs.
class BackwardTurn {
 public:
  explicit BackwardTurn(Device device) : turn_(device.take_turn()), outer_(std::exchange(turn_of_backward, &turn_)) {}
  ~BackwardTurn() { turn_of_backward = outer_; }
  BackwardTurn(const BackwardTurn&) = delete;
  BackwardTurn& operator=(const BackwardTurn&) = delete;

 private:
  Turn turn_;
  Turn* outer_;
};

// A new tensor, since both shares may also be on their way to other ops.
Tensor sum_of_shares(const Tensor& a, const Tensor& b) {
  if (a.dtype() != DType::f32 && a.device().is_host()) {
    Tensor sum = a.clone();
    sum.accumulate(b);
    return sum;
  }
  Tensor sum = Tensor::empty(a.shape(), a.device(), a.dtype());
  const kernels::Walk in_step{.rank = 1, .size = {a.size()}, .first_stride = {1}, .second_stride = {1}};
  a.device().kernels().binary(kernels::Binary::add, in_step, a.view(), b.view(), sum.mutable_view());
  return sum;
}

}  // namespace

// One recorded op. It does not keep its inputs' values alive: `backward` captures those that it needs.
struct Node {
  // Where the gradient of one input goes.
  struct Edge {
    std::shared_ptr<Node> producer;
    Tensor leaf;
    Shape shape;
    DType dtype = DType::f32;
    std::weak_ptr<Storage> storage;
    uint64_t last_write = 0;
    std::optional<Device> device;
  };

  // Gradients that wait for their op, the latest op first. An op is later than all that it depends on, so by its turn
  // every share of its gradient has arrived.
  using Pending = std::map<uint64_t, std::pair<std::shared_ptr<Node>, Tensor>, std::greater<>>;

  const char* op;
  uint64_t number;
  std::vector<Edge> inputs;
  Backward backward;
  std::string layer = Section::layer().name;  // for profilers

  static Edge edge_to(const Tensor& tensor) {
    if (!tensor) return {};
    const Tensor::Impl& impl = tensor.impl();
    return {impl.node,    impl.is_trainable ? tensor : Tensor(),
            impl.shape,   impl.dtype,
            impl.storage, impl.storage->last_write(),
            impl.device};
  }

  // A node holds those before it. If each deleted the next, a long chain would overflow the stack, so they queue.
  static void discard(Node* node) {
    thread_local std::vector<Node*>* queue = nullptr;
    if (queue != nullptr) return queue->push_back(node);
    std::vector<Node*> waiting;
    queue = &waiting;
    delete node;
    while (!waiting.empty()) {
      const std::unique_ptr<Node> next(waiting.back());
      waiting.pop_back();
    }
    queue = nullptr;
  }

  static void attach(const Tensor& output, Node node) { output.impl().node.reset(new Node(std::move(node)), discard); }

  static void send(const char* op, const Edge& edge, const Tensor& grad, Pending& pending) {
    if (!grad || (!edge.leaf && !edge.producer)) return;
    if (grad.shape() != edge.shape || grad.dtype() != edge.dtype) {
      throw Error(fmt::format("{}: a gradient of {} {} was given for a tensor of {} {}", op, to_string(grad.dtype()),
                              to_string(grad.shape()), to_string(edge.dtype), to_string(edge.shape)));
    }
    if (edge.leaf) {
      finish_gradients(edge.leaf.device());
      edge.leaf.grad_buffer().accumulate(grad);
    } else if (const auto [entry, first] = pending.try_emplace(edge.producer->number, edge.producer, grad); !first) {
      entry->second.second = sum_of_shares(grad, entry->second.second);
    }
  }

  void run(const Tensor& grad, Pending& pending) {
    if (!backward)
      throw Error(fmt::format("backward: {} has been through a backward pass already. Compute it again", op));
    for (const Edge& edge : inputs) {
      if (const auto storage = edge.storage.lock(); storage && storage->last_write() != edge.last_write) {
        throw Error(fmt::format("backward: an input of {} has been changed in place since the forward pass", op));
      }
      if (edge.leaf && edge.leaf.device() != edge.device)
        throw Error(fmt::format("backward: an input of {} has moved to another device since the forward pass", op));
    }
    const Section section(layer, Section::Pass::backward);
    const Gradients grads = std::exchange(backward, nullptr)(grad);
    if (grads.size() > inputs.size()) throw Error(fmt::format("{}: more gradients than inputs", op));
    for (size_t i = 0; i < grads.size(); ++i) send(op, inputs[i], grads[i], pending);
    inputs.clear();
  }

  // The leaves that `output` depends on, each under the number of its earliest op: the last to add to its gradient.
  static std::multimap<uint64_t, Tensor> leaves_by_last_op(const Tensor& output) {
    std::map<uint64_t, const Node*> ops;
    for (std::vector<const Node*> next{output.impl().node.get()}; !next.empty();) {
      const Node* node = next.back();
      next.pop_back();
      if (node == nullptr || !ops.emplace(node->number, node).second) continue;
      for (const Edge& edge : node->inputs) next.push_back(edge.producer.get());
    }
    std::multimap<uint64_t, Tensor> leaves;
    std::set<const Tensor::Impl*> seen;
    for (const auto& [number, node] : ops) {
      for (const Edge& edge : node->inputs) {
        if (edge.leaf && seen.insert(&edge.leaf.impl()).second) leaves.emplace(number, edge.leaf);
      }
    }
    return leaves;
  }
};

Tensor record(const char* op, const Tensor& output, const std::vector<Tensor>& inputs, Backward backward) {
  return record(op, {}, output, inputs, std::move(backward));
}

Tensor record(const char* op, const OpSettings& settings, const Tensor& output, const std::vector<Tensor>& inputs,
              Backward backward) {
  Watch::announce({op, settings, inputs, output});
  if (!needs_grad(inputs)) return output;
  static std::atomic<uint64_t> count{0};
  Node node{op, ++count, {}, std::move(backward)};
  for (const Tensor& input : inputs) node.inputs.push_back(Node::edge_to(input));
  Tensor result = output.detach();
  Node::attach(result, std::move(node));
  return result;
}

void Tensor::backward() const {
  if (size() != 1) {
    throw Error(
        fmt::format("backward: a tensor of shape {} is not a single number. Pass its gradient", to_string(shape())));
  }
  backward(full(shape(), 1, device()));
}

void Tensor::backward(const Tensor& grad) const { effnet::backward(*this, grad, {}); }

void backward(const Tensor& output, const Tensor& grad, const GradientListener& listener) {
  if (!output.requires_grad()) throw Error("backward: this tensor depends on nothing that requires a gradient");
  const BackwardTurn turn(output.device());
  const NoGrad no_grad;
  Node::Pending pending;
  Node::send("backward", Node::edge_to(output), grad, pending);
  std::multimap<uint64_t, Tensor> awaited;
  if (listener) awaited = Node::leaves_by_last_op(output);
  try {
    while (!pending.empty()) {
      const auto next = pending.extract(pending.begin());
      next.mapped().first->run(next.mapped().second, pending);
      while (auto leaf = awaited.extract(next.key())) listener(leaf.mapped());
    }
  } catch (...) {
    finish_gradients(output.device());  // while the gradients that it adds to still exist
    throw;
  }
  finish_gradients(output.device());
}

void finish_gradients(Device device) {
  const Turn turn = device.take_turn();
  if (kernels::FusedKernels* fused = device.backend().fused()) fused->finish_gradients();
}

BackwardPause::BackwardPause() : turn_(turn_of_backward != nullptr && *turn_of_backward ? turn_of_backward : nullptr) {
  if (turn_ != nullptr) turn_->unlock();
}

BackwardPause::~BackwardPause() {
  if (turn_ != nullptr) turn_->lock();
}

bool set_grad_enabled(bool enabled) { return std::exchange(recording, enabled); }

bool grad_enabled() { return recording; }

bool needs_grad(const std::vector<Tensor>& inputs) {
  return recording && std::any_of(inputs.begin(), inputs.end(), [](const Tensor& x) { return x.requires_grad(); });
}

NoGrad::NoGrad() : before_(std::exchange(recording, false)) {}
NoGrad::~NoGrad() { recording = before_; }

}  // namespace effnet
