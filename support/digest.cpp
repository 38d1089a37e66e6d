#include "support/digest.h"

#define XXH_INLINE_ALL
#include <xxhash.h>

#include <algorithm>
#include <cinttypes>
#include <cstdio>
#include <link.h>
#include <span>

namespace kiln {
namespace {

std::string_view build_id_among(std::string_view notes, size_t alignment) {
  auto aligned = [&](size_t offset) { return (offset + alignment - 1) / alignment * alignment; };
  while (notes.size() >= sizeof(ElfW(Nhdr))) {
    const auto &note = *reinterpret_cast<const ElfW(Nhdr) *>(notes.data());
    size_t content = aligned(sizeof note + note.n_namesz);
    if (note.n_type == NT_GNU_BUILD_ID && notes.substr(sizeof note).starts_with(ELF_NOTE_GNU))
      return notes.substr(content, note.n_descsz);
    notes.remove_prefix(std::min(notes.size(), aligned(content + note.n_descsz)));
  }
  return {};
}

/// A callback for dl_iterate_phdr, which stops at the binary that holds this function.
int read_own_build_id(dl_phdr_info *binary, size_t, void *result) {
  std::span segments(binary->dlpi_phdr, binary->dlpi_phnum);
  uintptr_t self = reinterpret_cast<uintptr_t>(&read_own_build_id) - binary->dlpi_addr;
  if (std::ranges::none_of(segments, [&](const ElfW(Phdr) & segment) {
        return segment.p_type == PT_LOAD && self - segment.p_vaddr < segment.p_memsz;
      }))
    return 0;
  auto &id = *static_cast<std::string_view *>(result);
  for (const auto &segment : segments)
    if (segment.p_type == PT_NOTE && id.empty())
      id = build_id_among(
          {reinterpret_cast<const char *>(binary->dlpi_addr + segment.p_vaddr), segment.p_memsz},
          std::max<size_t>(segment.p_align, 4));
  return 1;
}

} // namespace

std::string digest(std::initializer_list<std::string_view> parts) {
  XXH3_state_t state{};
  XXH3_128bits_reset(&state);
  for (std::string_view part : parts) {
    uint64_t length = part.size();
    XXH3_128bits_update(&state, &length, sizeof length);
    XXH3_128bits_update(&state, part.data(), part.size());
  }
  XXH128_hash_t hash = XXH3_128bits_digest(&state);
  char text[digest_length + 1];
  std::snprintf(text, sizeof text, "%016" PRIx64 "%016" PRIx64, hash.high64, hash.low64);
  return text;
}

std::string_view build_id() {
  std::string_view id;
  dl_iterate_phdr(read_own_build_id, &id);
  return id;
}

} // namespace kiln
