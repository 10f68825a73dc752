#pragma once

// Finds objects with a model from an ONNX file. Two kinds of model are known, and are told apart by their outputs:
//
// - DETR's kind takes a resized and normalised image. It gives "logits" and "pred_boxes" for a fixed number of guesses.
// - torchvision's kind takes pixels from 0 to 1, and resizes them itself. It gives boxes, scores and integer labels.

#include <optional>
#include <string>
#include <vector>

#include <wick/onnx.h>

namespace example {

struct Detection {
  double left, top, right, bottom;  ///< In the pixels of the image, and inside it.
  double score;
  int64_t label;
};

struct DetectorOptions {
  double threshold = 0.5;      ///< The least score of a detection.
  int64_t shorter_side = 800;  ///< What DETR's kind resizes an image to, unless the file fixes the size.
};

class Detector {
 public:
  /// Throws if the model is of neither kind.
  Detector(const std::string& path, wick::Device device, const DetectorOptions& options);

  /// What is in an image of uint8 [3, height, width], from the highest score down.
  std::vector<Detection> operator()(const wick::Tensor& image) const;

 private:
  std::map<std::string, wick::Tensor> inputs_for(const wick::Tensor& image) const;

  wick::onnx::Model model_;
  wick::Device device_;
  DetectorOptions options_;
  bool is_detr_ = false;
  wick::onnx::ValueInfo pixels_;
  std::optional<wick::onnx::ValueInfo> mask_;  ///< Some exports of DETR also ask which pixels are no padding.
};

}  // namespace example
