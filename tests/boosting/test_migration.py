import pytest

from manyfit.boosting.members import MemberExclusion, MemberKind
from manyfit.serialization.codec import instantiate_records
from manyfit.serialization.migrations import migrate_record
from manyfit.serialization.registry import Record


@pytest.mark.parametrize(
    ("name", "views", "message", "expected"),
    [
        ("mean kernel", ("mean kernel",), "", (MemberKind.DESCRIPTOR, None, None)),
        ("b", ("b",), "repeats a", (MemberKind.DESCRIPTOR, MemberExclusion.DUPLICATE, "a")),
        (
            "b",
            ("b",),
            "no better than chance",
            (MemberKind.DESCRIPTOR, MemberExclusion.UNINFORMATIVE, None),
        ),
        (
            "mean kernel",
            ("a", "b"),
            "has a left-out descriptor",
            (MemberKind.MEAN_KERNEL, MemberExclusion.HAS_EXCLUDED_DESCRIPTOR, None),
        ),
        ("mean of useful kernels", ("a", "b"), "", (MemberKind.FILTERED_MEAN_KERNEL, None, None)),
    ],
)
def test_version_1_member_is_migrated(name, views, message, expected):
    svm_fields = {"C": 10.0, "machines": None, "calibration": None, "accuracy": 0.9, "loss": 0.2}
    fields = {"name": name, "views": views, "left_out": message, **svm_fields}
    member = instantiate_records(migrate_record(Record("boosting.Member", fields), 1), {})
    assert (member.name, member.C, member.accuracy) == (name, 10.0, 0.9)
    assert (member.kind, member.exclusion_reason, member.duplicate_of) == expected
