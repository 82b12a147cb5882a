/*
 * A limit on any ancestor binds too, as a systemd slice's or a pod's does, so each hierarchy is
 * walked from the process's own group up to its mount point.
 */
#ifndef _GNU_SOURCE
#define _GNU_SOURCE
#endif

#include "common/host_limits.h"

#include <limits.h>
#include <sched.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

/* Holds a line of /proc/self/mountinfo for a control group. */
#define LINE_BYTES 4096

typedef struct Mount
{
	char top[LINE_BYTES]; /* the group that is mounted: in a container, not the hierarchy's root */
	char point[LINE_BYTES];
	char type[LINE_BYTES];
	char options[LINE_BYTES];
} Mount;

static FILE *
open_under(const char *folder, const char *name)
{
	char path[PATH_MAX];
	return snprintf(path, sizeof path, "%s/%s", folder, name) < PATH_MAX ? fopen(path, "re") : NULL;
}

/* The file's first or second number. "No limit" is a missing file, "max" or -1: all give 0. */
static int64_t
read_number(const char *folder, const char *name, bool second)
{
	FILE *file = open_under(folder, name);
	char text[64], *rest;
	int64_t number = 0;

	if (file && fgets(text, sizeof text, file))
	{
		number = strtoll(text, &rest, 10);
		number = second ? strtoll(rest, NULL, 10) : number;
	}
	if (file)
		fclose(file);
	return number > 0 ? number : 0;
}

static void
lower(int64_t *limit, int64_t other)
{
	if (other > 0 && other < *limit)
		*limit = other;
}

/* Rounded up: half a core is still one thread. */
static int64_t
cores_in(int64_t quota, int64_t period)
{
	return period > 0 ? (quota + period - 1) / period : 0;
}

static void
apply_group(HostLimits *limits, const char *folder)
{
	lower(&limits->memory, read_number(folder, "memory.max", false));
	lower(&limits->memory, read_number(folder, "memory.high", false));
	lower(&limits->memory, read_number(folder, "memory.limit_in_bytes", false));
	lower(&limits->cores,
	      cores_in(read_number(folder, "cpu.max", false), read_number(folder, "cpu.max", true)));
	lower(&limits->cores, cores_in(read_number(folder, "cpu.cfs_quota_us", false),
	                               read_number(folder, "cpu.cfs_period_us", false)));
}

/* `controllers` is empty for version 2, and else ends the mount's options or stands within them. */
static bool
serves(const Mount *mount, const char *controllers)
{
	size_t length = strlen(controllers);

	if (length == 0)
		return strcmp(mount->type, "cgroup2") == 0;
	for (const char *at = mount->options; (at = strchr(at, ',')); at++)
		if (strncmp(at + 1, controllers, length) == 0 && (at[1 + length] == ',' || !at[1 + length]))
			return strcmp(mount->type, "cgroup") == 0;
	return false;
}

static void
apply_ancestors(HostLimits *limits, const char *root, const Mount *mount, const char *group)
{
	size_t hidden = strcmp(mount->top, "/") == 0 ? 0 : strlen(mount->top);
	size_t top_length = strlen(root) + strlen(mount->point);
	char folder[PATH_MAX];

	if (strncmp(group, mount->top, hidden) != 0 || (group[hidden] && group[hidden] != '/') ||
	    snprintf(folder, sizeof folder, "%s%s%s/", root, mount->point, group + hidden) >= PATH_MAX)
		return;
	for (char *slash; (slash = strrchr(folder + top_length, '/'));)
	{
		*slash = '\0';
		apply_group(limits, folder);
	}
}

static void
apply_hierarchy(HostLimits *limits, const char *root, const char *controllers, const char *group)
{
	FILE *mounts = open_under(root, "proc/self/mountinfo");
	char line[LINE_BYTES];
	Mount mount;

	if (!mounts)
		return;
	while (fgets(line, sizeof line, mounts))
	{
		const char *tail = strstr(line, " - ");

		if (tail && sscanf(line, "%*s %*s %*s %s %s", mount.top, mount.point) == 2 &&
		    sscanf(tail, " - %s %*s %s", mount.type, mount.options) == 2 &&
		    serves(&mount, controllers))
			apply_ancestors(limits, root, &mount, group);
	}
	fclose(mounts);
}

HostLimits
cgroup_limits(const char *root, HostLimits limits)
{
	FILE *groups = open_under(root, "proc/self/cgroup");
	char line[LINE_BYTES];

	if (!groups)
		return limits;
	/* Each line is "number:controllers:group". */
	while (fgets(line, sizeof line, groups))
	{
		char *rest = line;
		(void) strsep(&rest, ":");
		const char *controllers = strsep(&rest, ":");

		if (rest)
			apply_hierarchy(&limits, root, controllers, strsep(&rest, "\n"));
	}
	fclose(groups);
	return limits;
}

HostLimits
host_limits(void)
{
	cpu_set_t cores;
	HostLimits machine = {
		.memory = (int64_t) sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE),
		.cores = sched_getaffinity(0, sizeof cores, &cores) == 0 ? CPU_COUNT(&cores)
	                                                             : sysconf(_SC_NPROCESSORS_ONLN),
	};

	return cgroup_limits("", machine);
}
