#include "examples/command_line.h"

#include <getopt.h>

#include <charconv>
#include <cstdio>
#include <string_view>

namespace example {
namespace {

[[noreturn]] void refuse(const std::string& name, const std::string& value, const std::string& allowed) {
  throw UsageError("--" + name + " is \"" + value + "\", but must be " + allowed + ".");
}

Flags parse(const std::vector<Flag>& flags, bool takes_words, int argc, char** argv) {
  std::vector<option> options;
  options.reserve(flags.size() + 1);
  for (const Flag& flag : flags) {
    options.push_back({flag.name, flag.placeholder != nullptr ? required_argument : no_argument, nullptr, 0});
  }
  options.push_back({});

  std::map<std::string, std::string> given;
  std::vector<std::string> words;
  while (optind < argc) {
    const std::string word = argv[optind];
    int position = 0;
    // "-" gives a word that is no flag as 1, and ":" leaves the messages to us.
    const int found = getopt_long(argc, argv, "-:h", options.data(), &position);
    if (found == -1) break;  // At "--".
    if (found == ':') throw UsageError(word + " needs a value.");
    if (found == 1) {
      words.push_back(word);
    } else if (found == 0 || found == 'h') {
      given[found == 'h' ? "help" : flags[position].name] = optarg != nullptr ? optarg : "";
    } else {
      throw UsageError("\"" + word + "\" is not one of its flags.");
    }
  }
  words.insert(words.end(), argv + optind, argv + argc);
  if (!takes_words && !words.empty()) throw UsageError("\"" + words.front() + "\" is not one of its flags.");
  return {std::move(given), std::move(words)};
}

void print_help(const Program& program, const std::vector<Flag>& flags) {
  const std::string words = program.words != nullptr ? std::string(" ") + program.words : "";
  std::printf("Usage: %s [FLAGS]%s\n%s\n\n", program.name, words.c_str(), program.summary);
  for (const Flag& flag : flags) {
    const std::string usage = std::string(flag.name) + " " + (flag.placeholder != nullptr ? flag.placeholder : "");
    std::printf("  --%-19s %s\n", usage.c_str(), flag.help);
  }
}

template <class Number>
std::optional<Number> within(const std::string& text, Number least, Number most) {
  Number number = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), number);
  if (error == std::errc() && end == text.data() + text.size() && number >= least && number <= most) return number;
  return {};
}

}  // namespace

std::string Flags::text(const std::string& name, const std::string& fallback) const {
  return has(name) ? given_.at(name) : fallback;
}

int64_t Flags::integer(const std::string& name, int64_t fallback, int64_t least, int64_t most) const {
  if (!has(name)) return fallback;
  if (const auto number = within(given_.at(name), least, most)) return *number;
  refuse(name, given_.at(name), "a whole number from " + std::to_string(least) + " to " + std::to_string(most));
}

double Flags::number(const std::string& name, double fallback, double least, double most) const {
  if (!has(name)) return fallback;
  if (const auto number = within(given_.at(name), least, most)) return *number;
  char allowed[64];
  std::snprintf(allowed, sizeof allowed, "a number from %g to %g", least, most);
  refuse(name, given_.at(name), allowed);
}

std::string Flags::choice(const std::string& name, const std::vector<std::string>& choices) const {
  const std::string value = text(name, choices.front());
  std::string allowed;
  for (const std::string& choice : choices) {
    if (choice == value) return choice;
    allowed.append(allowed.empty() ? "" : " or ").append(choice);
  }
  refuse(name, value, allowed);
}

int run(const Program& program, int argc, char** argv) {
  try {
    std::vector<Flag> known = program.flags;
    known.push_back({"help", nullptr, "Print this text."});
    const Flags flags = parse(known, program.words != nullptr, argc, argv);
    if (flags.has("help")) {
      print_help(program, known);
    } else {
      program.body(flags);
    }
    return 0;
  } catch (const UsageError& error) {
    std::fprintf(stderr, "%s: %s See --help.\n", program.name, error.what());
    return 2;
  } catch (const std::exception& error) {
    std::fflush(stdout);
    std::fprintf(stderr, "%s: %s\n", program.name, error.what());
    return 1;
  }
}

int run(const char* name, const std::vector<Program>& commands, int argc, char** argv) {
  const std::string_view first = argc > 1 ? argv[1] : "";
  for (Program command : commands) {
    if (first != command.name) continue;
    const std::string full_name = std::string(name) + " " + command.name;
    command.name = full_name.c_str();
    return run(command, argc - 1, argv + 1);
  }
  const bool wants_help = first == "--help" || first == "-h";
  std::FILE* out = wants_help ? stdout : stderr;
  std::fprintf(out, "Usage: %s COMMAND [FLAGS]. Each command has its own --help.\n\n", name);
  for (const Program& command : commands) std::fprintf(out, "  %-12s%s\n", command.name, command.summary);
  return wants_help ? 0 : 2;
}

}  // namespace example
