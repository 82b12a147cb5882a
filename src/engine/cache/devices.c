#include "engine/cache/devices.h"

#include <assert.h>
#include <inttypes.h>
#include <stdlib.h>
#include <unistd.h>

#include "engine/base/background.h"
#include "engine/base/events.h"
#include "engine/base/pool.h"
#include "engine/base/working.h"

static struct
{
	ServiceSettings settings;
	Device all[MAX_DEVICES]; /* the CPU is last, and the GPUs stand right before it */
	size_t gpus;
	bool gpus_opened;
	bool failed;
	long fault_period;
} devices;

/* For tests: with FACEVEC_FAULTS=N, about one device operation in N fails. */
static bool
fault_is_due(void)
{
	return devices.fault_period > 0 && random() % devices.fault_period == 0;
}

Device *
cpu_device(void)
{
	return &devices.all[MAX_GPUS];
}

void
devices_open(const ServiceSettings *settings)
{
	const char *faults = getenv("FACEVEC_FAULTS");

	memset(&devices, 0, sizeof devices);
	devices.settings = *settings;
	devices.fault_period = faults ? strtol(faults, NULL, 10) : 0;
	srandom(getpid());
	pool_start(settings->cpu_threads);
	*cpu_device() = cpu_open();
	cpu_device()->info.limit_bytes = settings->cpu_memory_limit;
	working_allow(settings->cpu_memory_limit);
	log_line("using the %s, with %d threads and up to %" PRId64 " MB", cpu_device()->info.name,
	         pool_threads(), settings->cpu_memory_limit >> 20);
}

#ifdef HAVE_CUDA
static void
open_gpus(void)
{
	const ServiceSettings *settings = &devices.settings;
	int present = settings->gpu_count != 0 ? cuda_device_count() : 0;
	int count =
		settings->gpu_count < 0 || present == 0 ? MIN(present, MAX_GPUS) : settings->gpu_count;

	if (settings->gpu_count == 0)
		log_line("no GPU is used: facevec.gpus names none");
	for (int i = count - 1; i >= 0; i--)
	{
		Device *gpu = cpu_device() - devices.gpus - 1;
		int number = settings->gpu_count < 0 ? i : settings->gpus[i];

		if (!cuda_open(number, gpu))
			continue;
		/* The default leaves a quarter for the searches' buffers and for other programs. */
		gpu->info.limit_bytes = settings->gpu_memory_limit < 0
		                            ? gpu->info.limit_bytes / 4 * 3
		                            : (uint64_t) settings->gpu_memory_limit;
		devices.gpus++;
		log_line("using GPU %d, %s, with up to %" PRIu64 " MB", number, gpu->info.name,
		         gpu->info.limit_bytes >> 20);
	}
}
#else
static void
open_gpus(void)
{
	log_line("no GPU is used: facevec was built without CUDA");
}
#endif

DeviceList
devices_for(Placement placement)
{
	if (placement == PLACE_CPU)
		return (DeviceList){cpu_device(), 1, 0};
	if (!devices.gpus_opened)
		open_gpus();
	devices.gpus_opened = true;
	return (DeviceList){cpu_device() - devices.gpus, devices.gpus + (placement == PLACE_AUTO),
	                    devices.gpus};
}

void
devices_scrub(void)
{
	for (Device *device = cpu_device() - devices.gpus; device <= cpu_device(); device++)
		device->backend->scrub(device->context);
}

void
devices_close(void)
{
	for (Device *device = cpu_device() - devices.gpus; device <= cpu_device(); device++)
	{
		assert(device->info.used_bytes == 0);
		device->backend->close(device->context);
	}
}

void
device_charge(Device *device, size_t old_bytes, size_t new_bytes)
{
	DeviceInfo *info = &device->info;

	assert(info->used_bytes >= old_bytes);
	info->used_bytes += new_bytes - old_bytes;
	if (device == cpu_device())
		working_allow(info->limit_bytes - MIN(info->used_bytes, info->limit_bytes));
}

void *
device_allocate(Device *device, size_t bytes)
{
	void *memory = NULL;

	if (devices.failed || fault_is_due())
		return NULL;

	Status status = device->backend->allocate(device->context, bytes, &memory);
	devices.failed |= status == STATUS_FAILED;
	if (status != STATUS_SUCCESS)
		return NULL;
	device_charge(device, 0, bytes);
	return memory;
}

void
device_release(Device *device, void *memory, size_t bytes)
{
	device->backend->release(device->context, memory, bytes);
	device_charge(device, bytes, 0);
}

typedef struct Release
{
	Errand errand;
	void *memory;
	size_t bytes;
} Release;

static void
run_release(Errand *errand)
{
	const Release *release = (Release *) errand;
	cpu_device()->backend->release(cpu_device()->context, release->memory, release->bytes);
}

static void
finish_release(Errand *errand)
{
	free(errand);
}

void
device_release_later(Device *device, void *memory, size_t bytes)
{
	if (device != cpu_device())
	{
		device_release(device, memory, bytes);
		return;
	}

	Release *release = allocate_zeroed(1, sizeof(Release));
	*release = (Release){{.run = run_release, .finish = finish_release}, memory, bytes};
	background_add(&release->errand);
	device_charge(device, bytes, 0);
}

Status
device_outcome(Status status)
{
	if (fault_is_due())
	{
		log_line("device error injected by FACEVEC_FAULTS");
		status = STATUS_FAILED;
	}
	devices.failed |= status == STATUS_FAILED;
	return status;
}

bool
devices_failed(void)
{
	return devices.failed;
}
