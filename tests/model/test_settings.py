from datetime import timedelta

import pytest
from hypothesis import given
from hypothesis import strategies as st

from deadpeer import BadInput, Keepalive
from deadpeer.model.options import KeepaliveTimers
from deadpeer.model.settings import SETTINGS, Settings, choose
from deadpeer.model.units import roughly, seconds, spell


@pytest.mark.parametrize(
    ("text", "expected"), [("250ms", 0.25), ("1m30s", 90), (" 2 H ", 7200), ("12.5s", 12.5), ("5min", 300), ("0", 0)]
)
def test_durations(text, expected):
    assert seconds(text) == expected


@pytest.mark.parametrize("text", ["", "5", "s", "5 parsecs", "-1s", "1e3s", "nan", "1,5s", "5s x"])
def test_what_is_no_duration(text):
    with pytest.raises(BadInput):
        seconds(text)


@given(st.integers(0, 10**10))
def test_spelling_loses_nothing(milliseconds):
    assert seconds(spell(milliseconds / 1000)) == milliseconds / 1000


@given(
    st.sampled_from(list(SETTINGS)), st.text(max_size=12) | st.from_regex(r"[0-9.,]{1,9}[a-z%]{0,4}", fullmatch=True)
)
def test_any_text_is_parsed_or_refused_as_bad_input(name, text):
    try:
        assert choose({name: text}) == {name: text}
    except BadInput as error:
        assert str(error).startswith(name)


def test_keywords_mean_what_flags_do():
    choices = choose(
        {"keepalive": Keepalive("1m", 10), "user_timeout": timedelta(seconds=2), "sysctls": {"tcp_sack": 0}}
    )
    settings = Settings.of(choices)
    assert settings.options.keepalive == KeepaliveTimers(60, 10, None)
    assert (settings.options.user_timeout_s, settings.sysctls) == (2, {"net.ipv4.tcp_sack": "0"})
    with pytest.raises(BadInput, match="did you mean user_timeout"):
        choose({"usertimeout": "1s"})


def test_roughly():
    assert [roughly(each) for each in (0.204, 14.34, 939.4, 7875)] == ["204 ms", "14.3 s", "15 min 39 s", "2 h 11 min"]
