"""The formats that every command and the report share."""

import pytest

from orchestrator import text


@pytest.mark.parametrize(
    ("value", "written"),
    [(86.96, "86.96"), (999.7, "1,000"), (33200, "33,200"), (3.6e6, "3.6 M"), (2e-7, "2e-07"), (0, "0")],
)
def test_short_numbers(value, written):
    assert text.short_number(value) == written


def test_dollars_keep_fractions_of_a_cent_only_where_they_matter():
    amounts = (0, 0.00312, 0.125, 0.2, 1.234, 9.9999, 12.345001, 123.45, 2000)
    written = "$0.00 $0.00312 $0.125 $0.20 $1.234 $10.00 $12.35 $123.45 $2,000"
    assert " ".join(map(text.dollars, amounts)) == written


def test_a_listing_says_how_many_it_leaves_out():
    assert [text.listing(names) for names in ("", "a", "aba", "abcd", "abcde")] == [
        *("", "a", "a and b"),
        *("a, b, c and d", "a, b, c and 2 more"),
    ]
