// Decoding and resizing a folder of JPEGs, with a worker for each core, as bench/peers/image_folder.py does.

#include <sched.h>

#include <wick/data.h>
#include <wick/fusion.h>
#include <wick/image.h>

#include "bench/cases.h"

namespace {

bench::Figures load_folder(const std::string& root) {
  const wick::ImageFolder images(root, [](const wick::Tensor& image) {
    return wick::transforms::center_crop(wick::transforms::resize(image, 256), 224);
  });
  cpu_set_t cores{};
  sched_getaffinity(0, sizeof cores, &cores);
  wick::DataLoader loader(images, {.batch_size = 32, .shuffle = true, .num_workers = CPU_COUNT(&cores)});
  const auto epoch = [&] {
    return bench::seconds_of([&] {
      for (const auto& [pixels, labels] : loader) wick::evaluate({pixels, labels});
    });
  };
  epoch();
  return {
      {"images_per_second", static_cast<double>(images.size()) / bench::percentile({epoch(), epoch(), epoch()}, 0.5)}};
}

}  // namespace

int main(int argc, char** argv) {
  const bench::Settings settings(argc, argv);
  return bench::run_cases({{"folder", [&] { return load_folder(settings.files); }}}, settings);
}
