#include "engine/cache/devices.h"

#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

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
}

static void
open_gpus(void)
{
	devices.gpus_opened = true;
#ifdef HAVE_CUDA
	const ServiceSettings *settings = &devices.settings;
	int count = settings->gpu_count < 0 ? MIN(cuda_device_count(), MAX_GPUS) : settings->gpu_count;

	for (int i = count - 1; i >= 0; i--)
	{
		Device *gpu = cpu_device() - devices.gpus - 1;
		if (!cuda_open(settings->gpu_count < 0 ? i : settings->gpus[i], gpu))
			continue;
		gpu->info.limit_bytes = settings->gpu_memory_limit < 0
		                            ? gpu->info.limit_bytes / 4 * 3
		                            : (uint64_t) settings->gpu_memory_limit;
		devices.gpus++;
	}
#endif
}

DeviceList
devices_for(Placement placement)
{
	if (placement == PLACE_CPU)
		return (DeviceList){cpu_device(), 1, 0};
	if (!devices.gpus_opened)
		open_gpus();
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
		device->backend->close(device->context);
}

bool
device_has_room(const Device *device, size_t bytes)
{
	return device->info.used_bytes + bytes <= device->info.limit_bytes;
}

void *
device_allocate(Device *device, size_t bytes)
{
	if (!device_has_room(device, bytes) || fault_is_due())
		return NULL;

	void *memory = device->backend->allocate(device->context, bytes);
	device->info.used_bytes += memory ? bytes : 0;
	return memory;
}

void
device_release(Device *device, void *memory, size_t bytes)
{
	device->backend->release(device->context, memory, bytes);
	device->info.used_bytes -= bytes;
}

Status
device_outcome(Status status)
{
	if (fault_is_due())
	{
		fputs("facevec-engine: device error injected by FACEVEC_FAULTS\n", stderr);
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
