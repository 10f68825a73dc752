// Listing the modules of a tree, and getting from one of those handles to its layer.

#include <unordered_set>

#include "src/nn/module_copies.h"

namespace wick::nn {

using namespace detail;

namespace {

std::vector<Module> without_names(const std::vector<NamedModule>& named) {
  std::vector<Module> modules;
  modules.reserve(named.size());
  for (const NamedModule& entry : named) modules.push_back(entry.module);
  end_copies();  // These are plain handles, so no member that is copied next is part of one.
  return modules;
}

}  // namespace

std::vector<NamedModule> Module::list_modules(const char* op, bool only_children) const {
  std::vector<NamedModule> list;
  std::unordered_set<const ModuleNode*> seen;
  node().walk([&](ModuleNode& below, const std::string& prefix) {
    check_members(op, prefix, below);
    const std::string name = prefix.substr(0, prefix.size() - 1);
    if (only_children && (name.empty() || name.find('.') != name.npos)) return;
    if (seen.insert(&below).second) list.push_back({name, Module(below.shared_from_this())});
  });
  end_copies();
  return list;
}

std::vector<Module> Module::modules() const { return without_names(list_modules("modules", false)); }
std::vector<NamedModule> Module::named_modules() const { return list_modules("named_modules", false); }
std::vector<Module> Module::children() const { return without_names(list_modules("children", true)); }
std::vector<NamedModule> Module::named_children() const { return list_modules("named_children", true); }

void Module::apply(const std::function<void(const Module&)>& function) const {
  if (!function) throw Error(ErrorKind::value, "apply: the function is empty.");
  for (const NamedModule& entry : list_modules("apply", false)) function(entry.module);
}

void Module::set_type(const LayerType* type) noexcept {
  const std::lock_guard lock(members_mutex());
  type_ = type;
}

const Module* Module::find_layer(const std::type_info& type) const {
  const std::lock_guard lock(members_mutex());
  const auto is_layer = [&](const Module& handle) { return handle.type_ != nullptr && handle.type_->id == type; };
  if (is_layer(*this)) return this;
  // All copies of a layer have the same tensors. The member is the one that is likeliest to last.
  const Module* found = nullptr;
  for (const auto& [holder, role] : node_->holders) {
    if (is_layer(*holder) && (found == nullptr || holder->is_member_)) found = holder;
  }
  return found;
}

}  // namespace wick::nn
