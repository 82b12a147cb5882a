# An enrolment waits for an open one only if their filters could overlap, and then finds its face.

setup
{
    CREATE TABLE faces (tenant int, site text, e facevec(1, l2));
    CREATE FUNCTION enrol(tenant int, site text, filter jsonb) RETURNS boolean LANGUAGE sql
        AS $$ SELECT enrolled FROM face_enroll((tenant, site, '[0]')::faces, 1, filter => filter) $$;
}

teardown { DROP FUNCTION enrol; DROP TABLE faces; }

session first
setup { BEGIN; }
step first_7       { SELECT enrol(7, 'a', jsonb_build_object('tenant', 7)); }
step first_7_at_a  { SELECT enrol(7, 'a', jsonb_build_object('tenant', 7, 'site', 'a')); }
step first_null    { SELECT enrol(NULL, 'a', jsonb_build_object('tenant', null)); }
step first_anyone  { SELECT enrol(7, 'a', NULL); }
step first_strays  { SELECT enrol(8, 'a', jsonb_build_object('tenant', 7)); }
step commit { COMMIT; }

session second
step second_7      { SELECT enrol(7, 'a', jsonb_build_object('tenant', '7')); }
step second_8      { SELECT enrol(8, 'a', jsonb_build_object('tenant', 8)); }
step second_8_or_9 { SELECT enrol(8, 'a', jsonb_build_object('tenant', ARRAY[8, 9, null])); }
step second_7_or_8 { SELECT enrol(8, 'a', jsonb_build_object('tenant', ARRAY[8, 7])); }
step second_at_a   { SELECT enrol(8, 'a', jsonb_build_object('site', 'a')); }
step second_7_at_a { SELECT enrol(7, 'a', jsonb_build_object('Site', 'a', 'tenant', 7)); }
step second_7_at_b { SELECT enrol(7, 'b', jsonb_build_object('tenant', 7, 'site', 'b')); }
step second_anyone { SELECT enrol(8, 'a', jsonb_build_object()); }

# No waiting.
permutation first_7 second_8 commit
permutation first_7 second_8_or_9 commit
permutation first_7_at_a second_7_at_b commit

# The second waits, and does not enrol.
permutation first_7 second_7 commit
permutation first_7 second_7_or_8 commit
permutation first_7 second_at_a commit
permutation first_7 second_7_at_a commit
permutation first_7 second_anyone commit
permutation first_7_at_a second_7_at_a commit
permutation first_null second_8_or_9 commit
permutation first_anyone second_7 commit
permutation first_strays second_8 commit
