/*
 * Only shrinking goes to the imaging service. Sending three colours takes as long as making them
 * grey, and what follows works on a thousand pixels at most.
 *
 * A request holds images of one shape, which share their weights. An image of another shape that
 * turns up while a request is being filled is hashed on the spot.
 */
#include "postgres.h"

#include "type/facehash.h"
#include "image/hash_batch.h"
#include "common/pixels/lanczos.h"
#include "image/imaging_job.h"
#include "settings.h"

/* Fewer are shrunk here in the millisecond that a request to the GPU takes. */
#define WORTH_SENDING_PIXELS (2 << 20)
/* Each request allocates GPU memory, so it is as large as a buffer that is kept between jobs. */
#define REQUEST_BYTES (4 << 20)
#define MAX_SENT_PIXELS (64 << 20) /* of one image, which is copied without a chance to cancel */

typedef struct Hashing
{
	PhotoList photos;
	HashKind kind;
	Datum *hashes;
	int done; /* photos before this one have their hashes */
} Hashing;

/* A request that is being written in the shared buffer. */
typedef struct ShrinkRequest
{
	Image shape;
	ResizePlan plan;
	ResampleRequest header;
	Size length;
	int count;
	int indexes[MAX_IMAGES_PER_REQUEST];
} ShrinkRequest;

static bool service_lacks_gpu;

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
worth_sending(const Hashing *hashing, int index, Image image)
{
	return pixel_count(image) <= MAX_SENT_PIXELS &&
	       plan_resize(image, hashing->kind.width, hashing->kind.height).count > 0 &&
	       (device_setting != DEVICE_AUTO ||
	        pixel_count(image) * (hashing->photos.count - index) >= WORTH_SENDING_PIXELS);
}

static void
append(ShrinkRequest *request, const void *bytes, Size count)
{
	memcpy((char *) imaging_buffer(request->length + count) + request->length, bytes, count);
	request->length += count;
}

/* Until the request is sent, each pass's `outer` is that of one image. */
static void
start_request(ShrinkRequest *request, Image image, HashKind kind)
{
	request->shape = image;
	request->plan = plan_resize(image, kind.width, kind.height);
	request->header.count = request->plan.count;
	request->length = sizeof request->header;
	for (int i = 0; i < request->plan.count; i++)
	{
		ResizePass pass = request->plan.passes[i];
		const Lanczos *lanczos = find_lanczos(pass.inputs, pass.outputs, pass.flipped);

		request->header.passes[i] =
			(Resampling){pass.vertical ? 1 : image.height, pass.inputs, pass.outputs,
		                 pass.vertical ? image.width : 1, lanczos->stride};
		*(pass.vertical ? &image.height : &image.width) = pass.outputs;
		append(request, lanczos->windows, sizeof(Window) * pass.outputs);
		append(request, lanczos->weights, sizeof(int32) * pass.outputs * lanczos->stride);
	}
}

static Reply
send_request(ShrinkRequest *request, Hashing *hashing)
{
	for (int i = 0; i < request->header.count; i++)
		request->header.passes[i].outer *= request->count;
	memcpy(imaging_buffer(request->length), &request->header, sizeof request->header);

	Reply reply = imaging_call(OP_RESAMPLE, request->length);
	MemoryContext caller = photo_begin();
	Image shrunk = request->plan.result;

	Assert(reply.status != STATUS_SUCCESS || reply.length == request->count * pixel_count(shrunk));
	for (int i = 0; reply.status == STATUS_SUCCESS && i < request->count; i++)
	{
		shrunk.pixels = (const uint8 *) reply.body + i * pixel_count(shrunk);
		hashing->hashes[request->indexes[i]] = FacehashGetDatum(image_hash(shrunk, hashing->kind));
	}
	photo_end(caller);
	request->count = 0;
	return reply;
}

/* Adds the photo to the request, if there is one and it fits, or else hashes it. */
static void
take_photo(Hashing *hashing, int index, ShrinkRequest *request)
{
	const Photo *photo = &hashing->photos.items[index];
	MemoryContext caller = photo_begin();
	Image image = photo_decode_one(photo);

	if (request && (request->count > 0 ? same_shape(image, request->shape)
	                                   : worth_sending(hashing, index, image)))
	{
		if (request->count == 0)
			start_request(request, image, hashing->kind);
		append(request, image.pixels, pixel_count(image));
		request->indexes[request->count++] = photo->index;
	}
	else
		hashing->hashes[photo->index] = FacehashGetDatum(image_hash(image, hashing->kind));
	photo_end(caller);
}

static Reply
hash_in_service(Placement placement, void *argument)
{
	Hashing *hashing = argument;
	ShrinkRequest request = {.header.placement = placement == PLACE_AUTO ? PLACE_GPU : placement};
	Reply reply = {STATUS_SUCCESS};

	for (int next = hashing->done; next < hashing->photos.count && reply.status == STATUS_SUCCESS;)
	{
		take_photo(hashing, next++, &request);
		if (request.count > 0 &&
		    (next == hashing->photos.count || request.count == MAX_IMAGES_PER_REQUEST ||
		     request.length + pixel_count(request.shape) > REQUEST_BYTES))
			reply = send_request(&request, hashing);
		if (request.count == 0 && reply.status == STATUS_SUCCESS)
			hashing->done = next;
	}
	service_lacks_gpu |= reply.status == STATUS_NO_DEVICE;
	return reply;
}

void
hash_batch(PhotoList photos, HashKind kind, Datum *hashes)
{
	Hashing hashing = {photos, kind, hashes};
	bool forced = device_setting == DEVICE_GPU || device_setting == DEVICE_CPU;

	/* No array saves the time that starting the service takes. */
	if (forced || (device_setting == DEVICE_AUTO && !service_lacks_gpu))
		run_imaging_job(hash_in_service, &hashing, forced ? REQUIRED : IF_RUNNING);
	while (hashing.done < photos.count)
		take_photo(&hashing, hashing.done++, NULL);
}
