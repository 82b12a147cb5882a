SELECT plan(29);

SELECT is('003C7e7eff7e3c3c'::facehash::text, '003c7e7eff7e3c3c', 'output is 16 lower-case digits');
SELECT is(E' 003c7e7eff7e3c3c\r\n'::facehash, '003c7e7eff7e3c3c', 'blanks are ignored');
SELECT is('0x3c7e7eff7e3c3c'::facehash, '003c7e7eff7e3c3c', 'a number may drop leading zeros');
SELECT is('\x003c7e7eff7e3c3c'::facehash, '003c7e7eff7e3c3c', 'bytea output is taken');
SELECT throws_ok(format('SELECT %L::facehash', input), '22P02', NULL, 'refuses ' || input)
  FROM unnest(ARRAY['', '0x', '12345', '003c7e7eff7e3c3c0', '003c7e7e ff7e3c3c', '-03c7e7eff7e3c3c'])
       input;

SELECT is('ffffffffffffffff'::facehash <-> 0::bigint::facehash, 64::float8, 'all bits differ');
SELECT is('8000000000000001'::facehash <-> '0000000000000003', 2::float8, 'two bits differ');
SELECT is('ffffffffffffffff'::facehash::bigint, -1::bigint, 'bigint has the same bits');
SELECT is('8000000000000001'::facehash::bit(64), x'8000000000000001', 'to bits');
SELECT is(x'c038073b2f6654ef'::facehash, 'c038073b2f6654ef', 'from bits');
SELECT throws_ok($$SELECT b'101'::facehash$$, '22026', 'a facehash has 64 bits, not 3');
SELECT is(18446744073709551615::facehash, 'ffffffffffffffff', 'from an unsigned number');
SELECT is((-9223372036854775808.0)::facehash, '8000000000000000', 'from a signed number');
SELECT throws_ok(format('SELECT %L::numeric::facehash', input), '22003', NULL, 'refuses ' || input)
  FROM unnest(ARRAY['18446744073709551616', '-9223372036854775809', '1.5', 'NaN']) input;
SELECT is('\xc038073b2f6654ef'::bytea::facehash::bytea, '\xc038073b2f6654ef', 'to and from bytes');
SELECT throws_ok($$SELECT '\x01'::bytea::facehash$$, '22026', 'a facehash has 64 bits, not 8');
SELECT is('ffffffffffffffff'::facehash <-> 0::bigint, 64::float8, 'a number is a probe');
SELECT is(facehash_send('c038073b2f6654ef'), '\xc038073b2f6654ef', 'binary form is big-endian');

CREATE TABLE hashes AS
SELECT left(md5((i % 500)::text), 16)::facehash AS hash FROM generate_series(1, 1000) i;
SELECT is(array_agg(hash ORDER BY hash), array_agg(hash ORDER BY hash::text COLLATE "C"),
          'hashes sort as their text')
  FROM hashes;
SET enable_sort = off;
SELECT is(count(*), 500::bigint, 'hashed grouping') FROM (SELECT DISTINCT hash FROM hashes) kinds;

ALTER TABLE hashes ADD several facehash[] DEFAULT '{c038073b2f6654ef}';
ANALYZE hashes;
SELECT is_empty($$SELECT FROM pg_stats WHERE tablename = 'hashes' AND
                  num_nonnulls(most_common_vals, histogram_bounds, most_common_elems) > 0$$,
                'statistics hold no hash');

SELECT * FROM finish();
