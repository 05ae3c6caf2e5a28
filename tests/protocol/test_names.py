import pytest

from station_protocol.errors import InvalidRequest, TooLarge
from station_protocol.names import check_name, fold


@pytest.mark.parametrize("name", ["ada-2", "_a.b_", "7", "Иван", "李雷", "हिन्दी", "محمد", "x" * 64])
def test_any_script_will_do(name):
    assert check_name(name) is None


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("", "empty"),
        (None, "must be a str"),
        ("ada lovelace", "a space"),
        ("@ada", "'@'"),
        ("a\u2474", r"'\('"),
        *((f"a{char}b", "invisible") for char in "\x00\x1b\u200b\u200d\u202e\u3164\ufe0f\ud83d"),
        *((name, "start and end") for name in ("-ada", "ada.", "\u0301a")),
        ("Station", "own notes"),
        ("A1" * 32, "an id"),
    ],
)
def test_a_refusal_names_its_cause_and_is_safe_to_print(name, cause):
    with pytest.raises(InvalidRequest, match=cause) as raised:
        check_name(name)
    assert str(raised.value).isprintable()


def test_names_are_bounded():
    with pytest.raises(TooLarge, match="64"):
        check_name("x" * 65)


def test_folding_ignores_case_width_and_composition():
    assert fold("\uff2aOSE\u0301-Straße") == "josé-strasse"
