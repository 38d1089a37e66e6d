#pragma once

// What the commands for attention and for routines share in measuring and printing.

#include "values.h"

#include <kiln/kernel.h>

#include <ostream>

namespace kiln::cli {

/// To standard output if `path` is empty.
void write(const std::string &path, const std::string &text);
/// The stage that `options` ask for, or the names of all.
void write_stage(const std::vector<Stage> &stages, const CompileOptions &options);

/// Starts a line of `run`'s report, and shows the lines before it.
std::ostream &line(std::string_view label);
void print_invented(const Values &values);
/// The emulator's. With no `needed_flops`, they are not compared with anything.
void print_counters(double needed_flops);

/// The mean over 60 ms of launches, after 10 ms of them.
double seconds_per_launch(const Device &device, const std::function<void()> &launch);

} // namespace kiln::cli
