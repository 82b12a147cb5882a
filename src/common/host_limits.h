/* The memory and the cores that this process may use. Uses no server header. */
#ifndef FACEVEC_COMMON_HOST_LIMITS_H
#define FACEVEC_COMMON_HOST_LIMITS_H

#include <stdint.h>

/* One part in so many: shared buffers usually take as much, and the page cache needs the rest. */
#define DEFAULT_MEMORY_SHARE 4

typedef struct HostLimits
{
	int64_t memory; /* bytes */
	int64_t cores;
} HostLimits;

/* The machine's, or those of this process's control groups where they are lower. */
extern HostLimits host_limits(void);

/* Lowers the limits to those of the control groups that the file system at `root` shows. */
extern HostLimits cgroup_limits(const char *root, HostLimits limits);

/* What facevec.cpu_memory_limit means here. */
static inline int64_t
cpu_memory_limit_bytes(int64_t setting_mb)
{
	return setting_mb < 0 ? host_limits().memory / DEFAULT_MEMORY_SHARE : setting_mb << 20;
}

#endif
