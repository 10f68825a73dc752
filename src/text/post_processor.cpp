#include "src/text/post_processor.h"

#include <algorithm>
#include <array>

#include "src/text/errors.h"

namespace wick::text::detail {
namespace {

bool is_left(const Part& direction) { return direction && direction.choice({"Left", "Right"}) == 0; }

}  // namespace

PostProcessor::PostProcessor(const Part& file, int64_t id_end) : id_end_(id_end) {
  bool has_templates = false;
  for (const Part& step : file["post_processor"].steps("processors")) {
    if (step.type() == "ByteLevel") continue;  // It changes no id.
    read_templates(step);
    if (std::exchange(has_templates, true)) step.refuse("is a second template, which wick does not support");
  }
  if (const Part saved = file["truncation"]) {
    max_length_ = saved["max_length"].count();
    if (const Part strategy = saved["strategy"]) {
      shortened_ = static_cast<Shortened>(strategy.choice({"LongestFirst", "OnlyFirst", "OnlySecond"}));
    }
    shortens_on_left_ = is_left(saved["direction"]);
  }
  if (const Part saved = file["padding"]) {
    padding_ = {.id = read_id(saved["pad_id"]),
                .length = {},
                .type_id = saved["pad_type_id"].count_or(0),
                .multiple = saved["pad_to_multiple_of"].count_or(0),
                .is_on_left = is_left(saved["direction"])};
    const Part strategy = saved["strategy"];
    if (!strategy.is_text()) {
      padding_.length = strategy["Fixed"].count();
    } else if (strategy.text() != "BatchLongest") {
      strategy.refuse_as_unknown();
    }
  }
}

int64_t PostProcessor::read_id(const Part& id) const {
  if (id.count() >= id_end_) id.refuse("is " + std::to_string(id.count()) + ", which is no token's id");
  return id.count();
}

void PostProcessor::read_templates(const Part& part) {
  const std::string& type = part.type();
  if (type == "TemplateProcessing") {
    single_ = read_template(part["single"], part["special_tokens"], 1);
    pair_ = read_template(part["pair"], part["special_tokens"], 2);
    return;
  }
  if (type != "BertProcessing" && type != "RobertaProcessing") part.refuse_type();
  const auto special = [&](const char* key, int64_t type_id) {
    const std::vector<Part> token_and_id = part[key].items();
    if (token_and_id.size() != 2) part[key].refuse("must be a token and its id");
    return Slot{.ids = {read_id(token_and_id[1])}, .type_id = type_id};
  };
  pair_ = single_ = {special("cls", 0), {.text = 0}, special("sep", 0)};
  if (type == "BertProcessing") {
    pair_.insert(pair_.end(), {{.text = 1, .type_id = 1}, special("sep", 1)});
  } else {
    pair_.insert(pair_.end(), {special("sep", 0), {.text = 1}, special("sep", 0)});
  }
}

PostProcessor::Template PostProcessor::read_template(const Part& slots, const Part& special_tokens, int texts) const {
  constexpr size_t most_slots = 64;
  Template result;
  for (const Part& part : slots.items()) {
    if (result.size() == most_slots) slots.refuse("has more than " + std::to_string(most_slots) + " parts");
    Slot& slot = result.emplace_back();
    if (const Part text = part["Sequence"]) {
      slot.text = text["id"].choice({"A", "B"});
      slot.type_id = text["type_id"].count_or(0);
      if (*slot.text >= texts) text.refuse("is a second text, in the template for one");
    } else {
      const Part token = part["SpecialToken"];
      for (const Part& id : special_tokens[token["id"].text()]["ids"].items()) slot.ids.push_back(read_id(id));
      slot.type_id = token["type_id"].count_or(0);
    }
  }
  return result;
}

void PostProcessor::shorten(std::span<size_t> lengths, size_t special_tokens, const EncodeOptions& options) const {
  if (!options.max_length && !max_length_) refuse_text("truncation needs max_length, since the file has saved none");
  const auto limit = static_cast<size_t>(options.max_length ? int64_t{*options.max_length} : *max_length_);
  if (limit < special_tokens) {
    refuse_text("max_length is " + std::to_string(limit) + ", but the special tokens alone take " +
                std::to_string(special_tokens));
  }
  const size_t room = limit - special_tokens;
  const size_t total = lengths.front() + (lengths.size() == 2 ? lengths.back() : 0);
  if (total <= room) return;

  if (shortened_ == Shortened::longest_first && lengths.size() == 2) {
    // Of two texts that are equally long, the first counts as the shorter.
    const int shorter = lengths[0] <= lengths[1] ? 0 : 1;
    lengths[shorter] = std::min(lengths[shorter], room / 2);
    lengths[1 - shorter] = room - lengths[shorter];
    return;
  }
  const size_t chosen = shortened_ == Shortened::only_second ? 1 : 0;
  if (chosen >= lengths.size() || lengths[chosen] < total - room) {
    refuse_text(std::string("the file lets only the ") + (chosen == 0 ? "first" : "second") +
                " text of a pair be cut, which is not enough to fit into " + std::to_string(limit) + " tokens");
  }
  lengths[chosen] -= total - room;
}

Row PostProcessor::make_row(std::span<const std::vector<int64_t>> texts, const EncodeOptions& options) const {
  const Template& slots = texts.size() == 1 ? single_ : pair_;
  size_t special_tokens = 0;
  for (const Slot& slot : slots) special_tokens += options.add_special_tokens ? slot.ids.size() : 0;
  std::array<size_t, 2> lengths = {texts.front().size(), texts.back().size()};
  if (options.truncation) shorten(std::span(lengths).first(texts.size()), special_tokens, options);

  Row row;
  row.ids.reserve(special_tokens + lengths[0] + (texts.size() == 2 ? lengths[1] : 0));
  for (const Slot& slot : slots) {
    std::span<const int64_t> ids;
    if (slot.text) {
      ids = texts[*slot.text];
      ids = shortens_on_left_ ? ids.last(lengths[*slot.text]) : ids.first(lengths[*slot.text]);
    } else if (options.add_special_tokens) {
      ids = slot.ids;
    }
    row.ids.insert(row.ids.end(), ids.begin(), ids.end());
    row.type_runs.emplace_back(row.ids.size(), slot.type_id);
  }
  return row;
}

size_t PostProcessor::padded_length(size_t longest, const EncodeOptions& options) const {
  if (!options.padding) return longest;
  if (options.max_length) return std::max(longest, static_cast<size_t>(int64_t{*options.max_length}));
  const auto multiple = static_cast<size_t>(std::max<int64_t>(padding_.multiple, 1));
  const size_t wanted = padding_.length ? static_cast<size_t>(*padding_.length) : longest;
  return std::max(longest, (wanted + multiple - 1) / multiple * multiple);
}

}  // namespace wick::text::detail
