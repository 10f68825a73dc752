#include "tools/conformance/corpus.h"

#include <limits>
#include <nlohmann/json.hpp>
#include <set>

#include <wick/io.h>

namespace wick::conformance {
namespace {

using Json = nlohmann::json;
using NamedTensors = std::map<std::string, Tensor>;

/// Far more than a case needs, and few enough for code that recurses.
constexpr int max_depth = 32;

Json parse(const std::string& text) {
  return Json::parse(text, [](int depth, Json::parse_event_t, const Json&) {
    if (depth > max_depth) throw BadCase("the cases are nested too deeply");
    return true;
  });
}

/// The fields of one case. A field that nothing has read would be an expectation that was never checked.
class Fields {
 public:
  explicit Fields(const Json& json) : json_(json) {}

  bool has(const char* name) const { return json_.contains(name); }

  const Json& at(const char* name) {
    read_.insert(name);
    return json_.at(name);
  }

  const Json& list(const char* name) {
    if (!at(name).is_array()) throw BadCase(std::string(name) + " is not a list");
    return at(name);
  }

  void check_all_read() const {
    for (const auto& item : json_.items()) {
      if (!read_.contains(item.key())) throw BadCase("the field " + item.key() + " is unknown, or has no meaning here");
    }
  }

 private:
  const Json& json_;
  std::set<std::string> read_{"origin"};  // That one is only a remark.
};

Tensor find_tensor(const NamedTensors& tensors, const Json& key) {
  const auto found = tensors.find(key.get<std::string>());
  if (found == tensors.end()) throw BadCase("the file has no tensor " + key.dump());
  return found->second;
}

double read_float(const Json& json) {
  if (json == "nan") return std::numeric_limits<double>::quiet_NaN();
  if (json == "inf") return std::numeric_limits<double>::infinity();
  if (json == "-inf") return -std::numeric_limits<double>::infinity();
  return json.get<double>();
}

Value read_value(const Json& json, const NamedTensors& tensors) {
  if (json.is_null()) return {};
  if (json.is_boolean()) return {.number = json.get<bool>()};
  if (json.is_number_integer()) return {.number = json.get<int64_t>()};
  if (json.is_number()) return {.number = json.get<double>()};
  if (json.is_string()) return {.text = json.get<std::string>()};
  if (json.is_array()) {
    std::vector<Value> list;
    for (const Json& item : json) list.push_back(read_value(item, tensors));
    return {.list = std::move(list)};
  }
  if (json.size() != 1) throw BadCase("cannot read the argument " + json.dump());
  if (json.contains("tensor")) return {.tensor = find_tensor(tensors, json["tensor"])};
  if (json.contains("bool")) return {.number = json["bool"].get<bool>()};
  if (json.contains("int") && json["int"].is_number_integer()) return {.number = json["int"].get<int64_t>()};
  if (json.contains("float")) return {.number = read_float(json["float"])};
  throw BadCase("cannot read the argument " + json.dump());
}

Layout read_layout(const Json& json) {
  if (json == "contiguous") return Layout::contiguous;
  if (json == "strided") return Layout::strided;
  if (json == "transposed") return Layout::transposed;
  throw BadCase("unknown layout " + json.dump());
}

NamedTensors find_tensors(const NamedTensors& tensors, const Json& keys) {
  if (!keys.is_object() || keys.empty()) throw BadCase(keys.dump() + " does not map names to tensors");
  NamedTensors found;
  for (const auto& item : keys.items()) found[item.key()] = find_tensor(tensors, item.value());
  return found;
}

void read_results(Fields& fields, const NamedTensors& tensors, Case& result) {
  const auto tolerance = [&](const char* relative, const char* absolute) {
    return Tolerance{fields.at(relative).get<double>(), fields.at(absolute).get<double>()};
  };
  for (const Json& key : fields.list("out")) result.outputs.push_back(find_tensor(tensors, key));
  result.tolerance = tolerance("rtol", "atol");
  if (!fields.has("grad_in")) return;

  for (const Json& key : fields.list("grad_out")) {
    result.output_gradients.push_back(key.is_null() ? Tensor() : find_tensor(tensors, key));
  }
  if (result.output_gradients.size() != result.outputs.size()) throw BadCase("grad_out and out differ in length");
  result.input_gradients = find_tensors(tensors, fields.at("grad_in"));
  result.gradient_tolerance = tolerance("grad_rtol", "grad_atol");
  if (!fields.has("grad2_in")) return;

  result.gradient_weights = find_tensors(tensors, fields.at("grad2_out"));
  result.second_gradients = find_tensors(tensors, fields.at("grad2_in"));
  result.second_tolerance = tolerance("grad2_rtol", "grad2_atol");
}

void read_case(const Json& json, const NamedTensors& tensors, Case& result) {
  Fields fields(json);
  result.id = fields.at("id").get<std::string>();
  result.layout = read_layout(fields.at("layout"));
  for (const auto& item : fields.at("args").items()) result.arguments[item.key()] = read_value(item.value(), tensors);
  result.raises = fields.has("raises") && fields.at("raises").is_string();
  if (!result.raises) read_results(fields, tensors, result);
  fields.check_all_read();
}

}  // namespace

std::vector<Case> read_cases(const std::string& path) {
  const TensorFile file(path);
  const NamedTensors tensors = file.load_all();
  const auto cases_text = file.metadata().find("cases");
  const Json list = cases_text != file.metadata().end() ? parse(cases_text->second) : Json();
  if (!list.is_array() || list.empty()) throw BadCase("the file lists no cases");
  std::vector<Case> cases(list.size());
  for (size_t i = 0; i < cases.size(); ++i) {
    cases[i].id = "#" + std::to_string(i);
    try {
      read_case(list[i], tensors, cases[i]);
    } catch (const std::exception& error) {
      cases[i].defect = error.what();
    }
  }
  return cases;
}

}  // namespace wick::conformance
