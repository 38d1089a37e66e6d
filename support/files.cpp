#include "support/files.h"

#include "support/message.h"

#include <array>
#include <cerrno>
#include <cstdio>
#include <fcntl.h>
#include <filesystem>
#include <memory>
#include <random>
#include <unistd.h>

namespace kiln {
namespace {

/// Closes the descriptor. Returns 0 or an errno.
int write_and_close(int descriptor, std::string_view bytes) {
  if (descriptor < 0)
    return errno;
  int error = 0;
  while (!bytes.empty() && !error) {
    ssize_t written = ::write(descriptor, bytes.data(), bytes.size());
    if (written >= 0)
      bytes.remove_prefix(written);
    else if (errno != EINTR)
      error = errno;
  }
  return close(descriptor) != 0 && !error ? errno : error;
}

[[noreturn]] void refuse(const char *action, const std::string &path, int error) {
  fail_argument("cannot ", action, " '", path, "': ", std::generic_category().message(error));
}

} // namespace

int write_atomically(const std::string &path, std::string_view bytes, mode_t mode) {
  std::string draft = path + std::string(draft_suffix);
  std::random_device random;
  for (int i = 0; i < 6; ++i)
    draft += static_cast<char>('a' + random() % 26);
  int error =
      write_and_close(open(draft.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, mode), bytes);
  if (!error && rename(draft.c_str(), path.c_str()) != 0)
    error = errno;
  if (error && error != EEXIST)
    unlink(draft.c_str());
  return error;
}

std::string read_file(const std::string &path) {
  constexpr size_t most_bytes = size_t{1} << 30;
  std::unique_ptr<std::FILE, int (*)(std::FILE *)> file(std::fopen(path.c_str(), "rbe"),
                                                        std::fclose);
  if (!file)
    refuse("read", path, errno);
  std::string bytes;
  std::array<char, 16384> chunk;
  while (!std::feof(file.get())) {
    bytes.append(chunk.data(), std::fread(chunk.data(), 1, chunk.size(), file.get()));
    if (std::ferror(file.get()) || bytes.size() > most_bytes)
      refuse("read", path, bytes.size() > most_bytes ? EFBIG : errno);
  }
  return bytes;
}

void write_file(const std::string &path, std::string_view bytes) {
  namespace fs = std::filesystem;
  std::error_code shown_by_the_write;
  // A rename would replace a link or a device, such as /dev/stdout.
  const fs::file_status status = fs::symlink_status(path, shown_by_the_write);
  const int error =
      fs::exists(status) && !fs::is_regular_file(status)
          ? write_and_close(open(path.c_str(), O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0666),
                            bytes)
          : write_atomically(path, bytes, 0666);
  if (error)
    refuse("write", path, error);
}

} // namespace kiln
