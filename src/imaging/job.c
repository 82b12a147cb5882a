#include "imaging/job.h"

#include <assert.h>
#include <dlfcn.h>
#include <limits.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define MAX_BLOCKS 16 /* subspace iteration on the GPU holds ten at once */
#define GPU_BACK_END_SUFFIX "-cuda.so"
/* Senders call at least every second, and after each photo that takes longer. */
#define LONGEST_SILENCE_SECONDS 30

typedef struct ImagingDevice
{
	const Algebra *algebra;
	const char *limit_name;
	size_t limit;
	size_t used;
} ImagingDevice;

typedef struct Block
{
	ImagingDevice *device;
	void *memory;
	size_t bytes;
} Block;

const Algebra *algebra;

static const JobCalls calls = {job_take, job_give_back, job_fail};
static const char *program_path;
static ServiceSettings settings;
static ImagingDevice cpu = {.limit_name = "facevec.cpu_memory_limit"};
static ImagingDevice gpu = {.limit_name = "facevec.gpu_memory_limit"};

static struct
{
	ImagingClient *owner;
	ImagingClient *asking; /* whose request has no reply yet */
	ImagingDevice *device;
	Block blocks[MAX_BLOCKS];
	double seconds[STAGE_COUNT];
	double charged_until;
	jmp_buf failure;
	Status status;
	char reason[256];
} job;

void
jobs_init(const char *program, ServiceSettings service_settings)
{
	program_path = program;
	settings = service_settings;
	cpu.algebra = open_cpu_algebra(&calls, settings.cpu_threads);
	cpu.limit = settings.cpu_memory_limit;
}

/* Loaded on first use, so that a host without cuBLAS or cuSOLVER still trains on its CPU. */
static const char *
why_no_gpu(void)
{
	const char *reason = NULL;
	char path[PATH_MAX];

	if (gpu.algebra)
		return NULL;
	if (settings.gpu_count == 0)
		return "facevec.gpus names no device";
	snprintf(path, sizeof path, "%s" GPU_BACK_END_SUFFIX, program_path);

	void *library = dlopen(path, RTLD_NOW);
	OpenGpuAlgebra *open = library ? (OpenGpuAlgebra *) dlsym(library, OPEN_GPU_ALGEBRA) : NULL;

	if (!open)
		return dlerror();
	gpu.algebra = open(&calls, settings.gpu_count < 0 ? 0 : settings.gpus[0], &reason);
	if (!gpu.algebra)
		return reason;
	gpu.limit = settings.gpu_memory_limit < 0 ? gpu.algebra->default_memory_limit()
	                                          : (size_t) settings.gpu_memory_limit;
	return NULL;
}

void
job_place(Placement placement)
{
	const char *no_gpu = placement == PLACE_CPU ? "" : why_no_gpu();

	if (no_gpu && placement == PLACE_GPU)
		job_fail(STATUS_NO_DEVICE, "%s", no_gpu);
	job.device = no_gpu ? &cpu : &gpu;
	job.charged_until = now();
	algebra = job.device->algebra;
}

void
job_fail(Status status, const char *format, ...)
{
	va_list arguments;

	va_start(arguments, format);
	/* NOLINTNEXTLINE(clang-analyzer-valist.Uninitialized): misreported in a run on many files */
	vsnprintf(job.reason, sizeof job.reason, format, arguments);
	va_end(arguments);
	job.status = status;
	longjmp(job.failure, 1);
}

static Block *
find_block(const void *memory)
{
	for (Block *block = job.blocks; block < job.blocks + MAX_BLOCKS; block++)
		if (block->memory == memory)
			return block;
	abort();
}

static void *
take_from(ImagingDevice *device, size_t bytes)
{
	assert(bytes > 0 && device->used <= device->limit);

	Block *block = find_block(NULL);
	size_t needed_mb = ((device->used + bytes) >> 20) + 1;

	if (bytes > device->limit - device->used)
		job_fail(STATUS_NO_MEMORY, "at least %zu MB are needed, and %s allows %zu MB", needed_mb,
		         device->limit_name, device->limit >> 20);
	*block = (Block){device, device->algebra->allocate(bytes), bytes};
	if (!block->memory)
		job_fail(STATUS_NO_MEMORY, "at least %zu MB are needed, and less is free", needed_mb);
	device->used += bytes;
	return block->memory;
}

void *
job_take(size_t bytes)
{
	return take_from(job.device, bytes);
}

Matrix
job_take_matrix(int rows, int columns)
{
	return (Matrix){job_take(sizeof(float) * rows * columns), rows, columns};
}

void *
job_take_on_host(size_t bytes)
{
	return take_from(&cpu, bytes);
}

void
job_give_back(void *memory)
{
	Block *block = find_block(memory);

	block->device->algebra->release(memory, block->bytes);
	block->device->used -= block->bytes;
	block->memory = NULL;
}

void
job_charge(Stage stage)
{
	double since = job.charged_until;

	algebra->wait();
	job.charged_until = now();
	job.seconds[stage] += job.charged_until - since;
}

double
job_seconds(Stage stage)
{
	return job.seconds[stage];
}

void *
job_reply_buffer(size_t length)
{
	if (!channel_reserve(&job.asking->channel, length))
		job_fail(STATUS_NO_MEMORY, "there is no memory for the reply");
	return job.asking->channel.buffer;
}

void
job_reply(size_t length)
{
	ImagingClient *client = job.asking;

	job.asking = NULL;
	client->gone |= !channel_send(&client->channel, STATUS_SUCCESS, length);
}

static bool
is_for_job(const ImagingClient *client, uint64_t number)
{
	return client->request.code != OP_IMAGES ||
	       (client->request.length >= sizeof(ImagesRequest) &&
	        ((const ImagesRequest *) client->channel.buffer)->job == number);
}

const ImagingClient *
job_receive(uint64_t number)
{
	double deadline = now() + LONGEST_SILENCE_SECONDS;

	assert(!job.asking);
	for (ImagingClient *client; (client = next_client(job.owner, deadline));)
	{
		if (is_for_job(client, number))
			return job.asking = client;
		client->gone |= !channel_refuse(&client->channel, STATUS_STALE, JOB_IS_OVER);
	}
	job_fail(STATUS_NO_SERVICE, "the client went away");
}

void
job_run(void (*run)(const ImagingClient *owner), ImagingClient *owner)
{
	memset(&job, 0, sizeof job);
	job.owner = job.asking = owner;
	if (setjmp(job.failure) == 0)
		run(owner);
	assert(job.status != STATUS_SUCCESS || !job.asking);

	for (Block *block = job.blocks; block < job.blocks + MAX_BLOCKS; block++)
		if (block->memory)
			job_give_back(block->memory);

	if (job.asking)
		job.asking->gone |= !channel_refuse(&job.asking->channel, job.status, job.reason);
	else if (job.status != STATUS_SUCCESS)
		owner->gone = true;

	/* A CUDA context does not recover from a fault. */
	if (job.status == STATUS_FAILED)
	{
		fprintf(stderr, "facevec-imaging: %s\n", job.reason);
		_Exit(EXIT_FAILURE);
	}
}
