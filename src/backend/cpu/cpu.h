// The CPU's back end. Its kernels are C that calls the headers of kernels/cpu.
#ifndef TEMPRA_BACKEND_CPU_CPU_H
#define TEMPRA_BACKEND_CPU_CPU_H

#include "emit/emitter.h"
#include "ir/rewrite.h"

// Requantises in floats, where the target can do so sooner and with the same result.
Module *use_float_lines(Module *module, const Target *target);

Module *simplify_for_cpu(const Module *module, const CompileOptions *options);
Module *fuse_attention(const Module *module, const CompileOptions *options);
Rule prepare_for_cpu;
Module *share_tied_tables(const Module *module);
// The words of --variant that force one of its forms. NULL past the last.
const char *form_variant(size_t index);
// True for a variant such as tiles:3, which bench/choices.py times. It may be NULL.
bool is_candidate(const char *variant);

// For a microcontroller this makes the plan tight, by all that follow. Otherwise it joins blocks.
void join_for_cpu(Plan *plan, const CompileOptions *options);
// Puts runs of kernels that treat the samples of a batch alike into a loop over those.
void loop_over_samples(Plan *plan);
// Has kernels take turns a few lines at a time, where that lowers the peak at little cost.
void take_turns(Plan *plan, const CompileOptions *options);
// Joins runs of kernels into blocks, where that saves more trips to memory than it costs.
void join_blocks(Plan *plan, const CompileOptions *options);

extern const Emitter c_emitter;

// steps.c: the hooks of that emitter for a run.
void start_cpu_run(Run *run);
void write_cpu_work(Run *run, const Step *step);
void write_cpu_fill(Run *run, const Step *step);
void write_cpu_check(Run *run, const Step *step);
const char *cpu_condition(Run *run, const Step *step);

#endif
