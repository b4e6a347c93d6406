// Writes what the libtorch loader gives, for tests/python/test_cpp.py to compare with Python's.
//
//   dump_batches OUTPUT SOURCE CHAIN [OPTION=NUMBER]...
//
// SOURCE is an image folder, shards, "table" or "pictures". The state in OUTPUT.state is loaded,
// and with `steps` it is saved there after so many batches. A batch is a line with its number of
// fields, and for each field a line with its type and shape, and its bytes. An error is a line that
// begins with "!".
#include <fstream>
#include <map>

#include "ringloader/torch.h"

namespace {

namespace t = ringloader::transforms;

t::Transform chain_named(const std::string& name) {
  const auto normalize = t::normalize({0.485, 0.456, 0.406}, {0.229, 0.224, 0.225});
  const auto bicubic = t::Interpolation::bicubic;
  const auto halved = [](ringloader::DType dtype) {
    return std::vector{t::center_crop(24), t::to_tensor(),
                       t::normalize({0, 0.5, 0.2}, {1e3, 7e-6, 0.3}),
                       t::convert_image_dtype(dtype)};
  };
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
      {"warps",
       {t::pad({1, 2}, {.fill = {9, 8, 7}}),
        t::random_rotation(40, {.interpolation = bicubic, .expand = true, .fill = {1, 2, 3}}),
        t::random_affine({-5, 20}, {{{0.2, 0.1}}, {{0.7, 1.4}}, {-9, 9, -20, 20}, bicubic}),
        t::random_affine(0, {.shear = {15}, .center = {{3, 4}}}),
        t::random_perspective({.distortion_scale = 0.3, .p = 0.8}),
        t::resize({20, 24}, {.interpolation = t::Interpolation::lanczos})}},
      {"colours",
       {t::resize({64, 64}), t::color_jitter({0.4, {0.5, 1.2}, 0, 0.1}), t::random_grayscale(0.2),
        t::random_invert(), t::random_solarize(99.5, 0.3), t::random_posterize(5),
        t::random_autocontrast(), t::random_equalize(0.2), t::random_adjust_sharpness(1.7),
        t::gaussian_blur({5, 9}), t::random_erasing({.value = {1, 20, 3}})}},
      {"policies",
       {t::trivial_augment_wide(), t::rand_augment({.num_ops = 3, .fill = {9}}), t::auto_augment(),
        t::auto_augment({t::AutoAugmentPolicy::cifar10, bicubic}),
        t::auto_augment({t::AutoAugmentPolicy::svhn}), t::center_crop(24)}},
      {"choices",
       {t::grayscale(), t::random_apply({t::random_invert(1), t::random_vertical_flip()}, 0.6),
        t::random_choice({t::pad({3}), t::compose({t::resize(9), t::pad({1})})}, {0.3, 0.6}),
        t::random_order(
            {t::resize({8, 8}), t::color_jitter({.contrast = 0.9}), t::random_invert()}),
        t::to_tensor(), t::random_erasing(), t::normalize({0.5}, {0.3}),
        t::random_erasing({.value = {7}})}},
      {"float16", halved(ringloader::DType::float16)},
      {"bfloat16", halved(ringloader::DType::bfloat16)},
  };
  return t::compose(chains.at(name));
}

ringloader::Dataset dataset_named(const std::string& name, const t::Transform& chain,
                                  std::size_t count, std::size_t buffer) {
  if (name.find(".tar") != std::string::npos) {
    const std::vector<std::size_t> counts(count > 0 ? 1 : 0, count);
    const std::string target = name.ends_with("unlabelled.tar") ? "" : "cls";
    return ringloader::tar_shards({name}, chain,
                                  {.target = target, .shuffle_buffer = buffer, .counts = counts});
  }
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
  std::map<std::string, std::uint64_t> numbers{{"epochs", 2},     {"buffer", 7},  {"batch_size", 1},
                                               {"world_size", 1}, {"streams", 1}, {"threads", 2}};
  for (const std::string& argument : std::span(arguments).subspan(3)) {
    const std::size_t at = argument.find('=');
    numbers[argument.substr(0, at)] = std::stoull(argument.substr(at + 1));
  }
  const auto small = [&](const char* name) { return static_cast<int>(numbers[name]); };
  ringloader::DataLoader loader(
      dataset_named(arguments[1], chain_named(arguments[2]), numbers["count"], numbers["buffer"]),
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

  if (std::string state; std::getline(std::ifstream(arguments[0] + ".state"), state)) {
    loader.load_state(state);
  }

  std::ofstream out(arguments[0], std::ios::binary);
  while (loader.epoch() < numbers["first_epoch"] + numbers["epochs"]) {
    for (auto batch = loader.begin(); batch != ringloader::DataLoader::end(); ++batch) {
      try {
        write(out, *batch);
      } catch (const ringloader::Error& error) {
        out << '!' << error.what() << '\n';
      }
      if (--numbers["steps"] != 0) continue;
      std::ofstream(arguments[0] + ".state") << loader.state();
      return 0;
    }
  }
}
