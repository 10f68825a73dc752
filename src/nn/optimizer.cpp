// What every optimizer does: groups, state, and the step around its rule.

#include <algorithm>
#include <unordered_map>
#include <unordered_set>

#include <wick/autocast.h>
#include <wick/autograd.h>
#include <wick/create.h>
#include <wick/ops/elementwise.h>

#include "src/nn/optimizer_state.h"

namespace wick::optim {

using namespace detail;

namespace {

[[noreturn]] void refuse_parameter(size_t position, ErrorKind kind, const std::string& problem) {
  throw Error(kind, "Optimizer: parameter " + std::to_string(position) + " is " + problem + ".");
}

void check_parameter(const Tensor& param, size_t position) {
  if (!param.defined()) refuse_parameter(position, ErrorKind::value, "an undefined tensor");
  if (!is_floating_point(param.dtype())) {
    refuse_parameter(position, ErrorKind::dtype, summary_of(param) + ", not floating-point");
  }
  if (!param.is_leaf()) {
    refuse_parameter(position, ErrorKind::autograd,
                     "the result of an op, so it collects no gradient; call requires_grad_() last, after any to()");
  }
}

void check_state_names(const std::vector<std::string>& names) {
  std::unordered_set<std::string> used = {"step"};
  for (const std::string& name : names) {
    if (used.insert(name).second) continue;
    throw Error(ErrorKind::value, "Optimizer: the state name \"" + name + "\" is already in use; choose another.");
  }
}

size_t checked_group(const char* op, const OptimizerState& state, int64_t group) {
  const std::string rule = "from 0 to " + std::to_string(state.groups.size() - 1);
  check_option(group >= 0 && group < std::ssize(state.groups), op, "group", static_cast<double>(group), rule.c_str());
  return group;
}

/// Gives the record what it needs for a step.
void complete(const OptimizerState& state, ParameterRecord& record, bool may_skip) {
  while (record.state.size() < state.names.size()) record.add_state(state.initial_value);
  if (!may_skip || record.skipped.defined()) return;
  record.skipped = zeros({}, {.dtype = int64, .device = record.param.device()});
  move_together(record.param, record.skipped);
}

/// Changes nothing if it throws.
void add_groups(OptimizerState& state, std::vector<ParameterGroup> groups) {
  std::unordered_map<const void*, size_t> group_of;
  for (const ParameterRecord& record : state.records) group_of.emplace(record.param.id(), record.group);
  std::vector<std::string> names = state.names;
  std::vector<ParameterRecord> added;
  size_t index = state.groups.size(), position = 0;
  for (ParameterGroup& group : groups) {
    group.lr = group.lr.value_or(state.default_lr);
    check_non_negative("Optimizer", "lr", *group.lr);
    if (state.is_built_in()) state.admit(group, names);
    for (const Tensor& param : group.params) {
      check_parameter(param, position);
      const auto [known, is_new] = group_of.emplace(param.id(), index);
      if (is_new) added.emplace_back(param, index);
      if (known->second != index) {
        refuse_parameter(position, ErrorKind::value,
                         "in groups " + std::to_string(known->second) + " and " + std::to_string(index) +
                             "; list a tied weight in only one");
      }
      ++position;
    }
    ++index;
  }
  state.parameter_names.add(added);
  for (ParameterRecord& record : state.records) {
    while (record.steps != 0 && record.state.size() < names.size()) record.add_state();
  }
  state.names = std::move(names);
  std::move(added.begin(), added.end(), std::back_inserter(state.records));
  std::move(groups.begin(), groups.end(), std::back_inserter(state.groups));
}

}  // namespace

const Tensor& Slot::state(std::string_view name) const {
  for (size_t i = 0; optimizer_ != nullptr && i < optimizer_->names.size(); ++i) {
    if (optimizer_->names[i] == name) return record_->state[i];
  }
  throw Error(ErrorKind::value, "state: this optimizer keeps no \"" + std::string(name) +
                                    "\"; list it among the state names that you give to Optimizer's constructor.");
}

ParameterGroups::ParameterGroups(std::vector<Tensor> params) : groups{{std::move(params)}} {}
ParameterGroups::ParameterGroups(std::initializer_list<Tensor> params) : groups{{params}} {}
ParameterGroups::ParameterGroups(std::vector<ParameterGroup> groups) : groups(std::move(groups)) {}
ParameterGroups::ParameterGroups(std::initializer_list<ParameterGroup> groups) : groups(groups) {}

Optimizer::Optimizer(const ParameterGroups& params, double lr, const std::vector<std::string>& state_names)
    : state_(std::make_shared<OptimizerState>()) {
  check_non_negative("Optimizer", "lr", lr);
  check_state_names(state_names);
  state_->default_lr = lr;
  state_->names = state_names;
  add_groups(*state_, params.groups);
  if (state_->records.empty()) throw Error(ErrorKind::value, "Optimizer: the list of parameters is empty.");
}

Optimizer::Optimizer(Optimizer&& other) noexcept = default;
Optimizer& Optimizer::operator=(Optimizer&& other) noexcept = default;
Optimizer::~Optimizer() = default;

OptimizerState& Optimizer::state() const {
  check_alive(state_ != nullptr, "Optimizer");
  return *state_;
}

void Optimizer::step(const Tensor& found_inf, Place place) {
  OptimizerState& own = state();
  const NoGrad no_grad;
  const Autocast off(std::nullopt);
  if (found_inf.defined() && (found_inf.numel() != 1 || found_inf.dtype() != float32)) {
    throw Error(ErrorKind::value, "step: found_inf is " + summary_of(found_inf) + ", but must be one float32.");
  }
  own.parameter_names.check("step", own.records);
  own.schedules.note_step();
  // A built-in rule's kernel decides for itself whether to skip, so the host need not wait.
  if (!own.is_built_in() && found_inf.defined() && found_inf.item<bool>(place)) return;
  const Tensor flag = own.is_built_in() && found_inf.defined() ? found_inf.view({}) : Tensor();

  std::vector<Slot> slots;
  slots.reserve(own.records.size());
  for (ParameterRecord& record : own.records) {
    if (!record.param.requires_grad() || own.parameter_names.is_dropped(record.param)) continue;
    Tensor gradient = record.param.grad();
    if (!gradient.defined()) continue;
    complete(own, record, flag.defined());
    Slot& slot = slots.emplace_back();
    slot.param = record.param;
    slot.grad = std::move(gradient);
    if (!own.is_built_in()) slot.grad = slot.grad.to(state_dtype(slot.grad.dtype()));
    slot.step = record.steps + 1;
    slot.optimizer_ = &own;
    slot.record_ = &record;
  }
  own.parameter_names.check_suspects(own.records, slots.size());
  for (auto first = slots.begin(); first != slots.end();) {
    const Device device = first->param.device();
    const auto end = std::find_if(first, slots.end(), [&](const Slot& slot) {
      return slot.record_->group != first->record_->group || slot.param.device() != device;
    });
    step_slots({first, end}, flag.defined() ? flag.to(device, place) : flag);
    first = end;
  }
}

void Optimizer::step_slots(std::span<Slot> slots, const Tensor& found_inf) {
  struct Active {
    OptimizerState& state;
    ~Active() { state.active_group = 0, state.found_inf = {}; }
  } const active{*state_};
  OptimizerState& own = active.state;
  own.active_group = slots[0].record_->group;
  own.found_inf = found_inf;
  update(slots);
  for (const Slot& slot : slots) ++slot.record_->steps;
}

void Optimizer::zero_grad() {
  for (const ParameterRecord& record : state().records) record.param.set_grad({});
}

void Optimizer::add_param_group(const ParameterGroup& group) { add_groups(state(), {group}); }

int64_t Optimizer::group_count() const { return std::ssize(state().groups); }
const ParameterGroup& Optimizer::group() const { return state().groups[state().active_group]; }

double Optimizer::lr() const { return *group().lr; }
double Optimizer::lr(Integer group) const { return *state().groups[checked_group("lr", state(), group)].lr; }

void Optimizer::set_lr(Real lr, std::optional<Integer> group) {
  check_non_negative("Optimizer", "lr", lr);
  const size_t first = checked_group("set_lr", state(), group.value_or(0));
  OptimizerState& own = state();
  for (size_t i = first; i < (group ? first + 1 : own.groups.size()); ++i) own.groups[i].lr = lr;
  own.schedules.note_set_by_hand(own.groups);
}

std::vector<Tensor> Optimizer::parameters() const {
  std::vector<Tensor> params;
  params.reserve(state().records.size());
  for (const ParameterRecord& record : state().records) params.push_back(record.param);
  return params;
}

std::map<std::string, Tensor> Optimizer::state_dict() const {
  OptimizerState& own = state();
  own.parameter_names.check("state_dict", own.records);
  std::map<std::string, Tensor> entries = own.schedules.save_rates(own.groups);
  const std::vector<std::vector<std::string>> names = own.parameter_names.list(own.records);
  for (size_t position = 0; position < own.records.size(); ++position) {
    const ParameterRecord& record = own.records[position];
    if (record.steps == 0 || own.parameter_names.is_dropped(record.param)) continue;
    entries.emplace(state_key(position, "step"),
                    record.skipped.defined() ? record.steps - record.skipped : tensor(record.steps));
    for (size_t i = 0; i < own.names.size(); ++i)
      entries.emplace(state_key(position, own.names[i]), state_entry(record.state[i]));
    if (!names[position].empty()) add_name(entries, position, names[position][0]);
  }
  if (own.joint) own.joint->save(own.records, entries);
  return entries;
}

void Optimizer::load_state_dict(const std::map<std::string, Tensor>& entries, Place place) {
  OptimizerState& own = state();
  own.parameter_names.check("load_state_dict", own.records);
  StateReader reader(matched_by_name(entries, own.parameter_names.list(own.records), place), place);
  // The new records are complete before they replace the old, so that no failure leaves a mixture.
  const NoGrad no_grad;
  SavedRates rates = SavedRates::read(reader, own.groups.size());
  std::vector<ParameterRecord> loaded;
  for (size_t position = 0; position < own.records.size(); ++position) {
    ParameterRecord& record = loaded.emplace_back(own.records[position].param, own.records[position].group);
    bool has_state = reader.has(state_key(position, "step"));
    for (const std::string& name : own.names) has_state |= reader.has(state_key(position, name));
    if (!has_state) continue;
    record.steps = static_cast<int64_t>(reader.take_number(state_key(position, "step")));
    for (const std::string& name : own.names) {
      const Tensor given = reader.take(state_key(position, name), record.param.shape());
      if (given.defined()) record.add_state().copy_(given, place);
    }
  }
  std::unique_ptr<JointState> joint = own.joint ? own.joint->load(loaded, reader, place) : nullptr;
  reader.finish("optimizer");
  own.joint = std::move(joint);
  own.records = std::move(loaded);
  own.schedules.load_rates(std::move(rates), own.groups);
}

}  // namespace wick::optim
