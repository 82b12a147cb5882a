/*
 * Only shrinking goes to the trainer. Sending three colours takes as long as making them grey, and
 * what follows works on a thousand pixels at most.
 *
 * A request holds images of one shape, which share their filters. An image of another shape that
 * turns up while a request is being filled is hashed on the spot.
 */
#include "postgres.h"

#include "type/facehash.h"
#include "image/hash_batch.h"
#include "common/pixels/filter.h"
#include "image/trainer_client.h"
#include "settings.h"

#define WORTH_SENDING_PIXELS (2 << 20)
#define MAX_SENT_PIXELS (64 << 20) /* of one image, which is copied without a chance to cancel */

typedef struct Batch
{
	const Photos *photos;
	HashKind kind;
	Datum *hashes;
	int done; /* photos before this one have their hashes */
} Batch;

/* A request that is being written in the shared buffer. */
typedef struct Request
{
	Image shape;
	ResizePlan plan;
	ResampleRequest header;
	Size length;
	int count;
	int indexes[MAX_IMAGES_PER_REQUEST];
} Request;

static bool trainer_lacks_gpu;

static Size
pixel_count(Image image)
{
	return (Size) image.width * image.height;
}

static bool
same_shape(Image a, Image b)
{
	return a.width == b.width && a.height == b.height &&
	       memcmp(&a.orientation, &b.orientation, sizeof(Orientation)) == 0;
}

static bool
worth_sending(const Batch *batch, int index, Image image)
{
	return pixel_count(image) <= MAX_SENT_PIXELS &&
	       plan_resize(image, batch->kind.width, batch->kind.height).count > 0 &&
	       (device_setting != DEVICE_AUTO ||
	        pixel_count(image) * (batch->photos->count - index) >= WORTH_SENDING_PIXELS);
}

static void
append(Request *request, const void *bytes, Size count)
{
	memcpy((char *) link_buffer(SERVICE_TRAINER, request->length + count) + request->length, bytes,
	       count);
	request->length += count;
}

/* Until the request is sent, each pass's `outer` is that of one image. */
static void
start_request(Request *request, Image image, HashKind kind)
{
	request->shape = image;
	request->plan = plan_resize(image, kind.width, kind.height);
	request->header.count = request->plan.count;
	request->length = sizeof request->header;
	for (int i = 0; i < request->plan.count; i++)
	{
		ResizePass pass = request->plan.passes[i];
		const Filter *filter = find_filter(pass.inputs, pass.outputs, pass.flipped);

		request->header.passes[i] =
			(Resampling){pass.vertical ? 1 : image.height, pass.inputs, pass.outputs,
		                 pass.vertical ? image.width : 1, filter->stride};
		*(pass.vertical ? &image.height : &image.width) = pass.outputs;
		append(request, filter->windows, sizeof(Window) * pass.outputs);
		append(request, filter->weights, sizeof(int32) * pass.outputs * filter->stride);
	}
}

static Reply
send_request(Request *request, Batch *batch)
{
	for (int i = 0; i < request->header.count; i++)
		request->header.passes[i].outer *= request->count;
	memcpy(link_buffer(SERVICE_TRAINER, request->length), &request->header, sizeof request->header);

	Reply reply = link_call(SERVICE_TRAINER, OP_RESAMPLE, request->length);
	MemoryContext caller = photo_begin();
	Image shrunk = request->plan.result;

	for (int i = 0; reply.status == STATUS_SUCCESS && i < request->count; i++)
	{
		shrunk.pixels = (const uint8 *) reply.body + i * pixel_count(shrunk);
		batch->hashes[request->indexes[i]] = FacehashGetDatum(image_hash(shrunk, batch->kind));
	}
	photo_end(caller);
	request->count = 0;
	return reply;
}

/* Adds the photo to the request, if there is one and it fits, or else hashes it. */
static void
take_photo(Batch *batch, int index, Request *request)
{
	if (batch->photos->nulls[index])
		return;

	MemoryContext caller = photo_begin();
	Image image = photos_decode(batch->photos, index);

	if (request && (request->count > 0 ? same_shape(image, request->shape)
	                                   : worth_sending(batch, index, image)))
	{
		if (request->count == 0)
			start_request(request, image, batch->kind);
		append(request, image.pixels, pixel_count(image));
		request->indexes[request->count++] = index;
	}
	else
		batch->hashes[index] = FacehashGetDatum(image_hash(image, batch->kind));
	photo_end(caller);
}

static Reply
hash_with_trainer(Placement placement, void *argument)
{
	Batch *batch = argument;
	Request request = {.header.placement = placement == PLACE_AUTO ? PLACE_GPU : placement};
	Reply reply = {STATUS_SUCCESS};

	for (int next = batch->done; next < batch->photos->count && reply.status == STATUS_SUCCESS;)
	{
		take_photo(batch, next++, &request);
		if (request.count > 0 &&
		    (next == batch->photos->count || request.count == MAX_IMAGES_PER_REQUEST ||
		     request.length + pixel_count(request.shape) > MAX_IMAGES_BYTES))
			reply = send_request(&request, batch);
		if (request.count == 0 && reply.status == STATUS_SUCCESS)
			batch->done = next;
	}
	trainer_lacks_gpu |= reply.status == STATUS_NO_DEVICE;
	return reply;
}

Datum *
hash_batch(const Photos *photos, HashKind kind)
{
	Batch batch = {photos, kind, palloc0(photos->count * sizeof(Datum))};
	bool forced = device_setting == DEVICE_GPU || device_setting == DEVICE_CPU;

	/* No array saves the time that starting the trainer takes. */
	if (forced || (device_setting == DEVICE_AUTO && !trainer_lacks_gpu &&
	               link_connect(SERVICE_TRAINER, false)))
		run_in_trainer(hash_with_trainer, &batch, forced);
	while (batch.done < photos->count)
		take_photo(&batch, batch.done++, NULL);
	return batch.hashes;
}
