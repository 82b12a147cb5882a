/* The facevec.* settings. */
#ifndef FACEVEC_SETTINGS_H
#define FACEVEC_SETTINGS_H

#include "common/engine_protocol.h"

typedef enum DeviceSetting
{
	DEVICE_AUTO,
	DEVICE_GPU,
	DEVICE_CPU,
	DEVICE_OFF,
} DeviceSetting;

extern int device_setting; /* a DeviceSetting */

/* The engine reads these when it starts. */
extern char *gpus_setting;
extern int gpu_memory_limit_mb; /* -1: a share of each card */
extern int cpu_memory_limit_mb; /* -1: a share of the host's memory */
extern int cpu_threads_setting; /* 0: one for each core */

extern char *prewarm_tables_setting;
extern bool filter_log_setting;

/* Where facevec.device wants work done; `off` counts as `auto`. */
extern Placement device_placement(void);

extern void define_settings(void);

#endif
