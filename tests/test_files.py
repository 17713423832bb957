"""Bytes become the text that was saved."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from orchestrator.files import Decoded, decode

WESTERN = ["µs", "65 °C", "399 €", "élève", "señor", "Øre", "Intel® Xeon™", "Büro"]


@settings(derandomize=True, deadline=None, database=None, max_examples=300)
@given(st.text(st.characters(codec="utf-8", exclude_characters="\0\r\ufeff")))
def test_utf_8_is_never_taken_for_anything_else(text):
    assert decode(text.encode()) == Decoded(text, None)


@pytest.mark.parametrize("word", ["a", "研究室", "сервер", *WESTERN])
def test_unicode_is_no_guess(word):
    for encoding in ("utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32"):
        assert decode(f"Host,s\r\n{word},1\r".encode(encoding)) == Decoded(f"Host,s\n{word},1\n", None)


@pytest.mark.parametrize("word", WESTERN)
def test_a_lone_accent_or_sign_is_western(word):
    # At an even length, a short file is valid UTF-16 too.
    for text in (f"Host,GFLOPS\n{word},14.5\n", f"A={word}", f"A={word}\n"):
        assert decode(text.encode("cp1252")) == Decoded(text, "cp1252")


@pytest.mark.parametrize(("name", "page"), [("Ноутбук Ивана", "cp1251"), ("Kraków żółć", "cp1250")])
def test_one_foreign_name_among_english_ones(name, page):
    text = f"Host\tBERT (s)\n{name}\t13.5\na\t33.9\nlaptop\t7.1\n"
    assert decode(text.encode(page)) == Decoded(text, page)


def test_a_log_that_a_crash_padded_with_nuls_is_still_utf_8():
    text = "Büro passed\n" * 20 + "\0" * 20
    assert decode(text.encode()) == Decoded(text, None)


def test_utf_16_that_was_cut_short_is_not_read_as_a_code_page():
    with pytest.raises(UnicodeError):
        decode("Host,GFLOPS\na,14.5\n".encode("utf-16")[:-1])
