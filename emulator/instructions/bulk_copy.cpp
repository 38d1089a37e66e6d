// A bulk copy is checked and recorded when it is issued, and its data moves when it lands.

#include "emulator/instructions/bulk_copy.h"

#include "emulator/instructions/reduction.h"
#include "emulator/machine/cluster.h"
#include "emulator/machine/ordering.h"
#include "emulator/machine/tensor_map.h"

#include <algorithm>
#include <cstring>

namespace kiln::emulator {
namespace {

using Kind = Access::Kind;
using types::u32;

constexpr uint32_t chunk_bytes = SharedMemory::chunk_bytes;

Type type_of(DType dtype) {
  switch (dtype) {
  case DType::f16:
    return types::f16;
  case DType::bf16:
    return types::bf16;
  case DType::f32:
    return types::f32;
  default:
    return types::s32.with_bits(8 * size_of(dtype));
  }
}

/// One lane's copy.
struct Transfer {
  std::vector<Chunk> chunks;
  Type element;
};

/// The global side of the instruction: a box of a tensor, or an address and a size.
class GlobalSide {
public:
  /// `next` is the operand after the two addresses. A flat copy has its size there.
  GlobalSide(Decoder &d, size_t index, size_t &next, bool reduces) {
    if (!d.accept("tensor")) {
      address_ = d.address(index, Space::global);
      size_ = d.source(next++, u32);
      element_ = reduces ? d.type() : types::b32;
      return;
    }
    d.ignore({"tile"});
    const auto rank = d.one_of<size_t>({{"1d", 1}, {"2d", 2}, {"3d", 3}, {"4d", 4}, {"5d", 5}});
    address_ = d.address(index, Space::generic);
    const std::vector<ptx::Term> &items = d.term(index).items;
    d.require(items.size() == 2 && items[1].items.size() == rank);
    for (const ptx::Term &coordinate : items[1].items)
      corner_.push_back(d.source(coordinate, types::s32));
  }

  Transfer resolve(Warp &warp, int lane, uint32_t shared_offset, bool stores) const {
    const uint64_t address = address_.read(warp.registers)[lane];
    if (corner_.empty())
      return flat(address, shared_offset, warp.registers[size_.slot][lane]);

    const runtime::TensorMapSpec spec = read_map(warp, lane, address);
    if (std::cmp_not_equal(spec.rank, corner_.size()))
      throw Fault("invalid copy", corner_.size(), " coordinates for a map of rank ", spec.rank);
    Coordinates corner{};
    for (size_t i = 0; i < corner_.size(); ++i)
      corner[i] = static_cast<int32_t>(warp.registers[corner_[i].slot][lane]);
    if (stores && std::ranges::min(corner) < 0)
      throw Fault("invalid copy", "a tensor store cannot start at ", std::ranges::min(corner));
    return {.chunks = chunks_of_box(spec, corner, shared_offset), .element = type_of(spec.dtype)};
  }

private:
  Transfer flat(uint64_t address, uint32_t shared_offset, uint32_t size) const {
    require_aligned(address, chunk_bytes, "the copy's global address");
    require_aligned(shared_offset, chunk_bytes, "the copy's shared address");
    require_aligned(size, chunk_bytes, "the copy's size");
    if (size > shared_offset_mask)
      throw Fault("out-of-bounds access", "a copy of ", size, " bytes fits no shared memory");
    Transfer transfer{.element = element_};
    for (uint32_t i = 0; i < size; i += chunk_bytes)
      transfer.chunks.push_back({.shared_offset = shared_offset + i,
                                 .valid_bytes = chunk_bytes,
                                 .global_address = address + i});
    return transfer;
  }

  runtime::TensorMapSpec read_map(Warp &warp, int lane, uint64_t address) const {
    require_aligned(address, alignof(runtime::TensorMap), "the tensor map's address");
    const Space space = address_.space == Space::generic ? space_of(address) : address_.space;
    if (space != Space::parameter && space != Space::global)
      throw Fault("invalid copy", "a tensor map must be in parameter, constant or global memory");
    runtime::TensorMap map;
    for (size_t i = 0; i < map.bytes.size(); i += chunk_bytes)
      std::memcpy(&map.bytes[i],
                  touch(warp, lane, address_.space, address + i, chunk_bytes, Kind::read),
                  chunk_bytes);
    return decode_tensor_map(map);
  }

  Address address_;
  std::vector<Operand> corner_;
  Operand size_;
  Type element_;
};

/// Checks and counts the global side, and returns where each chunk's valid bytes are.
std::vector<std::byte *> reach_global(Warp &warp, const std::vector<Chunk> &chunks, Kind kind) {
  std::vector<std::byte *> pointers(chunks.size());
  for (size_t i = 0; i < chunks.size(); ++i)
    if (chunks[i].valid_bytes != 0)
      pointers[i] =
          warp.cluster.meter.global.touch(chunks[i].global_address, chunks[i].valid_bytes, kind);
  return pointers;
}

/// A copy releases none of its thread's accesses, but it may be all that shows which of the warp's
/// waits are over. Where it signals another block, the same goes for the phases that they saw.
Clock passed_on(const Warp &warp, const Clock &issuer, const Block &signalled) {
  Clock clock;
  const auto pass = [&](Agent agent) { clock.advance(agent, {.seen = issuer[agent].seen}); };
  pass(warp.waits_agent);
  if (&signalled != &warp.block)
    for (const auto &[offset, mbarrier] : warp.block.mbarriers)
      pass(mbarrier.agent());
  return clock;
}

void issue_load(Warp &warp, const Clock &issuer, Block &destination, SharedLocation signal,
                std::vector<Chunk> chunks, std::vector<std::byte *> sources) {
  SharedMemory &shared = destination.shared;
  Mbarrier &mbarrier = mbarrier_at(signal);
  mbarrier.begin_copy(issuer, warp.site());
  const Access access{.kind = Kind::write,
                      .async_proxy = true,
                      .first = mbarrier.agent(),
                      .time = Access::in_flight,
                      .site = warp.site()};
  for (const Chunk &chunk : chunks)
    poison({shared.touch(chunk.shared_offset, chunk_bytes, access, issuer), chunk_bytes});

  // The read of global memory is recorded last, once its phase is known. A write in the meantime is
  // unknown to the issuer, and so is still found.
  auto land = [&warp, &shared, signal, access, issuer, chunks = std::move(chunks),
               sources = std::move(sources), clock = passed_on(warp, issuer, signal.block)] {
    Mbarrier &mbarrier = mbarrier_at(signal);
    Access read = access;
    read.kind = Kind::read;
    read.time = mbarrier.phase() + 1;
    for (size_t i = 0; i < chunks.size(); ++i) {
      record_global_copy(warp, chunks[i].global_address, chunks[i].valid_bytes, read, issuer);
      std::byte *to = shared.land(chunks[i].shared_offset, read.time);
      std::fill_n(to, chunk_bytes, std::byte{0});
      std::copy_n(sources[i], chunks[i].valid_bytes, to);
    }
    mbarrier.finish_copy(static_cast<uint32_t>(chunks.size()) * chunk_bytes, clock);
  };
  warp.cluster.defer({.land = std::move(land), .site = warp.site()});
}

Action bulk_load(Decoder &d, Space space) {
  d.expect({"mbarrier::complete_tx::bytes"});
  // In a pair, the mbarrier may be in the destination's peer: ranks may differ in this bit.
  const uint32_t peer_bit =
      d.accept_one_of<uint32_t>({{"cta_group::1", 0}, {"cta_group::2", 1}}).value_or(0);
  size_t next = 2;
  const Address destination = d.address(0, space);
  const GlobalSide global(d, 1, next, false);
  const Address signal = d.address(next++, space);
  const auto multicast = d.accept("multicast::cluster")
                             ? std::optional(d.source(next, u32.with_bits(16)))
                             : std::nullopt;
  return [=](Warp &warp, Lanes active) {
    for (const int lane : Each(active)) {
      const SharedLocation to = locate_shared(warp, space, destination.read(warp.registers)[lane]);
      const SharedLocation mbarrier = locate_shared(warp, space, signal.read(warp.registers)[lane]);
      if ((mbarrier.block.rank | peer_bit) != (to.block.rank | peer_bit))
        throw Fault("invalid copy", "the mbarrier is in another ", peer_bit != 0 ? "pair" : "block",
                    " than the destination");
      const std::vector<Chunk> chunks = global.resolve(warp, lane, to.offset, false).chunks;
      const std::vector<std::byte *> sources = reach_global(warp, chunks, Kind::read);
      const Clock issuer = warp.clock.release(only(lane));
      const uint64_t ranks =
          multicast ? warp.registers.read(*multicast)[lane] : 1U << to.block.rank;
      for (const uint32_t rank : Each(static_cast<uint32_t>(ranks))) {
        Block &signalled =
            warp.cluster.block((rank & ~peer_bit) | (mbarrier.block.rank & peer_bit));
        issue_load(warp, issuer, warp.cluster.block(rank),
                   {.block = signalled, .offset = mbarrier.offset}, chunks, sources);
      }
    }
  };
}

using ChunkData = std::array<std::byte, chunk_bytes>;

void reduce_chunk(std::byte *target, const ChunkData &data, uint32_t bytes, Reduction reduction,
                  Type element) {
  for (uint32_t i = 0; i < bytes; i += element.bytes()) {
    uint64_t value = 0;
    std::memcpy(&value, &data[i], element.bytes());
    reduce_into(target + i, reduction, element, element.extend(value));
  }
}

void issue_store(Warp &warp, int lane, Transfer transfer, std::optional<Reduction> reduction) {
  CopyQueue &queue = warp.bulk_stores();
  const Clock issuer = warp.clock.release(only(lane));
  const Access access{.kind = Kind::read,
                      .async_proxy = true,
                      .first = queue.first_lane(),
                      .lanes = only(lane),
                      .time = queue.issue(only(lane), warp.site()),
                      .site = warp.site()};
  // An H100 clips a store by whole chunks, so it writes past a row that ends inside one.
  for (Chunk &chunk : transfer.chunks)
    chunk.valid_bytes = chunk.valid_bytes == 0 ? 0 : chunk_bytes;
  // Reading at once is safe: whoever overwrites the source before the wait is caught racing.
  std::vector<ChunkData> data(transfer.chunks.size());
  for (size_t i = 0; i < data.size(); ++i)
    std::copy_n(
        warp.block.shared.touch(transfer.chunks[i].shared_offset, chunk_bytes, access, issuer),
        chunk_bytes, data[i].begin());

  if (!warp.bulk_writers.contains(lane))
    warp.bulk_writers[lane] = warp.cluster.new_agents(1);
  const Access write{.kind = reduction ? Kind::atomic : Kind::write,
                     .async_proxy = true,
                     .first = warp.bulk_writers[lane],
                     .time = access.time,
                     .site = warp.site()};
  std::vector<std::byte *> targets = reach_global(warp, transfer.chunks, write.kind);
  for (const Chunk &chunk : transfer.chunks)
    record_global_copy(warp, chunk.global_address, chunk.valid_bytes, write, issuer);

  auto land = [reduction, transfer = std::move(transfer), data = std::move(data),
               targets = std::move(targets)] {
    for (size_t i = 0; i < data.size(); ++i) {
      const uint32_t bytes = transfer.chunks[i].valid_bytes;
      if (reduction)
        reduce_chunk(targets[i], data[i], bytes, *reduction, transfer.element);
      else
        std::copy_n(data[i].begin(), bytes, targets[i]);
    }
  };
  warp.cluster.defer({.land = std::move(land),
                      .site = warp.site(),
                      .queue = &queue,
                      .lanes = only(lane),
                      .time = access.time});
}

Action bulk_store(Decoder &d) {
  d.expect({"bulk_group"});
  const auto reduction =
      d.accept("reduce") ? std::optional(decode_reduction(d, Space::global)) : std::nullopt;
  size_t next = 2;
  const GlobalSide global(d, 0, next, reduction.has_value());
  const Address source = d.address(1, Space::shared);
  return [=](Warp &warp, Lanes active) {
    for (const int lane : Each(active)) {
      const uint64_t address = source.read(warp.registers)[lane];
      const uint32_t offset = locate_shared(warp, Space::shared, address).offset;
      issue_store(warp, lane, global.resolve(warp, lane, offset, true), reduction);
    }
  };
}

} // namespace

Action bulk_copy(Decoder &d) {
  if (d.accept("L2::cache_hint"))
    d.source(d.operand_count() - 1, types::b64);
  if (d.accept("prefetch")) {
    d.expect({"L2", "global"});
    size_t next = 1;
    const GlobalSide only_a_hint(d, 0, next, false);
    return nullptr;
  }
  const Space to = d.space();
  const Space from = d.space();
  if (to == Space::global && from == Space::shared)
    return bulk_store(d);
  d.require(from == Space::global && (to == Space::shared || to == Space::shared_cluster));
  return bulk_load(d, to);
}

} // namespace kiln::emulator
