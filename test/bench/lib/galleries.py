"""Seeded galleries. A gallery is a description; equal descriptions share one loaded table."""

import csv
import json
import os
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar

import numpy as np

from bench.lib.arrays import Array, HostArrays

# Makes a face of each given person from a seed. People from Gallery.people on are strangers.
Sampler = Callable[[np.ndarray, int], Array]

STRANGERS = 4096
MODEL_SEED = 1 << 30


class NoData(Exception):
    """The scenario is skipped."""


def data_file(name: str) -> Path:
    if not os.environ.get("FACEVEC_TEST_DATA"):
        raise NoData(f"it needs {name} in the folder that FACEVEC_TEST_DATA names")
    return Path(os.environ["FACEVEC_TEST_DATA"]) / name


def unit(vectors: Array) -> Array:
    return vectors / (vectors * vectors).sum(1)[:, None] ** 0.5


@dataclass(frozen=True)
class Gallery:
    """Row `id` shows person `id // faces_per_person`."""

    rows: int
    dims: int

    kind: ClassVar[str]
    metric: ClassVar[str] = "cosine"  # rows are unit vectors under this metric
    faces_per_person: ClassVar[int] = 5

    def __str__(self) -> str:
        return f"{self.kind} {self.rows:,} x {self.dims}"

    @property
    def people(self) -> int:
        return -(-self.rows // self.faces_per_person)

    def sampler(self, arrays: HostArrays) -> Sampler:
        raise NotImplementedError


class Isotropic(Gallery):
    """Unit Gaussian vectors: the worst case for pruning."""

    kind = "isotropic"

    def sampler(self, arrays: HostArrays) -> Sampler:
        return lambda people, seed: unit(arrays.normal(len(people), self.dims, seed))


@dataclass(frozen=True)
class Hashes(Gallery):
    """Random 64-bit hashes, as int64."""

    dims: int = 64

    kind = "hashes"
    metric = "hamming"

    def sampler(self, arrays: HostArrays) -> Sampler:
        return lambda people, seed: np.random.PCG64(seed).random_raw(len(people)).view(np.int64)


class NearDuplicates(Gallery):
    """Isotropic originals, each copied 2,000 times with noise of a thousandth of its length."""

    kind = "near-duplicates"
    faces_per_person = 2000

    def sampler(self, arrays: HostArrays) -> Sampler:
        originals = arrays.normal(self.people + STRANGERS, self.dims, MODEL_SEED)

        def sample(people: np.ndarray, seed: int) -> Array:
            noise = arrays.normal(len(people), self.dims, seed)
            return unit(originals[arrays.upload(people)] + 1e-3 * noise)

        return sample


@dataclass(frozen=True)
class Mbf(Gallery):
    """Drawn from the mean, the spectrum and the likeness of mates of a real 512-d model."""

    dims: int = 512

    kind = "mbf"
    statistics: ClassVar[str] = "lfw_mbf512_model.npz"

    def sampler(self, arrays: HostArrays) -> Sampler:
        model = np.load(data_file(self.statistics))
        common = float(model["mean"] @ model["mean"])
        personal = (float(model["mated_mean"]) - common) / (1 - common)  # share of the variance
        mean = arrays.upload(model["mean"].astype(np.float32))
        colour = arrays.upload((model["axes"] * np.sqrt(model["variances"])).T.astype(np.float32))
        identities = arrays.normal(self.people + STRANGERS, self.dims, MODEL_SEED)
        identities *= personal**0.5

        def sample(people: np.ndarray, seed: int) -> Array:
            noise = arrays.normal(len(people), self.dims, seed) * (1 - personal) ** 0.5
            return unit(mean + (identities[arrays.upload(people)] + noise) @ colour)

        return sample


class Mfn(Mbf):
    """As Mbf, of a smaller model, whose spectrum falls faster."""

    kind = "mfn"
    statistics = "lfw_mfn512_model.npz"


@dataclass(frozen=True)
class RealMbf(Gallery):
    """That model's own embeddings, whose tails are heavier. The last ones are kept as probes."""

    rows: int = 9674 - STRANGERS
    dims: int = 512

    kind = "real mbf"
    faces_per_person = 1

    def sampler(self, arrays: HostArrays) -> Sampler:
        faces = arrays.upload(unit(np.load(data_file("lfw_mbf512.npy")).astype(np.float32)))
        return lambda people, seed: faces[arrays.upload(people)]


class FaceLike(Gallery):
    """Drawn from the between-person and within-person covariance of FaceNet's 128-d embeddings.

    Without FACEVEC_TEST_DATA the variance of axis i is proportional to exp(-i / 12), three
    quarters of it between people, which like real data puts 99 % in about 55 axes.
    """

    kind = "face-like"
    synthetic_mean: ClassVar[float] = 0.3  # the common mean's share of a vector's length

    def read(self, folder: Path) -> tuple[np.ndarray, np.ndarray]:
        """Real embeddings and whose they are."""
        return np.load(folder / "lfw_facenet128.npy"), np.load(folder / "lfw_facenet128_ids.npy")

    def model(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The mean, and matrices that turn white noise into each kind of variation."""
        if folder := os.environ.get("FACEVEC_TEST_DATA"):
            faces, labels = self.read(Path(folder))
            _, person = np.unique(labels, return_inverse=True)
            centres = np.stack([faces[person == p].mean(0) for p in range(person.max() + 1)])
            within = (faces - centres[person]) * (1 - len(centres) / len(faces)) ** -0.5
            return centres.mean(0), covariance_root(centres), covariance_root(within)
        spectrum = np.exp(-np.arange(128) / 12)
        root = np.diag(np.sqrt(spectrum / spectrum.sum() * (1 - self.synthetic_mean**2)))
        return np.full(128, self.synthetic_mean / 128**0.5), root * 0.75**0.5, root * 0.25**0.5

    def sampler(self, arrays: HostArrays) -> Sampler:
        assert self.dims == 128, "Mbf and Mfn stand for larger models"
        # So that no axis of the spectrum is a coordinate.
        square = np.random.default_rng(MODEL_SEED).standard_normal((128, 128))
        rotation = np.linalg.qr(square)[0].T
        rotated = ((part @ rotation).astype(np.float32) for part in self.model())
        mean, between, within = map(arrays.upload, rotated)
        identities = arrays.normal(self.people + STRANGERS, 128, MODEL_SEED)

        def sample(people: np.ndarray, seed: int) -> Array:
            white = arrays.normal(len(people), 128, seed)
            faces = mean + identities[arrays.upload(people)] @ between + white @ within
            return unit(faces) if self.metric == "cosine" else faces

        return sample


class DlibLike(FaceLike):
    """As FaceLike, from dlib's embeddings of ORL: Euclidean, with a large common mean."""

    kind = "dlib-like"
    metric = "l2"
    synthetic_mean = 0.92

    def read(self, folder: Path) -> tuple[np.ndarray, np.ndarray]:
        with (folder / "orl_dlib128.csv").open() as file:
            rows = list(csv.DictReader(file))
        faces = np.array([json.loads(row["embedding"]) for row in rows])
        return faces, np.array([row["person"] for row in rows])


def covariance_root(samples: np.ndarray) -> np.ndarray:
    variances, axes = np.linalg.eigh(np.cov(samples.T))
    return np.asarray((axes * np.sqrt(variances.clip(0))).T)
