/* Reads the limits of control groups from made-up file systems. */
#include <ftw.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#include "common/host_limits.h"

#define MACHINE ((HostLimits){1000000, 64})
#define V2_MOUNT "35 24 0:30 / /sys/fs/cgroup rw,nosuid shared:9 - cgroup2 cgroup2 rw,nsdelegate\n"
#define V1_MOUNTS(top)                                                                             \
	"30 24 0:25 / /sys/fs/cgroup ro - tmpfs tmpfs ro,mode=755\n"                                   \
	"31 30 0:26 " top " /sys/fs/cgroup/cpuset rw - cgroup cgroup rw,cpuset\n"                      \
	"32 30 0:27 " top " /sys/fs/cgroup/cpu,cpuacct rw - cgroup cgroup rw,cpu,cpuacct\n"            \
	"33 30 0:28 " top " /sys/fs/cgroup/memory rw master:4 - cgroup cgroup rw,memory\n"
#define V1_NO_LIMIT "9223372036854771712\n"

typedef struct Case
{
	const char *name;
	HostLimits expected;
	const char *groups;
	const char *mounts;
	const char *files[6][2]; /* under sys/fs/cgroup */
} Case;

static const Case cases[] = {
	{"no control groups", {1000000, 64}, "", "", {{0}}},
	{"version 2, unlimited",
     {1000000, 64},
     "0::/a\n",
     V2_MOUNT,
     {{"a/memory.max", "max\n"}, {"a/cpu.max", "max 100000\n"}}},
	{"version 2, in a container",
     {5000, 2},
     "0::/\n",
     V2_MOUNT,
     {{"memory.max", "5000\n"}, {"cpu.max", "150000 100000\n"}}},
	{"version 2, a service in a slice",
     {3000, 1},
     "0::/db.slice/postgresql@18-main.service\n",
     V2_MOUNT,
     {{"db.slice/memory.max", "3000\n"},
      {"db.slice/cpu.max", "800000 100000\n"},
      {"db.slice/postgresql@18-main.service/memory.max", "4000\n"},
      {"db.slice/postgresql@18-main.service/cpu.max", "50000 100000\n"},
      {"other.slice/memory.max", "1\n"}}},
	{"version 2, throttled first",
     {2000, 64},
     "0::/a:b\n",
     V2_MOUNT,
     {{"a:b/memory.max", "3000\n"}, {"a:b/memory.high", "2000\n"}}},
	{"version 1, a pod",
     {7000, 4},
     "5:memory:/pods/p/c\n4:cpu,cpuacct:/pods/q\n3:cpuset:/x\n0::/\n",
     V1_MOUNTS("/"),
     {{"memory/pods/p/c/memory.limit_in_bytes", V1_NO_LIMIT},
      {"memory/pods/p/memory.limit_in_bytes", "7000\n"},
      {"memory/pods/q/memory.limit_in_bytes", "1\n"},
      {"cpu,cpuacct/pods/q/cpu.cfs_quota_us", "-1\n"},
      {"cpu,cpuacct/pods/cpu.cfs_quota_us", "200000\n"},
      {"cpu,cpuacct/pods/cpu.cfs_period_us", "50000\n"}}},
	{"version 1, a service in a container",
     {6000, 3},
     "5:memory:/docker/1/db\n4:cpu,cpuacct:/docker/1\n",
     V1_MOUNTS("/docker/1"),
     {{"memory/memory.limit_in_bytes", "9000\n"},
      {"memory/db/memory.limit_in_bytes", "6000\n"},
      {"cpu,cpuacct/cpu.cfs_quota_us", "300000\n"},
      {"cpu,cpuacct/cpu.cfs_period_us", "100000\n"}}},
	{"version 1, another container's mount",
     {1000000, 64},
     "5:memory:/docker/12\n",
     V1_MOUNTS("/docker/1"),
     {{"memory/memory.limit_in_bytes", "9000\n"}}},
};

static void
write_file(const char *root, const char *folder, const char *name, const char *text)
{
	char path[PATH_MAX];

	snprintf(path, sizeof path, "%s/%s/%s", root, folder, name);
	for (char *slash = path + strlen(root); (slash = strchr(slash + 1, '/')); *slash = '/')
	{
		*slash = '\0';
		mkdir(path, S_IRWXU);
	}

	FILE *file = fopen(path, "w");
	if (!file || fputs(text, file) < 0 || fclose(file) != 0)
		abort();
}

static int
remove_entry(const char *path, const struct stat *status, int kind, struct FTW *place)
{
	(void) status, (void) kind, (void) place;
	return remove(path);
}

int
main(void)
{
	int failures = 0;

	for (const Case *test = cases; test < cases + sizeof cases / sizeof *cases; test++)
	{
		char root[] = "/tmp/facevec-limits.XXXXXX";

		if (!mkdtemp(root))
			abort();
		write_file(root, "proc/self", "cgroup", test->groups);
		write_file(root, "proc/self", "mountinfo", test->mounts);
		for (size_t f = 0; f < sizeof test->files / sizeof *test->files && test->files[f][0]; f++)
			write_file(root, "sys/fs/cgroup", test->files[f][0], test->files[f][1]);

		HostLimits found = cgroup_limits(root, MACHINE);

		nftw(root, remove_entry, 16, FTW_DEPTH | FTW_PHYS);
		if (found.memory != test->expected.memory || found.cores != test->expected.cores)
			failures +=
				printf("%s: %ld bytes, %ld cores\n", test->name, found.memory, found.cores) > 0;
	}
	return failures ? EXIT_FAILURE : EXIT_SUCCESS;
}
