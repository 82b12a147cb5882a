#include "postgres.h"

#include <limits.h>

#include "utils/guc.h"

#include "settings.h"

#define MAX_CPU_THREADS 256

int device_setting = DEVICE_AUTO;
char *gpus_setting;
int gpu_memory_limit_mb = -1;
int cpu_memory_limit_mb = -1;
int cpu_threads_setting = 0;
char *prewarm_tables_setting;
bool filter_log_setting = true;

static const struct config_enum_entry device_names[] = {
	{"auto", DEVICE_AUTO, false}, {"gpu", DEVICE_GPU, false}, {"cpu", DEVICE_CPU, false},
	{"off", DEVICE_OFF, false},   {NULL, 0, false},
};

Placement
device_placement(void)
{
	return device_setting == DEVICE_GPU   ? PLACE_GPU
	       : device_setting == DEVICE_CPU ? PLACE_CPU
	                                      : PLACE_AUTO;
}

static bool
check_gpus(char **value, void **extra, GucSource source)
{
	if (strcmp(*value, "all") == 0 || strspn(*value, "0123456789, ") == strlen(*value))
		return true;
	GUC_check_errdetail("Give \"all\", or CUDA device numbers separated by commas.");
	return false;
}

void
define_settings(void)
{
	DefineCustomEnumVariable("facevec.device", "Where searches run.",
	                         "gpu and cpu use the engine at any table size and never fall back.",
	                         &device_setting, DEVICE_AUTO, device_names, PGC_USERSET, 0, NULL, NULL,
	                         NULL);
	DefineCustomStringVariable("facevec.gpus", "CUDA devices that hold caches.",
	                           "A number that is repeated makes several logical devices of a card.",
	                           &gpus_setting, "all", PGC_SIGHUP, 0, check_gpus, NULL, NULL);
	DefineCustomIntVariable("facevec.gpu_memory_limit", "Memory for caches on each GPU.",
	                        "-1 means three quarters of the card.", &gpu_memory_limit_mb, -1, -1,
	                        INT_MAX, PGC_SIGHUP, GUC_UNIT_MB, NULL, NULL, NULL);
	DefineCustomIntVariable("facevec.cpu_memory_limit", "Host memory for the engine.",
	                        "-1 means a quarter of the host's or the control group's.",
	                        &cpu_memory_limit_mb, -1, -1, INT_MAX, PGC_SIGHUP, GUC_UNIT_MB, NULL,
	                        NULL, NULL);
	DefineCustomIntVariable("facevec.cpu_threads", "Threads that the engine computes on.",
	                        "0 means one for each usable core.", &cpu_threads_setting, 0, 0,
	                        MAX_CPU_THREADS, PGC_SIGHUP, 0, NULL, NULL, NULL);
	DefineCustomStringVariable(
		"facevec.prewarm_tables", "Tables to cache when the server starts.",
		"A list of database.schema.table[.column]. Needs facevec in shared_preload_libraries.",
		&prewarm_tables_setting, "", PGC_SIGHUP, GUC_LIST_INPUT | GUC_SUPERUSER_ONLY, NULL, NULL,
		NULL);
	DefineCustomBoolVariable("facevec.filter_log", "Keeps faces out of the server's log.",
	                         "Turn it off where an audit trail must hold every statement whole.",
	                         &filter_log_setting, true, PGC_SUSET, 0, NULL, NULL, NULL);
	MarkGUCPrefixReserved("facevec");
}
