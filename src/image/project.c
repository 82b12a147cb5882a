/* face_project: images to their coordinates in a model, in the backend or in the trainer. */
#include "postgres.h"

#include "miscadmin.h"
#include "utils/lsyscache.h"
#include "utils/memutils.h"

#include "compat.h"
#include "image/model.h"
#include "image/photo.h"
#include "image/trainer_client.h"
#include "privacy.h"
#include "settings.h"
#include "type/facevec.h"

/* Multiplications from which a batch gains by a running trainer, and by starting one. */
#define WORTH_SENDING 5e8
#define WORTH_STARTING 5e10
#define REQUEST_BYTES (8 << 20)

typedef struct Batch
{
	const Eigenmodel *model;
	Photos photos;
	Datum *vectors;
	int *indexes; /* of the photos that are not NULL */
	int count;
	int done;
} Batch;

static const uint8 *
fit_to_model(const Eigenmodel *model, Image image)
{
	if (!(model->flags & MODEL_RESIZES) && !has_size(image, model->width, model->height))
		ereport(
			ERROR,
			(errcode(ERRCODE_DATA_EXCEPTION),
		     errmsg("image is %d x %d, but the model is for %d x %d", upright_width(image),
		            upright_height(image), model->width, model->height),
		     errhint("Resize it with face_image(photo, %d, %d).", model->width, model->height)));
	return image_resize(image, model->width, model->height).pixels;
}

static Datum
coordinates(const Eigenmodel *model, const int64_t *sums)
{
	const Component *components = model_components(model);
	Facevec *vector = facevec_new(model->components);

	for (int c = 0; c < model->components; c++)
		vector->values[c] = ((double) sums[c] - components[c].offset) * components[c].scale;
	return PointerGetDatum(vector);
}

SQL_FUNCTION(face_project)
{
	const Eigenmodel *model = model_from_datum(PG_GETARG_DATUM(0));
	int64_t *sums = palloc(model->components * sizeof *sums);
	MemoryContext caller = photo_begin();

	basis_products(model_basis(model), fit_to_model(model, photo_decode(PG_GETARG_DATUM(1))), 1,
	               sums);
	photo_end(caller);
	return coordinates(model, sums);
}

static void
decode_next(const Batch *batch, int count, uint8 *images)
{
	Size pixels = model_pixels(batch->model);

	for (int i = 0; i < count; i++)
	{
		MemoryContext caller = photo_begin();
		Image image = photos_decode(&batch->photos, batch->indexes[batch->done + i]);

		memcpy(images + i * pixels, fit_to_model(batch->model, image), pixels);
		photo_end(caller);
	}
}

static void
finish_next(Batch *batch, int count, const int64_t *sums)
{
	for (Size i = 0; i < count; i++)
		batch->vectors[batch->indexes[batch->done++]] =
			coordinates(batch->model, sums + i * batch->model->components);
}

static void
project_here(Batch *batch)
{
	Basis basis = model_basis(batch->model);
	uint8 *images = palloc((Size) IMAGES_PER_PASS * basis.pixels);
	int64_t *sums = palloc(sizeof *sums * IMAGES_PER_PASS * basis.components);

	while (batch->done < batch->count)
	{
		int count = Min(IMAGES_PER_PASS, batch->count - batch->done);

		decode_next(batch, count, images);
		basis_products(basis, images, count, sums);
		finish_next(batch, count, sums);
	}
}

/* Each request stands alone, so that the trainer is free while the next images are decoded. */
static Reply
project_in_trainer(Placement placement, void *argument)
{
	Batch *batch = argument;
	Basis basis = model_basis(batch->model);
	Size weights_bytes = sizeof(int16) * basis.components * basis.pixels;
	int most =
		Max(REQUEST_BYTES, weights_bytes) / (basis.pixels + sizeof(int64) * basis.components);
	Reply reply = {STATUS_SUCCESS};

	while (reply.status == STATUS_SUCCESS && batch->done < batch->count)
	{
		int count = Min(most, batch->count - batch->done);
		Size length = sizeof(ProjectRequest) + weights_bytes + (Size) count * basis.pixels;
		ProjectRequest *request = link_buffer(SERVICE_TRAINER, length);
		int16 *weights = (int16 *) (request + 1);

		*request = (ProjectRequest){placement, count, basis.pixels, basis.components};
		for (Size c = 0; c < basis.components; c++)
		{
			CHECK_FOR_INTERRUPTS();
			memcpy(weights + c * basis.pixels, basis.weights + c * basis.pixels,
			       basis.pixels * sizeof *weights);
		}
		decode_next(batch, count, (uint8 *) weights + weights_bytes);
		reply = link_call(SERVICE_TRAINER, OP_PROJECT, length);
		if (reply.status == STATUS_SUCCESS)
			finish_next(batch, count, reply.body);
	}
	return reply;
}

static bool
wants_trainer(const Batch *batch)
{
	double work = (double) batch->count * batch->model->components * model_pixels(batch->model);

	if (device_setting != DEVICE_AUTO)
		return device_setting != DEVICE_OFF && batch->count > 0;
	return work >= WORTH_STARTING ||
	       (work >= WORTH_SENDING && link_connect(SERVICE_TRAINER, false));
}

SQL_FUNCTION(face_project_array)
{
	Oid facevec_type = get_element_type(get_func_rettype(fcinfo->flinfo->fn_oid));
	Batch batch = {model_from_datum(PG_GETARG_DATUM(0)), photos_from_array(PG_GETARG_DATUM(1))};

	batch.vectors = palloc0(batch.photos.count * sizeof *batch.vectors);
	batch.indexes = palloc(batch.photos.count * sizeof *batch.indexes);
	for (int i = 0; i < batch.photos.count; i++)
		if (!batch.photos.nulls[i])
			batch.indexes[batch.count++] = i;
	if (!AllocSizeIsValid(batch.count * FACEVEC_SIZE(batch.model->components)))
		ereport(ERROR, (errcode(ERRCODE_PROGRAM_LIMIT_EXCEEDED),
		                errmsg("%d vectors of %d components do not fit in an array", batch.count,
		                       batch.model->components),
		                errhint("Project fewer images at a time.")));

	if (!wants_trainer(&batch) ||
	    !run_in_trainer(project_in_trainer, &batch, device_setting != DEVICE_AUTO))
		project_here(&batch);
	PG_RETURN_ARRAYTYPE_P(photos_result(&batch.photos, batch.vectors, facevec_type));
}
