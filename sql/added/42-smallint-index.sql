CREATE OPERATOR CLASS smallint_array_ops DEFAULT FOR TYPE smallint[] USING facevec AS
    OPERATOR 1 <=> (smallint[], facevec) FOR ORDER BY float_ops,
    OPERATOR 2 <-> (smallint[], facevec) FOR ORDER BY float_ops,
    OPERATOR 3 <#> (smallint[], facevec) FOR ORDER BY float_ops;

