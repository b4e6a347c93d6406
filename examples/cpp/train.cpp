// Trains a small network on an image folder: train FOLDER [STEPS]
#include <ringloader/torch.h>
#include <torch/cuda.h>
#include <torch/nn/functional/loss.h>
#include <torch/nn/modules/activation.h>
#include <torch/nn/modules/batchnorm.h>
#include <torch/nn/modules/container/sequential.h>
#include <torch/nn/modules/conv.h>
#include <torch/nn/modules/linear.h>
#include <torch/nn/modules/pooling.h>
#include <torch/optim/adam.h>
#include <torch/utils.h>

#include <chrono>
#include <cstdio>

namespace {

namespace nn = torch::nn;
namespace transforms = ringloader::transforms;

nn::Sequential small_network(std::int64_t classes) {
  nn::Sequential layers;
  for (const auto& [before, after] : {std::pair{3, 16}, {16, 32}, {32, 64}}) {
    layers->push_back(nn::Conv2d(nn::Conv2dOptions(before, after, 3).stride(2)));
    layers->push_back(nn::BatchNorm2d(after));
    layers->push_back(nn::ReLU());
  }
  layers->push_back(nn::AdaptiveAvgPool2d(1));
  layers->push_back(nn::Flatten());
  layers->push_back(nn::Linear(64, classes));
  return layers;
}

void train(const char* folder, int steps) {
  const auto transform = transforms::compose({
      transforms::random_resized_crop(64),
      transforms::random_horizontal_flip(),
      transforms::to_tensor(),
      transforms::normalize({0.485, 0.456, 0.406}, {0.229, 0.224, 0.225}),
  });
  const ringloader::Dataset dataset = ringloader::image_folder(folder, transform);
  const torch::Device device = torch::cuda::is_available() ? torch::kCUDA : torch::kCPU;
  ringloader::DataLoader loader(dataset, {.batch_size = 32, .shuffle = true}, device);
  std::printf("%zu images of %zu classes, on %s\n", dataset.size(), dataset.classes().size(),
              device.str().c_str());

  torch::set_num_threads(1);  // On a CPU, the network shares the cores with the loader.
  torch::manual_seed(0);
  nn::Sequential model = small_network(std::ssize(dataset.classes()));
  model->to(device);
  torch::optim::Adam optimiser(model->parameters(), 3e-3);

  constexpr int kStepsInALine = 20;
  const auto deadline = std::chrono::steady_clock::now() + std::chrono::seconds(30);
  double total = 0;
  for (int step = 0;;) {
    for (auto& batch : loader) {
      const auto loss = nn::functional::cross_entropy(model->forward(batch.data), batch.target);
      optimiser.zero_grad();
      loss.backward();
      optimiser.step();
      total += loss.item<double>();
      if (++step % kStepsInALine == 0) {
        std::printf("step %4d  loss %.3f\n", step, std::exchange(total, 0) / kStepsInALine);
        std::fflush(stdout);
      }
      if (step >= steps || std::chrono::steady_clock::now() > deadline) return;
    }
  }
}

}  // namespace

int main(int count, char** arguments) try {
  if (count < 2 || count > 3) throw std::invalid_argument("usage: train FOLDER [STEPS]");
  train(arguments[1], count == 3 ? std::stoi(arguments[2]) : 400);
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
