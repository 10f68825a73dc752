// Shards and folders, and that no save loses what was there.

#include <fcntl.h>
#include <sys/ptrace.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <sys/xattr.h>

#include <algorithm>
#include <atomic>
#include <csignal>
#include <thread>

#include "tests/io/files.h"

namespace wick::test {
namespace {

const std::string index_name = "model.safetensors.index.json";

Tensors weights(float value) { return {{"a", full({2000}, value)}, {"b", full({2}, value)}, {"c", tensor(value)}}; }

void save(const std::string& path, const Tensors& tensors) {
  SaveOptions options;
  if (path.ends_with(index_name)) options.max_shard_bytes = 100;
  save_tensors(path, tensors, options);
}

WICK_SUITE_ON_EACH_DEVICE(Shards);

TEST_P(Shards, LoadFromTheirIndexOrFolder) {
  const Folder folder;
  save_tensors(folder.path(index_name), weights(1), {.metadata = {{"format", "pt"}}, .max_shard_bytes = 100});
  EXPECT_EQ(folder.files(), (std::vector{folder.path("model-00001-of-00002.safetensors"),
                                         folder.path("model-00002-of-00002.safetensors"), folder.path(index_name)}));
  expect_same(load_tensors(folder.path(index_name), device()), weights(1), device());
  expect_same(load_tensors(folder.path(""), device()), weights(1), device());
  EXPECT_EQ(TensorFile(folder.path("")).metadata().at("format"), "pt");
}

TEST(Index, MayComeFromWindows) {
  const Folder folder, blobs;
  save_tensors(blobs.path(), weights(1));
  // A model hub's cache links each file to another folder.
  ASSERT_EQ(symlink(blobs.path().c_str(), folder.path("é").c_str()), 0);
  const std::u16string wide = u"\ufeff{\"weight_map\": {\"a\": \"é\"}}\r\n";
  for (const std::string& text : {"\ufeff{\r\n\"weight_map\": {\"a\": \"./é\"}\r\n}\r\n"s,
                                  std::string(reinterpret_cast<const char*>(wide.data()), 2 * wide.size())}) {
    expect_same(load_tensors(folder.write(text, "index")), weights(1), cpu);
  }
}

TEST(Index, IsRefusedWithItsFlaw) {
  const Folder folder;
  save_tensors(folder.path(), weights(1));
  const std::pair<std::string, const char*> cases[] = {
      {R"("a": "../file.safetensors")", "inside its folder"},
      {R"("a": "x/../../file.safetensors")", "inside its folder"},
      {R"("a": "..\\file.safetensors")", "inside its folder"},
      {R"("a": "file.safetensors\u0000")", "inside its folder"},
      {R"("a": ")" + folder.path() + '"', "inside its folder"},
      {R"("a": "index")", "not a shard"},
      {R"("a": 1)", "not an object from"},
      {R"("a": "x", "a": "y")", "comes twice"},
      {R"("z": "file.safetensors")", "does not have it"},
  };
  for (const auto& [entries, reason] : cases) {
    EXPECT_TRUE(is_refused(folder.write("{\"weight_map\": {" + entries + "}}", "index"), cpu, reason));
  }
  EXPECT_TRUE(is_refused(folder.write(R"({"weight_map": {"a": "fi)", "index"), cpu, "cut off"));
  const std::string index = folder.write(R"({"weight_map": {"a": "absent"}})", "index");
  EXPECT_TRUE(throws(ErrorKind::io, {folder.path("absent"), "No such file"}, [&] { load_tensors(index); }));
}

TEST(Index, MayNameMoreShardsThanThereAreFileDescriptors) {
  const Folder folder;
  std::string entries;
  for (int i = 0; i < 400; ++i) {
    const std::string name = std::to_string(i);
    folder.write(safetensors("{" + entry(name, "U8", "[]", "[0,1]") + "}", name.substr(0, 1)), name);
    entries.append(i == 0 ? "\"" : ",\"").append(name).append("\":\"").append(name) += '"';
  }
  const std::string index = folder.write("{\"weight_map\": {" + entries + "}}", "index");
  rlimit usual = {};
  ASSERT_EQ(getrlimit(RLIMIT_NOFILE, &usual), 0);
  const rlimit few = {390, usual.rlim_max};
  setrlimit(RLIMIT_NOFILE, &few);
  EXPECT_NO_THROW(EXPECT_TRUE(holds(load_tensors(index).at("99"), {'9'})));
  setrlimit(RLIMIT_NOFILE, &usual);
}

TEST(Folders, GiveTheirWeightsOrSayWhyNot) {
  const Folder folder;
  const auto is_refused_as = [&](const char* reason) { return is_refused(folder.path(""), cpu, reason); };
  folder.write("{}", "config.json");
  EXPECT_TRUE(is_refused_as("folder with no weights"));
  folder.write("\x80\x02 a pickle", "pytorch_model.bin");
  EXPECT_TRUE(is_refused_as("is a Python pickle"));
  save_tensor(folder.path("one.safetensors"), tensor(1));
  EXPECT_TRUE(holds(load_tensor(folder.path("")), {1}));
  save_tensor(folder.path("two.safetensors"), tensor(2));
  EXPECT_TRUE(is_refused_as("name the one to load"));
  save_tensor(folder.path("model.safetensors"), tensor(3));
  EXPECT_TRUE(holds(load_tensor(folder.path("")), {3}));
  save_tensor(folder.path(index_name), tensor(4));
  EXPECT_TRUE(is_refused_as("name the one to load"));
  unlink(folder.path("model.safetensors").c_str());
  EXPECT_TRUE(holds(load_tensor(folder.path("")), {4}));
  save(folder.path(index_name), weights(1));
  unlink(folder.path(index_name).c_str());
  EXPECT_TRUE(is_refused_as("not their index"));
}

TEST(Folders, GiveTheShardsOfAVariant) {
  const Folder folder;
  const std::string index = folder.path("model.fp16.safetensors.index.json");
  save_tensors(index, weights(2), {.max_shard_bytes = 100});
  std::rename(index.c_str(), folder.path("model.safetensors.index.fp16.json").c_str());
  expect_same(load_tensors(folder.path("")), weights(2), cpu);
}

TEST(Folders, OfTheHubsCacheSayWhereTheWeightsAreOrWere) {
  const Folder folder;
  const std::string model = folder.path("{a,b} [*]\\é"), snapshot = model + "/snapshots/1f/";
  for (const std::string& path : {model, model + "/snapshots", snapshot}) ASSERT_EQ(mkdir(path.c_str(), 0700), 0);
  ASSERT_EQ(symlink("../../blob.npy", (snapshot + "model.safetensors").c_str()), 0);
  EXPECT_TRUE(throws(ErrorKind::io, {"is a link to", "blob.npy", "No such file"}, [&] { load_tensors(snapshot); }));
  save_tensor(model + "/blob.npy", tensor(1));
  EXPECT_TRUE(holds(load_tensor(snapshot), {1}));
  std::remove((model + "/blob.npy").c_str());
  EXPECT_TRUE(throws(ErrorKind::io, {"no weights", "é/snapshots/1f/"}, [&] { load_tensors(model); }));
}

TEST(Paths, DoNotEndAtAZeroByte) {
  const Folder folder;
  save_tensor(folder.path(), tensor(1));
  const std::string path = folder.path() + "\0.npy"s;
  EXPECT_TRUE(throws(ErrorKind::io, {"zero byte"}, [&] { save_tensor(path, tensor(2)); }));
  EXPECT_TRUE(throws(ErrorKind::io, {"zero byte"}, [&] { load_tensor(path); }));
  EXPECT_TRUE(holds(load_tensor(folder.path()), {1}));
}

TEST(Saving, RefusesBadArgumentsAndWritesNothing) {
  const Folder folder;
  const auto saving = [&](const char* file, const Tensors& tensors, const SaveOptions& options = {}) {
    return [=, &folder] { save_tensors(folder.path(file), tensors, options); };
  };
  const Tensor one = ones({1});
  EXPECT_TRUE(throws(ErrorKind::io, {"a.pt", ".safetensors"}, saving("a.pt", {})));
  EXPECT_TRUE(throws(ErrorKind::io, {"no/a.safetensors", "create that folder"}, saving("no/a.safetensors", {})));
  EXPECT_TRUE(throws(ErrorKind::value, {"\"a\"", "undefined"}, saving("a.npy", {{"a", {}}})));
  EXPECT_TRUE(throws(ErrorKind::value, {"__metadata__"}, saving("a.safetensors", {{"__metadata__", one}})));
  EXPECT_TRUE(throws(ErrorKind::value, {"UTF-8"}, saving("a.safetensors", {{"\xff", one}})));
  EXPECT_TRUE(throws(ErrorKind::value, {"UTF-8"}, saving("a.safetensors", {}, {.metadata = {{"a", "\xed\xa0\x80"}}})));
  EXPECT_TRUE(throws(ErrorKind::value, {"zero byte"}, saving("a.npz", {{"a\0b"s, one}})));
  EXPECT_TRUE(throws(ErrorKind::value, {"metadata"}, saving("a.npz", {}, {.metadata = {{"a", "b"}}})));
  EXPECT_TRUE(throws(ErrorKind::value, {"one tensor, not 3"}, saving("a.npy", weights(1))));
  EXPECT_TRUE(throws(ErrorKind::value, {".index.json"}, saving("a.safetensors", {}, {.max_shard_bytes = 9})));
  EXPECT_TRUE(folder.files().empty());
}

TEST(Saving, WritesThroughALinkAndKeepsTheOwnerAndMode) {
  const Folder folder;
  const std::string target = folder.path("target");
  ASSERT_EQ(symlink("target", folder.path().c_str()), 0);
  save_tensor(folder.path(), tensor(2));
  ASSERT_EQ(chmod(target.c_str(), 0640), 0);
  const uid_t owner = chown(target.c_str(), 1234, 1234) == 0 ? 1234 : geteuid();
  save_tensors(folder.path(), {{"a", tensor(3)}});
  EXPECT_TRUE(holds(load_tensor(target), {3}));
  struct stat status = {};
  ASSERT_EQ(stat(target.c_str(), &status), 0);
  EXPECT_EQ(status.st_mode & 0777, 0640U);
  EXPECT_EQ(status.st_uid, owner);
}

struct stat status_of(const std::string& path) {
  struct stat status = {};
  EXPECT_EQ(stat(path.c_str(), &status), 0) << path;
  return status;
}

TEST(Saving, GivesShardsThePermissionsOfTheMostPrivateOldOne) {
  const Folder folder;
  const std::string index = folder.path(index_name), second = folder.path("model-00002-of-00002.safetensors");
  save(index, weights(1));
  for (const std::string& file : folder.files()) ASSERT_EQ(chmod(file.c_str(), file == second ? 0600 : 0664), 0);
  const uid_t owner = chown(second.c_str(), 1234, 1234) == 0 ? 1234 : geteuid();
  for (const int most_bytes : {100, 1, 1'000'000}) {
    save_tensors(index, weights(2), {.max_shard_bytes = most_bytes});
    for (const std::string& file : folder.files()) {
      EXPECT_EQ(status_of(file).st_mode & 0777, file == index ? 0664U : 0600U) << file;
      EXPECT_EQ(status_of(file).st_uid, file == index ? geteuid() : owner) << file;
    }
  }
}

TEST(Saving, KeepsAnAccessControlListAndAddsNone) {
  // The owner may write, and only user 1234 may read besides. Each entry is a tag, its rights and an id.
  const std::string anyone = "\xff\xff\xff\xff";
  const std::string list = "\2\0\0\0\1\0\6\0"s + anyone + "\2\0\4\0\xd2\4\0\0\4\0\0\0"s + anyone + "\x10\0\4\0"s +
                           anyone + "\x20\0\0\0"s + anyone;
  constexpr const char* list_name = "system.posix_acl_access";
  const Folder folder;
  const std::string listed = folder.path("listed.npy"), plain = folder.path("plain.npy");
  for (const std::string& path : {listed, plain}) save_tensor(path, tensor(1));
  if (setxattr(listed.c_str(), list_name, list.data(), list.size(), 0) != 0)
    GTEST_SKIP() << "needs access control lists";
  save_tensor(listed, tensor(2));
  std::string found(list.size(), '\0');
  getxattr(listed.c_str(), list_name, found.data(), found.size());
  EXPECT_EQ(found, list);
  ASSERT_EQ(setxattr(folder.path("").c_str(), "system.posix_acl_default", list.data(), list.size(), 0), 0);
  save_tensor(plain, tensor(2));
  EXPECT_EQ(getxattr(plain.c_str(), list_name, nullptr, 0), -1);
}

TEST(Saving, KeepsTheShardsOfAnIndexThatItCannotRead) {
  const Folder folder;
  save(folder.path(index_name), weights(1));
  folder.write("{ edited by hand", index_name);
  const std::vector<std::string> before = folder.files();
  const auto handler = std::signal(SIGXFSZ, SIG_IGN);
  rlimit usual = {};
  ASSERT_EQ(getrlimit(RLIMIT_FSIZE, &usual), 0);
  const rlimit none = {0, usual.rlim_max};
  setrlimit(RLIMIT_FSIZE, &none);
  const auto refusal = throws(ErrorKind::io, {"cannot be written"}, [&] { save(folder.path(index_name), weights(2)); });
  setrlimit(RLIMIT_FSIZE, &usual);
  std::signal(SIGXFSZ, handler);
  EXPECT_TRUE(refusal);
  EXPECT_EQ(folder.files(), before);
}

TEST(Saving, NeverShowsAReaderHalfOfAModel) {
  const auto model = [](int value, int count) {
    Tensors tensors;
    for (int i = 0; i < count; ++i) tensors[std::to_string(i)] = tensor(value);
    return tensors;
  };
  // The second has more shards than a catalog keeps open.
  for (const auto& [count, saves] : {std::pair(8, 25), std::pair(260, 1)}) {
    const Folder folder;
    const auto save_model = [&, count = count](int value) {
      save_tensors(folder.path(index_name), model(value, count), {.max_shard_bytes = 1});
    };
    save_model(0);
    std::atomic<bool> is_done = false;
    const std::jthread writer([&, saves = saves] {
      for (int value = 1; value <= saves; ++value) save_model(value);
      is_done = true;
    });
    while (!is_done) {
      const Tensors found = load_tensors(folder.path(""));
      ASSERT_EQ(std::ssize(found), count);
      for (const auto& [name, value] : found) ASSERT_EQ(value.item<int>(), found.at("0").item<int>());
    }
  }
}

TEST(Saving, ShardsLeaveTheModelThatTheirFolderLinkedTo) {
  const Folder folder, original;
  save(original.path(index_name), weights(1));
  for (const std::string& file : original.files()) {
    ASSERT_EQ(symlink(file.c_str(), folder.path(file.substr(original.path("").size())).c_str()), 0);
  }
  save(folder.path(index_name), weights(2));
  expect_same(load_tensors(folder.path("")), weights(2), cpu);
  expect_same(load_tensors(original.path("")), weights(1), cpu);
}

/// For each kind of file that can be saved.
class Replacing : public testing::TestWithParam<std::string> {
 protected:
  static Tensors content(float value) {
    return GetParam().ends_with(".npy") ? Tensors{{"arr_0", weights(value).at("a")}} : weights(value);
  }

  const Folder folder;
  const std::string path = folder.path(GetParam());
};

INSTANTIATE_TEST_SUITE_P(, Replacing, testing::Values("a.safetensors", "a.npy", "a.npz", index_name));

TEST_P(Replacing, KeepsTheOldFilesIfAWriteFails) {
  save(path, content(1));
  const std::vector<std::string> before = folder.files();
  // The last tensor is the large one, so some shards are whole by then.
  Tensors larger = content(2);
  larger.rbegin()->second = ones({100'000});
  rlimit usual = {};
  ASSERT_EQ(getrlimit(RLIMIT_FSIZE, &usual), 0);
  for (const rlim_t room : {10'000, 400'000}) {
    const rlimit small = {room, usual.rlim_max};
    const auto handler = std::signal(SIGXFSZ, SIG_IGN);
    setrlimit(RLIMIT_FSIZE, &small);
    const auto refusal =
        throws(ErrorKind::io, {folder.path(""), "cannot be written: File too large"}, [&] { save(path, larger); });
    setrlimit(RLIMIT_FSIZE, &usual);
    std::signal(SIGXFSZ, handler);
    EXPECT_TRUE(refusal);
    expect_same(load_tensors(path), content(1), cpu);
    EXPECT_EQ(folder.files(), before);
  }
}

TEST_P(Replacing, InPlaceMakesEveryReadOfAnOpenFileThrow) {
  for (const bool keeps_time : {false, true}) {
    Tensors old = content(1), other = content(2);
    const std::string name = old.begin()->first;
    old[name] = full({50'000}, 1.f);  // Large enough to be mapped.
    other[name] = full({50'000}, 2.f);
    const Folder first, second;
    save(first.path(GetParam()), old);
    save(second.path(GetParam()), other);
    const TensorFile file(first.path(GetParam()));

    // None of these touches the content.
    const std::string changed = first.files()[0];
    const struct stat before = status_of(changed);
    ASSERT_EQ(chmod(changed.c_str(), 0600), 0);
    ASSERT_EQ(link(changed.c_str(), first.path("link").c_str()), 0);
    ASSERT_EQ(std::rename(changed.c_str(), first.path("renamed").c_str()), 0);
    expect_same(file.load_all(), old, cpu);

    first.write(bytes_in(second.files()[0]), "renamed");
    const timespec times[] = {before.st_atim, before.st_mtim};
    ASSERT_EQ(utimensat(AT_FDCWD, first.path("renamed").c_str(), keeps_time ? times : nullptr, 0), 0);
    // An archive's checksum may show it first.
    const char* const cause = GetParam().ends_with(".npz") ? "" : "has changed since it was opened";
    EXPECT_TRUE(throws(ErrorKind::io, {changed, cause}, [&] { file.load(name); }));
    EXPECT_TRUE(throws(ErrorKind::io, {changed, cause}, [&] { file.load_all(); }));
    EXPECT_TRUE(throws(ErrorKind::io, {changed, cause}, [&] { file.map(name); }));
    EXPECT_TRUE(throws(ErrorKind::io, {changed, cause},
                       [&] { file.for_each_piece(name, [](const Tensor&) { ADD_FAILURE(); }); }));
  }
}

enum class Fate { killed, finished, untraceable };

/// Runs `action` in a child process, and kills that as it enters its system call of that number.
Fate kill_at_call(int number, const std::function<void()>& action) {
  const pid_t child = fork();
  if (child == 0) {
    if (ptrace(PTRACE_TRACEME, 0, nullptr, nullptr) == 0 && raise(SIGSTOP) == 0) action();
    _exit(0);
  }
  int status = 0;
  if (child < 0 || waitpid(child, &status, 0) != child || !WIFSTOPPED(status)) return Fate::untraceable;
  // It stops on entering each call, and on leaving it.
  for (int stops = 0; stops <= 2 * number; ++stops) {
    ptrace(PTRACE_SYSCALL, child, nullptr, nullptr);
    if (waitpid(child, &status, 0) != child || !WIFSTOPPED(status)) return Fate::finished;
  }
  kill(child, SIGKILL);
  waitpid(child, &status, 0);
  return Fate::killed;
}

TEST_P(Replacing, LeavesTheOldOrTheNewWhereverItIsKilled) {
  save(path, content(0));
  const size_t file_count = folder.files().size();
  float current = 0;
  int kept_old = 0, got_new = 0;
  for (int call = 0;; ++call) {
    const Tensors next = content(current + 1);
    const Fate fate = kill_at_call(call, [&] { save(path, next); });
    if (fate == Fate::untraceable) GTEST_SKIP() << "needs ptrace";
    ASSERT_LE(folder.files().size(), 2 * file_count) << "however often saves are killed, two versions' room is enough";
    const Tensors found = load_tensors(path);
    const bool is_new = found.begin()->second[0].item<float>() != current;
    ++(is_new ? got_new : kept_old);
    current += is_new ? 1 : 0;
    expect_same(found, content(current), cpu);
    if (fate == Fate::finished) break;
  }
  EXPECT_GT(kept_old, 3);
  EXPECT_GT(got_new, 1);
  EXPECT_EQ(folder.files().size(), file_count) << "a finished save removes the files that killed ones left";
}

}  // namespace
}  // namespace wick::test
