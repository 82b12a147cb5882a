/* face_from_bytes: the memory of an array, as NumPy's tobytes() gives it. */
#include "postgres.h"

#include "utils/builtins.h"

#include "compat.h"
#include "privacy.h"
#include "type/facevec.h"
#include "type/half.h"

typedef struct Dtype
{
	const char *name;
	const char *code; /* NumPy's */
	int size;
	float (*decode)(uint64 bits);
} Dtype;

static float
decode_float32(uint64 bits)
{
	uint32 narrow = (uint32) bits;
	float value;

	memcpy(&value, &narrow, sizeof(value));
	return value;
}

static float
decode_float64(uint64 bits)
{
	double value;

	memcpy(&value, &bits, sizeof(value));
	return (float) value;
}

static float
decode_float16(uint64 bits)
{
	return half_to_float((uint16) bits);
}

static float
decode_bfloat16(uint64 bits)
{
	return decode_float32(bits << 16);
}

static float
decode_int8(uint64 bits)
{
	return (int8) bits;
}

static float
decode_uint8(uint64 bits)
{
	return (uint8) bits;
}

static const Dtype dtypes[] = {
	{"float32", "f4", 4, decode_float32}, {"float64", "f8", 8, decode_float64},
	{"float16", "f2", 2, decode_float16}, {"bfloat16", "bf16", 2, decode_bfloat16},
	{"int8", "i1", 1, decode_int8},       {"uint8", "u1", 1, decode_uint8},
};

static const Dtype *
find_dtype(const char *name)
{
	const char *bare = name + (*name && strchr("<>|=", *name));

	for (size_t i = 0; i < lengthof(dtypes); i++)
		if (pg_strcasecmp(bare, dtypes[i].name) == 0 || strcmp(bare, dtypes[i].code) == 0)
			return &dtypes[i];
	ereport(
		ERROR, errcode(ERRCODE_INVALID_PARAMETER_VALUE), errmsg("unknown dtype \"%s\"", name),
		errhint(
			"The dtypes are float32, float64, float16, bfloat16, int8 and uint8. Put \">\" first for big-endian bytes."));
}

/*
 * A file's header would decode to plausible numbers. A pickle starts with 0x80 and its protocol, at
 * most 5, soon names the module of its class, and ends with a full stop.
 */
static void
check_no_header(const uint8 *bytes, size_t size)
{
	static const char npy[] = "\x93NUMPY";
	bool is_npy = size >= strlen(npy) && memcmp(bytes, npy, strlen(npy)) == 0;
	bool is_pickle = size > 3 && bytes[0] == 0x80 && bytes[1] <= 5 && bytes[size - 1] == '.' &&
	                 memmem(bytes, Min(size, 64), "numpy", strlen("numpy"));

	if (is_npy || is_pickle)
		ereport(ERROR, errcode(ERRCODE_INVALID_BINARY_REPRESENTATION),
		        errmsg("bytes are %s, not raw values", is_npy ? "a .npy file" : "a pickle"),
		        errhint("Load the array in Python and pass its tobytes()."));
}

SQL_FUNCTION(face_from_bytes)
{
	bytea *input = PG_GETARG_BYTEA_PP(0);
	const uint8 *bytes = (const uint8 *) VARDATA_ANY(input);
	size_t size = VARSIZE_ANY_EXHDR(input);
	const char *name = text_to_cstring(PG_GETARG_TEXT_PP(1));
	const Dtype *dtype = find_dtype(name);
	bool big_endian = *name == '>';

	check_no_header(bytes, size);
	if (size % dtype->size != 0)
		ereport(ERROR, errcode(ERRCODE_INVALID_BINARY_REPRESENTATION),
		        errmsg("%zu bytes are not a whole number of %s values", size, dtype->name),
		        errhint("Check the dtype, and that the value was not cut off."));
	check_dims((int64) (size / dtype->size));

	Facevec *vector = facevec_new((int) (size / dtype->size));

	for (int i = 0; i < vector->dims; i++, bytes += dtype->size)
	{
		uint64 bits = 0;

		for (int b = 0; b < dtype->size; b++)
			bits = bits << 8 | bytes[big_endian ? b : dtype->size - 1 - b];
		vector->values[i] = dtype->decode(bits);
	}
	check_finite(vector);
	PG_RETURN_POINTER(vector);
}
