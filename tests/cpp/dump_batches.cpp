// Writes what the libtorch loader gives, for tests/python/test_cpp.py to compare with Python's.
//
//   dump_batches OUTPUT SOURCE CHAIN [OPTION=NUMBER]...
//
// SOURCE is an image folder, or "table" or "pictures". A batch is a line with its number of fields,
// and for each field a line with its type and shape, and its bytes. An error is a line that begins
// with "!".
#include <fstream>
#include <map>

#include "ringloader/torch.h"

namespace {

namespace t = ringloader::transforms;

t::Transform chain_named(const std::string& name) {
  const auto normalize = t::normalize({0.485, 0.456, 0.406}, {0.229, 0.224, 0.225});
  const auto bicubic = t::Interpolation::bicubic;
  const std::map<std::string, std::vector<t::Transform>> chains{
      {"none", {}},
      {"training",
       {t::random_resized_crop(16), t::random_horizontal_flip(), t::to_tensor(), normalize}},
      {"validation",
       {t::resize(20), t::center_crop(16), t::to_tensor(), t::normalize({0.5}, {0.3})}},
      {"padded",
       {t::random_crop({30, 50}, {.padding = {1, 3}, .pad_if_needed = true, .fill = {1, 2, 3}}),
        t::random_crop(32, {.padding = {4}, .padding_mode = t::PaddingMode::reflect}),
        t::to_tensor(), t::random_vertical_flip(0.3)}},
      {"options",
       {t::resize(21, {.interpolation = t::Interpolation::nearest, .max_size = 30}),
        t::random_resized_crop({9, 20}, {{0.3, 0.9}, {0.37, 1.9}, bicubic}),
        t::resize({5, 19}, {.interpolation = bicubic})}},
  };
  return t::compose(chains.at(name));
}

ringloader::Dataset dataset_named(const std::string& name, const t::Transform& chain) {
  const at::Tensor numbers = at::arange(45);
  if (name == "table") {
    return ringloader::tensor_dataset(
        {at::arange(45 * 6, at::kFloat).view({3, 2, 45}).permute({2, 0, 1}), numbers, numbers > 9});
  }
  if (name != "pictures") return ringloader::image_folder(name, chain);
  const at::Tensor pixels = at::arange(45 * 28 * 32 * 3).pow(2).remainder(251).to(at::kByte);
  return ringloader::image_tensors({pixels.view({45, 28, 32, 3}).permute({0, 3, 1, 2}), numbers},
                                   chain);
}

void write(std::ostream& out, const ringloader::TensorBatch& batch) {
  std::vector fields{batch.data, batch.target};
  fields.insert(fields.end(), batch.others.begin(), batch.others.end());
  out << fields.size() << '\n';
  for (const at::Tensor& field : fields) {
    out << field.scalar_type() << ' ' << field.sizes() << '\n';
    out.write(static_cast<const char*>(field.data_ptr()),
              static_cast<std::streamsize>(field.nbytes()));
  }
}

}  // namespace

int main(int count, char** given) {
  const std::vector<std::string> arguments(given + 1, given + count);
  std::map<std::string, std::uint64_t> numbers{
      {"epochs", 2}, {"batch_size", 1}, {"world_size", 1}, {"streams", 1}, {"threads", 2}};
  for (const std::string& argument : std::span(arguments).subspan(3)) {
    const std::size_t at = argument.find('=');
    numbers[argument.substr(0, at)] = std::stoull(argument.substr(at + 1));
  }
  const auto small = [&](const char* name) { return static_cast<int>(numbers[name]); };
  ringloader::DataLoader loader(
      dataset_named(arguments[1], chain_named(arguments[2])),
      {.batch_size = numbers["batch_size"],
       .shuffle = numbers["shuffle"] != 0,
       .seed = numbers["seed"],
       .drop_last = numbers["drop_last"] != 0,
       .rank = small("rank"),
       .world_size = small("world_size"),
       .threads = small("threads"),
       .on_error = numbers["skip"] != 0 ? ringloader::OnError::skip : ringloader::OnError::raise,
       .streams = small("streams"),
       .pillow = numbers["pillow"] >= 13 ? ringloader::Pillow::v13 : ringloader::Pillow::v12_3});
  loader.set_epoch(numbers["first_epoch"]);

  std::ofstream out(arguments[0], std::ios::binary);
  for (int epoch = 0; epoch < small("epochs"); ++epoch) {
    for (auto batch = loader.begin(); batch != ringloader::DataLoader::end(); ++batch) {
      try {
        write(out, *batch);
      } catch (const ringloader::Error& error) {
        out << '!' << error.what() << '\n';
      }
    }
  }
}
