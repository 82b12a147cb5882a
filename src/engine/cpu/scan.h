/* A search on the CPU's threads. */
#ifndef FACEVEC_ENGINE_CPU_SCAN_H
#define FACEVEC_ENGINE_CPU_SCAN_H

#include "engine/backend/backend.h"

extern void cpu_scan(const ShardSearch *search);

#endif
