#include "tests/cuda/harness.h"

#include <fcntl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <sstream>

#include "src/cuda/platform/environment.h"

namespace wick::test {
namespace {

namespace fs = std::filesystem;

void assign(const std::string& variable, const std::optional<std::string>& value) {
  if (value) {
    setenv(variable.c_str(), value->c_str(), /*overwrite=*/1);
  } else {
    unsetenv(variable.c_str());
  }
}

std::string with_folders(const std::string& path) {
  fs::create_directories(fs::path(path).parent_path());
  return path;
}

}  // namespace

std::string beside_tests(const std::string& name) { return fs::read_symlink("/proc/self/exe").parent_path() / name; }

std::string contents_of(const std::string& path) {
  std::ostringstream contents;
  contents << std::ifstream(path, std::ios::binary).rdbuf();
  return contents.str();
}

testing::AssertionResult mentions(const std::string& text, std::initializer_list<std::string> words) {
  for (const std::string& word : words) {
    if (text.find(word) == text.npos) return testing::AssertionFailure() << "no \"" << word << "\" in: " << text;
  }
  return testing::AssertionSuccess() << text;
}

Scratch::Scratch() : folder_(fs::canonical(fs::temp_directory_path()) / "wick-startup-XXXXXX") {
  if (mkdtemp(folder_.data()) == nullptr) throw std::runtime_error("cannot make " + folder_);
}

Scratch::~Scratch() {
  for (const auto& [variable, value] : saved_) assign(variable, value);
  std::error_code ignored;
  fs::remove_all(folder_, ignored);
}

std::string Scratch::write(const std::string& name, const std::string& contents) const {
  std::ofstream(with_folders(path(name)), std::ios::binary) << contents;
  return path(name);
}

std::string Scratch::link(const std::string& name, const std::string& target) const {
  fs::remove(with_folders(path(name)));
  fs::create_symlink(target, path(name));
  return path(name);
}

std::string Scratch::stand_in(const std::string& name) const {
  fs::copy_file(beside_tests("libstartup_stand_in.so"), with_folders(path(name)));
  return path(name);
}

void Scratch::set(const std::string& variable, const std::optional<std::string>& value) {
  saved_.emplace(variable, detail::environment(variable.c_str()));
  assign(variable, value);
}

Outcome Scratch::run(const std::string& program, const std::vector<std::string>& arguments, bool merge) const {
  constexpr unsigned seconds_until_hung = 180;
  const std::string file = beside_tests(program), out = write("stdout"), err = write("stderr");
  std::vector<const char*> words{file.c_str()};
  for (const std::string& argument : arguments) words.push_back(argument.c_str());
  words.push_back(nullptr);

  const pid_t child = fork();
  if (child == 0) {
    dup2(open(out.c_str(), O_WRONLY | O_APPEND), STDOUT_FILENO);
    dup2(open((merge ? out : err).c_str(), O_WRONLY | O_APPEND), STDERR_FILENO);
    alarm(seconds_until_hung);
    execv(file.c_str(), const_cast<char* const*>(words.data()));
    _exit(127);
  }
  int status = 0;
  if (child < 0 || waitpid(child, &status, 0) != child) throw std::runtime_error("cannot run " + file);
  return {WIFEXITED(status) ? WEXITSTATUS(status) : 128 + WTERMSIG(status), contents_of(out), contents_of(err)};
}

}  // namespace wick::test
