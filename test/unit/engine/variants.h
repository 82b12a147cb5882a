/* Runs a test's cases on every kind of kernel. */
#ifndef FACEVEC_TEST_VARIANTS_H
#define FACEVEC_TEST_VARIANTS_H

#include <stdbool.h>

#include "common/cache_key.h"

/* `large_ones` is true once: for the cases that do not depend on the kernels or the device count.
 */
typedef void (*RunCases)(int gpus, uint64_t first_seed, uint64_t cases, bool large_ones);

/*
 * A main() for the arguments [cpu|gpu [CASES]]. Sets the placement, and runs the cases on one, two
 * and four logical GPUs, or with each set of kernels that the processor supports.
 */
extern int run_on_each_device(int argc, char **argv, uint64_t cases, Placement *placement,
                              RunCases run_cases);

#endif
