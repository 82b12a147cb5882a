/* A search on the CPU's threads. */
#ifndef FACEVEC_ENGINE_CPU_SCAN_H
#define FACEVEC_ENGINE_CPU_SCAN_H

#include "engine/pass/backend.h"

extern void cpu_scan(const Search *search);

#endif
