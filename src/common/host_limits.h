/* What facevec.cpu_memory_limit means on this host. Uses no server header. */
#ifndef FACEVEC_COMMON_HOST_LIMITS_H
#define FACEVEC_COMMON_HOST_LIMITS_H

#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#define DEFAULT_MEMORY_SHARE 4 /* one part in this many */

typedef struct HostLimits
{
	int64_t memory; /* bytes */
	int64_t cores;
} HostLimits;

/* The machine's, or those of this process's control groups where they are lower. */
extern HostLimits host_limits(void);

/* Lowers the limits to those of the control groups that the file system at `root` shows. */
extern HostLimits cgroup_limits(const char *root, HostLimits limits);

/* The machine's memory, or the container's limit where that is lower. */
static inline int64_t
host_memory(void)
{
	int64_t bytes = (int64_t) sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE);
	FILE *file = fopen("/sys/fs/cgroup/memory.max", "r");
	if (file)
	{
		char text[32];
		int64_t limit = fgets(text, sizeof text, file) ? strtoll(text, NULL, 10) : 0;
		bytes = limit > 0 && limit < bytes ? limit : bytes;
		fclose(file);
	}
	return bytes;
}

static inline int64_t
cpu_memory_limit_bytes(int64_t setting_mb)
{
	return setting_mb < 0 ? host_memory() / DEFAULT_MEMORY_SHARE : setting_mb << 20;
}

#endif
