#include "examples/command_line.h"

#include <getopt.h>

#include <charconv>
#include <cstdio>
#include <stdexcept>

namespace example {
namespace {

struct UsageError : std::runtime_error {
  using std::runtime_error::runtime_error;
};

[[noreturn]] void refuse(const std::string& name, const std::string& value, const std::string& allowed) {
  throw UsageError("--" + name + " is \"" + value + "\", but must be " + allowed + ".");
}

Flags parse(const std::vector<Flag>& flags, int argc, char** argv) {
  std::vector<option> options;
  options.reserve(flags.size() + 1);
  for (const Flag& flag : flags) {
    options.push_back({flag.name, flag.placeholder != nullptr ? required_argument : no_argument, nullptr, 0});
  }
  options.push_back({});

  std::map<std::string, std::string> given;
  while (optind < argc) {
    const std::string word = argv[optind];
    int position = 0;
    // "+" stops at a word that is no flag, and ":" leaves the messages to us.
    const int found = getopt_long(argc, argv, "+:h", options.data(), &position);
    if (found == ':') throw UsageError(word + " needs a value.");
    if (found != 0 && found != 'h') throw UsageError("\"" + word + "\" is not one of its flags.");
    given[found == 'h' ? "help" : flags[position].name] = optarg != nullptr ? optarg : "";
  }
  return Flags(std::move(given));
}

void print_help(const Program& program, const std::vector<Flag>& flags) {
  std::printf("Usage: %s [FLAGS]\n%s\n\n", program.name, program.summary);
  for (const Flag& flag : flags) {
    const std::string usage = std::string(flag.name) + " " + (flag.placeholder != nullptr ? flag.placeholder : "");
    std::printf("  --%-20s%s\n", usage.c_str(), flag.help);
  }
}

}  // namespace

std::string Flags::text(const std::string& name, const std::string& fallback) const {
  return has(name) ? given_.at(name) : fallback;
}

int64_t Flags::integer(const std::string& name, int64_t fallback, int64_t least, int64_t most) const {
  if (!has(name)) return fallback;
  const std::string& value = given_.at(name);
  int64_t number = 0;
  const auto [end, error] = std::from_chars(value.data(), value.data() + value.size(), number);
  if (error != std::errc() || end != value.data() + value.size() || number < least || number > most) {
    refuse(name, value, "a whole number from " + std::to_string(least) + " to " + std::to_string(most));
  }
  return number;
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
    const Flags flags = parse(known, argc, argv);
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

}  // namespace example
