#include "common/service/service.h"

#include <dirent.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <unistd.h>

#include "common/channel.h"
#include "common/host_limits.h"

/* If memory runs out the kernel should pick this process, whose loss costs one retry. */
static void
volunteer_for_oom_kill(void)
{
	FILE *file = fopen("/proc/self/oom_score_adj", "w");
	if (file)
	{
		fputs("800", file);
		fclose(file);
	}
}

/* Not closefrom(), which glibc has only from 2.34. */
static void
close_files_from(int first)
{
	DIR *files = opendir("/proc/self/fd");

	if (!files)
		return;
	for (struct dirent *entry; (entry = readdir(files));)
	{
		int descriptor = atoi(entry->d_name);

		if (entry->d_name[0] != '.' && descriptor >= first && descriptor != dirfd(files))
			close(descriptor);
	}
	closedir(files);
}

void
confine_process(int first_closed_fd)
{
	close_files_from(first_closed_fd);
	volunteer_for_oom_kill();
	prctl(PR_SET_PDEATHSIG, SIGKILL);
	/* The limit alone does not stop a dump into a pipe. */
	prctl(PR_SET_DUMPABLE, 0);
	setrlimit(RLIMIT_CORE, &(struct rlimit){0, 0});
}

static void
parse_gpus(ServiceSettings *settings, char *list)
{
	if (strcmp(list, "all") == 0)
	{
		settings->gpu_count = -1;
		return;
	}
	for (char *gpu = strtok(list, ", "); gpu && settings->gpu_count < MAX_GPUS;
	     gpu = strtok(NULL, ", "))
		settings->gpus[settings->gpu_count++] = atoi(gpu);
}

ServiceSettings
service_start(int argc, char **argv)
{
	if (argc != 5)
	{
		fprintf(stderr, "%s is started by PostgreSQL, not by hand\n", argv[0]);
		exit(EXIT_FAILURE);
	}
	confine_process(HEARTBEAT_FD + 1);

	/* Each backend takes two descriptors. */
	struct rlimit files;
	getrlimit(RLIMIT_NOFILE, &files);
	files.rlim_cur = files.rlim_max;
	setrlimit(RLIMIT_NOFILE, &files);

	/* SIGPIPE ends a process whose worker died before the tie above was made. */
	if (write(HEARTBEAT_FD, &(ServiceEvent){0}, sizeof(ServiceEvent)) < 0)
		exit(EXIT_FAILURE);

	ServiceSettings settings = {0};
	int64_t gpu_mb = atoi(argv[2]);
	parse_gpus(&settings, argv[1]);
	settings.gpu_memory_limit = gpu_mb < 0 ? -1 : gpu_mb << 20;
	settings.cpu_memory_limit = cpu_memory_limit_bytes(atoi(argv[3]));
	settings.cpu_threads = atoi(argv[4]) > 0 ? atoi(argv[4]) : (int) host_limits().cores;
	return settings;
}
