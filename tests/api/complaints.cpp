// This file is not part of a program. complaints.cmake compiles it, and expects one complaint for each marked line.

#include <cmath>

#include <wick/wick.h>

using namespace wick;

void drop_results(const Tensor& x, const nn::Linear& layer) {
  // NOLINTBEGIN(clang-diagnostic-unused-result)
  relu(x);     // warning
  x.relu();    // warning
  x.to(cuda);  // warning
  layer(x);    // warning
  // NOLINTEND(clang-diagnostic-unused-result)
}

#ifdef WITH_ERRORS
struct WithForward : nn::Module {
  Tensor forward(const Tensor& x) const;
};

struct WithTwoResults : nn::Module {
  std::pair<Tensor, Tensor> operator()(const Tensor& x) const;
};

void add_layers(nn::Sequential& net) {
  net.add(leaky_relu);                          // error: write add(f, all its other arguments)
  net.add(max_pool2d);                          // error: or add([](const Tensor& x)
  net.add(pow);                                 // error: or add([](const Tensor& x)
  net.add(pad);                                 // error: or add([](const Tensor& x)
  net.add([](Tensor a, Tensor) { return a; });  // error: takes one tensor
  net.add(softplus, 2);                         // error: write add(f, all its other arguments)
  net.add(nn::root());                          // error: needs Tensor operator()(const Tensor&) const
  net.add<WithForward>();                       // error: needs Tensor operator()(const Tensor&) const
  net.add<WithTwoResults>();                    // error: must return one Tensor
}

struct Plain : nn::Module {};  // error: first argument is its scope

struct Wide : nn::Module {
  int width;
};

void build_layers() {
  const nn::Linear linear{4, 2};                   // error: first argument is its scope
  const nn::Conv2d conv{3, 8, 3, {.padding = 1}};  // error: first argument is its scope
  const nn::Dropout dropout{0.5};                  // error: first argument is its scope
  const nn::Sequential net;                        // error: first argument is its scope
  const Wide wide{256};                            // error: first argument is its scope
  Plain plain;                                     // Compilers point at the struct.
}

void misuse(const Tensor& x) {
  capture([](const auto& input) { return input; })(x);  // error: write const Tensor&, not auto
  if (x) return;                                        // error: x.defined()
  if (x.sum() > 0) return;                              // error: x.item<bool>()
  x.item();                                             // error: x.item<float>()
  x.item<std::string>();                                // error: write item<float>()
  x.to_vector<size_t>();                                // error: to_vector<T>() needs
  x.data<uint16_t>();                                   // error: data<T>() needs
  x.data();                                             // error: x.detach()
  x.to(x.options());                                    // error: x.to(y)
  x.to(cuda, true);                                     // error: needs no non_blocking
  x.unsqueeze_(0);                                      // error: x = x.unsqueeze(dim)
  x.retain_grad();                                      // error: grad({loss}, {x})
  x.svd();                                              // error: linalg::svd
  x.detach_();                                          // error: x = x.detach()
}
#endif
