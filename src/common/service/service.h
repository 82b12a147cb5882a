/* Start-up that every service executable shares. Uses no server header. */
#ifndef FACEVEC_COMMON_SERVICE_SERVICE_H
#define FACEVEC_COMMON_SERVICE_SERVICE_H

#include <stdint.h>

#define MAX_GPUS 16

/* The facevec.* settings, as the worker passes them on the command line. */
typedef struct ServiceSettings
{
	int gpus[MAX_GPUS];       /* CUDA device numbers */
	int gpu_count;            /* -1: every device */
	int64_t gpu_memory_limit; /* bytes; -1: the default share */
	int64_t cpu_memory_limit; /* bytes */
	int cpu_threads;
} ServiceSettings;

/*
 * Closes the descriptors from this one on, ties the process's life to its parent's, forbids core
 * dumps and volunteers it for the OOM killer.
 */
extern void confine_process(int first_closed_fd);

/* Confines the process and reads the settings. */
extern ServiceSettings service_start(int argc, char **argv);

#endif
