import itertools
import os
from pathlib import Path

import pytest
from harness.cluster import Cluster
from harness.devices import has_gpu
from harness.turns import turn

NEEDS_GPU = pytest.mark.skipif(not has_gpu(), reason="this host has no GPU")
database_numbers = itertools.count()


def pytest_configure(config):
    config.addinivalue_line("markers", "alone: no other test runs beside this one")


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_runtest_protocol(item):
    with turn(alone=bool(item.get_closest_marker("alone"))):
        return (yield)


@pytest.fixture(scope="session")
def cluster():
    """One server for the tests that neither stop nor reconfigure it."""
    with Cluster() as server:
        yield server


@pytest.fixture(scope="module")
def cluster_with_spare_slots():
    """For tests that count their workers, since upkeep and workers that have left hold slots."""
    with Cluster({"max_worker_processes": 32, "max_parallel_workers": 32}) as server:
        yield server


@pytest.fixture
def empty_database(cluster):
    name = f"test_{next(database_numbers)}"
    with cluster.connect() as admin:
        admin.execute(f"CREATE DATABASE {name}")
        yield name
        admin.execute(f"DROP DATABASE {name} WITH (FORCE)")


@pytest.fixture
def db(cluster, empty_database):
    """An autocommit connection to a new database that has the extension."""
    with cluster.connect(empty_database) as connection:
        connection.execute("CREATE EXTENSION facevec")
        yield connection


@pytest.fixture(params=["cpu", pytest.param("gpu", marks=NEEDS_GPU)])
def device(request):
    """Each value of facevec.device that forces the engine."""
    return request.param


@pytest.fixture(scope="session")
def data_folder():
    if not os.environ.get("FACEVEC_TEST_DATA"):
        pytest.skip("FACEVEC_TEST_DATA does not name the folder of real test data")
    return Path(os.environ["FACEVEC_TEST_DATA"])
