// Times epochs of one C++ loader, when bench/libtorch.py asks.
//
//   loader_benchmarks SOURCE BATCH_SIZE WORKERS
//
// SOURCE is an image folder, or the rows and columns of a table, as in 1000x64. WORKERS is
// torch::data's, or "ours". For each number of seconds that it reads, it runs whole epochs for at
// least that long, and prints their mean time.
#include <ATen/Parallel.h>
#include <torch/data.h>

#include <cstdio>
// jpeglib.h needs FILE and size_t to be declared.
#include <jpeglib.h>

#include <fstream>
#include <iostream>
#include <random>

#include "ringloader/torch.h"

namespace {

namespace fs = std::filesystem;
using torch::data::Example;

constexpr int kSide = 224;
constexpr std::array kMean{0.485, 0.456, 0.406};
constexpr std::array kDeviation{0.229, 0.224, 0.225};

/// By row, column and channel. libjpeg ends the program at a bad file.
torch::Tensor decode(const fs::path& path) {
  std::vector<char> file(fs::file_size(path));
  std::ifstream(path, std::ios::binary).read(file.data(), std::ssize(file));
  jpeg_decompress_struct info{};
  jpeg_error_mgr errors{};
  info.err = jpeg_std_error(&errors);
  jpeg_create_decompress(&info);
  jpeg_mem_src(&info, reinterpret_cast<const unsigned char*>(file.data()), file.size());
  jpeg_read_header(&info, TRUE);
  info.out_color_space = JCS_RGB;
  jpeg_start_decompress(&info);
  torch::Tensor image = torch::empty({info.output_height, info.output_width, 3}, torch::kByte);
  std::vector<JSAMPROW> rows(info.output_height);
  for (std::size_t y = 0; y < rows.size(); ++y) {
    rows[y] = image.data_ptr<std::uint8_t>() + y * image.stride(0);
  }
  while (info.output_scanline < rows.size()) {
    jpeg_read_scanlines(&info, &rows[info.output_scanline], rows.size() - info.output_scanline);
  }
  jpeg_destroy_decompress(&info);
  return image;
}

/// The training chain, in the fastest form that torch has: it resizes bytes, channels last.
class Photographs : public torch::data::datasets::Dataset<Photographs> {
 public:
  explicit Photographs(const fs::path& root) {
    for (const auto& entry : fs::recursive_directory_iterator(root)) {
      if (entry.is_regular_file()) paths_.push_back(entry.path());
    }
  }

  Example<> get(std::size_t index) override {
    torch::Tensor image = random_crop(decode(paths_[index])).contiguous().permute({2, 0, 1});
    image = at::_upsample_bilinear2d_aa(image.unsqueeze(0), {kSide, kSide}, false)[0].contiguous();
    if (uniform(0, 1) < 0.5) image = image.flip(2);
    return {image.to(torch::kFloat).sub_(mean_).div_(deviation_), torch::zeros({}, torch::kLong)};
  }

  [[nodiscard]] std::optional<std::size_t> size() const override { return paths_.size(); }

 private:
  static double uniform(double low, double high) {
    thread_local std::mt19937 engine(std::random_device{}());
    return std::uniform_real_distribution(low, high)(engine);
  }

  static torch::Tensor random_crop(const torch::Tensor& image) {
    const auto rows = static_cast<double>(image.size(0));
    const auto columns = static_cast<double>(image.size(1));
    for (int attempt = 0; attempt < 10; ++attempt) {
      const double area = rows * columns * uniform(0.08, 1);
      const double ratio = std::exp(uniform(std::log(0.75), -std::log(0.75)));
      const double height = std::ceil(std::sqrt(area / ratio));
      const double width = std::ceil(std::sqrt(area * ratio));
      if (height > rows || width > columns) continue;
      return image.narrow(0, std::lround(uniform(0, rows - height)), std::lround(height))
          .narrow(1, std::lround(uniform(0, columns - width)), std::lround(width));
    }
    return image;
  }

  static torch::Tensor in_levels(const std::array<double, 3>& values) {
    return torch::tensor(c10::ArrayRef(values)).to(torch::kFloat).mul(255).view({3, 1, 1});
  }

  std::vector<fs::path> paths_;
  torch::Tensor mean_ = in_levels(kMean);
  torch::Tensor deviation_ = in_levels(kDeviation);
};

struct Table : torch::data::datasets::Dataset<Table> {
  Table(std::int64_t rows, std::int64_t columns)
      : values(torch::rand({rows, columns})), labels(torch::arange(rows)) {}

  Example<> get(std::size_t index) override {
    const auto row = static_cast<std::int64_t>(index);
    return {values[row], labels[row]};
  }
  [[nodiscard]] std::optional<std::size_t> size() const override { return values.size(0); }

  torch::Tensor values;
  torch::Tensor labels;
};

template <typename Loader>
void serve(Loader&& loader) {
  for (std::string line; std::getline(std::cin, line);) {
    const auto start = std::chrono::steady_clock::now();
    std::chrono::duration<double> elapsed{};
    int epochs = 0;
    for (; epochs == 0 || elapsed.count() < std::stod(line); ++epochs) {
      for (auto& batch : loader) TORCH_CHECK(batch.data.size(0) == batch.target.size(0));
      elapsed = std::chrono::steady_clock::now() - start;
    }
    std::cout << elapsed.count() / epochs << '\n' << std::flush;
  }
}

template <typename Dataset>
void serve_torchs(Dataset dataset, std::size_t batch_size, const std::string& workers) {
  at::set_num_threads(1);  // The workers are what runs in parallel.
  serve(*torch::data::make_data_loader(
      dataset.map(torch::data::transforms::Stack<>()),
      torch::data::DataLoaderOptions(batch_size).workers(std::stoul(workers))));
}

void run(const std::vector<std::string>& arguments) {
  namespace t = ringloader::transforms;
  const std::string& source = arguments.at(0);
  const ringloader::Options options{
      .batch_size = std::stoul(arguments.at(1)), .shuffle = true, .cache = ringloader::Cache::none};
  const std::string& workers = arguments.at(2);
  if (!fs::is_directory(source)) {
    const Table table(std::stol(source), std::stol(source.substr(source.find('x') + 1)));
    if (workers != "ours") return serve_torchs(table, options.batch_size, workers);
    return serve(
        ringloader::DataLoader(ringloader::tensor_dataset({table.values, table.labels}), options));
  }
  if (workers != "ours") return serve_torchs(Photographs(source), options.batch_size, workers);
  const auto chain = t::compose(
      {t::random_resized_crop(kSide), t::random_horizontal_flip(), t::to_tensor(),
       t::normalize({kMean.begin(), kMean.end()}, {kDeviation.begin(), kDeviation.end()})});
  serve(ringloader::DataLoader(ringloader::image_folder(source, chain), options));
}

}  // namespace

int main(int count, char** arguments) { run({arguments + 1, arguments + count}); }
