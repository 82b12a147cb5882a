/* The eigenmodel type: making one, and its input and output. */
#include "postgres.h"

#include <math.h>

#include "libpq/pqformat.h"
#include "miscadmin.h"
#include "port/pg_crc32c.h"
#include "utils/builtins.h"

#include "common/imaging_protocol.h"
#include "compat.h"
#include "image/model.h"
#include "privacy.h"

#ifdef WORDS_BIGENDIAN
#error "eigenmodel values are little-endian"
#endif

#define MAGIC "EIGF"
#define FORMAT_VERSION 1
#define TEXT_PREFIX "\\x"
#define BYTES_BETWEEN_INTERRUPTS (1 << 20)
/* Keeps every coordinate far inside float32, whatever the model's origin. */
#define MAX_OFFSET 1e15
/* No component explains more than all the variance; this leaves ample room for rounding. */
#define MAX_EXPLAINED 2
#define BLANKS " \t\r\n"

/* Mirrored training images give peaks of opposite sign that only rounding tells apart. */
#define NEAR_PEAK 0.99F

static Size
model_size(const Eigenmodel *model)
{
	Size pixels = model_pixels(model);

	return sizeof *model + pixels * sizeof(float) +
	       model->components * (sizeof(Component) + pixels * sizeof(int16));
}

static uint32
checksum(const Eigenmodel *model)
{
	pg_crc32c crc;

	INIT_CRC32C(crc);
	for (Size at = offsetof(Eigenmodel, width); at < VARSIZE(model); at += BYTES_BETWEEN_INTERRUPTS)
	{
		CHECK_FOR_INTERRUPTS();
		COMP_CRC32C(crc, (const char *) model + at,
		            Min(BYTES_BETWEEN_INTERRUPTS, VARSIZE(model) - at));
	}
	FIN_CRC32C(crc);
	return crc;
}

/* An eigenvector's sign is arbitrary, so its first weight near the largest is made positive. */
static void
quantize_axis(const float *axis, const float *mean, int pixels, int16 *weights,
              Component *component)
{
	float peak = 0;
	int leader = 0;

	for (int p = 0; p < pixels; p++)
		peak = Max(fabsf(axis[p]), peak);
	while (fabsf(axis[leader]) < NEAR_PEAK * peak)
		leader++;

	float factor = copysignf(MAX_WEIGHT / peak, axis[leader]);
	int64 squares = 0;
	double offset = 0;

	for (int p = 0; p < pixels; p++)
	{
		weights[p] = (int16) (axis[p] * factor + copysignf(0.5F, axis[p] * factor));
		squares += weights[p] * weights[p];
		offset += ((double) mean[p] - MID_GREY) * weights[p];
	}
	component->scale = 1 / sqrt((double) squares);
	component->offset = offset;
}

Eigenmodel *
model_build(Eigenmodel header, const double *eigenvalues, const float *mean, const float *axes)
{
	Eigenmodel *model = palloc(model_size(&header));
	Size pixels = model_pixels(&header);

	*model = header;
	SET_VARSIZE(model, model_size(model));
	memcpy(model->magic, MAGIC, sizeof model->magic);
	model->version = FORMAT_VERSION;
	memcpy((float *) model_mean(model), mean, pixels * sizeof *mean);
	for (int c = 0; c < model->components; c++)
	{
		Component *component = (Component *) model_components(model) + c;

		CHECK_FOR_INTERRUPTS();
		component->eigenvalue = eigenvalues[c];
		quantize_axis(axes + c * pixels, mean, pixels,
		              (int16 *) model_basis(model).weights + c * pixels, component);
	}
	model->checksum = checksum(model);
	return model;
}

static bool
has_valid_shape(const Eigenmodel *model)
{
	return model->width >= 1 && model->width <= MAX_IMAGE_SIDE && model->height >= 1 &&
	       model->height <= Min(MAX_IMAGE_SIDE, MAX_MODEL_PIXELS / model->width) &&
	       model->components >= 1 &&
	       model->components <= Min(FACEVEC_MAX_DIMS, MAX_MODEL_WEIGHTS / model_pixels(model)) &&
	       model->images > model->components && (model->flags & ~MODEL_RESIZES) == 0;
}

/* Written so that NaN fails each test. */
static bool
has_valid_numbers(const Eigenmodel *model)
{
	Basis basis = model_basis(model);
	bool valid = model->total_variance > 0 && isfinite(model->total_variance);

	for (int p = 0; p < basis.pixels; p++)
		valid &= model_mean(model)[p] >= 0 && model_mean(model)[p] <= UINT8_MAX;
	for (int c = 0; c < basis.components; c++)
	{
		Component component = model_components(model)[c];

		CHECK_FOR_INTERRUPTS();
		valid &= component.eigenvalue >= 0 &&
		         component.eigenvalue / MAX_EXPLAINED <= model->total_variance &&
		         component.scale > 0 && component.scale <= 1 &&
		         fabs(component.offset) <= MAX_OFFSET;
		for (int p = 0; p < basis.pixels; p++)
			valid &= basis.weights[(Size) c * basis.pixels + p] >= -MAX_WEIGHT;
	}
	return valid;
}

static const char *
find_flaw(const Eigenmodel *model)
{
	if (VARSIZE(model) < sizeof *model || memcmp(model->magic, MAGIC, sizeof model->magic) != 0)
		return "It does not start like the result of eigenfaces().";
	if (model->version != FORMAT_VERSION)
		return psprintf("Its format has version %u, and this release reads version %d.",
		                model->version, FORMAT_VERSION);
	if (!has_valid_shape(model))
		return "Its header is damaged.";
	if (VARSIZE(model) != model_size(model))
		return psprintf("It has %zu bytes, and its header calls for %zu.",
		                (Size) VARSIZE(model) - VARHDRSZ, model_size(model) - VARHDRSZ);
	if (model->checksum != checksum(model))
		return "Its checksum does not match.";
	return has_valid_numbers(model) ? NULL : "It holds a number that is out of range.";
}

static Datum
checked(Eigenmodel *model, int code, Node *context)
{
	const char *flaw = find_flaw(model);

	if (flaw)
		ereturn(context, (Datum) 0, errcode(code), errmsg("invalid eigenmodel"),
		        errdetail("%s", flaw));
	PG_RETURN_POINTER(model);
}

static Datum
model_from_bytes(const char *bytes, Size size)
{
	Eigenmodel *model = palloc(VARHDRSZ + size);

	SET_VARSIZE(model, VARHDRSZ + size);
	memcpy(VARDATA(model), bytes, size);
	return checked(model, ERRCODE_INVALID_BINARY_REPRESENTATION, NULL);
}

SQL_FUNCTION(eigenmodel_in)
{
	const char *text = PG_GETARG_CSTRING(0);

	text += strspn(text, BLANKS);
	if (strncmp(text, TEXT_PREFIX, strlen(TEXT_PREFIX)) == 0)
		text += strlen(TEXT_PREFIX);

	Eigenmodel *model = palloc(VARHDRSZ + strlen(text) / 2);
	Size size = 0;

	/* Blanks may stand between bytes, as in wrapped lines, so a piece never spans one. */
	while (*text)
	{
		Size piece = 0;

		CHECK_FOR_INTERRUPTS();
		while (piece < BYTES_BETWEEN_INTERRUPTS && isxdigit((unsigned char) text[piece]))
			piece++;
		if (piece % 2 != 0 || (piece == 0 && !strchr(BLANKS, *text)))
			ereturn(fcinfo->context, (Datum) 0, errcode(ERRCODE_INVALID_TEXT_REPRESENTATION),
			        errmsg("invalid eigenmodel"),
			        errdetail("Its text is not pairs of hexadecimal digits."));
		size += hex_decode(text, piece, VARDATA(model) + size);
		text += piece + strspn(text + piece, BLANKS);
	}
	SET_VARSIZE(model, VARHDRSZ + size);
	return checked(model, ERRCODE_INVALID_TEXT_REPRESENTATION, fcinfo->context);
}

SQL_FUNCTION(eigenmodel_out)
{
	bytea *model = PG_GETARG_BYTEA_PP(0);
	Size size = VARSIZE_ANY_EXHDR(model);
	char *text = palloc(sizeof TEXT_PREFIX + 2 * size);
	char *end = stpcpy(text, TEXT_PREFIX);

	for (Size at = 0; at < size; at += BYTES_BETWEEN_INTERRUPTS)
	{
		CHECK_FOR_INTERRUPTS();
		end += hex_encode(VARDATA_ANY(model) + at, Min(BYTES_BETWEEN_INTERRUPTS, size - at), end);
	}
	*end = '\0';
	PG_RETURN_CSTRING(text);
}

SQL_FUNCTION(eigenmodel_recv)
{
	StringInfo message = (StringInfo) PG_GETARG_POINTER(0);
	int size = message->len - message->cursor;

	return model_from_bytes(pq_getmsgbytes(message, size), size);
}

SQL_FUNCTION(eigenmodel_from_bytea)
{
	bytea *bytes = PG_GETARG_BYTEA_PP(0);

	return model_from_bytes(VARDATA_ANY(bytes), VARSIZE_ANY_EXHDR(bytes));
}
