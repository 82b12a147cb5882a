/* The devices that the settings allow, and their memory budgets. */
#ifndef FACEVEC_ENGINE_CACHE_DEVICES_H
#define FACEVEC_ENGINE_CACHE_DEVICES_H

#include "engine/backend/backend.h"
#include "common/service/service.h"

#define MAX_DEVICES (MAX_GPUS + 1)

typedef struct DeviceList
{
	Device *items; /* the GPUs, then the CPU */
	size_t count;
	size_t gpus;
} DeviceList;

extern void devices_open(const ServiceSettings *settings);
extern void devices_close(void);
extern void devices_scrub(void);

extern Device *cpu_device(void);

/* GPUs are opened when first asked for, as a context costs a second and half a gigabyte. */
extern DeviceList devices_for(Placement placement);

/* Notes that something on the device has changed its size. */
extern void device_charge(Device *device, size_t old_bytes, size_t new_bytes);

/* NULL if the device has no more, or has failed. The caller minds the limit. */
extern void *device_allocate(Device *device, size_t bytes);
extern void device_release(Device *device, void *memory, size_t bytes);

/* Zeroing a gigabyte on the host takes as long as many searches, so it can be left for later. */
extern void device_release_later(Device *device, void *memory, size_t bytes);

/* Passes on the status of a back end's operation, and remembers a failure. */
extern Status device_outcome(Status status);

/* After a failure no device's contents can be trusted, so the process must end. */
extern bool devices_failed(void);

#endif
