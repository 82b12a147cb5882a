"""A gallery with columns to filter on, and the exact answers that conditions on them leave."""

from statistics import NormalDist

import numpy as np

from bench.lib.galleries import MODEL_SEED, Isotropic, unit
from bench.lib.searches import distances
from bench.lib.session import Bench
from bench.lib.tables import Table

TENANTS = 200
# `band <= i` keeps SHARES[i] of the rows. So does `lean <= i`: those farthest from one direction.
SHARES = [1e-5, 1e-3, 1e-2, 0.1, 0.5, 1]
NOTES = 50
REFERENCE_ROWS_AT_ONCE = 1 << 16


class Tenanted(Isotropic):
    kind = "tenants"


class TenantTable(Table):
    """Tenant n has about 1 / (n + 1) as many rows as tenant 0. Its account is n as a uuid."""

    label_columns = "id bigint, tenant int, account uuid, band int, lean int, note float8"

    def load(self) -> None:
        rows, dims = self.gallery.rows, self.gallery.dims
        random = np.random.default_rng(MODEL_SEED)
        weights = 1 / np.arange(1, TENANTS + 1)
        self.direction = unit(random.standard_normal((1, dims), np.float32))[0]
        self.tenant = random.choice(TENANTS, rows, p=weights / weights.sum())
        self.band = np.searchsorted(SHARES, random.random(rows))
        self.note = random.integers(NOTES, size=rows)
        self.lean = np.empty(rows, np.int64)
        super().load()
        with self.cluster.connect() as db:
            db.execute(f"CREATE INDEX ON {self.name} USING facevec (embedding)")

    def labels(self, ids: np.ndarray) -> list[np.ndarray]:
        rows = slice(ids[0], ids[-1] + 1)
        along = self.arrays.download(self.vectors[rows] @ self.arrays.upload(self.direction))
        spread = NormalDist(0, self.gallery.dims**-0.5)
        self.lean[rows] = np.searchsorted([spread.inv_cdf(s) for s in SHARES[:-1]], along)
        accounts = np.zeros(len(ids), [("high", ">i8"), ("low", ">i8")])
        accounts["low"] = self.tenant[rows]
        tenant, band, lean = (c[rows].astype(">i4") for c in (self.tenant, self.band, self.lean))
        return [ids.astype(">i8"), tenant, accounts, band, lean, self.note[rows].astype(">f8")]

    def visitors(self, count: int) -> np.ndarray:
        """By turns a probe at a cosine distance of about 0.1 from one row, and a stranger."""
        probes = self.probes(count).copy()
        random = np.random.default_rng(self.probe_draws)
        mates = self.arrays.upload(random.integers(self.gallery.rows, size=len(probes[::2])))
        probes[::2] += 2 * self.arrays.download(self.vectors[mates])
        return np.asarray(unit(probes))

    def leaning(self, count: int) -> np.ndarray:
        """Probes whose nearest rows have the highest `lean`."""
        return np.asarray(unit(self.probes(count) + 2 * self.direction))


class Reference:
    """The float64 distances from one probe to every row."""

    def __init__(self, table: Table, probe: np.ndarray) -> None:
        step = REFERENCE_ROWS_AT_ONCE
        pieces = [
            table.arrays.download(distances(table, probe[None], table.vectors[i : i + step]))[0]
            for i in range(0, table.gallery.rows, step)
        ]
        self.distances = np.hstack(pieces)

    def nearest(self, k: int, kept: np.ndarray | bool = True, within: float = np.inf) -> list[int]:
        ids = np.flatnonzero((self.distances < within) & kept)
        if len(ids) > k:
            ids = ids[np.argpartition(self.distances[ids], k)[:k]]
        return list(ids[np.argsort(self.distances[ids])])


def tenant_table(bench: Bench) -> TenantTable:
    gallery = Tenanted(bench.rows(gpu=5_000_000, cpu=500_000), 256)
    table = bench.table(gallery, TenantTable)
    assert isinstance(table, TenantTable)
    return table
