"""An audit extension sees every read of a gallery."""

import shutil
from pathlib import Path

import pytest
from calls import TABLE, create_samples, every_call

MODULE = Path(__file__).parents[2] / ".build" / "bin" / "audit_reads.so"


@pytest.mark.parametrize("device_setting", ["cpu", "auto"])
def test_every_function_that_reads_a_table_is_audited(cluster, db, device_setting):
    create_samples(db)
    reads = [call for call in every_call(db) if "sample_faces" in call and "evict" not in call]
    assert len(reads) > 10 and any(TABLE in call for call in reads)
    db.execute(f"LOAD '{shutil.copy(MODULE, cluster.folder / db.info.dbname)}'")
    db.execute(f"SET facevec.device = {device_setting}")
    notices = []
    db.add_notice_handler(lambda notice: notices.append(notice.message_primary))
    for call in reads:
        notices.clear()
        db.execute(call)
        assert "audited sample_faces" in notices, call
