#include "runtime/cache/disk_cache.h"

#include "support/digest.h"
#include "support/files.h"
#include "support/message.h"
#include "support/words.h"

#include <kiln/cache.h>

#include <filesystem>
#include <memory>
#include <sys/stat.h>
#include <unistd.h>

namespace kiln::runtime::disk_cache {
namespace {

namespace fs = std::filesystem;
using File = std::unique_ptr<std::FILE, int (*)(std::FILE *)>;

/// An entry is this, the digest of its name and content, a newline, and the content.
constexpr std::string_view format_tag = "kiln cache 1 ";
constexpr size_t header_length = format_tag.size() + digest_length + 1;

std::string header_for(const std::string &name, std::string_view content) {
  return concat(format_tag, digest({name, content}), '\n');
}

/// Empty where there is no cache.
fs::path find_folder() {
  if (build_id().empty()) {
    note("this program was linked without --build-id, so kernels are not cached on disk");
    return {};
  }
  if (fs::path chosen = environment("KILN_CACHE_DIR"); !chosen.empty())
    return chosen;
  if (fs::path caches = environment("XDG_CACHE_HOME"); caches.is_absolute())
    return caches / "kiln";
  if (fs::path home = environment("HOME"); !home.empty())
    return home / ".cache" / "kiln";
  note("there is no home folder, so kernels are not cached on disk; set KILN_CACHE_DIR");
  return {};
}

/// A failure here shows when a file is made in the folder.
void make_private_folders(const fs::path &folder) {
  fs::path prefix;
  for (const fs::path &part : folder)
    mkdir((prefix /= part).c_str(), S_IRWXU);
}

/// Entries are code, so one that another user could have written is not run.
bool is_trusted(const struct stat &status) {
  return S_ISREG(status.st_mode) && (status.st_uid == geteuid() || status.st_uid == 0) &&
         (status.st_mode & (S_IWGRP | S_IWOTH)) == 0;
}

uint64_t max_bytes() {
  constexpr uint32_t default_mib = 1024;
  const std::string_view chosen = environment("KILN_CACHE_MAX_MB");
  const std::optional<uint32_t> mib = chosen.empty() ? default_mib : parse_number<uint32_t>(chosen);
  static WarnOnce warn;
  if (!mib)
    warn("KILN_CACHE_MAX_MB is '", chosen, "', not a whole number; using ", default_mib);
  return uint64_t{mib.value_or(default_mib)} << 20;
}

/// An entry, or a draft of one. The folder may hold the user's own files too.
bool is_kilns(std::string_view name) {
  name = name.substr(0, name.find(draft_suffix));
  return name.find_first_not_of("0123456789abcdef") == digest_length &&
         (name.substr(digest_length) == ".kernel" || name.substr(digest_length) == ".image" ||
          name.substr(digest_length) == ".schedule" || name.substr(digest_length) == ".source");
}

/// The most recently used first. Other processes may add and remove files meanwhile.
std::vector<CacheEntry> list(const fs::path &folder, std::error_code &error) {
  std::vector<CacheEntry> entries;
  for (fs::directory_iterator file(folder, error), end; file != end; file.increment(error)) {
    struct stat status{};
    std::string name = file->path().filename();
    if (!is_kilns(name) || lstat(file->path().c_str(), &status) != 0 || !S_ISREG(status.st_mode))
      continue;
    const auto used = std::chrono::system_clock::from_time_t(status.st_mtim.tv_sec) +
                      std::chrono::nanoseconds(status.st_mtim.tv_nsec);
    entries.push_back({std::move(name), static_cast<uint64_t>(status.st_size), used});
  }
  std::ranges::sort(entries, std::greater(), &CacheEntry::last_used);
  return entries;
}

void remove_least_recently_used(const fs::path &folder) {
  const uint64_t most = max_bytes();
  uint64_t bytes = 0;
  std::error_code only_costs_room;
  for (const CacheEntry &entry : list(folder, only_costs_room))
    if (bytes += entry.bytes; bytes > most)
      fs::remove(folder / entry.file, only_costs_room);
}

} // namespace

std::optional<std::string> read(const std::string &name) {
  fs::path folder = find_folder();
  if (folder.empty())
    return std::nullopt;
  fs::path path = folder / name;
  File file(std::fopen(path.c_str(), "rbe"), std::fclose);
  struct stat status{};
  if (!file || fstat(fileno(file.get()), &status) != 0)
    return std::nullopt;
  if (!is_trusted(status)) {
    note("ignoring the cache entry ", path, ", which another user can change");
    return std::nullopt;
  }

  std::string entry(status.st_size, '\0');
  entry.resize(std::fread(entry.data(), 1, entry.size(), file.get()));
  if (entry.size() >= header_length) {
    std::string content = entry.substr(header_length);
    if (entry.starts_with(header_for(name, content))) {
      futimens(fileno(file.get()), nullptr); // Marks it as used, where the folder allows that.
      return content;
    }
  }
  note("the cache entry ", path, " is damaged; compiling again");
  return std::nullopt;
}

void write(const std::string &name, std::string_view content) {
  fs::path folder = find_folder();
  if (folder.empty())
    return;
  make_private_folders(folder);
  if (int error = write_atomically(folder / name, header_for(name, content).append(content),
                                   S_IRUSR | S_IWUSR))
    note("cannot write to the cache in ", folder, " (", std::generic_category().message(error),
         "), so the next process will compile again; set KILN_CACHE_DIR to move it");
  remove_least_recently_used(folder);
}

} // namespace kiln::runtime::disk_cache

kiln::CacheContents kiln::list_cache() {
  using namespace runtime::disk_cache;
  CacheContents contents{.folder = find_folder(), .max_bytes = max_bytes()};
  std::error_code error;
  contents.entries = list(contents.folder, error);
  if (error && error != std::errc::no_such_file_or_directory)
    fail_argument("cannot read the cache in '", contents.folder, "': ", error.message());
  return contents;
}

void kiln::clear_cache() {
  const CacheContents contents = list_cache();
  for (const CacheEntry &entry : contents.entries) {
    std::error_code error;
    std::filesystem::remove(std::filesystem::path(contents.folder) / entry.file, error);
    if (error)
      fail_argument("cannot clear the cache in '", contents.folder, "': ", error.message());
  }
}
